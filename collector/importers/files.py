"""One file into a dataset: whole or not at all, and only once."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Literal

from collector.dataset import Dataset
from collector.dataset.writer import RunWriter
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import parse_moment
from collector.importers.formats.choice import candidates, format_of
from collector.importers.jobs import JobTable
from collector.importers.ledger import Ledger
from collector.importers.meter import MeterLog
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.trace import Trace

_THREADS = 4  # committing is mostly waiting for the disk


@dataclass(frozen=True)
class Imported:
    """What became of one file or simulator result."""

    path: Path
    # present: the dataset had it already; crashed: a simulation, kept as a failed run; failed: unreadable
    status: Literal["imported", "present", "skipped", "crashed", "failed"]
    runs: list[str] = field(default_factory=list)  # those added
    rows: int = 0  # read; all are stored but `left_out`
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problem: str | None = None


@dataclass(frozen=True)
class FoundFile:
    """A file, with the labels that its place gives it."""

    path: Path
    workload: str
    machine: str | None = None
    in_folder: bool = False  # found, not named by the user


def _hash_of(run_id: str) -> str:
    """The label before it may come from the file's name, which is no part of what a run is."""
    return run_id.rpartition("-")[2]


class FileImporter:
    def __init__(self, destination: Path, options: ImportOptions) -> None:
        self._destination = destination
        self._formats = candidates(options.format)
        self.meter = MeterLog(Path(options.meter), options) if options.meter else None
        self.jobs = JobTable(Path(options.jobs), None, options.timezone) if options.jobs else None
        self._start_ns = parse_moment(options.start, options.timezone) if options.start else None
        self._options = options

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.create(self._destination)

    @cached_property
    def _hashes(self) -> set[str]:
        return set(map(_hash_of, self.dataset.run_ids()))

    def add(self, source: FoundFile) -> Imported:
        ledger = Ledger()
        with ExitStack() as stack, text.naming(source.path), ThreadPoolExecutor(_THREADS) as pool:
            writers = self._stage(self._traces(source, ledger), ledger, stack, pool)
            for writer in writers.values():
                writer.run.notes = ledger.notes
                writer.run.details = {"file": source.path.name}
            committed = list(pool.map(RunWriter.commit, writers.values()))
        added = [writer.run.run_id for writer in compress(writers.values(), committed)]
        self._hashes.update(writers)
        status: Literal["imported", "present"] = "imported" if added else "present"
        return Imported(source.path, status, added, ledger.rows, dict(ledger.left_out), ledger.notes)

    def _stage(
        self, traces: Iterator[Trace], ledger: Ledger, stack: ExitStack, pool: Executor
    ) -> dict[str, RunWriter]:
        """Write each new run, by its hash, while the next is being read."""
        writers: dict[str, RunWriter] = {}
        writing = None
        for trace in traces:
            key = _hash_of(trace.run.run_id)
            if key in writers:
                ledger.leave_out(len(trace.rows[0]), "repeating a whole run of the file")
            elif key not in self._hashes:
                if writing:
                    writing.result()
                writers[key] = stack.enter_context(self.dataset.write(trace.run))
                writing = pool.submit(trace.write, writers[key])
        if writing:
            writing.result()
        return writers

    def _traces(self, source: FoundFile, ledger: Ledger) -> Iterator[Trace]:
        trace, metered = None, False
        for trace in self._read(source.path, ledger):
            stated = self._name(trace, source)
            if self._start_ns is not None:
                trace.start_at(self._start_ns)
            if self.meter:
                metered |= self.meter.join(trace, ledger)
            elif not trace.run.sensors and self._options.power != NONE:
                ledger.note("There is no power in the file. `meter=` joins a meter's log.")
            if self.jobs:
                self._label(trace, self.jobs, ledger)
            trace.identify(stated, self._options.machine)
            yield trace
        if trace is None:
            raise InputError(" ".join(["The file has no rows to import.", *ledger.notes]))
        if self.meter and not metered:
            raise self.meter.mismatch(trace)

    def _name(self, trace: Trace, source: FoundFile) -> str | None:
        """Set the run's labels, and return its workload unless that comes from the path."""
        run, options = trace.run, self._options
        run.host = run.host or (None if options.host == NONE else options.host)
        run.machine = options.machine or source.machine
        if trace.labelled:
            return run.workload
        stated = options.label or options.workload  # with no column of that name, it is the name itself
        if stated or self.jobs:
            run.workload = None if stated == NONE else stated
            return run.workload
        run.workload = source.workload
        return None

    def _label(self, trace: Trace, jobs: JobTable, ledger: Ledger) -> None:
        if not trace.dated:
            raise InputError("The file has no dates to match jobs by. Say when it began with `start=`.")
        start, end = (time - trace.origin_ns for time in trace.span_ns)
        trace.run.jobs = jobs.during(trace.run.host, trace.origin_ns, start, end)
        ledger.count(not trace.run.jobs, "Runs that no job overlaps; check `timezone=` and the node names")

    def _read(self, path: Path, ledger: Ledger) -> Iterator[Trace]:
        options, rows = self._options, 0
        if self.meter:  # then these name the meter's columns
            options = replace(options, power=None, frequency=None, voltage=None)
        name = options.format or format_of(path, self._formats)
        for trace in self._formats[name].read(path, options, ledger):
            if trace.rows:
                trace.run.source = trace.run.source or name
                rows += len(trace.rows[0])
                yield trace
        ledger.rows = ledger.rows or rows  # a format that leaves none out need not count them
