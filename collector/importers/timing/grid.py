"""Streams from tools that print every CPU or socket at each interval."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from collector.arrays import Array
from collector.columns import ENABLED, RUNNING
from collector.dataset.schema import Column, Scope, Sensor
from collector.domains import containers
from collector.errors import InputError, unknown
from collector.importers.ledger import Ledger
from collector.importers.meaning.columns import choose_features
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.trace import Counters, Power, Trace, column_name

_RAPL_RESOLUTION_NS = 1_000_000
_RAPL_PERIOD_NS = 10_000_000


@dataclass(frozen=True)
class Grid:
    scope: Scope
    indexes: tuple[int, ...]
    values: Array  # intervals × indexes

    def summed(self, scope: Scope, into: list[int]) -> "Grid":
        """Each index added to the one that `into` gives for it."""
        indexes = sorted(set(into))
        if len(indexes) == len(into):
            values = self.values if into == indexes else self.values[:, np.argsort(into)]
            return Grid(scope, tuple(indexes), values)
        sums = [self.values[:, np.equal(into, index)].sum(axis=1) for index in indexes]
        return Grid(scope, tuple(indexes), np.stack(sums, axis=1))


@dataclass(frozen=True)
class GridColumn:
    grid: Grid
    column: Column
    unfit: str | None = None  # why it is no model input
    share: Array | None = None  # if multiplexed, the share of time counted, by which `grid` was scaled up


def _keys(times: dict[str, Array], indexes: tuple[int, ...]) -> dict[str, Array]:
    intervals = len(next(iter(times.values())))
    keys = {key: np.repeat(it, len(indexes)) for key, it in times.items()}
    return keys | {"index": np.tile(np.array(indexes, np.int32), intervals)}


def _flat(values: Array) -> Array:
    """Whole numbers as integers, which take far less room."""
    with np.errstate(invalid="ignore"):
        whole: Array = values.astype(np.int64, order="C")
    return whole.ravel() if (whole == values).all() else values.ravel()


def add_counters(
    trace: Trace,
    times: dict[str, Array],
    readings: dict[str, GridColumn],
    mapping: ImportOptions,
    ledger: Ledger,
) -> None:
    """A stream for each set of CPUs, as a hybrid chip needs, and for each group that was multiplexed."""
    features = choose_features({name: it.unfit for name, it in readings.items()}, mapping.counters, ledger)
    streams: dict[object, dict[str, GridColumn]] = defaultdict(dict)
    for name, reading in readings.items():
        reading.column.feature = name in features
        turns = None if reading.share is None else reading.share.tobytes()
        streams[reading.grid.scope, reading.grid.indexes, turns][column_name(name)] = reading
    for number, stream in enumerate(streams.values(), 1):
        suffix = f"-{number}" if number > 1 else ""
        trace.counters[trace.run.source + suffix] = _counters(times, stream, ledger)


def _counters(times: dict[str, Array], readings: dict[str, GridColumn], ledger: Ledger) -> Counters:
    first = next(iter(readings.values()))
    keys = _keys(times, first.grid.indexes)
    values = {name: _flat(it.grid.values) for name, it in readings.items()}
    if first.share is not None and "row" in keys:
        ledger.note("Multiplexed counts are stored as perf scaled them, since the elapsed time is unknown.")
    elif first.share is not None:
        enabled = keys["end_ns"] - keys["start_ns"]
        running = np.rint(enabled * first.share.ravel()).astype(np.int64)
        scale = enabled / np.where(running > 0, running, np.nan)
        values = {name: scaled / scale for name, scaled in values.items()}
        values |= {ENABLED: enabled, RUNNING: running}
    columns = {name: it.column for name, it in readings.items()}
    return Counters(keys=keys, values=values, columns=columns, scope=first.grid.scope)


def add_rapl(
    trace: Trace, times: dict[str, Array], domains: dict[str, Grid], quantity: str, mapping: ImportOptions
) -> None:
    """`quantity` is `energy_j` or `power_w`. A domain chosen as the `power` becomes the primary sensor."""
    if mapping.power == NONE or not (domains or mapping.power):
        return
    if mapping.power and mapping.power not in domains:
        raise InputError(
            f"{unknown('power domain', mapping.power, domains)} A column of another file needs `meter=`."
        )
    sensor = Sensor(
        source=trace.run.source,
        resolution_ns=_RAPL_RESOLUTION_NS,
        default_period_ns=_RAPL_PERIOD_NS,
        within=containers(domains),
    )
    for domain, grid in domains.items():
        is_primary = mapping.power in (None, domain)
        name, own = "rapl" if is_primary else "rapl-other", sensor.model_copy(update={"primary": is_primary})
        power = Power(keys=_keys(times, grid.indexes), values={quantity: grid.values.ravel()}, domain=domain)
        trace.sensors.setdefault(name, (own, []))[1].append(power)
