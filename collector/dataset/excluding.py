"""Taking runs out of all tables, and putting them back."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from collector.columns import FREQUENCY
from collector.dataset.judgement import Judgement
from collector.dataset.schema import Run, Scalar
from collector.dataset.selection import workload_matches
from collector.dataset.store import Dataset
from collector.errors import InputError, unknown
from collector.options import AnyPath, Names, checked, several
from collector.units import megahertz

_REASON = "excluded_for"  # among a run's details, which anonymising drops
_FIELDS = ("host", "machine", "input", "threads", "repeat")


@dataclass(frozen=True)
class Exclusion:
    changed: list[str]  # the runs that were taken out or, with `undo`, put back
    unchanged: list[str]  # those that matched, and were so already


def reason_for(run: Run) -> str | None:
    return str(run.details[_REASON]) if run.excluded and _REASON in run.details else None


@checked
def exclude(dataset: AnyPath, filters: Names, *, reason: str | None = None, undo: bool = False) -> Exclusion:
    """Take runs out of all tables or, with `undo`, put them back. Nothing is deleted.

    A filter is a run's id, a workload, a glob of either, or `KEY=VALUE` for host, machine, input, threads,
    repeat, status or a swept value. A run must match one of the names, if any, and one value of each key.
    """
    if undo and reason:
        raise InputError("A `reason=` goes with taking runs out. Leave it out with `undo=True`.")
    store = Dataset(dataset)
    runs = store.runs()
    result = Exclusion([], [])
    for run in _matching(runs, Judgement(store.path, runs), several(filters)):
        (result.changed if bool(run.excluded) == undo else result.unchanged).append(run.run_id)
        if bool(run.excluded) == undo or reason:
            run.excluded = None if undo else True
            run.details.pop(_REASON, None)
            if reason:
                run.details[_REASON] = reason
            store.update(run)
    return result


def _matching(runs: Sequence[Run], judgement: Judgement, filters: Sequence[object]) -> list[Run]:
    if not filters:
        raise InputError("Say which runs: by id, by workload, or as KEY=VALUE.")
    by_key: dict[str | None, set[str]] = defaultdict(set)
    for text in map(str, filters):
        key, is_keyed, value = text.partition("=")
        if (named := _named(runs, text)) or not is_keyed:
            if not named:
                raise _no_such_run(runs, text)
            by_key[None] |= named
        else:
            by_key[key.strip()] |= _valued(runs, judgement, key.strip(), value.strip())
    if not (chosen := set.intersection(*by_key.values())):
        raise InputError(
            "Each filter matches some run, but no run matches them all. Exclude them one by one."
        )
    return [run for run in runs if run.run_id in chosen]


def _named(runs: Sequence[Run], pattern: str) -> set[str]:
    return {
        run.run_id
        for run in runs
        if fnmatchcase(run.run_id, pattern) or workload_matches(run.workload, pattern)
    }


def _no_such_run(runs: Sequence[Run], pattern: str) -> InputError:
    for run in runs:
        if any(workload_matches(job.workload, pattern) for job in run.jobs):
            return InputError(
                f"{pattern!r} is a job within the run {run.run_id}, and only whole runs can be excluded. "
                "Name that run, or choose the other jobs for a table."
            )
    return unknown(
        "run or workload", pattern, {it for run in runs for it in (run.run_id, run.workload) if it}
    )


def _valued(runs: Sequence[Run], judgement: Judgement, key: str, wanted: str) -> set[str]:
    keys = {*_FIELDS, "status", *(name for run in runs for name in run.sweep)}
    if key not in keys:
        raise unknown("key", key, keys)

    def values(run: Run) -> list[Scalar]:
        if key == "status":
            standing = judgement[run.run_id]
            return [standing.status, "superseded" if standing.superseded else run.status]
        value = getattr(run, key) if key in _FIELDS else run.sweep.get(key)
        return [] if value is None else [value]

    found = {run.run_id for run in runs if any(_equals(key, value, wanted) for value in values(run))}
    if not found:
        raise unknown(key, wanted, {str(value) for run in runs for value in values(run)})
    return found


def _equals(key: str, value: Scalar, wanted: str) -> bool:
    if isinstance(value, int | float):
        with suppress(ValueError):
            return value == float(wanted)
        with suppress(InputError):
            if key == FREQUENCY:
                return round(value) == round(megahertz(wanted))
    text, pattern = str(value).casefold(), wanted.casefold()
    return text == pattern or fnmatchcase(text, pattern)
