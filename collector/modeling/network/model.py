"""A trained network: dense tanh layers and one linear output."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from collector.arrays import Array, Doubles, Singles
from collector.errors import InputError
from collector.modeling.network.architecture import Hidden, dense_macs, paper_macs


class Layer(NamedTuple):
    weights: Singles  # (neurons, inputs)
    biases: Singles


def flattened(layers: Sequence[Layer]) -> Singles:
    """The kernel's order: each neuron's weights, then its bias."""
    return np.concatenate([np.column_stack(layer).ravel() for layer in layers], dtype=np.float32)


def unflattened(weights: Singles, inputs: int, hidden: Hidden) -> tuple[Layer, ...]:
    layers = []
    for neurons in (*hidden, 1):
        table, weights = np.split(weights, [neurons * (inputs + 1)])
        table = table.reshape(neurons, inputs + 1)
        layers.append(Layer(table[:, :-1], table[:, -1]))
        inputs = neurons
    return tuple(layers)


def as_rows(x: ArrayLike) -> Array:
    """`x` as a matrix of floats, copied only if it is not one."""
    rows = np.asarray(x)
    if rows.ndim != 2:
        raise InputError(
            f"The features must be a matrix with a row for each sample, not of shape {rows.shape}."
        )
    return rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)


@dataclass(frozen=True, eq=False)
class Network:
    """Maps `(x - offset) / scale` through `layers`. The last is linear, and gives the target's own units."""

    offset: Doubles
    scale: Doubles
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        widths = [len(self.offset), *self.hidden, 1]
        shapes = [((neurons, inputs), (neurons,)) for inputs, neurons in pairwise(widths)]
        actual = [(layer.weights.shape, layer.biases.shape) for layer in self.layers]
        if actual != shapes or not self.offset.shape == self.scale.shape == (widths[0],):
            raise InputError("The network's layers do not fit together: it is damaged. Train it again.")

    @property
    def hidden(self) -> Hidden:
        return tuple(len(layer.biases) for layer in self.layers[:-1])

    @property
    def macs(self) -> int:
        return dense_macs(len(self.offset), self.hidden)

    @property
    def paper_macs(self) -> int:
        return paper_macs(len(self.offset), self.hidden)

    def predict(self, x: ArrayLike) -> Doubles:
        """An estimate for each row; NaN where a feature is NaN."""
        from collector.modeling.network.batch import outputs

        rows = as_rows(x)
        if rows.shape[1] != len(self.offset):
            raise InputError(f"The network takes {len(self.offset)} features, not {rows.shape[1]}.")
        return outputs(rows, self.offset, self.scale, self.hidden, flattened(self.layers)).astype(np.float64)
