"""From each CPU's counts to each CPU's watts, whether the model is of a core, a socket or a machine."""

from collections.abc import Mapping, Sequence

import numpy as np

from collector.arrays import Doubles, Flags, Integers
from collector.columns import CLOCK_CYCLES, ENABLED, FREQUENCY, RUNNING, SECONDS
from collector.dataset import features
from collector.dataset.layout import scope_level
from collector.dataset.run_reader import multiplexing_scale
from collector.dataset.schema import Run, within
from collector.errors import InputError
from collector.live.layout import StreamLayout
from collector.modeling.model import Model
from collector.units import SECOND_NS, listed
from collector.watching.backlog import Backlog

Amounts = Mapping[str, Doubles]  # each is units × windows

_NEGLIGIBLE_W = 1e-9


def _mean_over_time(values: Doubles) -> Doubles:
    known = np.isfinite(values)
    return np.asarray(values.sum(axis=1, where=known) / known.sum(axis=1).clip(1))


class Estimator:
    def __init__(
        self, model: Model, run: Run, streams: Sequence[StreamLayout], gauges: Mapping[str, float]
    ) -> None:
        self._model, self._gauges, self._sockets = model, gauges, run.sockets
        self._features = [features.as_defined_by(run, feature) for feature in model.features]
        needed = {name for feature in self._features for name in features.inputs(feature)} - gauges.keys()
        self.streams = [
            each
            for each in streams
            if needed & each.stream.columns.keys() and within(scope_level(each.scope), model.target.level)
        ]
        if lacking := sorted(needed.difference(*(each.stream.columns for each in self.streams))):
            raise InputError(
                f"The model needs {listed(lacking)} for each {model.target.level}, which is not counted. "
                "Name the events with `events=`, or train a model on a recording of this machine."
            )
        self.backlogs = {
            each.name: Backlog(
                each.indexes, [*needed & each.stream.columns.keys(), *(ENABLED, RUNNING) * each.timed]
            )
            for each in self.streams
        }
        self.cpus = sorted({index for each in self.streams if each.scope == "cpu" for index in each.indexes})
        if not self.cpus:
            raise InputError("The model uses no counter of the cores, so it cannot tell their power.")
        self.shares_out = model.target.level != "core"
        self._units, self._unit_of_cpu = np.unique(
            [self._unit(cpu) for cpu in self.cpus], return_inverse=True
        )

    def _unit(self, cpu: int) -> int:
        return {"core": cpu, "socket": self._sockets.get(cpu, 0), "machine": 0}[self._model.target.level]

    def watts(self, edges: Integers) -> tuple[Doubles, Flags]:
        """CPUs × windows, and which estimates rest on a feature outside its training range."""
        of_cpus, of_sockets = self._counts(edges)
        seconds = (edges[1] - edges[0]) / SECOND_NS
        if not self.shares_out:
            return self._predict(of_cpus, seconds)
        totals = {name: self._per_unit(values, self._unit_of_cpu) for name, values in of_cpus.items()}
        watts, is_outside = self._predict(totals | of_sockets, seconds)
        shares = self._shares(of_cpus, of_sockets, seconds)
        return watts[self._unit_of_cpu] * shares[:, None], is_outside[self._unit_of_cpu]

    def _counts(self, edges: Integers) -> tuple[dict[str, Doubles], dict[str, Doubles]]:
        """The counts of each CPU, and for each unit those that belong to no CPU."""
        of_cpus, of_sockets = {}, {}
        for stream in self.streams:
            aligned = self.backlogs[stream.name].take(edges)
            scale = multiplexing_scale(aligned) if stream.timed else None
            for name in aligned.values.keys() - {ENABLED, RUNNING}:
                values = aligned.values[name] if scale is None else aligned.values[name] * scale
                if stream.scope != "cpu":
                    is_per_socket = self._model.target.level == "socket"
                    units = self._units.searchsorted(np.multiply(stream.indexes, is_per_socket))
                    of_sockets[name] = self._per_unit(values, units)
                elif stream.indexes == self.cpus:
                    of_cpus[name] = values
                else:  # an event of one kind of core on a hybrid chip
                    of_cpus[name] = np.full(
                        (len(self.cpus), values.shape[1]), 0.0 if self.shares_out else np.nan
                    )
                    of_cpus[name][np.searchsorted(self.cpus, stream.indexes)] = values
        return of_cpus, of_sockets

    def _per_unit(self, values: Doubles, units: Integers) -> Doubles:
        return np.array([values[units == unit].sum(axis=0) for unit in range(len(self._units))])

    def _predict(self, counts: Amounts, seconds: float) -> tuple[Doubles, Flags]:
        shape: tuple[int, ...] = next(iter(counts.values())).shape
        constants = {**self._gauges, SECONDS: seconds}
        if FREQUENCY in constants:
            constants[CLOCK_CYCLES] = constants[FREQUENCY] * 1e6 * seconds
        amounts = {**counts, **{name: np.broadcast_to(value, shape) for name, value in constants.items()}}
        columns = np.array([features.compute(feature, amounts) for feature in self._features], np.float32)
        x = columns.reshape(len(columns), -1).T
        watts = np.asarray(self._model.predict(x), np.float64)
        return watts.reshape(shape), self._model.out_of_range(x).reshape(shape)

    def _shares(self, of_cpus: Amounts, of_sockets: Amounts, seconds: float) -> Doubles:
        """Idle power is split evenly, and the rest by what each CPU's counts alone would add to it."""
        unit = self._unit_of_cpu
        cases = {}  # for each CPU: its unit idle, with that CPU's counts alone, and with all counts
        for name, values in of_cpus.items():
            own = _mean_over_time(values)
            cases[name] = np.array([0 * own, own, np.bincount(unit, own)[unit]])
        for name, values in of_sockets.items():
            cases[name] = np.tile(_mean_over_time(values)[unit], (3, 1))
        (idle, alone, together), _ = self._predict(cases, seconds)
        even = 1 / np.bincount(unit)[unit]
        gain = np.nan_to_num(alone - idle).clip(0) + _NEGLIGIBLE_W
        idle_part = np.nan_to_num(idle / together.clip(_NEGLIGIBLE_W), nan=1).clip(0, 1)
        return np.asarray(idle_part * even + (1 - idle_part) * gain / np.bincount(unit, gain)[unit])
