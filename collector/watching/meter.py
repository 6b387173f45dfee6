"""Turning blocks of rows, which arrive out of step, into one reading for each interval."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from collector.arrays import Doubles, Flags, Integers
from collector.columns import ENABLED, POWER, RUNNING
from collector.dataset import features
from collector.dataset.align import Aligned
from collector.dataset.power import PowerTarget
from collector.dataset.reader import StreamReader
from collector.dataset.rows import Rows
from collector.dataset.run_reader import RunReader
from collector.dataset.schema import Run, Sensor, Stream, Summary
from collector.dataset.selection import TableSpec, columns_at, streams_at
from collector.errors import InputError
from collector.live.decoding import FrameLayout, MeterLayout, StreamLayout
from collector.log import log
from collector.modeling.conditions import SUPPLIES, Strangeness
from collector.modeling.model import Model
from collector.units import SECOND_NS, listed

Amounts = Mapping[str, Doubles]  # each is units × windows


_NEGLIGIBLE_W = 1e-9
_PATIENCE_NS = 2 * SECOND_NS  # with a CPU or a sensor that has gone quiet
_ESTIMATES_AT_ONCE = 100_000


@dataclass(frozen=True)
class Reading:
    """Mean power over an interval. NaN means that nothing was measured."""

    start_s: float
    end_s: float
    estimated_w: float  # the sum of the cores
    measured_w: float | None  # None if there is no sensor
    sensor: str | None  # as `sensor/domain`
    cores_w: dict[int, float]
    cores_are_shares: bool  # the model is of a socket or machine, whose estimate is shared out
    missing_percent: float  # of the estimates, for want of counts; the means leave them out
    out_of_range_percent: float  # of the estimates, outside what the model was trained on


class _Backlog(StreamReader):
    """The rows of a live stream that are still needed, for the table's own reader to read."""

    def __init__(self, stream: Stream | Sensor, names: list[str]) -> None:
        super().__init__(stream, names)
        self.reached_ns = np.zeros(len(self.series), np.int64)
        self._blocks: list[tuple[int, int, Rows]] = []  # each with its first and last time
        self._latest: tuple[Integers, Aligned] | None = None

    def add(self, rows: Rows) -> None:
        if rows.label in self.stream.summary.series:
            rows = rows.shifted(-self._lag_ns)
            ends = rows.stop[[part.stop - 1 for part in rows.series.values()]]
            self.reached_ns[[self.series[rows.label, index] for index in rows.series]] = ends
            self._blocks.append((rows.start.min(), ends.max(), rows))

    def blocks(self, names: Sequence[str], start: int, end: int) -> Iterable[Rows]:
        """Nothing before `end` can be had again."""
        inside = [rows for first, last, rows in self._blocks if first < end and last > start]
        self._blocks = [block for block in self._blocks if block[1] > end]
        return inside

    def align(
        self, edges: Integers, averaged: Mapping[str, bool], labels: Container[str] | None = None
    ) -> Aligned:
        """The same windows may be read twice: for each socket, and for each of its cores."""
        if self._latest is None or self._latest[0] is not edges:
            self._latest = edges, super().align(edges, averaged, labels)
        return self._latest[1]


def _mean_over_time(values: Doubles) -> Doubles:
    known = np.isfinite(values)
    return np.asarray(values.sum(axis=1, where=known) / known.sum(axis=1).clip(1))


