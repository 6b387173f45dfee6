"""The output of `perf stat` as runs, with RAPL's events as power."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from collector import perf_stat
from collector.arrays import Array
from collector.dataset.schema import Column, Run
from collector.domains import spellings
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import parse_moment
from collector.importers.ledger import Ledger
from collector.importers.meaning.columns import GIVEAWAY, NOT_ACTIVITY
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.grid import Grid, GridColumn, Times, add_counters, add_rapl
from collector.importers.timing.trace import Trace
from collector.perf_stat import CountedEvent, Dialect, PerfOutput
from collector.units import parse_duration_ns

LINES_PER_RUN = 2_000_000
_CORE = r"S\d{1,4}(-[A-Z]+\d+)*-C\d+"
_DOMAINS = spellings("perf") | {"energy-core": "cores"}  # as AMD's is called
_TAIL_BYTES = 30_000
_detect = lru_cache(maxsize=1)(perf_stat.detect)  # it is slow, and `read` asks what `recognises` did


def recognises(path: Path, head: bytes) -> bool:
    return bool(head and _dialect(path, head))


def read(path: Path, options: ImportOptions, ledger: Ledger) -> Iterator[Trace]:
    if not (dialect := _dialect(path, b"".join(text.head(path)))):
        raise text.NotATrace("Found no counts as perf stat prints them. Check `format=`.")
    if options.power:
        options = replace(options, power=_domain(options.power) or options.power)
    for recording in perf_stat.read(text.blocks(path), dialect, least_lines=LINES_PER_RUN):
        ledger.rows += recording.lines + recording.damaged_lines
        ledger.leave_out(recording.damaged_lines, "having a count that cannot be read")
        ledger.count(recording.other_lines, "Lines that are not counts, such as the program's own output")
        yield _trace(recording, options, ledger)


def _dialect(path: Path, head: bytes) -> Dialect | None:
    """The file's end counts too, since perf prints its summary after whatever the program has."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        tail = file.read()
    return _detect(head if b"\0" in tail else head + b"\n" + tail.partition(b"\n")[2])


def _domain(event: str) -> str | None:
    match = re.fullmatch(r"power\w*/(energy-(\w+))/:?\w*(@.*)?", event)
    return _DOMAINS.get(match[1], match[2]) if match else None


def _trace(recording: PerfOutput, options: ImportOptions, ledger: Ledger) -> Trace:
    trace = Trace(Run(run_id="", source="perf-stat"), dated_by_heading=True)
    if recording.started:
        trace.origin_ns, trace.dated = _start_ns(recording.started, options, ledger), True
    events = [_where_it_exists(event) for event in recording.events]
    uncounted = sum(np.isnan(event.values).sum() for event in events)
    ledger.count(uncounted, "Counts that perf did not give, stored as missing")
    places = {place for event in events for place in event.places}
    cores = sorted((place for place in places if re.fullmatch(_CORE, place)), key=_numbers_in)
    trace.run.sockets = {cpu: socket for cpu, core in enumerate(cores) if (socket := _numbers_in(core)[0])}
    readings, domains = {}, {}
    for event in events:
        domain = _domain(event.name)
        if domain and domain not in domains and options.power != NONE and _was_counted(event):
            grid = _grid(event.values, event.places, cores)
            domains[domain] = _per_socket(grid, trace.run.sockets, known=bool(cores), ledger=ledger)
        else:
            readings[event.name] = _reading(event, cores)
    times = _times(recording, options, has_power=bool(domains))
    add_counters(trace, times, readings, options, ledger)
    add_rapl(trace, times, domains, "energy_j", options)
    return trace


def _was_counted(event: CountedEvent) -> bool:
    return not np.isnan(event.values).all()


def _reading(event: CountedEvent, cores: list[str]) -> GridColumn:
    grid = _grid(event.values, event.places, cores)
    if event.unit == "C":
        return GridColumn(grid, Column(kind="gauge", unit=event.unit, event=event.name), NOT_ACTIVITY)
    unfit = None
    if event.name.startswith("duration_time"):
        unfit = NOT_ACTIVITY
    elif _domain(event.name) or event.unit == "Joules":
        unfit = GIVEAWAY
    elif not _was_counted(event):
        unfit = "were never counted"
    column = Column(unit=event.unit or "count", event=event.name)
    return GridColumn(grid, column, unfit, _running_share(event, cores))


def _running_share(event: CountedEvent, cores: list[str]) -> Array | None:
    """None unless it was multiplexed. Places that are added up get their mean."""
    if not (event.percent < 100).any() or not _was_counted(event):
        return None
    shares = np.nan_to_num(event.percent.astype(np.float64), nan=100).round(2) / 100
    total, members = (_grid(it, event.places, cores).values for it in (shares, np.ones_like(shares)))
    mean: Array = total / members
    return mean


def _start_ns(started: str, options: ImportOptions, ledger: Ledger) -> int:
    if options.meter and not options.start and ":" in started:
        ledger.note("perf's start is known to the second only. Give it more exactly with `start=`.")
    return parse_moment(started, options.timezone)


def _times(recording: PerfOutput, options: ImportOptions, *, has_power: bool) -> Times:
    edges = recording.edges_ns
    if edges is None and options.duration:
        edges = np.array([0, parse_duration_ns(options.duration)])
    if edges is not None:
        return edges[:-1], edges[1:]
    if has_power:
        raise InputError(
            "The output has energy but not the elapsed time: its running times are sums over an unknown "
            "number of sockets. Give the time as in `duration='10s'`, or record with -I or -e duration_time."
        )
    return np.zeros(1, np.int64), None


def _where_it_exists(event: CountedEvent) -> CountedEvent:
    """perf may list an event of the package, or of one kind of core, as uncounted on every other CPU."""
    exists: Array = ~np.isnan(event.values).all(axis=0) | np.any(event.percent < 100, axis=0)
    if exists.all() or not exists.any():
        return event
    places = [place for place, kept in zip(event.places, exists, strict=True) if kept]
    return replace(event, places=places, values=event.values[:, exists], percent=event.percent[:, exists])


def _numbers_in(place: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,9}", place)]


def _grid(values: Array, places: list[str], cores: list[str]) -> Grid:
    grid = Grid("machine", tuple(range(len(places))), values)
    if all(re.fullmatch(r"CPU\d{1,5}", place) for place in places):
        return grid.summed("cpu", [int(place[3:]) for place in places])
    if set(places) <= set(cores):
        return grid.summed("cpu", [cores.index(place) for place in places])
    if all(re.fullmatch(r"S\d{1,4}(-[A-Z]+\d+)*", place) for place in places):
        return grid.summed("socket", [_numbers_in(place)[0] for place in places])
    if re.fullmatch(r"(N\d+)?", places[0]):
        return grid.summed("machine", [0] * len(places))
    # A thread that slept is not counted, and adds nothing to the others.
    totals = np.where(np.isnan(values).all(axis=1), np.nan, np.nansum(values, axis=1))
    return Grid("process", (0,), totals[:, None])


def _per_socket(grid: Grid, sockets: dict[int, int], *, known: bool, ledger: Ledger) -> Grid:
    if grid.scope != "cpu":
        return grid
    if len(grid.indexes) > 1 and not known:
        ledger.note("With -A, perf does not say which CPUs share a socket, so their energy was added up.")
    return grid.summed("socket", [sockets.get(index, 0) for index in grid.indexes])
