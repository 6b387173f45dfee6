"""Turning blocks of rows, which arrive out of step, into one reading for each interval."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from collector.columns import POWER
from collector.dataset.power import PowerTarget
from collector.dataset.rows import Rows
from collector.dataset.run_reader import RunReader
from collector.dataset.schema import Run, Summary
from collector.dataset.selection import TableSpec
from collector.live.layout import FrameLayout, MeterLayout
from collector.modeling.model import Model
from collector.units import SECOND_NS
from collector.watching.backlog import Backlog
from collector.watching.estimator import Estimator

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
    out_of_range_percent: float  # of the estimates, with a feature outside its training range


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
        self.backlog = Backlog(self.sensor, ["energy_j" if meter.cumulative else POWER])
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
        self._estimator = estimator = Estimator(model, run, layout.streams, gauges)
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