class _Estimator:
    """Each CPU's watts from its counts, for a model of any level. `gauges` are what is not counted."""

    def __init__(
        self, model: Model, run: Run, streams: Sequence[StreamLayout], gauges: Mapping[str, float]
    ) -> None:
        self._model, self._gauges = model, gauges
        formulas = (features.as_defined_by(run, feature) for feature in model.features)
        needed = {name for formula in formulas for name in features.inputs(formula)} - gauges.keys()
        counted = {
            each.name: each.stream.model_copy(update={"summary": Summary(series={each.scope: each.indexes})})
            for each in streams
            if needed & each.stream.columns.keys()
        }
        self._run = run = run.model_copy(update={"counters": counted, "sensors": {}, "activity": None})
        if lacking := sorted(needed - columns_at([run], model.level).keys()):
            raise InputError(
                f"The model needs {listed(lacking)} for each {model.level}, which is not counted. "
                "Name the events with `events=`, or train a model on a recording of this machine."
            )
        strangeness = Strangeness(model, [run])
        stated = {name: np.array([gauges.get(name, np.nan)]) for name in SUPPLIES}
        self._is_strange = strangeness.of(np.zeros(1, np.int32), stated).item()
        for note in strangeness.notes:
            log.warning("Note: %s", note)
        if not streams_at(run, "core"):
            raise InputError("The model uses no counter of the cores, so it cannot tell their power.")
        turns = {each.name: [ENABLED, RUNNING] if each.timed else [] for each in streams}
        self.backlogs = {
            name: _Backlog(stream, [*stream.columns, *turns[name]])
            for name, stream in streams_at(run, model.level).items()
        }
        self._of_units, self._of_cpus = (
            RunReader(run, TableSpec(level=level, target=None), needed, lambda name, _: self.backlogs[name])
            for level in (model.level, "core")
        )
        self.cpus, self.shares_out = self._of_cpus.units, model.level != "core"
        containers = [self._of_units.container("core", cpu, model.level) for cpu in self.cpus]
        self._unit_of_cpu = np.searchsorted(self._of_units.units, containers)

    def watts(self, edges: Integers) -> tuple[Doubles, Flags]:
        """CPUs × windows, and which estimates are outside what the model was trained on."""
        of_units, seconds = self._of_units.read(edges).counters, (edges[1] - edges[0]) / SECOND_NS
        watts, is_outside = self._predict(of_units, seconds)
        if not self.shares_out:
            return watts, is_outside
        shares = self._shares(self._of_cpus.read(edges).counters, of_units, seconds)
        return watts[self._unit_of_cpu] * shares[:, None], is_outside[self._unit_of_cpu]

    def _predict(self, counts: Amounts, seconds: float) -> tuple[Doubles, Flags]:
        shape: tuple[int, ...] = next(iter(counts.values())).shape
        raw = {**counts, **{name: np.broadcast_to(value, shape) for name, value in self._gauges.items()}}
        columns = features.derived(self._model.features, self._run, raw, np.broadcast_to(seconds, shape))
        x = np.array(list(columns.values()), np.float32).reshape(len(columns), -1).T
        watts = np.asarray(self._model.predict(x), np.float64)
        return watts.reshape(shape), self._model.out_of_range(x).reshape(shape) | self._is_strange

    def _shares(self, of_cpus: Amounts, of_units: Amounts, seconds: float) -> Doubles:
        """Idle power is split evenly, and the rest by what each CPU's counts alone would add to it."""
        unit = self._unit_of_cpu
        cases = {}  # for each CPU: its unit idle, with that CPU's counts alone, and with all counts
        for name, values in of_cpus.items():
            own = _mean_over_time(values)
            cases[name] = np.array([0 * own, own, np.bincount(unit, own)[unit]])
        for name in of_units.keys() - of_cpus.keys():
            cases[name] = np.tile(_mean_over_time(of_units[name])[unit], (3, 1))
        (idle, alone, together), _ = self._predict(cases, seconds)
        even = 1 / np.bincount(unit)[unit]
        gain = np.nan_to_num(alone - idle).clip(0) + _NEGLIGIBLE_W
        idle_part = np.nan_to_num(idle / together.clip(_NEGLIGIBLE_W), nan=1).clip(0, 1)
        return np.asarray(idle_part * even + (1 - idle_part) * gain / np.bincount(unit, gain)[unit])


class _ShownSensor:
    """What measures the model's target, or else the primary sensor's first domain."""

    def __init__(self, meters: Iterable[MeterLayout], model: Model) -> None:
        meter, domain = max(
            ((meter, domain) for meter in meters for domain, _ in meter.channels),
            key=lambda each: (
                each[1] == model.target.domain,
                each[0].name == model.target.sensor,
                each[0].sensor.primary,
            ),
        )
        self.stream, self.name = meter.name, f"{meter.name}/{domain}"
        series = {f"{domain}:total": [index for each, index in meter.channels if each == domain]}
        self.sensor = meter.sensor.model_copy(update={"summary": Summary(series=series)})
        self.backlog = _Backlog(self.sensor, ["energy_j" if meter.cumulative else POWER])
        run = Run(run_id="watch", sensors={meter.name: self.sensor})
        spec = TableSpec(level="machine", target=PowerTarget(domain))
        self._reader = RunReader(run, spec, (), lambda *_: self.backlog)

    def watts(self, start_ns: int, end_ns: int) -> float:
        return float(self._reader.read(np.array([start_ns, end_ns])).watts[POWER].item())


