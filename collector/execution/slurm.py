"""A pool whose tasks are Slurm jobs. They carry on without the driver, which can pick them up again."""

import getpass
import hashlib
import itertools
import math
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, PositiveInt

from collector.errors import InputError, WattrigError
from collector.execution.pool import Pool, TaskLost
from collector.execution.workload import quote
from collector.options import Item, Result
from collector.units import SECOND_NS, parse_duration_ns
from collector.validation import TABLE

_FIRST_POLL_S, _LONGEST_POLL_S = 0.5, 30
_OUTAGE_S = 3600  # how long the controller may be unreachable before the driver gives up
_RESULT_LAG_S = 60  # a shared file system may show a result this long after its job has ended
_ENDINGS = {
    "DUE TO TIME LIMIT": "Slurm stopped it at its time limit. Raise `time` in [slurm].",
    "oom[-_]kill|[Ee]xceeded job memory": "Slurm stopped it for lack of memory. Raise `memory` in [slurm].",
}
_NOT_ITS_FAULT = "DUE TO (PREEMPTION|NODE FAILURE)"


def _minutes(text: str) -> int:
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d):(\d\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
    return math.ceil(parse_duration_ns(text) / SECOND_NS / 60)


def _megabytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(?:i?B)?", text.strip(), re.IGNORECASE)
    if not match:
        raise InputError(f"{text!r} is not an amount of memory. Write it like 500MB or 8GB.")
    return math.ceil(float(match[1]) * (1 << 10 * "MGT".index(match[2].upper())))


def _accepted_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


class Slurm(BaseModel):
    """The `[slurm]` table of a campaign."""

    model_config = TABLE

    time: Annotated[str, _accepted_by(_minutes)]
    memory: Annotated[str, _accepted_by(_megabytes)] | None = None
    cpus: PositiveInt = 1
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    max_queued: PositiveInt = 1000  # sites limit how many jobs a user may have waiting or running
    setup: list[str] = []  # shell lines that start each job, such as `module load`
    options: dict[str, bool | str] = {}  # any other option of sbatch


class SlurmPool(Pool):
    """`folder` must be visible on the nodes. `jobs` limits how many tasks of each array run at once."""

    def __init__(self, settings: Slurm, folder: Path, jobs: int | None = None) -> None:
        self._settings, self._folder, self._jobs = settings, folder.resolve(), jobs
        self._ledger = self._folder / "tasks"  # a file for each task in flight, holding its job's id
        self._job_name = f"wattrig-{hashlib.sha256(bytes(self._folder)).hexdigest()[:8]}"
        self._ours = (f"--user={getpass.getuser()}", f"--name={self._job_name}")

    def close(self) -> None:
        self.cancel()

    def cancel(self) -> int:
        """Cancel the jobs submitted from this folder, by this process or an earlier one. Returns how many."""
        if queued := self._queued():
            _slurm("scancel", *self._ours)
        for entry in self._ledger.glob("*"):
            entry.unlink()
        return len(queued)

    def submit(
        self, function: Callable[[Item], Result], tasks: Mapping[str, Item]
    ) -> tuple[list[str], dict[str, TaskLost]]:
        """Queue as many tasks as the site allows, and return those in flight and those found lost."""
        flying, lost, waiting = self._pick_up(tasks)
        self._top_up(function, waiting, flying)
        return list(flying), lost

    def completed(
        self, function: Callable[[Item], Result], tasks: Mapping[str, Item]
    ) -> Iterator[tuple[str, Result | TaskLost]]:
        flying, lost, waiting = self._pick_up(tasks)
        yield from lost.items()
        last_queued: dict[str, float] = {}
        pause = _FIRST_POLL_S
        while waiting or flying:
            self._top_up(function, waiting, flying)
            time.sleep(pause)
            pause = min(pause * 1.1, _LONGEST_POLL_S)
            queued, now = self._queued(patience_s=_OUTAGE_S), time.monotonic()
            for name, job_id in list(flying.items()):
                if job_id in queued:
                    last_queued[job_id] = now
                    continue
                answered, log = self._file(job_id, "0_result.pkl").exists(), self._log(job_id)
                if not answered and not log and now - last_queued.setdefault(job_id, now) < _RESULT_LAG_S:
                    continue
                del flying[name]
                if answered:
                    yield name, self._result(job_id)
                elif re.search(_NOT_ITS_FAULT, log):
                    waiting[name] = tasks[name]
                else:
                    died = self._lost(job_id, "Its job was cancelled or died.")
                    yield name, self._over_limit(job_id) or died
                (self._ledger / name).unlink(missing_ok=True)

    def _pick_up(
        self, tasks: Mapping[str, Item]
    ) -> tuple[dict[str, str], dict[str, TaskLost], dict[str, Item]]:
        """An earlier driver's jobs in flight and lost, and the tasks that still wait."""
        entries = {entry: entry.read_text() for entry in self._ledger.glob("*")}
        queued = self._queued()  # results are unpickled only from jobs that Slurm says are ours
        flying, lost = {}, {}
        for entry, job_id in entries.items():
            if job_id not in queued:
                if entry.name in tasks and (cause := self._over_limit(job_id)):
                    lost[entry.name] = cause
                entry.unlink()
            elif entry.name in tasks:
                flying[entry.name] = job_id
        return flying, lost, {name: tasks[name] for name in tasks if name not in flying and name not in lost}

    def _top_up(
        self, function: Callable[[Item], Result], waiting: dict[str, Item], flying: dict[str, str]
    ) -> None:
        """Move tasks from `waiting` to `flying`, in arrays rather than one by one as places fall free."""
        most = self._settings.max_queued
        if not waiting or most - len(flying) < min(len(waiting), max(1, most // 10)):
            return
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        executor = SlurmExecutor(self._folder)
        executor.update_parameters(**self._sbatch_options())
        limit = re.search(r"MaxArraySize\s*=\s*(\d+)", _slurm("scontrol", "show", "config"))
        array_size = max(1, int(limit[1])) if limit else most
        self._ledger.mkdir(parents=True, exist_ok=True)
        while names := list(itertools.islice(waiting, min(array_size, most - len(flying)))):
            try:
                jobs = executor.map_array(partial(_in_job, function), [waiting.pop(name) for name in names])
            except FailedJobError as error:
                raise WattrigError(
                    f"Slurm refused the jobs: {quote(str(error))}. Check [slurm]; `max_queued` must be "
                    "within the site's limit on submitted jobs."
                ) from None
            for name, job in zip(names, jobs, strict=True):
                flying[name] = job.job_id
                (self._ledger / name).write_text(job.job_id)

    def _sbatch_options(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "job_name": self._job_name,
            "time": _minutes(settings.time),
            "mem": settings.memory and f"{_megabytes(settings.memory)}M",
            "cpus_per_task": settings.cpus,
            "partition": settings.partition,
            "account": settings.account,
            "qos": settings.qos,
            "setup": settings.setup,
            "array_parallelism": self._jobs or settings.max_queued,
            "wckey": None,
            "use_srun": False,
            "stderr_to_stdout": True,
            # submitit asks for a fatal signal before the time limit, for checkpoints that we cannot make.
            "additional_parameters": {"requeue": True, "signal": "CONT", **settings.options},
        }

    def _queued(self, patience_s: float = 0) -> set[str]:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return set(
                    _slurm("squeue", *self._ours, "--all", "--array", "--noheader", "--format=%i").split()
                )
            except WattrigError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_LONGEST_POLL_S)

    def _file(self, job_id: str, ending: str) -> Path:
        return self._folder / f"{job_id}_{ending}"

    def _log(self, job_id: str) -> str:
        path = self._file(job_id, "0_log.out")
        return path.read_text(errors="replace") if path.exists() else ""

    def _lost(self, job_id: str, cause: str) -> TaskLost:
        return TaskLost(f"{cause} See {self._file(job_id, '0_log.out')}.")

    def _over_limit(self, job_id: str) -> TaskLost | None:
        log = self._log(job_id)
        causes = [cause for sign, cause in _ENDINGS.items() if re.search(sign, log)]
        return self._lost(job_id, causes[0]) if causes else None

    def _result(self, job_id: str) -> Any:
        from submitit.core.utils import pickle_load

        outcome, value = pickle_load(self._file(job_id, "0_result.pkl"))
        if outcome != "success":
            return self._lost(job_id, f"Its job failed: {quote(value.splitlines()[-1])}")
        for ending in ("0_result.pkl", "submitted.pkl"):
            self._file(job_id, ending).unlink(missing_ok=True)
        if isinstance(value, WattrigError):
            raise value
        return value


def _in_job(function: Callable[[Item], Result], item: Item) -> Result | WattrigError:
    # submitit ignores SIGTERM, so a pre-empted task would take its simulator's death for a failure.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return function(item)
    except WattrigError as error:
        return error


def _slurm(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise InputError(f"Slurm's {argv[0]} is not on the PATH. Start this from a login node.") from None
    except subprocess.CalledProcessError as error:
        raise WattrigError(
            f"{argv[0]} failed: {quote(error.stderr)}. Start again when Slurm answers."
        ) from None
