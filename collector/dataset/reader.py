"""Reading one stream's file, a stretch of time at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from collector.arrays import Integers
from collector.dataset.align import Aligned, Intervals, align, distinct
from collector.dataset.schema import Sensor, Stream
from collector.errors import WattrigError


class StreamReader:
    """Rows with no time axis are read as if row n lasted from time n to n + 1."""

    def __init__(self, path: Path, stream: Stream | Sensor) -> None:
        self.stream = stream
        self.series = [
            (label, index) for label, indexes in stream.summary.series.items() for index in indexes
        ]
        self._path = path
        self._lag_ns = stream.lag_ns if isinstance(stream, Sensor) else 0
        self._times = ["row"] if stream.summary.start_ns is None else ["start_ns", "end_ns"]
        labels = ["domain", "part"] if isinstance(stream, Sensor) else ["scope"]
        self._labels = labels if len(stream.summary.series) > 1 else []
        with self._naming_damage():
            self._metadata = pq.read_metadata(path)
        self.names: list[str] = self._metadata.schema.names

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise WattrigError(
                f"{self._path} is missing or damaged ({error}). "
                "Restore it from a copy, or remove that run's folder."
            ) from None

    @cached_property
    def _bounds(self) -> list[tuple[int, int]]:
        """Each row group's first and last time."""
        first, last = self.names.index(self._times[0]), self.names.index(self._times[-1])
        past_last_row = self._times == ["row"]
        return [
            (
                group.column(first).statistics.min - self._lag_ns,
                group.column(last).statistics.max + past_last_row - self._lag_ns,
            )
            for group in map(self._metadata.row_group, range(self._metadata.num_row_groups))
        ]

    @property
    def span(self) -> tuple[int, int]:
        return min(start for start, _ in self._bounds), max(end for _, end in self._bounds)

    def blocks(self, names: Sequence[str], start: int, end: int) -> Iterator[Intervals]:
        """The row groups that reach into a stretch of time."""
        keys = self._times + self._labels + ["index"] * (len(self.series) > 1)
        with (
            self._naming_damage(),
            pq.ParquetFile(
                self._path,
                metadata=self._metadata,
                read_dictionary=self._labels,
                page_checksum_verification=True,
                pre_buffer=False,
            ) as file,
        ):
            for group, (first, last) in enumerate(self._bounds):
                if first < end and last > start:
                    table = file.reader.read_row_group(
                        group, self._positions([*keys, *names]), use_threads=False
                    )
                    yield self._intervals(table, names)

    def _positions(self, names: Iterable[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def _intervals(self, table: pa.Table, names: Sequence[str]) -> Intervals:
        start, *end = (table[name].to_numpy() for name in self._times)
        if self._lag_ns:
            start, end = start - self._lag_ns, [end[0] - self._lag_ns]
        values = {name: table[name].to_numpy() for name in names}
        return Intervals(self._series_of(table), start, end[0] if end else start + 1, values)

    def _series_of(self, table: pa.Table) -> dict[int, slice]:
        if len(self.series) == 1:
            return {0: slice(0, len(table))}
        labels = [table[name].combine_chunks() for name in self._labels]
        index = table["index"].to_numpy()
        changes = index[1:] != index[:-1]
        for codes in (label.indices.to_numpy() for label in labels):
            changes |= codes[1:] != codes[:-1]
        position = {series: i for i, series in enumerate(self.series)}
        found = {}
        for first, last in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(table)]):
            label = ":".join(label[first].as_py() for label in labels) or self.series[0][0]
            found[position[label, int(index[first])]] = slice(first, last)
        return found

    def shared_edges(self) -> Integers | None:
        """The edges of the rows, unless each series keeps a clock of its own."""
        summary, (start, end) = self.stream.summary, self.span
        if summary.longest_row_ns * summary.rows == summary.measured_ns == (end - start) * len(self.series):
            return np.arange(
                start, end + 1, summary.longest_row_ns
            )  # all rows are alike, and none is missing
        edges = []
        for rows in self.blocks([], *self.span):
            starts = distinct(rows.start)
            if len(starts) > 1.5 * max(part.stop - part.start for part in rows.series.values()):
                return None
            edges.append(distinct(np.concatenate((starts, rows.end))))
        return np.concatenate(edges)

    def align(self, edges: Integers, averaged: Mapping[str, bool]) -> Aligned:
        return align(self.blocks(list(averaged), edges[0], edges[-1]), edges, len(self.series), averaged)
