"""Cross-validation over whole workloads, which is where every study's errors come from."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from collector.arrays import Flags, Floats, Indices, Integers
from collector.columns import FREQUENCY
from collector.dataset.groups import Group
from collector.dataset.schema import Run
from collector.errors import InputError
from collector.log import with_progress
from collector.modeling.fitting import fit
from collector.modeling.metrics import errors, headline_rows
from collector.modeling.model import Model
from collector.modeling.samples import Samples, Selection
from collector.modeling.splits import make_folds
from collector.modeling.studies.request import StudyRequest
from collector.modeling.studies.result import Row
from collector.units import listed

UNKNOWN_MHZ = 0

_MOST_LEVELS = 40
_LEAST_STEP_MHZ = 10
_ROUNDING_MHZ = 100

ALL = slice(None)
SCORES = ("rows", "mape_percent", "rmse_w", "bias_w")


def settings_of(run: Run) -> tuple[object, ...]:
    """All that was varied, but for the workload and the frequency."""
    return run.input, run.threads, *sorted(item for item in run.sweep.items() if item[0] != FREQUENCY)


def run_pieces(samples: Samples) -> tuple[list[tuple[int, int]], Indices]:
    """Each workload of each run, as (group, run), and which of them each row is in."""
    pieces, piece = np.unique(samples.group * np.int64(len(samples.runs)) + samples.run, return_inverse=True)
    return [divmod(each, len(samples.runs)) for each in pieces.tolist()], piece


def frequency_levels(samples: Samples) -> Integers:
    """Each row's set frequency in MHz. A measured one that wanders is rounded."""
    fixed = np.array([run.frequency_mhz for run in samples.runs], float)[samples.run]
    measured = np.nan_to_num(samples.frequency_mhz.astype(float), nan=UNKNOWN_MHZ).round()
    levels, counts = np.unique(measured[np.isnan(fixed)], return_counts=True)
    if len(levels) > _MOST_LEVELS or (np.diff(levels) < _LEAST_STEP_MHZ).any() or (counts == 1).any():
        measured = (measured / _ROUNDING_MHZ).round() * _ROUNDING_MHZ
    return np.where(np.isnan(fixed), measured, fixed).round().astype(np.int64)


class Fold(NamedTuple):
    training: Samples
    held: Flags  # which rows of the whole to test on


def split(samples: Samples, request: StudyRequest) -> list[Fold]:
    if len(samples.present_groups) > 1:
        masks = list(make_folds(samples, request.folds, request.seed))
        # Where workloads cannot be parted, `make_folds` cuts them by time.
        if not any(np.isin(samples.group[held], samples.group[training]).any() for training, held in masks):
            _note_untested(samples, np.any([held for _, held in masks], axis=0), request)
            return [Fold(samples.take(training), held) for training, held in masks]
    raise InputError(
        "A study tests on workloads that it did not train on, and these rows have no two that ran apart. "
        "Add runs of other workloads, or widen the filters."
    )


def _note_untested(samples: Samples, tested: Flags, request: StudyRequest) -> None:
    if names := [samples.groups[number].name for number in np.unique(samples.group[~tested])]:
        request.notes.append(
            f"Trained on but never tested, as microbenchmarks, idle runs or mixes: {listed(names)}."
        )


def programs_of(groups: Iterable[Group]) -> set[str]:
    return {program for group in groups for program in group.programs}


def apart_from(samples: Samples, programs: set[str]) -> Flags:
    """The rows in which none of the programs ran, alone or in a mix."""
    return np.array([not group.programs & programs for group in samples.groups])[samples.group]


def train(samples: Samples, request: StudyRequest) -> Model:
    return fit(samples, request.family, seed=request.seed)


def train_if_possible(samples: Samples, request: StudyRequest) -> Model | None:
    """A small part of the data, such as one run's totals, may have nothing to learn from."""
    return train(samples, request) if len(samples) > 1 and np.ptp(samples.x, axis=0).any() else None


def estimate(model: Model | None, samples: Samples, rows: Selection = ALL) -> Floats:
    x = samples.x[rows]
    if model is None:
        return np.full(len(x), np.nan)
    return model.predict(dict(zip(samples.feature_names, x.T, strict=True)))


def blank(samples: Samples) -> Floats:
    return np.full(len(samples), np.nan)


def cross_estimates(samples: Samples, request: StudyRequest) -> Floats:
    estimated = blank(samples)
    for training, held in with_progress(split(samples, request), "folds"):
        estimated[held] = estimate(train(training, request), samples, held)
    return estimated


def scores(samples: Samples, estimated: Floats, among: Selection = ALL) -> Row:
    """Errors over the active rows that have an estimate."""
    rows = np.isfinite(estimated[among]) & (samples.active[among] | ~samples.active.any())
    if not rows.any():
        return dict.fromkeys(SCORES) | {"rows": 0}
    found = errors(samples.y[among][rows], estimated[among][rows])
    return {name: getattr(found, name) for name in SCORES}


def mape(samples: Samples, estimated: Floats, among: Selection = ALL) -> float | None:
    found: float | None = scores(samples, estimated, among)["mape_percent"]
    return found


def percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.{2 if value < 10 else 1}f} %"


def scored_workloads(samples: Samples, estimated: Floats) -> dict[str, Indices]:
    rows = np.flatnonzero(headline_rows(samples, estimated))
    rows = rows[samples.group[rows].argsort(kind="stable")]
    numbers, firsts = np.unique(samples.group[rows], return_index=True)
    return {
        samples.groups[number].name: own
        for number, own in zip(numbers, np.split(rows, firsts)[1:], strict=True)
    }
