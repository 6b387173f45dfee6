"""Fitting networks to arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from collector.arrays import Array, Doubles, Flags, Indices, Singles
from collector.errors import InputError
from collector.modeling.architecture import Hidden, checked_hidden
from collector.modeling.least_squares import LEAST_SPREAD
from collector.modeling.network.training import DEFAULT_TRAINING, Stop, Training, descend
from collector.modeling.predictors import Layer, Network, as_rows

Seed = int | Sequence[int]

# Inputs and target are scaled by two standard deviations, so that tanh starts out nearly straight. Power is
# nearly linear in activity, and a network that bends only where it must does better on unseen workloads.
_DEVIATIONS = 2
_DECAY = 1e-3
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Fit:
    network: Network
    epochs: int
    stop: Stop
    training_rmse: float
    validation_rmse: float  # NaN without validation rows


def _moments(x: Array, y: Doubles, rows: Indices, weight: Doubles) -> tuple[Doubles, Doubles]:
    """The mean and covariance of the columns of `x` and then `y`, without copying them whole."""
    origin = np.append(x[rows[0]], y[rows[0]])
    mean, products, total = np.zeros(len(origin)), np.zeros((len(origin), len(origin))), weight[rows].sum()
    for chunk in np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS)):
        moved, share = np.column_stack([x[chunk], y[chunk]]) - origin, weight[chunk] / total
        mean += share @ moved
        moved *= np.sqrt(share)[:, None]
        products += moved.T @ moved
    return origin + mean, products - np.outer(mean, mean)


def _unexplained(correlation: Doubles) -> float:
    """The share of the last variable's variance that the least-squares line in the others leaves."""
    line = np.linalg.lstsq(correlation[:-1, :-1], correlation[:-1, -1], rcond=1e-10)[0]
    return max(float(correlation[-1, -1] - line @ correlation[:-1, -1]), 0.0)


def _mask(count: int, chosen: ArrayLike | None) -> Flags:
    mask = np.zeros(count, np.bool_)
    if chosen is not None and np.size(chosen):
        try:
            mask[np.asarray(chosen)] = True
        except IndexError:
            raise InputError(
                f"Choose among the {count} rows by a mask of that length, or by number."
            ) from None
    return mask


class Problem:
    """Rows scaled and laid out once, so that many networks can be fitted to them, from several threads too.

    `rows` and `validation` are masks or indices. All `rows` that are not for validation are trained on.
    """

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        rows: ArrayLike | None = None,
        validation: ArrayLike | None = None,
    ) -> None:
        x, y = as_rows(x), np.asarray(y, np.float64)
        weight = (
            np.broadcast_to(1.0, len(x)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        )
        if not y.shape == weight.shape == (len(x),):
            raise InputError(f"The {len(x)} rows of features need one target, and one weight, each.")
        if not ((weight >= 0) & (weight < np.inf)).all():
            raise InputError("Sample weights must be finite, and 0 or more.")
        held = _mask(len(x), validation) & (weight > 0)
        trained = np.flatnonzero(~held & (weight > 0) & (rows is None or _mask(len(x), rows)))
        if not len(trained) or not x.shape[1]:
            raise InputError(
                "There is nothing to train on: give a feature, and a row whose weight is not zero."
            )
        with np.errstate(all="ignore"):
            self._mean, covariance = _moments(x, y, trained, weight)
        if not all(np.isfinite(each).all() for each in (covariance, x[held], y[held])):
            raise InputError("The features or the target hold NaN or infinite values. Leave those rows out.")
        spread = np.sqrt(covariance.diagonal().clip(0))
        self._varies = spread > LEAST_SPREAD * np.abs(self._mean)
        self._spread = np.where(self._varies, spread, 1.0)
        correlation = covariance / np.outer(self._spread, self._spread) * np.outer(self._varies, self._varies)
        self._line_error = _unexplained(correlation)
        self._training = self._blocks(x, y, weight, trained)
        self._validation = self._blocks(x, y, weight, np.flatnonzero(held)) if held.any() else None

    def _blocks(self, x: Array, y: Doubles, weight: Doubles, rows: Indices) -> Singles:
        from collector.modeling.network.batch import training_blocks

        scale = _DEVIATIONS * self._spread
        target = (y[rows] - self._mean[-1]) / scale[-1]
        # So that the loss is a share of variance.
        share = weight[rows] * (_DEVIATIONS**2 / weight[rows].sum())
        return training_blocks(
            x, rows, self._mean[:-1], np.where(self._varies, scale, np.inf)[:-1], target, share
        )

    def fit(self, hidden: Sequence[int], training: Training = DEFAULT_TRAINING, seed: Seed = 0) -> Fit:
        from collector.modeling.network.batch import Objective

        hidden = checked_hidden(hidden)
        decay = min(_DECAY, self._line_error / 4) if training.weight_decay is None else training.weight_decay
        objective = Objective(self._training, hidden, decay)
        validation = None if self._validation is None else Objective(self._validation, hidden)
        start = self._initial_weights(hidden, np.random.default_rng(seed))
        weights, epochs, stop = descend(objective, validation, start, training, self._line_error)
        training_rmse, validation_rmse = (
            math.sqrt(each.error(weights)) * float(self._spread[-1] * self._varies[-1]) if each else math.nan
            for each in (objective, validation)
        )
        return Fit(self._network(weights, hidden), epochs, stop, training_rmse, validation_rmse)

    def _shapes(self, hidden: Hidden) -> list[tuple[int, int]]:
        """The kernel holds each layer as a table: a row for each neuron, of its weights and then its bias."""
        return [(neurons, fan_in + 1) for fan_in, neurons in pairwise((len(self._mean) - 1, *hidden, 1))]

    def _initial_weights(self, hidden: Hidden, random: np.random.Generator) -> Singles:
        tables = [np.empty(shape, np.float32) for shape in self._shapes(hidden)]
        for table in tables:
            weights = table[:, :-1]
            weights[:] = random.normal(0, sum(weights.shape) ** -0.5, weights.shape)
            table[:, -1] = random.normal(0, 0.1 / _DEVIATIONS, len(table))
        # Nothing would correct the weights of a constant feature, which other data may vary.
        tables[0][:, :-1][:, ~self._varies[:-1]] = 0
        return np.concatenate([table.ravel() for table in tables])

    def _network(self, weights: Singles, hidden: Hidden) -> Network:
        shapes, scale = self._shapes(hidden), _DEVIATIONS * self._spread
        pieces = np.split(weights.copy(), np.cumsum(np.prod(shapes, axis=1))[:-1])
        tables = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        tables[-1] *= float(scale[-1] * self._varies[-1])
        tables[-1][:, -1] += float(self._mean[-1])
        layers = [Layer(weights=table[:, :-1].tolist(), biases=table[:, -1].tolist()) for table in tables]
        return Network(center=self._mean[:-1].tolist(), scale=scale[:-1].tolist(), layers=layers)


def fit_network(
    x: ArrayLike,
    y: ArrayLike,
    hidden: Sequence[int],
    training: Training = DEFAULT_TRAINING,
    *,
    sample_weight: ArrayLike | None = None,
    validation: ArrayLike | None = None,
    seed: Seed = 0,
) -> Fit:
    """Fit one network. `validation` is a mask or indices of rows that are not trained on, but end the fit."""
    return Problem(x, y, sample_weight=sample_weight, validation=validation).fit(hidden, training, seed)
