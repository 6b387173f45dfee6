"""Telling from the readings that a meter's clock is whole hours off the counters'."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from collector.arrays import Doubles, Integers
from collector.dataset.rows import Rows
from collector.importers.outline import Outline
from collector.importers.timing.timeline import usual_length
from collector.importers.timing.trace import ZONE_SHIFTS_NS, Trace
from collector.units import SECOND_NS

_MINUTE_NS = 60 * SECOND_NS
# Zones differ by half hours, and a few by three quarters. A mere quarter could be a slow meter.
_SHIFTS_NS = [shift for shift in ZONE_SHIFTS_NS if abs(shift) >= 30 * _MINUTE_NS]
_WINDOWS_NS = [seconds * SECOND_NS for seconds in (1, 5, 15, 60, 300, 900, 1800, 3600)]
_FEWEST_WINDOWS, _MOST_WINDOWS = 8, 2000
_SERIES_FOLLOWED = 4
_POINTS_PER_RUN = 20_000
_ROUNDING = 1e-6
_SIGMAS = 6  # far more than the best of some thousand trials reaches by chance
_ENDS_APART_NS = 5 * _MINUTE_NS  # two loggers are started and stopped by hand


@dataclass(frozen=True)
class _Curve:
    """A series as its integral over time, and the time that it covers, up to each moment."""

    times: Integers
    amount: Doubles
    covered: Doubles
    period_ns: int

    @classmethod
    def of(cls, start: Integers, end: Integers, level: Doubles) -> "_Curve":
        lengths = np.where(np.isfinite(level), end - start, 0)

        def at_both_edges(amounts: Doubles) -> Doubles:
            return np.append(0.0, np.cumsum(amounts)).repeat(2)[1:-1]

        times = np.maximum.accumulate(np.column_stack([start, end]).ravel())
        amount = at_both_edges(np.where(lengths > 0, level, 0) * lengths)
        return cls(times, amount, at_both_edges(lengths.astype(np.float64)), usual_length(start, end))

    def changes(self, edges: Integers) -> Doubles:
        """From each window's mean to the next. Levels drift, and would follow anything else that drifts."""
        near = slice(max(0, self.times.searchsorted(edges[0]) - 1), self.times.searchsorted(edges[-1]) + 1)
        times = self.times[near] - edges[0]
        amount, covered = (
            np.diff(np.interp(edges - edges[0], times, it[near])) for it in (self.amount, self.covered)
        )
        means = amount / np.where(covered > np.diff(edges) / 2, covered, np.nan)
        changes = np.diff(means)
        return np.where(np.abs(changes) < _ROUNDING * np.abs(means[1:]), 0, changes)


class ClockCheck:
    """Follows the runs of one file."""

    def __init__(self, power: Rows) -> None:
        self._power = power
        self._series: dict[str, list[tuple[Integers, Integers, Doubles]]] = defaultdict(list)
        self._spans: list[tuple[int, int]] = []

    def follow(self, trace: Trace) -> None:
        self._spans.append(trace.span_ns)
        outline = Outline(trace)
        columns = {name: it for stream in trace.run.counters.values() for name, it in stream.columns.items()}
        joules = {name for name in outline.names if name not in columns and _is_energy(trace)}
        lively = (name for name in outline.names if name not in columns or columns[name].feature)
        ends, lengths = outline.ends + trace.origin_ns, outline.lengths
        firsts = np.arange(0, len(ends), len(ends) // _POINTS_PER_RUN + 1)
        lasts = np.append(firsts[1:], len(ends)) - 1
        for name in list(lively)[:_SERIES_FOLLOWED]:
            is_amount = name in joules or (name in columns and columns[name].kind == "delta")
            amounts = outline.series(name) * (1 if is_amount else lengths)
            level = np.add.reduceat(amounts, firsts) / np.add.reduceat(lengths, firsts)
            self._series[name].append(((ends - lengths)[firsts], ends[lasts], level))

    def lead(self, *, by_ends: bool) -> tuple[int, str] | None:
        """How far the meter's clock is plainly ahead, and what shows it."""
        power = self._power
        values = power.values
        level = values["power_w"] if "power_w" in values else values["energy_j"] / (power.stop - power.start)
        meter = _Curve.of(power.start, power.stop, level)
        fits = [fit for name in self._series for fit in self._fits(name, meter)]
        sigmas, shift, name = max(fits, default=(0.0, 0, ""))
        if sigmas >= _SIGMAS:
            return (shift, f"its power follows {name!r} only then") if shift else None
        start, end = min(span[0] for span in self._spans), max(span[1] for span in self._spans)
        leads = np.array([power.start[0] - start, power.stop[-1] - end])
        hours = round(leads.mean() / (30 * _MINUTE_NS)) * 30 * _MINUTE_NS
        slack = min(_ENDS_APART_NS + meter.period_ns, abs(hours) // 4)
        if by_ends and hours in _SHIFTS_NS and (np.abs(leads - hours) <= slack).all():
            return hours, "its log begins and ends that much apart from theirs"
        return None

    def _fits(self, name: str, meter: _Curve) -> list[tuple[float, int, str]]:
        """For each length of window, the shift at which power best follows a series, and how surely."""
        parts = sorted(self._series[name], key=lambda part: part[0][0])
        counter = _Curve.of(*map(np.concatenate, zip(*parts, strict=True)))
        start, end = int(counter.times[0]), int(counter.times[-1])
        shifts = [it for it in _SHIFTS_NS if start + it < meter.times[-1] and end + it > meter.times[0]]
        longest_row = min(max(counter.period_ns, meter.period_ns), _WINDOWS_NS[-1])
        fits = []
        for window in _WINDOWS_NS if shifts else ():
            if window < 0.9 * longest_row or (end - start) // window < _FEWEST_WINDOWS:
                continue
            edges = np.arange(start, end + 1, window)[: _MOST_WINDOWS + 1]
            changes = counter.changes(edges)
            as_it_is, sigmas = _correlation(changes, meter.changes(edges))
            fits.append((sigmas, 0, name))
            for shift in shifts:
                strength, sigmas = _correlation(changes, meter.changes(edges + shift))
                # A load that recurs every hour fits as well when shifted, but no better.
                if 1 - strength**2 < (1 - as_it_is**2) / 2:
                    fits.append((sigmas, shift, name))
        return fits


def _is_energy(trace: Trace) -> bool:
    return any(rows.is_power and "energy_j" in rows.values for rows in trace.rows)


def _correlation(first: Doubles, second: Doubles) -> tuple[float, float]:
    """Pearson's, if positive, and its distance from chance in standard deviations."""
    known = np.isfinite(first + second)
    first, second = first[known], second[known]
    if len(first) < _FEWEST_WINDOWS - 1 or not (first.std() and second.std()):
        return 0.0, 0.0
    strength = float(np.clip(np.corrcoef(first, second)[0, 1], 0, 0.999))
    return strength, float(np.arctanh(strength) * np.sqrt(len(first) - 3))
