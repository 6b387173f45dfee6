"""From the lines of `perf stat` to an array of intervals by places for each event."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from collector.arrays import Array, Doubles, Flags, Integers
from collector.errors import InputError
from collector.execution.threads import map_ahead
from collector.perf_stat.dialects import SUMMARY_HEADING, Counts, Dialect, Label, detect, is_energy
from collector.perf_stat.repeats import RepeatReader
from collector.units import SECOND_NS

Lines = dict[str, Array]  # the columns of `Counts`, with keys that hold for a whole file

_LONGEST_SECONDS = 9e8
_ELAPSED = re.compile(rb"(?m)^\W{0,40}(\d+[.,]\d+) (\+- \S+ )?seconds time elapsed")
_UTILISED = re.compile(rb"-clock[^\n]*?\W(\d+)\W100[.,]00\W(\d+[.,]\d{3})\WCPUs utilized")
_STARTED = b"# started on "
_MOST_CELLS_PER_LINE = 50  # threads come and go, which leaves holes; beyond this it is not one recording


@dataclass(frozen=True)
class CountedEvent:
    name: str  # as printed, then `@cgroup` if it has one, then `#2` if it was counted twice
    unit: str
    places: list[str]  # "" for the total, or `CPU3`, `S0`, `S0-D0-C1`, `N0`, `name-pid`
    values: Doubles  # intervals × places, as perf scaled them; NaN where not counted
    percent: Doubles  # the share of each interval for which it was counted; NaN where not printed


@dataclass(frozen=True)
class PerfOutput:
    """Successive intervals of one invocation of perf. Without `-I` there is one."""

    edges_ns: Integers | None  # from perf's start; None if nothing says how long it counted
    events: list[CountedEvent]
    started: str | None  # a local date as `-o` prints it, or the Unix time on a `Start:` line
    lines: int  # counts read
    other_lines: int  # headings, derived metrics and the program's own output
    damaged_lines: int  # counts that could not be read
    energy_ns: Doubles  # how long a counter of joules ran in each interval, summed over sockets; or NaN
    rough_elapsed_ns: int | None  # without `edges_ns`: a clock's count over the CPUs that it utilised


def _rows(lines: Lines, first: int, stop: int | None) -> Lines:
    return {name: column[first:stop] for name, column in lines.items()}


def parse(output: bytes) -> list[PerfOutput]:
    """All of perf's output at once. Lines that are not counts are passed over."""
    dialect = detect(output[:50_000] + b"\n" + output[50_000:][-50_000:])
    if dialect is None:
        raise InputError(
            f"Found no counts in the output of perf stat: {output[-200:].decode(errors='replace')!r}."
        )
    return list(read([output], dialect, least_lines=len(output)))


def read(blocks: Iterable[bytes], dialect: Dialect, *, least_lines: int) -> Iterator[PerfOutput]:
    """Output in blocks of whole lines. A long recording is given in parts of `least_lines` counts or more."""
    reader = _Reader(dialect)
    sections = (section for block in blocks for section in _sections(block, dialect))
    # A summary's lines depend on those before, so they cannot be read ahead.
    parsed = map_ahead(reader.parse, sections, per_thread=2) if dialect.timed else map(reader.parse, sections)
    for section, counts in parsed:
        if reader.waiting_lines >= least_lines:
            yield from reader.flush(everything=False)
        yield from reader.feed(section, counts)
    yield from reader.flush(everything=True)


def _sections(block: bytes, dialect: Dialect) -> Iterator[bytes]:
    """Cut before each heading, since `--append` puts many invocations in one file."""
    cuts = {0, len(block)}
    for heading in (_STARTED,) if dialect.timed else (_STARTED, SUMMARY_HEADING):
        position = block.find(heading[:1])  # a search for one byte is much the faster
        while position >= 0 and (position := block.find(heading, position)) >= 0:
            cuts.add(position)
            position = block.find(heading[:1], position + 1)
    return (block[start:end] for start, end in pairwise(sorted(cuts)))


