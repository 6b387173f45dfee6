"""Rows laid out for the kernel, and the loss of one architecture over them."""

from collections.abc import Sequence

import numpy as np

from collector.arrays import Array, Doubles, Indices, Singles
from collector.modeling.network import kernel
from collector.modeling.network.kernel import aligned_zeros
from collector.modeling.network.strip import LANES, STRIP_ROWS

_CHUNK_BLOCKS = 4096 // STRIP_ROWS  # stays in the second-level cache
_CURVATURE_ROWS = 16_384
_NO_GRADIENT = np.empty(0, np.float32)


def training_blocks(
    x: Array, rows: Indices, offset: Doubles, scale: Doubles, target: Doubles, share: Doubles
) -> Singles:
    """The scaled `x[rows]`, with a target and a share of the loss for each. Padding has no share."""
    blocks = aligned_zeros(-(-len(rows) // STRIP_ROWS), x.shape[1] + 2, STRIP_ROWS)
    kernel.pack(x, rows, offset, 1 / scale, blocks)
    for column, values in ((-2, target), (-1, np.sqrt(share))):
        padded = np.zeros((len(blocks), STRIP_ROWS), np.float32)
        padded.reshape(-1)[: len(rows)] = values
        blocks[:, column] = padded
    return blocks


class Objective:
    """Weighted mean squared error plus `decay` times the squared weights, biases aside. For one thread."""

    def __init__(self, blocks: Singles, hidden: Sequence[int], decay: float = 0.0) -> None:
        self._blocks = blocks
        self._widths = np.array([blocks.shape[1] - 2, *hidden, 1], np.intp)
        ends = np.cumsum(np.repeat(self._widths[:-1] + 1, self._widths[1:]))
        self.size = int(ends[-1])
        self.decay = decay
        self.decayed = np.ones(self.size, np.float32)
        self.decayed[ends - 1] = 0
        self._units, self._deltas = aligned_zeros(2, self._widths.sum(), STRIP_ROWS)
        self._sums = aligned_zeros(self.size + 1, LANES)

    @property
    def rows(self) -> int:
        return int(np.count_nonzero(self._blocks[:, -1]))

    def error(self, weights: Singles, gradient: Singles = _NO_GRADIENT) -> float:
        return kernel.loss(
            weights, self._widths, self._blocks, self._units, self._deltas, self._sums, gradient
        )

    def penalty(self, weights: Singles) -> float:
        return self.decay * float((weights * self.decayed).dot(weights)) if self.decay else 0.0

    def loss(self, weights: Singles) -> float:
        return self.error(weights) + self.penalty(weights)

    def loss_and_gradient(self, weights: Singles) -> tuple[float, Singles]:
        gradient = np.empty(self.size, np.float32)
        loss = self.error(weights, gradient)
        if self.decay:
            pull = weights * self.decayed
            loss += self.decay * float(pull.dot(weights))
            gradient += (2 * self.decay) * pull
        return loss, gradient

    def curvature(self, weights: Singles) -> Doubles:
        """The Gauss-Newton matrix of the error alone: half its Hessian, were the residuals small.

        It only shapes a step, which the loss of all rows then judges, so of very many rows a sample will do.
        """
        sample = self._blocks[:: max(1, len(self._blocks) * STRIP_ROWS // _CURVATURE_ROWS)]
        total = np.zeros((self.size, self.size))
        for start in range(0, len(sample), _CHUNK_BLOCKS):
            blocks = np.ascontiguousarray(sample[start : start + _CHUNK_BLOCKS])
            jacobian = np.empty((self.size, len(blocks) * STRIP_ROWS), np.float32)
            kernel.jacobian(weights, self._widths, blocks, self._units, self._deltas, jacobian)
            total += jacobian @ jacobian.T
        return total * (len(self._blocks) / len(sample))
