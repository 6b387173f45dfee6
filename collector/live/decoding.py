"""From the frames of one run to blocks of rows on the run's clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collector.agent.channel import (
    END,
    READINGS,
    RECORD_LOST,
    RECORD_SAMPLE,
    RECORD_THROTTLE,
    RECORD_UNTHROTTLE,
    SAMPLES,
)
from collector.arrays import Codes, Doubles, Flags, Integers
from collector.columns import ENABLED, RUNNING
from collector.dataset.schema import Scope
from collector.errors import WattrigError
from collector.live.agent import Frame
from collector.live.layout import FrameLayout, MeterLayout, StreamLayout

# A record's words. Sampled: header, time, count, the group's clock, events..., timer.
# Polled: header, time, count, enabled, running, events...
_TIME, _CLOCK, _ENABLED, _RUNNING = 1, 3, 3, 4
_OTHER_WORDS = 5
_TYPE_AND_SIZE = ~(0xFFFF << 32)
_ROWS_SCANNED_AT_ONCE = 2048
_CLOCK_SLACK_NS = 1_000_000
_STOPPED_NS = 1_000_000_000

_PERIODS_A_READING_HOLDS = 2


class Intervals(NamedTuple):
    start_ns: Integers
    end_ns: Integers
    counts: Integers  # a row for each event, and for polled series two more: the times enabled and running
    missing: Flags


def _sample_header(width: int) -> int:
    return RECORD_SAMPLE | (8 * width) << 48


def polled_records(times_ns: Integers, totals: Integers) -> bytes:
    """What the agent would send for these rows of totals: enabled, running, and the events."""
    header = np.full_like(times_ns, _sample_header(_ENABLED + totals.shape[1]))
    return np.column_stack([header, times_ns, np.zeros_like(times_ns), totals]).astype("<i8").tobytes()


class SeriesDecoder:
    """One CPU's, socket's or process's group. Feed it whole records, in order."""

    def __init__(self, events: int, *, sampled: bool) -> None:
        self._width = events + _OTHER_WORDS
        self._sample_header = _sample_header(self._width)
        self._sampled = sampled
        self._last = np.empty((0, self._width), np.int64)
        # Positions among the samples, where `_last` is 0, of those that end a spoiled or doubtful interval.
        self._throttled: list[int] = []
        self._after_loss: list[int] = []
        self.lost_samples = 0

    @property
    def last_ns(self) -> int | None:
        return int(self._last[0, _TIME]) if len(self._last) else None

    def decode(self, data: bytes) -> Intervals:
        samples = self._samples(np.frombuffer(data, "<i8"))
        times = samples[:, _TIME]
        gains = np.subtract(samples[1:].T, samples[:-1].T, order="C")
        missing = self._missing(gains)
        count = max(len(samples) - 1, 0)
        self._throttled = [position - count for position in self._throttled if position > count]
        self._after_loss = [position - count for position in self._after_loss if position > count]

        if (times[1:] <= times[:-1]).any():
            return self._without_repeated_times(samples, missing)
        self._last = samples[-1:].copy()
        return Intervals(times[:-1], times[1:], self._counts(gains), missing)

    def gap(self, start_ns: int, end_ns: int) -> Intervals:
        """A missing row, or none if the stretch is empty."""
        rows = int(end_ns > start_ns)
        counts = self._counts(np.zeros((self._width, rows), np.int64))
        return Intervals(np.full(rows, start_ns), np.full(rows, end_ns), counts, np.ones(rows, np.bool_))

    def _counts(self, gains: Integers) -> Integers:
        return gains[_CLOCK + 1 : -1] if self._sampled else np.roll(gains[_ENABLED:], -2, axis=0)

    def _samples(self, words: Integers) -> Integers:
        """The sample records as rows, after the last one of the call before. Other records are noted."""
        pieces, count, position, width = [self._last], len(self._last), 0, self._width
        while position < len(words):
            headers = words[position : position + _ROWS_SCANNED_AT_ONCE * width : width]
            is_other = headers & _TYPE_AND_SIZE != self._sample_header
            rows = int(is_other.argmax()) if is_other.any() else len(headers)
            size = rows * width or int(words[position]) >> 51
            if not 0 < size <= len(words) - position:
                raise WattrigError("The perf records are damaged: one has an impossible size.")
            if rows:
                pieces.append(words[position : position + size].reshape(rows, width))
                count += rows
            else:
                self._note(words[position : position + size], count)
            position += size
        return np.concatenate(pieces)

    def _note(self, record: Integers, next_sample: int) -> None:
        kind = int(record[0]) & 0xFFFFFFFF
        if kind == RECORD_THROTTLE:  # written just before the sample that used up the allowance
            self._throttled.append(next_sample + 1)
        elif kind == RECORD_UNTHROTTLE:
            self._throttled.append(next_sample)
        elif kind == RECORD_LOST:
            self.lost_samples += int(record[-1])
            self._after_loss.append(next_sample)

    def _missing(self, gains: Integers) -> Flags:
        if not self._sampled:
            return np.asarray((gains[_RUNNING] == 0) & (gains[_ENABLED] > 0))
        # The group's clock shows a stop that no record tells of: that was lost, or the CPU went offline.
        uncounted_ns = gains[_TIME] - gains[_CLOCK]
        missing = np.asarray(uncounted_ns > _STOPPED_NS)
        for position in self._after_loss:
            if 0 < position <= len(missing):
                missing[position - 1] |= uncounted_ns[position - 1] > _CLOCK_SLACK_NS
        missing[[position - 1 for position in self._throttled if 0 < position <= len(missing)]] = True
        return missing

    def _without_repeated_times(self, samples: Integers, missing: Flags) -> Intervals:
        """A sample no later than one before it is dropped. Its counts pass to the next interval."""
        times = samples[:, _TIME]
        kept = np.flatnonzero(np.concatenate([[True], times[1:] > np.maximum.accumulate(times)[:-1]]))
        spoiled_so_far = np.concatenate([[0], np.cumsum(missing)])
        if spoiled_so_far[-1] > spoiled_so_far[kept[-1]]:
            self._throttled.append(1)
        samples = samples[kept]
        self._last = samples[-1:].copy()
        counts = self._counts(np.diff(samples, axis=0).T)
        return Intervals(samples[:-1, _TIME], samples[1:, _TIME], counts, np.diff(spoiled_so_far[kept]) > 0)


