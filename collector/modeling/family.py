"""What every model family takes and gives, and the cross-validation that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from collector.arrays import Floats
from collector.modeling.metrics import errors, headline_rows
from collector.modeling.model import Candidate, Choice, Interval
from collector.modeling.predictors import Predictor
from collector.modeling.samples import Samples
from collector.modeling.settings import FitSettings
from collector.modeling.splits import Folds

COVERAGE = 0.9

_FLOOR = 0.1  # of mean power: below it, errors are judged in watts rather than in percent


@dataclass(frozen=True)
class Fitted:
    """What a family makes of samples."""

    predictor: Predictor
    samples: Samples  # what it learnt from, with the features that it takes
    interval: Interval | None = None
    choice: Choice | None = None
    notes: Sequence[str] = ()


class Family(NamedTuple):
    """A kind of model, registered by an entry point in the group `wattrig.families`."""

    fit: Callable[[Samples, FitSettings], Fitted]
    settings: tuple[str, ...] = ()  # which it takes of those that not every family does


@dataclass(frozen=True)
class CrossFitted:
    folds: list[Predictor]  # each fitted without its fold's workloads
    final: Predictor  # fitted to all the rows


def power_floor(y: Floats) -> float:
    """Near 0, or within the noise that negative readings reveal, a percentage means nothing."""
    noise = -float(np.quantile(y, 0.01)) if y.min() < 0 else 0
    return max(_FLOOR * float(np.abs(y).mean(dtype=np.float64)), noise) or 1.0


def error_scale(measured: Floats, estimated: Floats, floor: float) -> Floats:
    """What an error is relative to: measured power, unless that is low enough to be a sensor's fault."""
    return np.maximum(np.maximum(np.abs(measured), estimated / 2), floor)


def out_of_fold(samples: Samples, folds: Folds, predictors: Iterable[Predictor]) -> Floats:
    """Each row's estimate by the fold that did not train on it; NaN for a mix that no fold validates."""
    estimated = np.full(len(samples), np.nan)
    for (_, validation), predictor in zip(folds, predictors, strict=True):
        estimated[validation] = predictor.predict(samples.x[validation])
    return estimated


def candidate(name: str, macs: int, samples: Samples, estimated: Floats) -> Candidate:
    rows = headline_rows(samples, estimated)
    found = errors(samples.y[rows], estimated[rows])
    return Candidate(name=name, macs=macs, mape_percent=found.mape_percent or 0, rmse_w=found.rmse_w)


def calibrated(samples: Samples, estimated: Floats) -> Interval:
    """The interval that holds `COVERAGE` of a new workload's rows, from out-of-fold estimates."""
    rows = headline_rows(samples, estimated)
    floor = power_floor(samples.y[rows])
    misses = np.abs(samples.y[rows] - estimated[rows]) / np.maximum(np.abs(estimated[rows]), floor)
    _, group, sizes = np.unique(samples.group[rows], return_inverse=True, return_counts=True)
    # The next workload is one more of them, and may be the worst.
    level = min(COVERAGE * (1 + 1 / len(sizes)), 0.99)
    relative = np.quantile(misses, level, weights=1 / sizes[group], method="inverted_cdf")
    return Interval(coverage=COVERAGE, relative=float(relative), floor_w=floor)
