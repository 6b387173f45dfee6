"""One run's frames, on their way into a dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from collector.agent.channel import STDERR, STDOUT
from collector.columns import ENABLED, RUNNING
from collector.dataset import Dataset, Run
from collector.live.agent import Frame
from collector.live.decoding import Block, CounterBlock, Decoder, PowerBlock
from collector.live.layout import FrameLayout

LONGEST_LINE = 1 << 16

_HEAD_BYTES = 100_000_000
_TAIL_BYTES = 1_000_000

if TYPE_CHECKING:
    from collector.dataset.stream_file import CounterFile, PowerFile

_ROWS_WRITTEN_FOR_EACH_SERIES = 25_000
_BYTES_DECODED_FOR_EACH_SERIES = 512 << 10
_MOST_BYTES_DECODED_AT_ONCE = 8 << 20


class OutputLog:
    """Keeps the start of the output, and its end, where results are printed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("ab", buffering=0)
        self._written = self._left_out = 0
        self._tail = bytearray()

    @property
    def is_full(self) -> bool:
        return self._written >= _HEAD_BYTES

    def add(self, data: bytes) -> None:
        if self.is_full:
            self._tail += data
            self._left_out += max(0, len(self._tail) - _TAIL_BYTES)
            del self._tail[:-_TAIL_BYTES]
        else:
            self._written += self._file.write(data)

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                gap = f"\n[{self._left_out:,} bytes of output left out]\n" if self._left_out else ""
                self._file.write(gap.encode() + self._tail)

    def lines(self) -> Iterator[str]:
        """Closes the log, and reads it."""
        self.close()
        with self._path.open(encoding="utf-8", errors="replace") as file:
            yield from iter(lambda: file.readline(LONGEST_LINE), "")


def load_writer() -> None:
    """Arrow takes a good part of a second to load and first use, which must not fall inside a recording."""
    import pyarrow as pa

    from collector.dataset import writer  # noqa: F401

    pa.array(np.zeros(1))


class RunSink:
    """A context manager. Nothing is stored without `commit` or `fail`."""

    def __init__(self, dataset: Dataset, run: Run, layout: FrameLayout, start_ns: int) -> None:
        self.run = run
        self.decoder = Decoder(layout, start_ns)
        self._cleanup = ExitStack()
        self._writer = writer = self._cleanup.enter_context(dataset.write(run))
        self.log = OutputLog(writer.log_path)
        self._cleanup.callback(self.log.close)
        self._counters = {each.name: writer.counters(each.name, each.stream) for each in layout.streams}
        self._power = {each.name: writer.power(each.name, each.sensor) for each in layout.meters}
        self._sampled = {each.name for each in layout.streams if each.sampled}
        series = sum(len(each.indexes) for each in layout.streams) + len(layout.meters)
        self._batch_bytes = min(series * _BYTES_DECODED_FOR_EACH_SERIES, _MOST_BYTES_DECODED_AT_ONCE)
        self._most_unwritten_rows = series * _ROWS_WRITTEN_FOR_EACH_SERIES
        self._unwritten_rows: Counter[object] = Counter()
        self._sampled_ns = self._unsampled_ns = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, frame: Frame) -> None:
        if frame.kind in (STDOUT, STDERR):
            self.log.add(frame.payload)
            return
        self.decoder.add(frame)
        if self.decoder.waiting_bytes >= self._batch_bytes:
            self._store(self.decoder.take())

    def commit(self, *, cut_short_by: str | None = None) -> Run:
        self._store(self.decoder.finish())
        if self.decoder.end_ns == self.decoder.start_ns:
            return self.fail(cut_short_by or "Nothing was recorded.")
        if lost := self.decoder.lost_samples:
            self.run.details["lost_samples"] = lost
            self.run.notes.append(
                f"{lost:,} samples were lost to a slow link or host; longer rows hold their counts."
            )
        if still := self.decoder.still_counters:
            self.run.notes.append(f"These energy counters never moved, so are missing: {', '.join(still)}.")
        if self._unsampled_ns and not cut_short_by:
            self.run.notes.append(
                f"{self._unsampled_ns / self._sampled_ns:.2%} of the CPUs' time is missing, "
                "since the kernel throttles fast sampling, above all of idle CPUs. A lower rate avoids that."
            )
        self.log.close()
        self._writer.commit(cut_short_by=cut_short_by)
        return self.run

    def fail(self, cause: str) -> Run:
        self.log.close()
        self._writer.fail(cause)
        return self.run

    def _store(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            file = self._store_counts(block) if isinstance(block, CounterBlock) else self._store_power(block)
            # A small machine would take minutes to fill a row group, with memory growing all the while.
            self._unwritten_rows[file] += len(block.index)
            if self._unwritten_rows[file] >= self._most_unwritten_rows:
                file.flush()
                self._unwritten_rows[file] = 0

    def _store_counts(self, block: CounterBlock) -> "CounterFile":
        values = dict(block.counts)
        if block.missing.any():
            for name in values.keys() - {ENABLED, RUNNING}:
                values[name] = np.ma.masked_array(values[name], block.missing)
        if block.stream in self._sampled:
            lengths = block.end_ns - block.start_ns
            self._sampled_ns += int(lengths.sum())
            self._unsampled_ns += int(lengths[block.missing].sum())
        self._counters[block.stream].append(
            values, start_ns=block.start_ns, end_ns=block.end_ns, scope=block.scope, index=block.index
        )
        return self._counters[block.stream]

    def _store_power(self, block: PowerBlock) -> "PowerFile":
        self._power[block.sensor].append(
            energy_j=block.values if block.in_joules else None,
            power_w=None if block.in_joules else block.values,
            start_ns=block.start_ns,
            end_ns=block.end_ns,
            domain=block.domain,
            index=block.index,
        )
        return self._power[block.sensor]