class Spans(NamedTuple):
    start_ns: Integers
    end_ns: Integers
    values: Doubles  # a column for each channel; NaN is missing


class MeterDecoder:
    """A reading in watts speaks for the time since the one before, as a meter reports what is past."""

    def __init__(self, meter: MeterLayout, start_ns: int) -> None:
        self._meter = meter
        self._row = np.dtype([("time", "<i8"), ("values", "<f8", (len(meter.channels),))])
        self._last = np.empty(0, self._row)
        self._covered_ns = start_ns
        self._has_moved = np.zeros(len(meter.channels), np.bool_)

    @property
    def still_domains(self) -> list[str]:
        """Those with an energy counter that has not moved, as in virtual machines. That is not 0 J."""
        channels = zip(self._meter.channels, self._has_moved, strict=True)
        return sorted({domain for (domain, _), moved in channels if self._meter.cumulative and not moved})

    @property
    def reached_ns(self) -> int:
        """The run lasted at least until then."""
        return self._covered_ns - self._meter.sensor.lag_ns

    def decode(self, data: bytes, end_ns: int | None) -> Spans:
        """A slow meter is not read in step with a run, so intervals are cut to its start and `end_ns`.

        One that lags is still telling of the run for that long after its end.
        """
        last_ns = None if end_ns is None else max(end_ns + self._meter.sensor.lag_ns, self._covered_ns)
        rows = np.frombuffer(data, self._row)
        if not len(self._last) and len(rows):
            self._last = self._stand_in_for_start(rows[:1])
        rows = np.concatenate([self._last, rows])
        self._last = rows[-1:]
        times, values = np.maximum.accumulate(rows["time"]), rows["values"]
        edges = np.clip(times, self._covered_ns, last_ns)
        kept = np.diff(edges) > 0
        if self._meter.cumulative:
            share = np.diff(edges)[kept] / np.diff(times)[kept]
            amounts = np.diff(values, axis=0)[kept] * share[:, None]
            self._has_moved |= (amounts > 0).any(axis=0)
            amounts[:, ~self._has_moved] = np.nan
        else:
            amounts = np.where(np.isnan(values[:-1]), np.nan, values[1:])[kept]
        self._covered_ns = int(edges.max(initial=self._covered_ns))
        return Spans(edges[:-1][kept], edges[1:][kept], amounts)

    def _stand_in_for_start(self, first: NDArray[np.void]) -> NDArray[np.void]:
        row = first.copy()
        row["time"] = min(self._covered_ns, int(first["time"][0]))
        if self._meter.cumulative:
            row["values"] = np.nan
        return row

    def remainder(self, end_ns: int) -> Spans:
        """The stretch after the last reading: its watts while they are fresh, and otherwise missing."""
        values: Doubles = np.full((1, len(self._meter.channels)), np.nan)
        holds_ns = _PERIODS_A_READING_HOLDS * self._meter.sensor.shortest_period_ns
        if len(self._last) and not self._meter.cumulative and end_ns - self._last["time"][0] <= holds_ns:
            values = self._last["values"]
        rows = int(end_ns > self._covered_ns)
        return Spans(np.array([self._covered_ns])[:rows], np.array([end_ns])[:rows], values[:rows])