class LiveMeter:
    """The model sees windows as long as those it was trained on, and a reading is their mean."""

    def __init__(
        self, model: Model, run: Run, layout: FrameLayout, interval_ns: int, gauges: Mapping[str, float]
    ) -> None:
        self._estimator = estimator = _Estimator(model, run, layout.streams, gauges)
        self._sensor = _ShownSensor(layout.meters, model) if layout.meters else None
        self._backlogs = [*estimator.backlogs.values(), *([self._sensor.backlog] if self._sensor else [])]
        sampling_ns = max(each.stream.shortest_period_ns for each in estimator.backlogs.values())
        self._window_ns = max(model.period_ns or interval_ns, sampling_ns)
        self._interval_ns = self._window_ns * max(1, round(interval_ns / self._window_ns))
        self._piece_ns = self._window_ns * max(1, _ESTIMATES_AT_ONCE // len(estimator.cpus))
        self._patience_ns = _PATIENCE_NS + sampling_ns
        if self._sensor:
            self._patience_ns += self._sensor.sensor.usual_period_ns + self._sensor.sensor.lag_ns
        self._start_ns = self._done_ns = 0
        self._sums = np.zeros((3, len(estimator.cpus)))  # of watts, estimates and estimates out of range

    def readings(self, arrivals: Iterable[list[Rows]]) -> Iterator[Reading]:
        for blocks in arrivals:
            for block in blocks:
                self._add(block)
            reached = np.concatenate([backlog.reached_ns for backlog in self._backlogs])
            yield from self._advance(int(max(reached.min(), reached.max() - self._patience_ns)))
        end_ns = int(max(backlog.reached_ns.max() for backlog in self._estimator.backlogs.values()))
        yield from self._advance(end_ns)
        if (end_ns := end_ns - end_ns % self._window_ns) > self._start_ns:
            self._estimate(end_ns)
            yield self._reading()

    def _add(self, rows: Rows) -> None:
        if not rows.is_power:
            if backlog := self._estimator.backlogs.get(rows.stream):
                backlog.add(rows)
        elif self._sensor and rows.stream == self._sensor.stream:
            self._sensor.backlog.add(rows)

    def _advance(self, until_ns: int) -> Iterator[Reading]:
        while (end_ns := min(self._start_ns + self._interval_ns, self._done_ns + self._piece_ns)) <= until_ns:
            self._estimate(end_ns)
            if end_ns == self._start_ns + self._interval_ns:
                yield self._reading()

    def _estimate(self, end_ns: int) -> None:
        if end_ns > self._done_ns:
            watts, is_outside = self._estimator.watts(np.arange(self._done_ns, end_ns + 1, self._window_ns))
            known = np.isfinite(watts)
            self._sums += [
                watts.sum(axis=1, where=known),
                known.sum(axis=1),
                (is_outside & known).sum(axis=1),
            ]
            self._done_ns = end_ns

    def _reading(self) -> Reading:
        (watts, known, outside), sensor = self._sums, self._sensor
        start_ns, end_ns = self._start_ns, self._done_ns
        self._start_ns, self._sums = end_ns, np.zeros_like(self._sums)
        cores = watts / np.where(known, known, np.nan)
        return Reading(
            start_s=start_ns / SECOND_NS,
            end_s=end_ns / SECOND_NS,
            estimated_w=float(cores.sum()),
            measured_w=sensor.watts(start_ns, end_ns) if sensor else None,
            sensor=sensor.name if sensor else None,
            cores_w=dict(zip(self._estimator.cpus, cores.tolist(), strict=True)),
            cores_are_shares=self._estimator.shares_out,
            missing_percent=float(100 * (1 - known.mean() * self._window_ns / (end_ns - start_ns))),
            out_of_range_percent=float(100 * outside.sum() / max(known.sum(), 1)),
        )
