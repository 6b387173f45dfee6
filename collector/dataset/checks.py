"""The screen on values: what no machine can draw or count becomes missing, whatever its source."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from collector.arrays import Array, Doubles, Flags
from collector.dataset.rows import Rows
from collector.dataset.schema import Column, Sensor, Stream, screened_names
from collector.domains import LEAP, SENTINELS_W, SURGE_W, most_w
from collector.units import SECOND_NS

_MOST_EVENTS_A_SECOND = 1e13  # of one CPU: a thousand in each cycle, at 10 GHz
_MOST_CPUS = 1000  # that count at such a rate together
_SHORTEST_ROW_NS = 1_000_000  # in a shorter row, the time that reading takes matters
_HARMLESS_COUNT = _MOST_EVENTS_A_SECOND * _SHORTEST_ROW_NS / SECOND_NS
_MOST_COUNT = 2.0**62  # in any length of time
_ROUNDING = 0.003  # of a number printed with three digits
_FINE_UNIT = re.compile(r"[fp][sj](/s)?", re.IGNORECASE)


def is_count(column: Column) -> bool:
    """Simulators keep time and energy in units far finer than a cycle, and correct them backwards."""
    return column.kind in ("delta", "rate") and not _FINE_UNIT.fullmatch(column.unit)


class Screen:
    """Finds the impossible values of one stream. The rows of an index lie together, in order of time."""

    def __init__(self, stream: Stream | Sensor) -> None:
        self._stream = stream
        self._known: Counter[str] = Counter()
        self._impossible: Counter[str] = Counter()

    @property
    def tally(self) -> dict[int, tuple[int, int]]:
        """For a summary's `impossible`."""
        names = screened_names(self._stream)
        return {names.index(name): (count, self._known[name]) for name, count in self._impossible.items()}

    def find(self, rows: Rows) -> dict[str, Flags]:
        """For each column that has impossible values, where they are."""
        found = {}
        for name, values in rows.values.items():
            if isinstance(self._stream, Sensor):
                key, where = rows.label, _in_power(rows, name, self._stream)
            elif name in self._stream.columns:
                key, where = name, _in_counter(rows, values, self._stream.columns[name])
            else:
                continue
            self._known[key] += len(values)
            if where is not None:
                self._known[key] -= int(np.count_nonzero(np.isnan(values)))
                if where.any():
                    self._impossible[key] += int(np.count_nonzero(where))
                    found[name] = where
        return found

    def cleared(self, rows: Rows) -> Rows:
        found = {name: np.where(where, np.nan, rows.values[name]) for name, where in self.find(rows).items()}
        return replace(rows, values={**rows.values, **found}) if found else rows


def _all_within(values: Array, most: float) -> bool:
    """From 0 to `most`, in one pass: read as unsigned integers, NaN and negative numbers are highest."""
    return bool(values.view(np.uint64).max() <= np.array(most, values.dtype).view(np.uint64))


def _seconds(rows: Rows, shortest_ns: int) -> Doubles:
    seconds: Doubles = np.maximum(rows.stop - rows.start, shortest_ns) / SECOND_NS
    return seconds


def _wrapped(values: Array, bits: int) -> Flags:
    """What is left of a small negative difference in an unsigned register."""
    near: Flags = np.abs(values / 2.0**bits - 1) < _ROUNDING
    return near


def _in_counter(rows: Rows, values: Array, column: Column) -> Flags | None:
    """None if a glance shows that all values are known and possible, as it nearly always does."""
    if not is_count(column):
        if _all_within(values, _MOST_COUNT):
            return None
        return np.isinf(values) | _wrapped(values, 64) if column.kind == "delta" else np.isinf(values)
    if _all_within(values, _HARMLESS_COUNT):
        return None
    found: Flags = (values < 0) | (values > _MOST_COUNT)
    if column.kind == "delta" and rows.end is None:
        return found
    if np.fmax.reduce(values) > _HARMLESS_COUNT:
        rates = values if column.kind == "rate" else values / _seconds(rows, _SHORTEST_ROW_NS)
        if (fast := rates > _MOST_EVENTS_A_SECOND).any():
            # A processor's counters have 48 bits.
            too_fast = (rates > _MOST_EVENTS_A_SECOND * _MOST_CPUS) | (fast & _wrapped(values, 48))
            found |= fast if rows.label == "cpu" else too_fast
    return found


def _in_power(rows: Rows, name: str, sensor: Sensor) -> Flags | None:
    watts = rows.values[name]
    if name == "energy_j":
        if rows.end is None:
            return (watts < 0) | np.isinf(watts)
        # However short a row is, it may hold a whole update of the sensor.
        watts = watts / _seconds(rows, sensor.shortest_period_ns)
    if _all_within(watts, min(most_w(rows.label), SURGE_W)):
        return None
    found: Flags = (watts < 0) | (watts > most_w(rows.label))
    if name == "power_w":
        found |= np.isin(watts, SENTINELS_W)
    if rows.end is not None:
        for part in rows.series.values():
            sound = part.start + np.flatnonzero(~found[part] & ~np.isnan(watts[part]))
            found[sound] = _spikes(watts[sound])
    return found


def _spikes(watts: Doubles) -> Flags:
    """What a wrapped counter leaves. Between zeros, though, a coarse counter has merely taken a step."""
    beside = np.pad(watts, 1)
    higher = np.maximum(beside[:-2], beside[2:])
    return (watts > SURGE_W) & (watts > LEAP * higher) & (higher > 0)
