"""Slurm's commands for the jobs of one name, under a time-out and through outages of the controller."""

import getpass
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from collector.errors import InputError, WattrigError
from collector.execution.workload import quote
from collector.log import log
from collector.options import Result

_TIMEOUT_S = 150  # sbatch itself tries for two minutes while the queue is full
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30
_TRIES = 3
_OUTAGE_S = 3600  # how long a controller that has answered may be away before the driver gives up
_NO_ANSWER = "Unable to contact|timed out|Zero Bytes|standby mode|temporarily|Rate limit|Connection re"
# These filter what squeue and scancel see, or change how sbatch behaves in ways that no option undoes.
_MISLEADING_VARIABLES = "SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|CLUSTERS|WAIT)"
_FIELDS = "JobArrayID:|,State:|,RestartCnt:|,Command:"
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class SlurmRefusal(WattrigError):
    """sbatch reached the controller, which would not take the jobs."""


class QueuedJob(NamedTuple):
    """The controller remembers a job for `MinJobAge` after its end, by default five minutes."""

    state: str
    restarts: int
    script: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class Controller:
    def __init__(self, job_name: str) -> None:
        self._job_name = job_name
        self._ours = (f"--user={getpass.getuser()}", f"--name={job_name}")
        self._has_answered = False

    def jobs(self) -> dict[str, QueuedJob]:
        """By id, which is `ARRAY_INDEX` for the tasks of an array."""
        return self._patiently(self._jobs)

    def largest_array(self) -> int | None:
        settings = self._patiently(partial(_run, "scontrol", "show", "config"))
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", settings, re.IGNORECASE)
        return max(1, min(map(int, limits))) if limits else None

    def submit(self, new_script: Callable[[], Path], flags: Sequence[str]) -> str:
        """Returns the id of the job or array. Each try takes a script of its own, by which it is known."""
        tried: list[str] = []

        def attempt() -> str:
            # An sbatch that got no answer may have been heard all the same.
            for job_id, job in self._jobs().items() if tried else ():
                if job.script == tried[-1]:
                    return job_id.partition("_")[0]
            tried.append(str(new_script()))
            # On the command line, since exported variables overrule a script's #SBATCH lines.
            answer = _run("sbatch", *flags, f"--job-name={self._job_name}", "--parsable", tried[-1])
            if not (job_id_line := re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE)):
                raise WattrigError(f"sbatch named no job: {quote(answer)}.")
            return job_id_line[1]

        return self._patiently(attempt)

    def cancel(self) -> int:
        self._has_answered = False  # whoever wants to stop will not wait out an outage
        if count := sum(not job.has_ended for job in self.jobs().values()):
            self._has_answered = False
            self._patiently(partial(_run, "scancel", *self._ours))
        return count

    def _jobs(self) -> dict[str, QueuedJob]:
        every = ("--all", "--array", "--states=all", "--noheader", f"--Format={_FIELDS}")
        jobs = {}
        for line in _run("squeue", *self._ours, *every).splitlines():
            if row := re.fullmatch(r"([^|]+)\|(\w+)\|(\d+)\|(.*)", line):
                jobs[row[1]] = QueuedJob(row[2], int(row[3]), row[4])
            elif line[:1].isdigit():  # passing over a job would make it look dead
                raise InputError(f"Cannot read this line of squeue: {quote(line)}. Its Slurm may be too old.")
        return jobs

    def _patiently(self, action: Callable[[], Result]) -> Result:
        started, tries, pause = time.monotonic(), 1, _FIRST_PAUSE_S
        while True:
            try:
                result = action()
            except InputError:
                raise
            except WattrigError as error:
                is_outage = self._has_answered and not isinstance(error, SlurmRefusal)
                if tries >= _TRIES and not (is_outage and time.monotonic() - started < _OUTAGE_S):
                    raise
                if tries == _TRIES:
                    log.warning("%s Trying again for up to an hour.", error)
                time.sleep(pause)
                tries, pause = tries + 1, min(pause * 2, _LONGEST_PAUSE_S)
            else:
                self._has_answered = True
                return result


def _run(*argv: str) -> str:
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(_MISLEADING_VARIABLES, name)}
    try:
        return subprocess.run(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            check=True,
            timeout=_TIMEOUT_S,
        ).stdout
    except FileNotFoundError:
        raise InputError(f"Slurm's {argv[0]} is not on the PATH. Start this from a login node.") from None
    except subprocess.TimeoutExpired:
        raise WattrigError(f"{argv[0]} gave no answer within {_TIMEOUT_S} s.") from None
    except subprocess.CalledProcessError as error:
        said = quote(error.stderr).rstrip(".")
        if argv[0] == "sbatch" and not re.search(_NO_ANSWER, error.stderr):
            raise SlurmRefusal(f"Slurm refused the jobs: {said}.") from None
        raise WattrigError(f"{argv[0]} failed: {said}.") from None
