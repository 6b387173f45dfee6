"""The rows of a live stream that are still needed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from collector.arrays import Codes, Doubles, Integers
from collector.dataset.align import Aligned, Intervals, align
from collector.live.decoding import CounterBlock, PowerBlock
from collector.units import SECOND_NS


class Backlog:
    """A series is each of `indexes`: a CPU, a socket or a sensor's channel."""

    def __init__(self, indexes: Sequence[int], names: Sequence[str]) -> None:
        self.indexes, self.names = indexes, names
        self.reached_ns = np.zeros(len(indexes), np.int64)
        self._series = {index: number for number, index in enumerate(indexes)}
        self._blocks: list[tuple[int, int, Intervals]] = []  # each with its first and last time

    def add_counts(self, block: CounterBlock) -> None:
        counts: Mapping[str, Integers | Doubles] = {name: block.counts[name] for name in self.names}
        if block.missing.any():
            counts = {name: np.where(block.missing, np.nan, values) for name, values in counts.items()}
        self._add(block.index, block.start_ns, block.end_ns, counts)

    def add_power(self, block: PowerBlock, lag_ns: int) -> None:
        """As watts."""
        watts = (
            block.values * SECOND_NS / (block.end_ns - block.start_ns) if block.in_joules else block.values
        )
        order = block.index.argsort(kind="stable")
        start, end = block.start_ns[order] - lag_ns, block.end_ns[order] - lag_ns
        self._add(block.index[order], start, end, {self.names[0]: watts[order]})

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
