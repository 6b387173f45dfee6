"""Where a model goes wrong: by workload and frequency, across suites, and inside the region of interest."""

from dataclasses import replace

import numpy as np

from collector.dataset.groups import Group
from collector.errors import InputError
from collector.log import with_progress
from collector.modeling.samples import Samples, Selection
from collector.modeling.studies.request import StudiedMachine
from collector.modeling.studies.result import Answer, Plot, Row
from collector.modeling.studies.validation import (
    ALL,
    UNKNOWN_MHZ,
    CrossEstimates,
    apart_from,
    frequency_levels,
    percent,
    programs_of,
)

_OTHER_SUITES = "all other suites"


def _error(row: Row) -> float:
    return row["mape_percent"] or 0.0


def by_workload_and_frequency(machine: StudiedMachine) -> Answer:
    request, samples = machine.request, machine.samples()
    estimated = CrossEstimates(samples)
    for training, held in with_progress(request.split(samples), "folds"):
        estimated.fill(held, request.train(training))
    levels, workloads = frequency_levels(samples), estimated.workloads()
    swept = np.setdiff1d(levels, UNKNOWN_MHZ).tolist()
    if len(swept) > 1:
        if (levels == UNKNOWN_MHZ).any():
            machine.note("Rows of unknown frequency count in the overall error only.")
        plot = Plot("grid", "workload", across="frequency_mhz")
        rows = [
            {"workload": name, "frequency_mhz": level} | estimated.scores(own[levels[own] == level])
            for name, own in workloads.items()
            for level in swept
        ]
    else:
        plot = Plot("bars", "workload")
        rows = [{"workload": name} | estimated.scores(own) for name, own in workloads.items()]
        rows.sort(key=_error, reverse=True)
    worst, overall = max(rows, key=_error), estimated.mape()
    where = f" at {worst['frequency_mhz']} MHz" if plot.across else ""
    return Answer(
        f"The MAPE is {percent(overall)} overall, and worst for {worst['workload']}{where}: "
        f"{percent(worst['mape_percent'])}.",
        rows,
        plot,
        {"mape_percent": overall},
    )


def _suite(group: Group) -> str:
    """Empty for a workload with none, and for a mix of several suites."""
    suites = {program.rpartition("/")[0] for program in group.programs}
    return suites.pop() if len(suites) == 1 else ""


def across_suites(machine: StudiedMachine) -> Answer:
    request, samples = machine.request, machine.samples()
    suite_of_group = np.array([_suite(group) for group in samples.groups])
    suites = {
        name: samples.take((suite_of_group == name)[samples.group])
        for name in sorted(set(map(_suite, samples.present_groups)) - {""})
    }
    if len(suites) < 2:
        found = f"{next(iter(suites))} only" if suites else "none"
        raise InputError(
            f"This study needs two suites, and the workloads are from {found}. "
            "Add another suite's runs; a workload's suite is named as in npb/cg."
        )
    models = {name: request.train_if_possible(own) for name, own in suites.items()}

    def cell(trained_on: str, tested_on: str, tested: Samples) -> Row:
        if trained_on in models:
            model = models[trained_on]
        else:
            others = samples.take(apart_from(samples, programs_of(tested.present_groups)))
            model = request.train_if_possible(others)
        estimated = CrossEstimates(tested)
        estimated.fill(ALL, model)
        return {"trained_on": trained_on, "tested_on": tested_on} | estimated.scores()

    rows = [
        cell(one, *other) for one in (*suites, _OTHER_SUITES) for other in suites.items() if one != other[0]
    ]
    worst = max(rows[-len(suites) :], key=_error)
    return Answer(
        f"With the other suites to train on, {worst['tested_on']} is hardest to estimate: "
        f"a MAPE of {percent(worst['mape_percent'])}.",
        rows,
        Plot("grid", "trained_on", across="tested_on"),
    )


def whole_run_and_region(machine: StudiedMachine) -> Answer:
    request = machine.request
    marked = [run for run in machine.runs if run.roi]
    if all(run.roi == run.span for run in marked):
        raise InputError(
            f"No run of {machine.name} has both a region of interest and time outside it. "
            "Run a live campaign with a suite that marks its region, such as Splash-2 or PARSEC."
        )
    if len(marked) < len(machine.runs):
        machine.note(f"Left out {len(machine.runs) - len(marked)} runs that mark no region of interest.")
    machine = replace(machine, runs=marked)
    whole = machine.samples(roi=False)
    region = machine.samples(roi=True, features=whole.features)
    of_whole, of_region, by_region = CrossEstimates(whole), CrossEstimates(region), CrossEstimates(region)
    for training, held in with_progress(request.split(whole), "folds"):
        model = request.train(training)
        of_whole.fill(held, model)
        tested = np.isin(region.group, whole.group[held])
        of_region.fill(tested, model)
        by_region.fill(tested, request.train_if_possible(region.take(np.isin(region.group, training.group))))
    in_region = of_region.workloads()
    parts: list[tuple[str, Selection, Selection]] = [
        (name, own, in_region.get(name, own[:0])) for name, own in of_whole.workloads().items()
    ]
    rows: list[Row] = [
        {
            "workload": name,
            "whole_run_mape_percent": of_whole.mape(own),
            "roi_mape_percent": of_region.mape(inside),
            "roi_trained_mape_percent": by_region.mape(inside),
        }
        for name, own, inside in [*parts, ("all", ALL, ALL)]
    ]
    _, *columns = rows[-1]
    return Answer(
        "A model of whole runs has a MAPE of {} on whole runs and {} on their regions of interest. "
        "One trained on the regions has {} there.".format(*(percent(rows[-1][name]) for name in columns)),
        rows,
        Plot("bars", "workload", tuple(columns)),
    )