class _Reader:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._repeats = RepeatReader(dialect) if RepeatReader.suits(dialect) else None
        self._keys: dict[Label, int] = {}
        self._waiting: list[tuple[Lines, Doubles, Integers, Doubles]] = []  # and as in `Counts`
        self._other_lines = self._damaged_lines = 0
        self._started: str | None = None
        self._elapsed_ns: int | None = None
        self._rough_ns: list[int | None] = []
        self._previous_ns = 0
        self._in_summary = False

    @property
    def waiting_lines(self) -> int:
        return sum(len(lines["key"]) for lines, *_ in self._waiting)

    def parse(self, section: bytes) -> tuple[bytes, Counts]:
        counts = self._repeats.read(section) if self._repeats else None
        if self._dialect.style == "human" and not self._dialect.timed:
            # Only between the heading and the elapsed time is `12 apples` a count.
            end = _ELAPSED.search(section)
            in_summary = self._in_summary or section.startswith(SUMMARY_HEADING)
            summary = section[: end.start() if end else None] if in_summary else b""
            self._other_lines += sum(bool(line.strip()) for line in section[len(summary) :].splitlines())
            self._in_summary = in_summary and not end
            counts = self._dialect.read(summary)
        return section, counts or self._dialect.read(section)

    def feed(self, section: bytes, counts: Counts) -> Iterator[PerfOutput]:
        if section.startswith((SUMMARY_HEADING, _STARTED)):
            if self._waiting:
                yield from self.flush(everything=True)
                self._started = None
            self._previous_ns, self._elapsed_ns = 0, None
        if stamp := re.search(rb"(?m)^(?:# started on |Start:\s+(?=\d{10}))(.*\d)", section[:4096]):
            self._started = stamp[1].decode(errors="replace")
        if not self._dialect.timed and not self._elapsed_ns and (end := _ELAPSED.search(section)):
            self._elapsed_ns = round(float(end[1].replace(b",", b".")) * SECOND_NS)
        if self._dialect.style == "separated" and not self._dialect.timed:
            shares = ((int(ran), float(cpus.replace(b",", b"."))) for ran, cpus in _UTILISED.findall(section))
            self._rough_ns += [round(ran / cpus) if cpus >= 1 else None for ran, cpus in shares]
        self._other_lines += counts.other_lines
        self._damaged_lines += counts.damaged_lines
        if counts.labels:
            keys = [self._keys.setdefault(label, len(self._keys)) for label in counts.labels]
            lines = counts.columns
            if keys != list(range(len(keys))):
                lines = lines | {"key": np.array(keys, np.int32).take(lines["key"])}
            self._waiting.append((lines, counts.seconds, counts.lines_per_time, counts.energy_ns))

    def flush(self, *, everything: bool) -> Iterator[PerfOutput]:
        if not self._waiting or not (everything or self._dialect.timed):
            return
        (parts, times, sizes, runs), self._waiting = zip(*self._waiting, strict=True), []
        lines = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if not self._dialect.timed:
            yield from self._totals(lines, np.concatenate(runs))
            return
        seconds = np.concatenate(times)
        changes = np.flatnonzero(np.append(True, seconds[1:] != seconds[:-1]))
        seconds, lengths = seconds[changes], np.add.reduceat(np.concatenate(sizes), changes)
        energy_ns = np.fmax.reduceat(np.concatenate(runs), changes)
        if not (seconds.min() >= 1e-9 and seconds.max() < _LONGEST_SECONDS):
            raise InputError("Times must count seconds from perf's start, as it prints them. Restore them.")
        bounds, ends = np.append(0, lengths.cumsum()), np.rint(seconds * SECOND_NS).astype(np.int64)
        if not everything:
            self._waiting = [(_rows(lines, bounds[-2], None), seconds[-1:], lengths[-1:], energy_ns[-1:])]
            ends = ends[:-1]
        restarts = set(np.flatnonzero(ends <= np.append(self._previous_ns, ends[:-1])).tolist())
        for first, stop in pairwise(sorted({0, *restarts, len(ends)})):
            if first in restarts:
                self._previous_ns, self._started = 0, None
            edges = np.append(self._previous_ns, ends[first:stop])
            own = _rows(lines, bounds[first], bounds[stop])
            yield self._recording(own, lengths[first:stop], edges, energy_ns[first:stop])
            self._previous_ns = int(edges[-1])

    def _totals(self, lines: Lines, energy_ns: Doubles) -> Iterator[PerfOutput]:
        """A script may have appended one invocation to another with nothing between them."""
        rough, self._rough_ns = self._rough_ns, []
        of_joules = is_energy(list(self._keys)) & (self._dialect.style != "human")
        bounds = _invocations(lines["key"], of_joules)
        for number, (first, stop) in enumerate(pairwise(bounds)):
            one = _rows(lines, first, stop)
            elapsed = self._elapsed_ns or self._elapsed_from(one)
            edges = np.array([0, elapsed]) if elapsed else None
            ran = np.fmax.reduce(energy_ns[first:stop], keepdims=True)
            recording = self._recording(one, np.array([stop - first]), edges, ran)
            yield replace(
                recording, rough_elapsed_ns=rough[number] if len(rough) == len(bounds) - 1 else None
            )

    def _elapsed_from(self, lines: Lines) -> int | None:
        """Running times add up over CPUs, so they give the elapsed time only where the CPUs are counted."""
        keys = list(self._keys)
        lengths = []
        for key, value, percent, running, cpus in zip(*lines.values(), strict=True):
            name, _, place = keys[int(key)]
            if name.startswith("duration_time") and value > 0:
                return int(value)
            cpus = 1 if place.startswith("CPU") else cpus
            if cpus > 0 and running > 0 and percent == 100 and "@" not in name:
                lengths.append(running / cpus)
        return int(np.median(lengths)) if lengths else None

    def _recording(
        self, lines: Lines, lines_per_interval: Integers, edges: Integers | None, energy_ns: Doubles
    ) -> PerfOutput:
        labels = list(self._keys)
        keys, values, percent = _pivot(lines, lines_per_interval)
        members = defaultdict(list)
        seen: Counter[int] = Counter()
        for column, key in enumerate(keys.tolist()):
            seen[key] += 1
            name, unit, place = labels[key]
            members[f"{name}#{seen[key]}" if seen[key] > 1 else name, unit].append((place, column))
        events = []
        for (name, unit), pairs in members.items():
            places, columns = (list(it) for it in zip(*pairs, strict=True))
            adjacent = columns[-1] - columns[0] == len(columns) - 1  # then a slice saves a copy
            chosen = slice(columns[0], columns[-1] + 1) if adjacent else columns
            events.append(CountedEvent(name, unit, places, values[:, chosen], percent[:, chosen]))
        recording = PerfOutput(
            edges,
            events,
            self._started,
            len(lines["key"]),
            self._other_lines,
            self._damaged_lines,
            energy_ns,
            None,
        )
        self._other_lines = self._damaged_lines = 0
        return recording