@dataclass(frozen=True)
class CounterBlock:
    stream: str
    scope: Scope
    index: Codes
    start_ns: Integers
    end_ns: Integers
    counts: dict[str, Integers]  # with `enabled_ns` and `running_ns` if the stream keeps them
    missing: Flags  # rows whose counts mean nothing


@dataclass(frozen=True)
class PowerBlock:
    sensor: str
    domain: str
    index: Codes
    start_ns: Integers
    end_ns: Integers
    values: Doubles  # NaN is missing
    in_joules: bool  # otherwise in watts


Block = CounterBlock | PowerBlock


class Decoder:
    """`add` only collects, and `take` decodes: many frames at once cost little more than one."""

    def __init__(self, layout: FrameLayout, start_ns: int) -> None:
        self._layout = layout
        self.start_ns = start_ns  # on the target's clock
        self.end_ns: int | None = None
        self.waiting_bytes = 0
        self._series = [
            SeriesDecoder(len(stream.stream.columns), sampled=stream.sampled)
            for stream in layout.streams
            for _ in stream.indexes
        ]
        self._meters = [MeterDecoder(meter, start_ns) for meter in layout.meters]
        self._waiting: dict[int, list[list[bytes]]] = {
            SAMPLES: [[] for _ in self._series],
            READINGS: [[] for _ in self._meters],
        }

    @property
    def lost_samples(self) -> int:
        return sum(series.lost_samples for series in self._series)

    @property
    def still_counters(self) -> list[str]:
        pairs = zip(self._layout.meters, self._meters, strict=True)
        return [f"{meter.name}/{domain}" for meter, decoder in pairs for domain in decoder.still_domains]

    def add(self, frame: Frame) -> None:
        if frame.kind == END:
            self.end_ns = frame.tag
        elif frame.kind in self._waiting:
            self._waiting[frame.kind][frame.tag].append(frame.payload)
            self.waiting_bytes += len(frame.payload)

    def take(self) -> list[Block]:
        """The rows that have come since the last call."""
        samples = zip(self._series, self._data(SAMPLES), strict=True)
        readings = zip(self._meters, self._data(READINGS), strict=True)
        intervals = [series.decode(data) for series, data in samples]
        spans = [meter.decode(data, self.end_ns) for meter, data in readings]
        self.waiting_bytes = 0
        return self._blocks(intervals, spans)

    def finish(self) -> list[Block]:
        """The last rows. A stream that stops short gains a missing row, so that all end together."""
        blocks = self.take()
        reached = [series.last_ns or self.start_ns for series in self._series]
        self.end_ns = end_ns = max(
            [self.end_ns or self.start_ns, *reached, *(meter.reached_ns for meter in self._meters)]
        )
        gaps = [series.gap(last_ns, end_ns) for series, last_ns in zip(self._series, reached, strict=True)]
        return blocks + self._blocks(gaps, [meter.remainder(end_ns) for meter in self._meters])

    def _data(self, kind: int) -> Iterator[bytes]:
        for pieces in self._waiting[kind]:
            data = b"".join(pieces)
            pieces.clear()
            yield data

    def _blocks(self, intervals: Sequence[Intervals], spans: Sequence[Spans]) -> list[Block]:
        blocks: list[Block] = []
        for stream in self._layout.streams:
            own, intervals = intervals[: len(stream.indexes)], intervals[len(stream.indexes) :]
            blocks.append(self._counter_block(stream, own))
        for meter, rows in zip(self._layout.meters, spans, strict=True):
            blocks += self._power_blocks(meter, rows)
        return [block for block in blocks if len(block.index)]

    def _counter_block(self, stream: StreamLayout, series: Sequence[Intervals]) -> CounterBlock:
        fields = zip(*series, strict=True)
        start_ns, end_ns, counts, missing = (np.concatenate(parts, axis=-1) for parts in fields)
        index = np.repeat(np.array(stream.indexes, np.int32), [len(each.missing) for each in series])
        names = [*stream.stream.columns, *((ENABLED, RUNNING) if stream.timed else ())]
        start_ns -= self.start_ns
        end_ns -= self.start_ns
        columns = dict(zip(names, counts, strict=False))
        return CounterBlock(stream.name, stream.scope, index, start_ns, end_ns, columns, missing)

    def _power_blocks(self, meter: MeterLayout, rows: Spans) -> Iterator[PowerBlock]:
        for domain in dict.fromkeys(domain for domain, _ in meter.channels):
            own = [column for column, channel in enumerate(meter.channels) if channel[0] == domain]
            indexes = np.array([meter.channels[column][1] for column in own], np.int32)
            yield PowerBlock(
                meter.name,
                domain,
                np.tile(indexes, len(rows.values)),
                np.repeat(rows.start_ns - self.start_ns, len(own)),
                np.repeat(rows.end_ns - self.start_ns, len(own)),
                rows.values[:, own].ravel(),
                meter.cumulative,
            )
