"""Summarising a stream as its row groups are written, so that `info` never has to read them."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from collector.arrays import Doubles
from collector.columns import ENABLED, RUNNING
from collector.dataset.schema import Summary
from collector.units import SECOND_NS

_STUCK_READINGS = 30
_ROWS_COMPARED_FIRST = 256


class Summariser:
    """Takes tables of one scope, or one domain and part, in order of index."""

    def __init__(self, summary: Summary, names: list[str]) -> None:
        self._summary = summary
        self._names = names

    def add(self, label: str, table: pa.Table) -> None:
        summary = self._summary
        summary.rows += len(table)
        index = table["index"].to_numpy()
        present = {int(index[0]), *index[1:][index[1:] != index[:-1]].tolist()}
        summary.series[label] = sorted(present.union(summary.series.get(label, ())))
        # A row is a gap when nothing in it is known. A counter that never counts is reported apart.
        measured = np.zeros(len(table), np.bool_)
        for name in self._names:
            measured |= ~np.isnan(table[name].to_numpy()) if table[name].null_count else True
        summary.null_rows += len(table) - int(measured.sum())
        if "row" in table.schema.names:
            return
        start, end = table["start_ns"].to_numpy(), table["end_ns"].to_numpy()
        first, last, lengths = int(start.min()), int(end.max()), end - start
        summary.start_ns = first if summary.start_ns is None else min(first, summary.start_ns)
        summary.end_ns = last if summary.end_ns is None else max(last, summary.end_ns)
        summary.measured_ns += int(lengths.sum(where=measured))
        summary.longest_row_ns = max(summary.longest_row_ns, int(lengths.max()))


class CounterSummariser(Summariser):
    def __init__(self, summary: Summary, names: list[str]) -> None:
        super().__init__(summary, names)
        self._values_seen: dict[str, set[float]] = {name: set() for name in names}
        self._twins = [names]  # groups of columns that have been equal so far
        self._turns_ns = np.zeros(2)

    def add(self, label: str, table: pa.Table) -> None:
        super().add(label, table)
        for name, seen in self._values_seen.items():
            if len(seen) < 2 and table[name].null_count < len(table):
                values = table[name].to_numpy()
                seen |= {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}
        self._twins = [twins for names in self._twins for twins in _equal_columns(table, names)]
        if ENABLED in table.schema.names:
            self._turns_ns += [np.nansum(table[name].to_numpy()) for name in (RUNNING, ENABLED)]

    def finish(self) -> None:
        summary = self._summary
        summary.constant = {
            name: min(seen, default=None) for name, seen in self._values_seen.items() if len(seen) < 2
        }
        summary.same_as = {
            name: first for first, *rest in self._twins for name in rest if name not in summary.constant
        }
        running, enabled = self._turns_ns
        summary.running_share = float(running / enabled) if enabled else None


def _equal_columns(table: pa.Table, names: list[str]) -> list[list[str]]:
    """The groups of two or more. A few rows tell most columns apart, so those go first."""
    groups = [names]
    for step in (max(len(table) // _ROWS_COMPARED_FIRST, 1), 1):
        alike = defaultdict(list)
        for name in chain.from_iterable(groups):
            alike[table[name].to_numpy()[::step].astype(np.float64).tobytes()].append(name)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


@dataclass
class _Readings:
    count: int = 0
    joules: float = 0
    seconds: float = 0
    low_w: float = np.inf
    high_w: float = -np.inf
    longest_unchanged: int = 0

    def add(self, watts: Doubles, seconds: Doubles) -> None:
        self.count += len(watts)
        self.joules += float(np.sum(watts * seconds))
        self.seconds += float(seconds.sum())
        self.low_w, self.high_w = min(self.low_w, float(watts.min())), max(self.high_w, float(watts.max()))
        changes = np.flatnonzero(np.concatenate(([True], watts[1:] != watts[:-1], [True])))
        self.longest_unchanged = max(self.longest_unchanged, int(np.diff(changes).max()))


class PowerSummariser(Summariser):
    def __init__(self, summary: Summary) -> None:
        super().__init__(summary, [])
        self._readings: dict[str, dict[int, _Readings]] = defaultdict(lambda: defaultdict(_Readings))

    def add(self, label: str, table: pa.Table) -> None:
        name = table.schema.names[-1]
        self._names = [name]
        super().add(label, table)
        seconds = np.ones(len(table))
        if "row" not in table.schema.names:
            seconds = (table["end_ns"].to_numpy() - table["start_ns"].to_numpy()) / SECOND_NS
        watts = table[name].to_numpy() / (seconds if name == "energy_j" else 1)
        known = np.isfinite(watts)
        watts, seconds, index = watts[known], seconds[known], table["index"].to_numpy()[known]
        for first, last in pairwise(np.flatnonzero(np.diff(index, prepend=-1, append=-1))):
            self._readings[label][int(index[first])].add(watts[first:last], seconds[first:last])

    def finish(self) -> None:
        summary = self._summary
        for label, by_index in self._readings.items():
            readings = by_index.values()
            summary.mean_w[label] = sum(each.joules / each.seconds for each in readings)
            summary.range_w[label] = (
                min(each.low_w for each in readings),
                max(each.high_w for each in readings),
            )
            stuck = [
                i
                for i, each in by_index.items()
                if each.longest_unchanged >= max(_STUCK_READINGS, each.count / 2)
            ]
            if stuck and label.endswith(":total"):
                summary.unchanging[label] = stuck
