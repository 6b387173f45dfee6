"""The settings of a fit, and the rules that end it."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Literal

from collector.arrays import Singles
from collector.errors import InputError, unknown
from collector.modeling.network.optimisers import OPTIMISERS

if TYPE_CHECKING:
    from collector.modeling.network.batch import Objective

Stop = Literal["epochs", "goal", "gradient", "validation", "stalled"]

_GOAL = 0.01
_LEAST_GRADIENT = 1e-5
_VALIDATION_RISES = 5


@dataclass(frozen=True)
class Training:
    """How to fit. The loss is the mean squared error, as a share of the target's variance, plus the decay.

    A fit stops at `max_epochs`, at a mean squared error under 1 % of that of `yardstick`, at a gradient norm
    under 1e-5, or after five successive rises in validation error, which count once it beats `yardstick`.
    """

    optimiser: str = "scg"
    weight_decay: float | None = None  # by default 0.001, or less for a target that a line fits well
    max_epochs: int = 1000
    yardstick: Literal["line", "mean"] = "line"  # the least-squares line, or the target's mean

    def __post_init__(self) -> None:
        if self.optimiser not in OPTIMISERS:
            raise unknown("optimiser", self.optimiser, OPTIMISERS)
        if self.yardstick not in ("line", "mean"):
            raise unknown("yardstick", self.yardstick, ("line", "mean"))
        if not 0 <= (self.weight_decay or 0) < math.inf or self.max_epochs < 1:
            raise InputError("The weight decay must be 0 or more, and the number of epochs 1 or more.")


DEFAULT_TRAINING = Training()


def descend(
    objective: "Objective",
    validation: "Objective | None",
    weights: Singles,
    training: Training,
    line_error: float,
) -> tuple[Singles, int, Stop]:
    """Run the optimiser until a stop rule holds. With validation rows, the weights are those best on them."""
    optimiser = OPTIMISERS[training.optimiser]
    if objective.size > optimiser.max_weights:
        raise InputError(
            f"{optimiser.title} is limited to {optimiser.max_weights:,} weights, and this network has "
            f"{objective.size:,}. Choose smaller layers, or another optimiser."
        )
    yardstick = line_error if training.yardstick == "line" else 1.0
    count, rises, previous, best = 0, 0, math.inf, math.inf
    for count, epoch in enumerate(islice(optimiser.epochs(objective, weights), training.max_epochs), 1):
        error = epoch.loss - objective.penalty(epoch.weights)
        if validation and error <= yardstick:
            current = validation.error(epoch.weights)
            rises, previous = rises + 1 if current > previous else 0, current
            if current < best:
                weights, best = epoch.weights, current
        elif best == math.inf:
            weights = epoch.weights
        if error < _GOAL * yardstick:
            return weights, count, "goal"
        if epoch.gradient.dot(epoch.gradient) < _LEAST_GRADIENT**2:
            return weights, count, "gradient"
        if rises == _VALIDATION_RISES:
            return weights, count, "validation"
    return weights, count, "epochs" if count == training.max_epochs else "stalled"
