"""From raw counts to integer features without a division, which a Cortex-M0 lacks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collector.arrays import Doubles, Integers
from collector.dataset.schema import Feature
from collector.errors import InputError
from collector.modeling.emit.counts import Counts, Field
from collector.modeling.emit.operations import Signal

Unsigned = NDArray[np.uint64]

RECIPROCALS: Integers = np.rint(2**22 / np.arange(64, 129)).astype(np.int64)  # 2^16 / m, for m from 1 to 2
_FRACTIONAL_WEIGHT_STEPS = 4096
_MOST_WEIGHT = 2**24
_ROUNDING = 3 << 14  # three quarters of a step, which is what the two shifts lose on average


@dataclass(frozen=True)
class Total:
    """The sum of the positive ones among fields times weights. Each is kept within `safe_bits`."""

    terms: tuple[tuple[Field, int], ...]

    @property
    def safe_bits(self) -> int:
        growth = (sum(abs(weight) for _, weight in self.terms) - 1).bit_length()
        return 64 - 4 * math.ceil(growth / 4)  # few different limits, so that sums can share their checks

    def evaluate(self, counts: Counts) -> Unsigned:
        total = np.zeros(len(next(iter(counts.values()))), np.uint64)
        for field, weight in self.terms:
            values = counts[field.name].astype(np.uint64)
            if field.is_signed:
                is_positive = np.sign(counts[field.name]) * weight > 0
                values = np.where(is_positive, values if weight > 0 else -values, 0)
            high = np.minimum(values >> 32, 2 ** (self.safe_bits - 32) - 1)
            total += (high << 32 | values & 0xFFFFFFFF) * abs(weight)
        return total


@dataclass(frozen=True)
class Difference:
    """`added` less `taken`, or 0 if that would be negative."""

    added: Total
    taken: Total

    def evaluate(self, counts: Counts) -> Unsigned:
        added = self.added.evaluate(counts)
        return added - np.minimum(added, self.taken.evaluate(counts))


@dataclass(frozen=True)
class Ratio:
    """(positive - negative) / divisor >> shift. Only a feature seen below 0 in training has `negative`."""

    output: Signal
    positive: Difference
    negative: Difference | None
    divisor: Difference | None
    shift: int

    def evaluate(self, counts: Counts) -> Integers:
        divisor = self.divisor.evaluate(counts) if self.divisor else np.ones(1, np.uint64)
        factor, exponent = _inverted(divisor)
        positive, *negative = (
            _scaled(part.evaluate(counts), factor, exponent + self.shift, self.output.high)
            for part in (self.positive, self.negative)
            if part
        )
        return positive - sum(negative)


def _inverted(divisor: Unsigned) -> tuple[Integers, Integers]:
    """1 / divisor, as factor / 2^(16 + exponent). A divisor of 0 counts as 1."""
    bits, exponent = np.maximum(divisor, 1), np.full(len(divisor), 63)
    for shift in (32, 16, 8, 4, 2, 1):
        is_small = bits >> 64 - shift == 0
        bits, exponent = np.where(is_small, bits << shift, bits), exponent - shift * is_small
    index, fraction = np.divmod((bits << 1 >> 49).astype(np.int64), 512)
    return RECIPROCALS[index] + (np.diff(RECIPROCALS)[index] * fraction >> 9), exponent


def _scaled(count: Unsigned, factor: Integers, shift: Integers, most: int) -> Integers:
    top = np.minimum(count >> shift.clip(0).astype(np.uint64), most).astype(np.int64)
    return np.asarray(np.minimum(top << (-shift).clip(0, 31), most) * factor + _ROUNDING >> 16)


def _whole_weights(terms: Mapping[str, float], fields: Mapping[str, Field]) -> tuple[dict[Field, int], float]:
    """Integer weights in the same proportions, and what one of their units stands for."""
    real = {fields[column]: weight / fields[column].scale for column, weight in terms.items() if weight}
    unit = min(map(abs, real.values()), default=1)
    if not all(math.isclose(weight / unit, round(weight / unit)) for weight in real.values()):
        unit /= _FRACTIONAL_WEIGHT_STEPS
    if sum(map(abs, real.values())) / unit > _MOST_WEIGHT:
        raise InputError("The terms of one of the model's features differ too much in size for fixed point.")
    return {field: round(weight / unit) for field, weight in real.items()}, unit


def _difference(weights: Mapping[Field, int], sign: int = 1) -> Difference:
    def total(side: int) -> Total:
        terms = [(field, weight) for field, weight in weights.items() if weight * side > 0 or field.is_signed]
        return Total(tuple((field, weight * side) for field, weight in terms))

    return Difference(total(sign), total(-sign))


def ratio(
    feature: Feature, fields: Mapping[str, Field], name: str, probe: Doubles, reach: float, bits: int
) -> Ratio:
    """A feature of this many bits, which saturates at 1 to 4 times `reach`, by the size of its divisor."""
    weights, unit = _whole_weights(feature.terms, fields)
    divisor, divisor_unit = _whole_weights(feature.per, fields)
    unit /= divisor_unit
    shift = math.ceil(math.log2(reach / unit)) - (bits - 1)
    most = 2**bits - 1
    is_signed = bool(probe.min() < 0)
    return Ratio(
        Signal(name, math.ldexp(unit, shift), -most * is_signed, most, probe),
        positive=_difference(weights),
        negative=_difference(weights, -1) if is_signed else None,
        divisor=_difference(divisor) if divisor else None,
        shift=shift,
    )
