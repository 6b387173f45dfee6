"""Which counters matter, and how few are enough."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from collector.dataset.features import as_defined_by, inputs
from collector.dataset.selection import columns_at
from collector.errors import InputError, unknown
from collector.events import can_count_together, machine_types
from collector.log import with_progress
from collector.modeling.auto.counters import rank_counters
from collector.modeling.samples import Samples
from collector.modeling.studies.request import StudiedMachine
from collector.modeling.studies.result import Answer, Plot
from collector.modeling.studies.validation import CrossEstimates, percent
from collector.units import listed

_NO_PMU = "none"
_STAND_IN_CODES = 0x1E0  # raw codes from here on have no counter of their own on any processor

_USUAL_COUNTERS = 8
_MOST_COUNTERS = 16  # more than any PMU has
_CLOSE = 1.1  # times the least error


def pmu_of(machine: StudiedMachine) -> str | None:
    if machine.request.pmu is None:
        return machine.runs[0].machine if machine.runs[0].machine in machine_types() else None
    asked = machine.request.pmu.strip().lower()
    if asked not in (_NO_PMU, *machine_types()):
        raise unknown("machine type", asked, [_NO_PMU, *machine_types()])
    return None if asked == _NO_PMU else asked


def _is_known(pmu: str, event: str) -> bool:
    try:
        can_count_together(pmu, [event])
    except InputError:
        return False
    return True


def fits_together(pmu: str, machine: StudiedMachine, samples: Samples) -> Callable[[Sequence[str]], bool]:
    """For feature names. A feature may take several events, and features may share one."""
    columns = columns_at(samples.runs, samples.spec.level)
    needs = {
        feature.name: [
            name
            for name in inputs(as_defined_by(samples.runs[0], feature))
            if name in columns and columns[name].kind in ("delta", "rate")
        ]
        for feature in samples.features
    }
    events = {
        name: next((each for each in (name, columns[name].event) if each and _is_known(pmu, each)), "")
        for names in needs.values()
        for name in names
    }
    if strangers := [name for name, event in events.items() if not event]:
        machine.note(
            f"{pmu} has no event called {listed(strangers)}; each is taken to need one general counter."
        )
        events |= {name: f"r{_STAND_IN_CODES + 2 * number:x}" for number, name in enumerate(strangers)}

    @cache
    def fit(wanted: frozenset[str]) -> bool:
        return not wanted or can_count_together(pmu, sorted(wanted))

    return lambda features: fit(frozenset(events[name] for feature in features for name in needs[feature]))


def _with_counters(samples: Samples, counters: Sequence[int]) -> Samples:
    return samples.select([*counters, *samples.supplies])


def _require_counters(ranked: Sequence[int]) -> None:
    if not ranked:
        raise InputError(
            "No counter both varies and can be counted. Record others, or change `features=` or `pmu=`."
        )


def importance(machine: StudiedMachine) -> Answer:
    """How much worse the estimates get when a counter's values are shuffled among the rows."""
    request, samples = machine.request, machine.samples()
    ranked = rank_counters(samples, seed=request.seed)
    _require_counters(ranked)
    donors = samples.x[samples.active] if samples.active.any() else samples.x
    donors = donors[np.random.default_rng(request.seed).permutation(len(samples)) % len(donors)]
    counters = [column for column in range(len(samples.features)) if column not in samples.supplies]
    intact, shuffled = CrossEstimates(samples), {column: CrossEstimates(samples) for column in counters}
    for training, held in with_progress(request.split(samples), "folds"):
        model = request.train(training)
        intact.fill(held, model)
        own = dict(zip(samples.feature_names, samples.x[held].T, strict=True))
        for column, estimated in shuffled.items():
            estimated.watts[held] = model.predict(own | {samples.features[column].name: donors[held, column]})
    error = intact.mape() or 0
    rises = {column: (estimated.mape() or 0) - error for column, estimated in shuffled.items()}
    total = sum(max(rise, 0) for rise in rises.values()) or 1
    rows = [
        {
            "counter": samples.features[column].name,
            "importance_percent": 100 * max(rises[column], 0) / total,
            "shuffled_mape_percent": error + rises[column],
            "selection_order": ranked.index(column) + 1 if column in ranked else None,
        }
        for column in sorted(rises, key=lambda column: -rises[column])
    ]
    return Answer(
        f"{rows[0]['counter']} matters most: shuffling it takes the MAPE from {percent(error)} "
        f"to {percent(error + max(rises.values()))}.",
        rows,
        Plot("bars", "counter", ("importance_percent",)),
        {"mape_percent": error},
    )


def best_counters(machine: StudiedMachine) -> Answer:
    """Each fold chooses its own counters, so the errors include the cost of choosing."""
    request, samples = machine.request, machine.samples()
    pmu = pmu_of(machine)
    compatible = fits_together(pmu, machine, samples) if pmu else None
    most = request.max_counters or (_MOST_COUNTERS if pmu else _USUAL_COUNTERS)
    ranked = rank_counters(samples, most, compatible, request.seed)
    _require_counters(ranked)
    if len(ranked) < (request.max_counters or 0):
        fits = f" and fits {pmu}" if pmu else ""
        machine.note(f"Stopped at {len(ranked)}: no other counter adds anything{fits}.")
    estimates = [CrossEstimates(samples) for _ in ranked]
    agreeing = [0] * len(ranked)
    everything = CrossEstimates(samples)
    for training, held in with_progress(request.split(samples), "folds"):
        own = rank_counters(training, most, compatible, request.seed)
        everything.fill(held, request.train(training))
        for place, estimated in enumerate(estimates):
            estimated.fill(held, request.train_if_possible(_with_counters(training, own[: place + 1])))
            agreeing[place] += ranked[place] in own[: place + 1]
    names = [samples.features[column].name for column in ranked]
    rows = [
        {"counters": place + 1, "added": names[place], "folds_agreeing": agreeing[place]} | each.scores()
        for place, each in enumerate(estimates)
    ]
    found = [each.mape() or 0 for each in estimates]
    enough = next(count for count, error in enumerate(found, 1) if error <= _CLOSE * min(found))
    limit = f", which {pmu} counts at once," if pmu else ""
    return Answer(
        f"The best {len(names)}{limit} give a MAPE of {percent(found[-1])}, and all counters "
        f"{percent(everything.mape())}. "
        f"It takes {enough} to come within a tenth of the least error here.",
        rows,
        Plot("lines", "counters"),
        {"counters": names, "pmu": pmu, "all_counters_mape_percent": everything.mape()},
        lambda: {"": request.train(_with_counters(samples, ranked))},
    )
