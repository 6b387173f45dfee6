"""Workload labels for production recordings, from a table of jobs such as `sacct` prints."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array
from collector.dataset import Dataset, Job
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import NO_TIME, parse_stamps, to_ns
from collector.importers.cells.delimited import TableFile
from collector.importers.ledger import Ledger, quoted
from collector.importers.meaning.header import Header
from collector.importers.meaning.quantities import words
from collector.importers.meaning.roles import END, START
from collector.options import AnyPath, checked
from collector.units import SECOND_NS, expand_hosts

MAX_NODES_PER_JOB = 100_000
_STILL_RUNNING = 2**62
_NAMES = (r"workload( name)?", r"job ?name", r"benchmark|app|application|program|name", r"job")
_NODES = r"node ?list|nodes?|hosts?|hostname"


@dataclass(frozen=True)
class Labelling:
    jobs: int  # in the table, without their steps
    labelled: dict[str, int]  # run -> its labelled stretches
    notes: list[str]


@checked
def label_runs(
    dataset: AnyPath,
    jobs: AnyPath,
    *,
    workload: str | None = None,
    timezone: str | None = None,
    host: str | None = None,
) -> Labelling:
    """Label each run with the jobs that ran on its host meanwhile. Labels from other times are kept.

    `workload` is the column of names. `host` is the node on which runs that name none were recorded.
    """
    store = Dataset(dataset)
    table = JobTable(Path(jobs), workload, timezone)
    changed, undated = [], 0
    for run in store.runs():
        if not run.started or not (span := run.span):
            undated += 1
        elif found := table.during(run.host or host, to_ns(run.started), span.start_ns, span.end_ns):
            run.jobs = sorted([*found, *_apart_from(run.jobs, found)], key=lambda job: job.start_ns)
            changed.append(run)
    if not changed:
        remedy = "Import the runs with `start=`." if undated else "Check `timezone=` and the node names."
        raise InputError(f"No job in {jobs} overlaps a dated run on the same host. {remedy}")
    for run in changed:
        store.update(run)
    table.ledger.count(undated, "Runs that have no date to match by")
    return Labelling(len(table.names), {run.run_id: len(run.jobs) for run in changed}, table.ledger.notes)


def _apart_from(old: list[Job], new: list[Job]) -> list[Job]:
    ends = np.array([job.end_ns for job in new])
    following = np.searchsorted(ends, [job.start_ns for job in old], "right")
    starts = [*(job.start_ns for job in new), _STILL_RUNNING]
    return [job for job, n in zip(old, following, strict=True) if starts[n] >= job.end_ns]


def _is_time(name: str) -> bool:
    return bool(re.fullmatch(f"{START}|{END}", words(name)))


class JobTable:
    def __init__(self, path: Path, workload: str | None, timezone: str | None) -> None:
        self.path, self.ledger = path, Ledger()
        with text.naming(path):
            file = TableFile(path, ledger=self.ledger, is_text=lambda name: not _is_time(name))
            header = Header(file.whole(), file.units)
            names = _text(header, _column(header, workload, _NAMES, "JobName"))
            start = self._times(header, _column(header, None, (START,), "Start"), timezone)
            end = self._end(header, start, timezone)
            nodes = header.label(None, _NODES)
            keep = self._usable(header, names, start, end)
            self.names, self._start, self._end_ns = [names[row] for row in keep], start[keep], end[keep]
            cells = _text(header, nodes) if nodes else []
            only_counts_nodes = all(map(str.isdigit, cells))
            lists = [] if only_counts_nodes else [cells[row] for row in keep]
            expanded = {it: _nodes_in(it) for it in set(lists)}
            self._nodes = [expanded[it] for it in lists]
            self._all_nodes = frozenset[str]().union(*expanded.values())
        if cut := sorted({name for name in self.names if name.endswith("+")}):
            self.ledger.note(f"sacct cut these names short, which its option -P avoids: {quoted(cut)}.")

    def _times(self, header: Header, name: str, timezone: str | None) -> Array:
        cells = header.rows[name].combine_chunks()
        if pa.types.is_string(cells.type):
            cells = pc.if_else(pc.equal(cells, "Unknown"), None, cells)
        if cells.null_count == len(cells):
            return np.full(len(cells), NO_TIME)
        unit = header.units[name]
        stamps = parse_stamps(cells, name, unit.symbol if unit else None, timezone)
        if not stamps.dated:
            raise InputError(
                f"Column {name!r} needs whole dates, such as 2025-03-01T14:30:00, or Unix times."
            )
        if name not in header.numeric and not timezone:
            self.ledger.note(
                "Times that state no zone were read in this machine's. `timezone=` sets another."
            )
        return stamps.ns

    def _end(self, header: Header, start: Array, timezone: str | None) -> Array:
        if not header.label(None, END) and (elapsed := header.label(None, r"elapsed( ?raw)?")):
            lengths = np.array([_elapsed_seconds(cell) for cell in _text(header, elapsed)]) * SECOND_NS
            return np.where(start == NO_TIME, NO_TIME, start + lengths)
        end = self._times(header, _column(header, None, (END,), "End"), timezone)
        return np.where(end == NO_TIME, _STILL_RUNNING, end)

    def _usable(self, header: Header, names: list[str], start: Array, end: Array) -> Array:
        is_step = np.isin(names, ["batch", "extern"])
        if column := header.label(None, r"job ?id( ?raw)?"):
            ids = _text(header, column)
            jobs = {it for it in ids if "." not in it}
            is_step = np.array([it not in jobs and it.partition(".")[0] in jobs for it in ids])
        keep = np.ones(len(names), bool)
        for reason, which in {
            "being steps of a job": is_step,
            "never having run": (start == NO_TIME) | (end <= start),
            "having no name": np.equal(names, ""),
        }.items():
            self.ledger.leave_out((keep & which).sum(), reason)
            keep &= ~which
        return np.flatnonzero(keep)

    def during(self, host: str | None, zero_ns: int, start_ns: int, end_ns: int) -> list[Job]:
        """The labels for a span of a clock that began at `zero_ns`. Jobs that share a node become `a+b`."""
        rows = np.flatnonzero((self._start < zero_ns + end_ns) & (self._end_ns > zero_ns + start_ns)).tolist()
        if host is None and rows and len(self._all_nodes) > 1:
            raise InputError(
                f"{self.path} covers several nodes, and the recording names no host. Name it with `host=`."
            )
        if host is not None and self._nodes:
            rows = [row for row in rows if _short(host) in self._nodes[row]]
        changes = sorted(
            (min(max(int(times[row]) - zero_ns, start_ns), end_ns), change, self.names[row])
            for row in rows
            for times, change in ((self._start, 1), (self._end_ns, -1))
        )
        running, jobs = Counter[str](), []
        for (time, change, name), (until, _, _) in itertools.pairwise(changes):
            running += Counter({name: change})
            if running and until > time:
                jobs.append(Job(start_ns=time, end_ns=until, workload="+".join(sorted(running))))
        return jobs


def _column(header: Header, spec: str | None, patterns: tuple[str, ...], usual: str) -> str:
    if name := next(filter(None, (header.label(spec, pattern) for pattern in patterns)), None):
        return name
    raise InputError(
        f"A job table needs a column {usual}, and this has {quoted(header.names)}. "
        "Print it with `sacct -XP -o JobID,JobName,Start,End,NodeList`."
    )


def _text(header: Header, name: str) -> list[str]:
    cells: list[str] = pc.fill_null(header.rows[name].cast(pa.string()), "").to_pylist()
    return cells


def _elapsed_seconds(cell: str) -> int:
    match = re.fullmatch(r"(?:(?:(?:(\d{1,4})-)?(\d\d?):)?(\d\d?):)?(\d{1,8})", cell)
    if not match:
        raise InputError(f"{cell!r:.40} is not an elapsed time such as 1-02:03:04.")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _short(host: str) -> str:
    """Without user, port or domain."""
    name = host.rpartition("@")[2].partition(":")[0].casefold()
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0]


def _nodes_in(hostlist: str) -> frozenset[str]:
    if hostlist.count("[") != hostlist.count("]") or hostlist.endswith("+"):
        raise InputError(
            f"The node list {hostlist!r:.60} is cut short. Print it whole with sacct's option -P."
        )
    return frozenset(map(_short, expand_hosts(hostlist.replace("None assigned", ""), MAX_NODES_PER_JOB)))
