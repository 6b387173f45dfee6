"""The fast way through `perf stat -x -I`: every interval has the same lines but for its numbers.

One interval is read with the dialect's pattern. The others are checked against it eight bytes at a time,
and any difference leaves the whole block to the pattern.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array
from collector.perf_stat.dialects import LONGEST_LINE, UNCOUNTED, Counts, Dialect, Label, is_energy, label_of

_WIDEST_NUMBER = 24
_PADDING = bytes(3 * LONGEST_LINE)
_FIRST_BYTES = np.array([2 ** (8 * n) - 1 for n in range(9)], np.uint64)  # masks for 0 to 8 bytes of a word
_FULL_SHARE = int.from_bytes(b"100.00", "little")


class _Irregular(Exception):
    pass


class _Text:
    def __init__(self, text: bytes, separator: int) -> None:
        self.bytes = text + _PADDING
        self.array = np.frombuffer(self.bytes, np.uint8)
        self._separator = separator

    def words(self, positions: Array, count: int) -> Array:
        """`count` 8-byte words from each position."""
        windows = np.ndarray((len(self.bytes) - 8 * count,), f"V{8 * count}", self.bytes, strides=(1,))
        words: Array = windows[positions].view("<u8").reshape(-1, count)
        return words

    def widths(self, positions: Array) -> Array:
        """The distance from each position to the next separator, up to `_WIDEST_NUMBER`."""
        marks = (self.words(positions, 2).view(np.uint8) == self._separator).view("<u8")
        low, high = (np.bitwise_count((marks - 1) & ~marks) >> 3).T  # the bytes before each word's first mark
        widths: Array = low + (low >> 3) * high
        for width in range(16, _WIDEST_NUMBER):
            if not (longer := widths == width).any():
                break
            widths += longer & (self.array[width:].take(positions) != self._separator)
        return widths

    def cells(self, starts: Array, ends: Array, valid: Array | bool = True) -> pa.Array:
        """Strings that point into the text, every other one a null that spans what lies between."""
        offsets, present = np.empty(2 * len(starts) + 1, np.int32), np.zeros(2 * len(starts), np.bool_)
        offsets[:-1:2], offsets[1::2], offsets[-1], present[::2] = starts, ends, ends[-1], valid
        buffers = [np.packbits(present, bitorder="little"), offsets, self.bytes]
        return pa.Array.from_buffers(pa.string(), len(present), list(map(pa.py_buffer, buffers)))


def _floats(cells: pa.Array) -> Array:
    """The numbers in `_Text.cells`, with anything in place of a null."""
    try:
        return np.frombuffer(cells.cast(pa.float64()).buffers()[1], np.float64, len(cells))[::2].copy()
    except pa.ArrowInvalid:
        raise _Irregular from None


class _Literals:
    """A piece of text for each line of an interval."""

    def __init__(self, texts: list[bytes]) -> None:
        self._lengths = np.array([len(text) for text in texts])
        words = -(-int(self._lengths.max()) // 8)
        self._words = np.array(texts, f"S{8 * words}").view("<u8").reshape(-1, words)
        self._masks = _FIRST_BYTES[(self._lengths[:, None] - 8 * np.arange(words)).clip(0, 8)]

    def skip(self, text: _Text, positions: Array, phase: int) -> Array:
        """The positions after these texts, which must be there."""
        found = text.words(positions, self._words.shape[1])
        found &= _cycle(self._masks, phase, len(found))
        if not np.array_equal(found, _cycle(self._words, phase, len(found))):
            raise _Irregular
        after: Array = positions + _cycle(self._lengths, phase, len(found))
        return after


def _cycle(per_line: Array, phase: int, lines: int) -> Array:
    repeats = (phase + lines) // len(per_line) + 1
    return np.tile(per_line, (repeats, 1)[: per_line.ndim])[phase : phase + lines]


@dataclass(frozen=True)
class _Interval:
    labels: list[Label]
    keys: Array  # for each line, its label; -1 if it has only a derived metric
    before_value: _Literals
    after_value: _Literals


class RepeatReader:
    def __init__(self, dialect: Dialect) -> None:
        self._separator = dialect.separator
        self._pattern = re.compile(dialect.pattern)
        self._has_share = "running" in self._pattern.groupindex
        self._interval: _Interval | None = None

    @staticmethod
    def suits(dialect: Dialect) -> bool:
        return dialect.timed and len(dialect.separator.encode()) == 1 and dialect.separator != " "

    def read(self, block: bytes) -> Counts | None:
        try:
            return self._read(_Text(block, ord(self._separator)), len(block))
        except _Irregular:
            self._interval = None
            return None

    def _read(self, text: _Text, size: int) -> Counts:
        ends = np.flatnonzero(text.array == ord("\n"))
        if not len(ends) or ends[-1] != size - 1:
            raise _Irregular
        starts = np.append(0, ends[:-1] + 1)
        widths = text.widths(starts)
        after_time = starts + widths
        ends_in_digit = text.array[after_time - 1] - ord("0") < 10
        is_timed = (widths < _WIDEST_NUMBER) & (after_time < ends) & ends_in_digit
        others = [self._line(text, starts[n], ends[n]) for n in np.flatnonzero(~is_timed)]
        if any(self._separator in line and re.search(r"\d\.\d{9}", line) for line in others):
            raise _Irregular
        if others:
            starts, ends, widths, after_time = (it[is_timed] for it in (starts, ends, widths, after_time))

        firsts, seconds = self._times(text, starts, widths)
        if len(firsts) < 3:
            raise _Irregular
        whole = range(firsts[1], firsts[2])  # the block may begin and end inside an interval
        interval = self._interval or self._learn([self._line(text, starts[n], ends[n]) for n in whole])
        self._interval = interval
        phase = -whole.start % len(interval.keys)
        keys = _cycle(interval.keys, phase, len(starts))

        value_starts = interval.before_value.skip(text, after_time, phase)
        value_ends = value_starts + text.widths(value_starts)
        after_event = interval.after_value.skip(text, value_ends, phase)
        if (after_event > ends + 1).any():
            raise _Irregular
        is_count = keys >= 0
        values = self._values(text, value_starts, value_ends, is_count)
        percent = self._percent(text, after_event, ends, is_count)
        values[percent == 0] = np.nan
        of_joules = np.append(is_energy(interval.labels), False)[interval.keys]
        joules = np.flatnonzero(_cycle(of_joules, phase, len(keys)))
        joules = joules[percent[joules] == 100]
        energy_ns = self._energy_ns(text, firsts, joules, after_event[joules])
        columns = {"key": keys, "value": values, "percent": percent}
        lines_per_time = np.diff(firsts, append=len(keys))
        if not is_count.all():
            columns = {name: column[is_count] for name, column in columns.items()}
            lines_per_time = np.add.reduceat(is_count, firsts, dtype=np.int64)
        other_lines = sum(line.strip()[:1] not in "#" for line in others) + len(keys) - len(columns["key"])
        some = lines_per_time > 0
        return Counts(
            interval.labels, columns, seconds[some], lines_per_time[some], energy_ns[some], other_lines
        )

    def _energy_ns(self, text: _Text, firsts: Array, lines: Array, running: Array) -> Array:
        """The longest running time at each time, of the `lines` whose field begins at `running`."""
        longest = np.full(len(firsts), np.nan)
        if self._has_share and len(lines):
            times = _floats(text.cells(running, running + text.widths(running)))
            np.fmax.at(longest, firsts.searchsorted(lines, "right") - 1, times)
        return longest

    @staticmethod
    def _line(text: _Text, start: int, end: int) -> str:
        return text.bytes[start : min(end + 1, start + LONGEST_LINE)].decode(errors="replace")

    @staticmethod
    def _times(text: _Text, starts: Array, widths: Array) -> tuple[Array, Array]:
        """The lines at which the time changes, and what it changes to."""
        if not len(starts):
            raise _Irregular
        masks = _FIRST_BYTES.take(widths, mode="clip")
        head = text.words(starts, 1)[:, 0] & masks
        tail = text.words(np.maximum(starts + widths - 8, starts), 1)[:, 0] & masks
        firsts = np.flatnonzero(np.append(True, (head[1:] != head[:-1]) | (tail[1:] != tail[:-1])))
        cells = text.cells(starts[firsts], starts[firsts] + widths[firsts])
        return firsts, _floats(pc.ascii_ltrim_whitespace(cells))

    def _learn(self, lines: list[str]) -> _Interval:
        labels: list[Label] = []
        keys, before, after = [], [], []
        for line in lines:
            if match := self._pattern.search(line):
                keys.append(len(labels))
                labels.append(label_of(match.groupdict()))
                start, end = match.span("value")
                stop = match.start("running") if self._has_share else len(line)
            elif (start := line.find(3 * self._separator) + 1) > 0:
                keys.append(-1)
                end, stop = start, start + 2
            else:
                raise _Irregular
            before.append(line[line.index(self._separator) : start].encode())
            after.append(line[end:stop].encode())
        if not labels:
            raise _Irregular
        return _Interval(labels, np.array(keys, np.int32), _Literals(before), _Literals(after))

    @staticmethod
    def _values(text: _Text, starts: Array, ends: Array, is_count: Array) -> Array:
        is_number = text.array[starts] - ord("0") < 10
        if (uncounted := is_count & ~is_number).any():
            cells = text.cells(starts[uncounted], ends[uncounted]).drop_null()
            if not pc.all(pc.is_in(cells, pa.array(UNCOUNTED))).as_py():
                raise _Irregular
        values = _floats(text.cells(starts, ends, is_number))
        values[~is_number] = np.nan
        return values

    def _percent(self, text: _Text, running: Array, ends: Array, is_count: Array) -> Array:
        percent = np.full(len(running), 100, np.float32)
        if self._has_share:
            starts = running + text.widths(running) + 1
            shared = is_count & (text.words(starts, 1)[:, 0] & _FIRST_BYTES[6] != _FULL_SHARE)
            if shared.any():
                starts, ends = starts[shared], ends[shared]
                if (starts >= ends).any():
                    raise _Irregular
                stops = np.minimum(starts + text.widths(starts), ends)
                if (text.array[stops - 3] != ord(".")).any():  # a decimal comma has split the field
                    raise _Irregular
                percent[shared] = _floats(text.cells(starts, stops))
        return percent
