"""The kinds of study, and running one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack, cast

from collector.dataset.query import QueryOptions
from collector.dataset.store import Dataset
from collector.errors import InputError, unknown
from collector.modeling.loading import DatasetLike
from collector.modeling.studies import adaptation, breakdowns, counters, curves, frequency, rapl, transfer
from collector.modeling.studies.request import StudiedMachine, StudyOptions, StudyRequest, find_machines
from collector.modeling.studies.result import Answer, Study

Findings = Callable[[StudyRequest], dict[str, Answer]]

_MOST_FOLDS = 100
_OF_SOME_KINDS = ("model", "max_counters", "pmu", "reference_mhz")


@dataclass(frozen=True)
class Kind:
    title: str
    run: Findings
    options: tuple[str, ...] = ("model",)  # which of `_OF_SOME_KINDS` it takes
    has_models: bool = False


def _each(function: Callable[[StudiedMachine], Answer]) -> Findings:
    def run(request: StudyRequest) -> dict[str, Answer]:
        findings = {}
        for machine in (machines := find_machines(request)):
            try:
                findings[machine.name] = function(machine)
            except InputError as error:
                if len(machines) == 1:
                    raise
                raise InputError(f"{machine.name}: {error} Or leave it out with `machines=`.") from None
        return findings

    return run


def _together(function: Callable[[StudyRequest], Answer]) -> Findings:
    return lambda request: {"": function(request)}


KINDS = {
    "importance": Kind("Counter importance", _each(counters.importance)),
    "counters": Kind(
        "The best counters", _each(counters.best_counters), ("model", "max_counters", "pmu"), True
    ),
    "runs": Kind("Error against runs per workload", _each(curves.against_runs)),
    "workloads": Kind("Error against number of workloads", _each(curves.against_workloads)),
    "errors": Kind("Error by workload and frequency", _each(breakdowns.by_workload_and_frequency)),
    "suites": Kind("Training on some suites, testing on another", _each(breakdowns.across_suites)),
    "roi": Kind("Whole run against region of interest", _each(breakdowns.whole_run_and_region)),
    "machines": Kind("Training on one machine, testing on another", _together(transfer.machine_matrix)),
    "pooled": Kind("One model over several machines", _together(transfer.one_model), has_models=True),
    "adapt": Kind("Adapting a model to a new machine", _together(adaptation.adaptation), has_models=True),
    "frequency": Kind(
        "Power at other frequencies", _each(frequency.frequency_equations), ("reference_mhz",), True
    ),
    "rapl": Kind("Node power from RAPL", _each(rapl.node_from_rapl), (), True),
}


def kind_named(name: str) -> str:
    if name.strip().lower() not in KINDS:
        raise unknown("study", name, KINDS)
    return name.strip().lower()


def _check(kind: str, request: StudyRequest) -> None:
    if not request.sources:
        raise InputError("Give a dataset to study.")
    for option in _OF_SOME_KINDS:
        if getattr(request, option) is not None and option not in KINDS[kind].options:
            owners = [name for name, each in KINDS.items() if option in each.options]
            raise InputError(f"`{option}=` does not apply to the study {kind}, only to {', '.join(owners)}.")
    if not 2 <= request.folds <= _MOST_FOLDS:
        raise InputError(f"Give from 2 to {_MOST_FOLDS} folds.")
    if request.seed < 0 or (request.max_counters is not None and request.max_counters < 1):
        raise InputError("The seed must be 0 or more, and the limit on counters 1 or more.")


def study(kind: str, datasets: DatasetLike | Sequence[DatasetLike], **options: Unpack[StudyOptions]) -> Study:
    """Run one of `KINDS`. For `adapt`, the last machine is the new one, and a model's file may come first."""
    kind = kind_named(kind)
    query: dict[str, Any] = dict(options)
    own = {each.name: query.pop(each.name) for each in fields(StudyRequest) if each.name in query}
    sources = [datasets] if isinstance(datasets, Dataset | str | os.PathLike) else datasets
    request = StudyRequest(sources, cast(QueryOptions, query), **own)
    _check(kind, request)
    findings = KINDS[kind].run(request)
    family = f"{request.family} models" if "model" in KINDS[kind].options else "least-squares fits"
    method = f"Errors are those of {family}, on workloads held out from them."
    return Study(kind, KINDS[kind].title, method, findings, list(dict.fromkeys(request.notes)))
