"""The rows of a live stream that are still needed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from collector.arrays import Codes, Doubles, Integers
from collector.columns import POWER
from collector.dataset.align import Aligned, Intervals, align
from collector.dataset.rows import Rows
from collector.units import SECOND_NS


class Backlog:
    """A series is each of `indexes`: a CPU, a socket or a sensor's channel."""

    def __init__(self, indexes: Sequence[int], names: Sequence[str]) -> None:
        self.indexes, self.names = indexes, names
        self.reached_ns = np.zeros(len(indexes), np.int64)
        self._series = {index: number for number, index in enumerate(indexes)}
        self._blocks: list[tuple[int, int, Intervals]] = []  # each with its first and last time

    def add_counts(self, rows: Rows) -> None:
        counts = {name: rows.values[name] for name in self.names}
        if rows.missing is not None and rows.missing.any():
            counts = {name: np.where(rows.missing, np.nan, values) for name, values in counts.items()}
        self._add(rows.index, rows.start, rows.stop, counts)

    def add_power(self, rows: Rows) -> None:
        """As watts."""
        (values,) = rows.values.values()
        watts = values if POWER in rows.values else values * SECOND_NS / (rows.stop - rows.start)
        self._add(rows.index, rows.start, rows.stop, {self.names[0]: watts})

    def _add(
        self, index: Codes, start: Integers, end: Integers, values: Mapping[str, Integers | Doubles]
    ) -> None:
        bounds = [0, *(np.flatnonzero(np.diff(index)) + 1).tolist(), len(index)]
        parts = {self._series[index[first]]: slice(first, last) for first, last in pairwise(bounds)}
        self.reached_ns[list(parts)] = ends = end[np.subtract(bounds[1:], 1)]
        self._blocks.append((start[bounds[:-1]].min(), ends.max(), Intervals(parts, start, end, values)))

    def take(self, edges: Integers, *, averaged: bool = False) -> Aligned:
        """What lies between the edges. Nothing before the last of them can be taken again."""
        inside = [rows for first, last, rows in self._blocks if first < edges[-1] and last > edges[0]]
        self._blocks = [block for block in self._blocks if block[1] > edges[-1]]
        return align(inside, edges, len(self.indexes), dict.fromkeys(self.names, averaged))
