"""Judging a workload by what it printed, since exit status 0 does not show success."""

import contextlib
import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from collector.execution.workload import Workload

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Verdict:
    cause: str | None  # the first sign of failure; None if there was none
    verified: bool | None  # None: it completed, but has no check of its own
    figures: dict[str, float] = field(default_factory=dict)  # what the workload reported of itself


def quote(line: str) -> str:
    return " ".join(line.split())[:_LONGEST_QUOTE]


def last_line(log: Path) -> str:
    return log.read_bytes().strip().rpartition(b"\n")[2].decode(errors="replace")


def describe_status(status: int) -> str:
    """`status` is negative for a signal."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def judge(workload: Workload, lines: Iterable[str], status: int | None = 0) -> Verdict:
    """Reads `lines` once. `status` is None if the workload was stopped on purpose before its end."""
    awaited = {pattern for pattern in (workload.success, workload.completion) if pattern}
    figures: dict[str, float] = {}
    last = ""
    for line in lines:
        if workload.failure and re.search(workload.failure, line):
            return Verdict(f"{workload.name} reported a failure: {quote(line)}", verified=False)
        awaited = {pattern for pattern in awaited if not re.search(pattern, line)}
        for name, pattern in workload.figures.items():
            if match := re.search(pattern, line):
                with contextlib.suppress(ValueError):  # Fortran prints asterisks for a number too wide
                    figures[name] = float(match[1])
        last = line if line.strip() else last

    if problem := _problem(workload, status, awaited, figures):
        evidence = f" Its last line: {quote(last)}" if last else " It printed nothing."
        return Verdict(f"{workload.name} {problem}.{evidence}", verified=False)
    return Verdict(None, True if workload.success and workload.success not in awaited else None, figures)


def _problem(
    workload: Workload, status: int | None, awaited: set[str], figures: dict[str, float]
) -> str | None:
    if status:
        return describe_status(status)
    if awaited and status is not None:
        return f"never printed a line matching `{min(awaited)}`"
    if figures.get("threads", workload.threads) != workload.threads:
        return f"used {figures['threads']:g} threads or ranks where {workload.threads} were asked for"
    return None
