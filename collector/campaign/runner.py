"""Running what a dataset still lacks of a campaign."""

import fnmatch
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from collector.campaign.plan import Plan, PlannedRun, plan_campaign
from collector.campaign.progress import Progress, StatusFile, announce
from collector.campaign.spec import read_campaign
from collector.campaign.target import Limits, Target
from collector.dataset import Dataset, Run
from collector.dataset.folders import is_dataset
from collector.errors import InputError, WattrigError, unknown
from collector.execution.pool import LocalPool, Pool, TaskLost
from collector.execution.slurm import SlurmPool

State = Literal["missing", "done", "failed"]


@dataclass(frozen=True)
class Assignment:
    """What every run of a campaign shares."""

    target: Target
    dataset: Dataset
    limits: Limits
    retries: int

    def carry_out(self, planned: PlannedRun) -> str | None:
        """Returns the cause of the last attempt's failure, or None after a success."""
        for _ in range(1 + self.retries):
            if planned.run_id in self.dataset:
                return None
            run = self._attempt(planned)
            if run.status != "failed":
                return None
        return run.cause

    def _attempt(self, planned: PlannedRun) -> Run:
        try:
            with StatusFile(self.dataset, planned.run_id) as status:
                return self.target.execute(
                    planned.case, planned.variant, planned.record(), self.dataset, self.limits, status.write
                )
        except InputError:
            raise
        except Exception as error:  # one run must not end a campaign of days
            cause = str(error) if isinstance(error, WattrigError | OSError) else f"Unexpected {error!r}"
            return store_failure(self.dataset, planned, cause, traceback.format_exc())


def store_failure(dataset: Dataset, planned: PlannedRun, cause: str, log: str) -> Run:
    with dataset.write(planned.record()) as writer:
        writer.log(log)
        writer.fail(cause)
        return writer.run


@dataclass(frozen=True)
class Failure:
    run_id: str
    workload: str
    cause: str
    log: Path


@dataclass(frozen=True)
class Outcome:
    """Where a campaign stands when its driver returns."""

    states: dict[str, State]  # by run id, in the plan's order
    succeeded: int  # in this call
    failures: list[Failure]  # earlier ones included
    queued: int  # Slurm jobs left in flight
    other_runs: int  # in the dataset but not in the plan, such as those of an earlier build
    left_out: list[str]


def select_runs(plan: Plan, patterns: Sequence[str]) -> list[PlannedRun]:
    """The runs whose id or workload matches a pattern; all of them if there is no pattern."""
    names = {name for run in plan.runs for name in (run.run_id, run.workload)}
    chosen: set[str] = set()
    for pattern in patterns:
        if not (matches := fnmatch.filter(names, pattern)):
            raise unknown("run or workload", pattern, {run.workload for run in plan.runs})
        chosen.update(matches)
    return [run for run in plan.runs if not patterns or run.run_id in chosen or run.workload in chosen]


def run_states(runs: Iterable[PlannedRun], output: str | os.PathLike[str]) -> dict[str, State]:
    """How far each run is in the dataset at `output`, which need not exist."""
    known: dict[str, State] = {}
    if is_dataset(output):
        dataset = Dataset(output)
        known |= dict.fromkeys(dataset.failed_ids(), "failed")
        known |= dict.fromkeys(dataset.run_ids(), "done")
    return {run.run_id: known.get(run.run_id, "missing") for run in runs}


def run_campaign(
    campaign: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    retry_failed: bool = False,
    only: Sequence[str] = (),
    detach: bool = False,
    settings: Mapping[str, object] | None = None,
) -> Outcome:
    """Add the campaign's missing runs to the dataset at `output`. A failed run is reported, not raised.

    `jobs` runs go at once: by default one for each CPU, or for each live host. With `detach`, Slurm jobs are
    submitted and not awaited. `only` is as for `select_runs`, and `settings` as for `plan_campaign`.
    """
    plan = plan_campaign(campaign, settings=settings, offline=False)
    spec, runs = plan.campaign, select_runs(plan, only)
    if detach and not spec.slurm:
        raise InputError("Only a campaign with a [slurm] table can detach. Use nohup or tmux for this one.")
    before = run_states(runs, output)
    wanted = ("missing", "failed") if retry_failed else ("missing",)
    tasks = {run.run_id: run for run in runs if before[run.run_id] in wanted}
    spec.target.check_programs([run.case for run in tasks.values()])
    dataset = Dataset.create(Path(output).absolute())
    assignment = Assignment(spec.target, dataset, spec.limits, spec.retries)

    for note in [*plan.left_out, *spec.target.notes()] if tasks else ():
        announce(note)

    queued: list[str] = []
    if tasks and spec.slurm:
        # Not closed: jobs belong to the cluster, and outlive an interrupted driver.
        cluster = SlurmPool(spec.slurm, _slurm_folder(dataset), jobs)
        if detach:
            queued, lost = cluster.submit(assignment.carry_out, tasks)
            _follow(iter(lost.items()), {name: tasks[name] for name in lost}, dataset)
        else:
            announce("The jobs keep running if you interrupt this. To stop them, add `cancel=True`.")
            _follow(cluster.completed(assignment.carry_out, tasks), tasks, dataset)
    elif tasks:
        with _local_pool(plan, jobs) as pool:
            _follow(pool.completed(assignment.carry_out, tasks), tasks, dataset)

    states = run_states(runs, dataset) if tasks else before
    states |= dict.fromkeys(queued, "missing")
    return Outcome(
        states=states,
        succeeded=sum(states[run_id] == "done" for run_id in tasks),
        failures=[_failure(dataset, run) for run in runs if states[run.run_id] == "failed"],
        queued=len(queued),
        other_runs=len(set(dataset.run_ids()).difference(run.run_id for run in plan.runs)),
        left_out=plan.left_out,
    )


def cancel_campaign(
    campaign: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    settings: Mapping[str, object] | None = None,
) -> int:
    """Cancel the Slurm jobs in flight for the dataset at `output`. Returns how many there were."""
    slurm = read_campaign(campaign, settings or {}).slurm
    if not slurm:
        raise InputError("Only a campaign with a [slurm] table has jobs to cancel. Ctrl-C stops this one.")
    return SlurmPool(slurm, _slurm_folder(Dataset(output))).cancel()


def _slurm_folder(dataset: Dataset) -> Path:
    return dataset.path / "work" / "slurm"


def _local_pool(plan: Plan, jobs: int | None) -> Pool:
    target = plan.campaign.target
    lanes = {target.lane(variant) for variant in target.variants()} - {None}
    return LocalPool(jobs or len(lanes), lane=lambda run: target.lane(run.variant))


def _follow(
    endings: Iterator[tuple[str, str | TaskLost | None]], tasks: Mapping[str, PlannedRun], dataset: Dataset
) -> None:
    with Progress(dataset, set(tasks)) as progress:
        for run_id, cause in endings:
            if isinstance(cause, TaskLost) and run_id not in dataset:
                store_failure(dataset, tasks[run_id], str(cause), log=str(cause))
            progress.ended(run_id, failed=run_id not in dataset)


def _failure(dataset: Dataset, run: PlannedRun) -> Failure:
    cause = dataset.failure(run.run_id).cause or ""
    return Failure(run.run_id, run.workload, cause, dataset.attempts(run.run_id)[-1] / "log.txt")
