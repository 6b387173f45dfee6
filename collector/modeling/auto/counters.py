"""Which counters a model should use."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from collector.arrays import Flags
from collector.modeling.auto.lines import LineFitter, forward_path
from collector.modeling.auto.physics import Physics
from collector.modeling.least_squares import products, standardisation
from collector.modeling.samples import Samples

MOST_ROWS = 40_000

_MOST_COUNTERS = 100
_ABSURD = 10_000
_SHORTLIST = 60
_LEAST_COMPLETE = 0.9  # share of rows that must have all the chosen counters, and so an estimate


def is_plausible(samples: Samples) -> Flags:
    """False for the odd row that counts vastly more than the rest, as when a counter wraps."""
    size = np.nan_to_num(np.abs(samples.x))
    usual = np.quantile(size, 0.995, axis=0, method="lower").astype(np.float64)
    return np.asarray(((size <= _ABSURD * usual) | (usual == 0)).all(axis=1))


def _counted_rows(samples: Samples, seed: int) -> Samples:
    """Some of the rows, but none that lacks every counter: no choice of counters could save those."""
    samples = samples.thinned(MOST_ROWS, seed)
    counted = np.asarray(~np.delete(np.isnan(samples.x), samples.supplies, axis=1).all(axis=1))
    return samples.take(counted) if counted.any() else samples


def _filled(samples: Samples) -> Samples:
    """Good enough to compare counters by: a gap takes the workload's mean. No model is fitted to this."""
    gaps = np.isnan(samples.x)
    if not gaps.any():
        return samples
    x = np.nan_to_num(samples.x)
    for group in np.unique(samples.group):
        rows = samples.group == group
        x[rows] += gaps[rows] * (x[rows].sum(axis=0) / np.maximum((~gaps[rows]).sum(axis=0), 1))
    return replace(samples, x=x)


def _shortlist(samples: Samples, physics: Physics) -> list[int]:
    """Of very many counters: those that together explain power, then those that follow it best alone."""
    if len(physics.counters) <= _MOST_COUNTERS:
        return physics.counters
    center, scale = standardisation(samples.x)
    (sums,) = products(lambda rows: (samples.x[rows] - center) / scale, samples.y)
    needed = forward_path(
        sums,
        physics.supplies,
        physics.counters,
        least_gain=0.02,
        allows=lambda chosen: len(chosen) <= _SHORTLIST,
    )
    alike = sorted(physics.counters, key=lambda counter: -abs(sums[counter, -1]))
    return list(dict.fromkeys(needed + alike))[:_SHORTLIST]


def rank_counters(
    samples: Samples,
    most: int | None = None,
    compatible: Callable[[Sequence[str]], bool] | None = None,
    seed: int = 0,
) -> list[int]:
    """Feature numbers, each the counter that most improves a physically shaped line on those before it.

    `compatible` says whether features with these names may go together. Voltage and frequency are not ranked,
    and nor is a counter that adds nothing to those before it.
    """
    samples = _counted_rows(samples, seed)
    gaps = np.isnan(samples.x).T
    samples = _filled(samples)
    physics = Physics.of(samples)
    counters = _shortlist(samples, physics)
    terms = replace(physics, counters=counters).dynamic_terms()
    (sums,) = LineFitter(samples, terms + physics.static_terms()).cells

    def allows(places: list[int]) -> bool:
        chosen = [counters[place] for place in places]
        return (
            len(chosen) <= (most or len(counters))
            and (len(chosen) == 1 or 1 - gaps[chosen].any(axis=0).mean() >= _LEAST_COMPLETE)
            and (compatible is None or compatible([samples.features[each].name for each in chosen]))
        )

    static = range(len(terms), len(sums) - 2)
    return [counters[place] for place in forward_path(sums, static, range(len(terms)), allows=allows)]


def usable_counters(samples: Samples, seed: int) -> list[int]:
    """All the counters that vary, unless there are so many, or so many gaps, that some must be chosen."""
    counted = _counted_rows(samples, seed)
    complete = counted.complete()
    if len(complete) < _LEAST_COMPLETE * len(counted):
        return rank_counters(counted, seed=seed)
    return _shortlist(complete, Physics.of(complete))