def _invocations(keys: Integers, of_joules: Flags) -> list[int]:
    """Their bounds. One may count an event twice, in two groups, but has no reason to count energy twice."""
    size = len(np.unique(keys))
    energy = np.flatnonzero(of_joules[keys])
    again = energy[keys[energy] == keys[energy[:1]]] if len(energy) else energy
    size = int(again[1] - again[0]) if len(again) > 1 else size
    # The last may be unfinished.
    if (keys[size:] == keys[:-size]).all() and (len(again) > 1 or len(keys) >= 2 * size):
        return [*range(0, len(keys), size), len(keys)]
    bounds, seen = [0], set[int]()
    for line, key in enumerate(keys.tolist() if len(again) > 1 else ()):
        if key in seen:
            bounds.append(line)
            seen.clear()
        seen.add(key)
    return [*bounds, len(keys)]


def _pivot(lines: Lines, lines_per_interval: Integers) -> tuple[Integers, Doubles, Doubles]:
    """The key of each column, and the values and percentages by interval and column."""
    key, value, percent = (lines[name] for name in ("key", "value", "percent"))
    intervals, width = len(lines_per_interval), int(lines_per_interval[0])
    if (lines_per_interval == width).all() and (key.reshape(-1, width) == key[:width]).all():
        return key[:width], value.reshape(-1, width), percent.reshape(-1, width)

    interval = np.arange(intervals).repeat(lines_per_interval)
    cell = key.astype(np.int64) * intervals + interval
    order = np.argsort(cell, kind="stable")
    earlier = np.empty(len(cell), np.int64)  # an event may be counted twice, in two groups
    earlier[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    distinct, column = np.unique(earlier << 32 | key, return_inverse=True)
    if intervals * len(distinct) > _MOST_CELLS_PER_LINE * len(key) + 10_000_000:
        raise InputError(
            "The events or threads differ from one interval to the next. Record without --per-thread."
        )
    values, percents = np.full((2, intervals, len(distinct)), np.nan)
    values[interval, column], percents[interval, column] = value, percent
    return distinct & 0xFFFFFFFF, values, percents
