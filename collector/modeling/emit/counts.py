"""What emitted C takes: one interval's raw counts, as whole numbers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from collector.arrays import Array, Doubles
from collector.columns import CLOCK_CYCLES, FREQUENCY, SECONDS, VOLTAGE
from collector.dataset.schema import Feature
from collector.modeling.emit.source import identifiers
from collector.modeling.model import Model
from collector.units import SECOND_NS

Counts = Mapping[str, Array]
"""An array of 64-bit integers for each field, by the field's name."""

_FEWEST_STEPS = 10_000  # that a quantity which is no count takes across its range
_COUNTED_UNITS = ("count/s", "1/s", "1/cycle", "ratio")
_KNOWN = {
    SECONDS: ("interval_ns", SECOND_NS, "the length of the interval"),
    CLOCK_CYCLES: ("clock_cycles", 1, "that length times the frequency, whether or not the core ran"),
    FREQUENCY: ("frequency_khz", 1000, "the mean frequency"),
    VOLTAGE: ("voltage_uv", 1_000_000, "the mean voltage"),
}


@dataclass(frozen=True)
class Field:
    """A member of the C structure, which holds a dataset's column times `scale`."""

    name: str
    scale: int
    meaning: str
    is_signed: bool = False


def _divisor(model: Model, feature: Feature) -> float:
    """The usual size of what a feature divides by, or a stand-in if that is itself a count."""
    seconds = (model.period_ns or SECOND_NS) / SECOND_NS
    if not feature.per:
        return 1
    return seconds * feature.per.get(SECONDS, SECOND_NS)


def fields(model: Model) -> dict[str, Field]:
    """The field for each column that the model's features use."""
    columns = dict.fromkeys(name for feature in model.features for name in (*feature.per, *feature.terms))
    found = {column: Field(*_KNOWN[column]) for column in _KNOWN if column in columns}
    own = [column for column in columns if column not in found]
    scales, signed = dict.fromkeys(own, 1), set()
    for feature, (low, high) in zip(model.features, model.ranges, strict=True):
        if len(feature.terms) == 1 and (column := next(iter(feature.terms))) in scales:
            weight = feature.terms[column]
            largest = max(-low, high) * _divisor(model, feature) / abs(weight or 1)
            # A rate that was imported as such, like a utilisation, may be called a count and not be one.
            is_count = feature.per and feature.unit in _COUNTED_UNITS and feature.name != column
            while not is_count and 0 < largest * scales[column] < _FEWEST_STEPS:
                scales[column] *= 1000
            if min(low * weight, high * weight) < 0:
                signed.add(column)
    labels = [column if scales[column] == 1 else f"{column} x{scales[column]}" for column in own]
    for column, name in zip(own, identifiers(labels, "n_"), strict=True):
        meaning = f"column {column}, times {scales[column]}" if scales[column] > 1 else f"column {column}"
        found[column] = Field(name, scales[column], meaning, column in signed)
    return found


def to_counts(model: Model, amounts: Mapping[str, Doubles]) -> Counts:
    """The fields' values, from the amounts that `dataset.features.compute` takes."""
    counts = {}
    for column, field in fields(model).items():
        kind = np.int64 if field.is_signed else np.uint64
        limits = np.iinfo(kind)
        whole = np.rint(np.asarray(amounts[column], np.float64) * field.scale)
        counts[field.name] = whole.clip(limits.min, np.nextafter(limits.max, 0)).astype(kind)
    return counts


def random_features(model: Model, rows: int) -> Doubles:
    """Made-up rows within the training ranges, mostly low as real ones are, and then the two corners."""
    low, high = np.array(model.ranges).T
    shares = np.random.default_rng(0).random((rows, len(low))) ** 3
    shares[-2:] = [[0], [1]]
    features: Doubles = low + shares * (high - low)
    return features


def random_counts(model: Model, rows: int) -> Counts:
    """Made-up counts of a realistic size, to exercise emitted code when there is no dataset."""
    amounts: dict[str, Doubles] = {}
    for feature, values in zip(model.features, random_features(model, rows).T, strict=True):
        divisor = _divisor(model, feature)
        for column, weight in feature.per.items():
            amounts.setdefault(column, np.full(rows, divisor / weight if weight > 0 else 0))
        added = sum(weight for weight in feature.terms.values() if weight > 0)
        for column, weight in feature.terms.items():
            amounts.setdefault(column, values * divisor / added if weight > 0 else np.zeros(rows))
    return to_counts(model, amounts)
