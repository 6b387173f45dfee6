"""Every architecture tried, and the race that decides which deserve a full score."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product

import numpy as np

from collector.arrays import Doubles
from collector.modeling.architecture import Hidden, dense_macs
from collector.modeling.protocols import Protocol
from collector.modeling.search.result import Generation, Stage, Trial

DEPTHS = range(2, 6)
MAX_WIDTH = 30

Scorer = Callable[[Stage, Sequence[Hidden]], list[float]]

_TINY_W = 1e-30


def grid() -> list[Hidden]:
    """Every two-layer network, and coarser grids of three and five layers: 5,025 in all."""
    steps = {2: 1, 3: 3, 5: 7}
    return [
        each for depth, step in steps.items() for each in product(range(1, MAX_WIDTH + 1, step), repeat=depth)
    ]


def _least_error(trials: Iterable[tuple[int, float | None]], macs: Sequence[int]) -> Doubles:
    """For each of `macs`, the least error among the (MACs, error) pairs that cost no more."""
    costs, errors = np.array(sorted(each for each in trials if each[1] is not None)).T
    return np.minimum.accumulate(errors)[np.searchsorted(costs, macs, side="right") - 1]


class Archive:
    def __init__(self, scorer: Scorer, protocol: Protocol, inputs: int, spread_w: float) -> None:
        """`spread_w` is the power's standard deviation: the error of knowing nothing."""
        self.trials: dict[Hidden, Trial] = {}
        self.convergence: list[Generation] = []
        self._scorer, self._protocol, self._inputs, self._spread_w = scorer, protocol, inputs, spread_w

    def add(self, architectures: Sequence[Hidden]) -> None:
        generation = len(self.convergence) + 1
        new = [
            Trial(hidden=each, macs=dense_macs(self._inputs, each), generation=generation)
            for each in architectures
        ]
        self.trials |= {trial.hidden: trial for trial in new}
        if not self._protocol.races:
            self._score_fully("paper", new)
            return
        for trial, rmse in zip(new, self._scorer("screen", architectures), strict=True):
            trial.screen_rmse_w = rmse
        lag = self._lag(new)
        places = max(math.isqrt(len(new)), np.count_nonzero(lag <= 1))
        self._score_fully("full", [new[number] for number in np.argsort(lag, kind="stable")[:places]])

    def _score_fully(self, stage: Stage, trials: Sequence[Trial]) -> None:
        for trial, rmse in zip(trials, self._scorer(stage, [each.hidden for each in trials]), strict=True):
            trial.rmse_w = rmse

    def _lag(self, trials: Sequence[Trial]) -> Doubles:
        """Screening errors, as multiples of the least that any architecture as cheap has had."""
        screened = ((each.macs, each.screen_rmse_w) for each in self.trials.values())
        least = _least_error(screened, [trial.macs for trial in trials])
        errors: Doubles = np.array([trial.screen_rmse_w for trial in trials])
        return (errors + _TINY_W) / (least + _TINY_W)

    def objectives(self, architectures: Sequence[Hidden]) -> Doubles:
        """Error and MACs. One that was only screened lies as far behind the front as it did in screening."""
        trials = [self.trials[hidden] for hidden in architectures]
        macs = [trial.macs for trial in trials]
        errors = np.array([trial.rmse_w for trial in trials], float)
        if (screened := np.isnan(errors)).any():
            front = _least_error(((each.macs, each.rmse_w) for each in self.trials.values()), macs)
            errors[screened] = (front * self._lag(trials))[screened]
        return np.column_stack([errors, macs])

    def front(self) -> list[Trial]:
        """The fully scored architectures that no other beats on both counts, by rising MACs."""
        scored = [
            (each.macs, each.rmse_w, each.hidden) for each in self.trials.values() if each.rmse_w is not None
        ]
        front, least = [], math.inf
        for _, rmse, hidden in sorted(scored):
            if rmse < least:
                front.append(self.trials[hidden])
                least = rmse
        return front

    def best_by_depth(self) -> list[Trial]:
        """The most accurate of each depth, whose leaders in screening get a full score first."""
        best = []
        for depth in sorted(set(map(len, self.trials))):
            trials = [trial for trial in self.trials.values() if len(trial.hidden) == depth]
            if self._protocol.races:
                trials.sort(key=lambda trial: trial.screen_rmse_w or 0)
                self._score_fully("full", trials[: math.isqrt(len(trials))])
            best.append(
                min((each for each in trials if each.rmse_w is not None), key=lambda each: each.rmse_w or 0)
            )
        return best

    def end_generation(self, population: Sequence[Hidden]) -> None:
        errors, macs = self.objectives([trial.hidden for trial in self.front()]).T
        mean_rmse_w, mean_macs = self.objectives(population).mean(axis=0)
        self.convergence.append(
            Generation(
                generation=len(self.convergence) + 1,
                evaluated=len(self.trials),
                front_size=len(macs),
                hypervolume=self._hypervolume(errors, macs),
                best_rmse_w=errors[-1],
                least_macs=macs[0],
                mean_rmse_w=mean_rmse_w,
                mean_macs=mean_macs,
            )
        )

    def _hypervolume(self, errors: Doubles, macs: Doubles) -> float:
        """The plane runs from no error to `spread_w`, and from the cheapest architecture to the dearest."""
        cheapest = dense_macs(self._inputs, (1,) * DEPTHS[0])
        dearest = dense_macs(self._inputs, (MAX_WIDTH,) * DEPTHS[-1])
        widths = np.diff(np.log([*macs, dearest])) / math.log(dearest / cheapest)
        return float(widths @ (1 - errors / (self._spread_w + _TINY_W)).clip(0))
