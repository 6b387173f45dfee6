"""The pieces that no split may cut: a workload, or without labels a host or a block of time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from collector.arrays import Codes, Integers
from collector.dataset.schema import Run
from collector.privacy import without_paths

TIME_BLOCKS = 12
_FEWEST_HOSTS = 4  # with fewer, a whole host is too much to hold out


@dataclass(frozen=True)
class Group:
    name: str  # holds no path, since models and reports show it
    programs: frozenset[str]  # a mix has several; anything else is its own one
    labelled: bool = True

    @classmethod
    def single(cls, name: str, *, labelled: bool = True) -> "Group":
        return cls(name, frozenset([name]), labelled)

    @property
    def suite(self) -> str:
        return self.name.rpartition("/")[0] if self.labelled else "unlabelled"


def time_blocks() -> list[Group]:
    return [Group.single(f"time block {block + 1}", labelled=False) for block in range(TIME_BLOCKS)]


def codes(labels: pa.Array, known: dict[str, int]) -> Codes:
    """Each label's number in `known`, or -1."""
    encoded = labels if pa.types.is_dictionary(labels.type) else labels.dictionary_encode()
    numbers = np.array([*(known.get(name, -1) for name in encoded.dictionary.to_pylist()), -1], np.int32)
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return np.asarray(numbers.take(indices.to_numpy()))


def positions(batch: pa.RecordBatch) -> Integers:
    """Where each row lies in its run: its start, or its number if there is no time axis."""
    start = batch["start_ns"]
    result: Integers = (start.fill_null(batch["row"]) if start.null_count else start).to_numpy()
    return result


class Grouping:
    """Gives each row of a table its group from the runs' metadata, so that all readers of the runs agree."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = {run.run_id: number for number, run in enumerate(runs)}
        workloads = _workloads(runs)
        self.groups = list(workloads.values()) if len(workloads) > 1 else []
        self._workloads = {label: number for number, label in enumerate(workloads) if self.groups}
        loose = [run for run in runs if not (self.groups and run.workload)]
        hosts = sorted({run.host or "" for run in loose})
        self._first_loose = len(self.groups)
        self._hosts: Codes | None = None
        if len(hosts) >= _FEWEST_HOSTS:
            # Numbered, since a model file lists its groups and is shared more widely than host names are.
            numbers = {host: number for number, host in enumerate(hosts)}
            self.groups += [Group.single(f"host {number + 1}", labelled=False) for number in numbers.values()]
            self._hosts = np.array([numbers.get(run.host or "", 0) for run in runs], np.int32)
        elif loose:
            self.groups += time_blocks()
        timeline = _timeline(loose)
        self._shift, self._length = np.array([timeline.get(run.run_id, (0, 1)) for run in runs], float).T

    def runs_of(self, batch: pa.RecordBatch) -> Codes:
        return codes(batch["run_id"], self._runs)

    def groups_of(self, batch: pa.RecordBatch) -> Codes:
        group = codes(batch["workload"], self._workloads)
        if (loose := group < 0).any():
            run = self.runs_of(batch)[loose]
            if self._hosts is None:
                share = (positions(batch)[loose] + self._shift[run]) / self._length[run]
                group[loose] = self._first_loose + np.clip(share * TIME_BLOCKS, 0, TIME_BLOCKS - 1)
            else:
                group[loose] = self._first_loose + self._hosts[run]
        return group


def _workloads(runs: Sequence[Run]) -> dict[str, Group]:
    programs: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        if run.workload:
            programs[run.workload].update(run.programs or [run.workload])
        for job in run.jobs:
            programs[job.workload].update(filter(None, job.workload.split("+")))  # jobs that shared a node
    return {label: Group(without_paths(label), frozenset(programs[label])) for label in sorted(programs)}


def _extent(run: Run) -> tuple[int, int]:
    """A run's first position, and how many it covers."""
    if span := run.span:
        return span.start_ns, max(1, span.end_ns - span.start_ns)
    summaries = [stream.summary for stream in (*run.counters.values(), *run.sensors.values())]
    return 0, max(1, *(each.rows // max(1, sum(map(len, each.series.values()))) for each in summaries))


def _timeline(runs: Sequence[Run]) -> dict[str, tuple[int, int]]:
    """Lay each host's runs end to end. Gives what to add to a run's positions, and the whole length."""
    shifts, lengths = {}, defaultdict[str | None, int](int)
    for run in sorted(runs, key=lambda run: (run.started.timestamp() if run.started else 0, run.run_id)):
        first, length = _extent(run)
        shifts[run.run_id] = lengths[run.host] - first
        lengths[run.host] += length
    return {run.run_id: (shifts[run.run_id], lengths[run.host]) for run in runs}
