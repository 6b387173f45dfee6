"""Running a command under a time-out and a watchdog, so that nothing of it outlives its caller."""

import json
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collector.units import SECOND_NS, format_duration

_GUARD = Path(__file__).with_name("guard.py")
_POLL_S = 0.2


@dataclass(frozen=True)
class Limits:
    timeout_s: float | None = None  # for the whole run
    stall_s: float | None = None  # for a stretch with no sign of progress


@dataclass(frozen=True)
class Ending:
    status: int | None  # negative for a signal; None if `supervise` stopped the command
    overrun: str | None = None  # the limit it broke, as a sentence


def supervise(
    argv: Sequence[str],
    *,
    log: Path,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    stdin: Path | None = None,
    timeout_s: float | None = None,
    stall_s: float | None = None,
    progress: Callable[[], object] | None = None,
    stop_when: Callable[[], bool] = lambda: False,
) -> Ending:
    """Run `argv` with its output appended to `log`. `env` is the whole environment; None inherits ours.

    `progress` and `stop_when` are asked five times a second. A change in what `progress` returns (by default
    the size of the log) shows that the command is alive. However this call or this process ends, every
    descendant gets SIGTERM, and SIGKILL five seconds later.
    """
    progress = progress or (lambda: log.stat().st_size)
    request = {
        "argv": list(argv),
        "cwd": str(cwd),
        "env": None if env is None else dict(env),
        "stdin": stdin and str(stdin),
    }
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-P", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        ) as guard,
    ):
        assert guard.stdin and guard.stdout
        try:
            guard.stdin.write(json.dumps(request).encode() + b"\n")
            guard.stdin.flush()
            started = advanced = time.monotonic()
            mark = progress()
            while not select.select([guard.stdout], [], [], _POLL_S)[0]:
                now = time.monotonic()
                if (latest := progress()) != mark:
                    mark, advanced = latest, now
                if stop_when():
                    return Ending(None)
                if timeout_s and now - started > timeout_s:
                    limit = format_duration(timeout_s * SECOND_NS)
                    return Ending(None, f"Timed out after {limit}. Raise `timeout` if it needs longer.")
                if stall_s and now - advanced > stall_s:
                    limit = format_duration(stall_s * SECOND_NS)
                    return Ending(None, f"No progress for {limit}. Raise `stall` if it was only slow.")
            return Ending(int(guard.stdout.read() or guard.wait()))
        finally:
            guard.stdin.close()
            guard.wait()
