"""From each CPU's counts to each CPU's watts, whether the model is of a core, a socket or a machine."""

from collections.abc import Mapping, Sequence

import numpy as np

from collector.arrays import Doubles, Flags, Integers
from collector.columns import ENABLED, RUNNING
from collector.dataset import features
from collector.dataset.run_reader import RunReader
from collector.dataset.schema import Run, Summary
from collector.dataset.selection import TableSpec, columns_at, streams_at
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
    """`gauges` are the values of what is not counted."""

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
        if not streams_at(run, "core"):
            raise InputError("The model uses no counter of the cores, so it cannot tell their power.")
        turns = {each.name: [ENABLED, RUNNING] if each.timed else [] for each in streams}
        self.backlogs = {
            name: Backlog(stream, [*stream.columns, *turns[name]])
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
        """CPUs × windows, and which estimates rest on a feature outside its training range."""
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
        return watts.reshape(shape), self._model.out_of_range(x).reshape(shape)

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
