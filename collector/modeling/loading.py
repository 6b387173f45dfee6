"""From a dataset's table to samples."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from collector.arrays import Array, Flags, Singles
from collector.columns import FREQUENCY, POWER
from collector.dataset.query import QueryOptions
from collector.dataset.schema import Feature, Run
from collector.dataset.store import Dataset
from collector.dataset.table import Table
from collector.errors import InputError
from collector.modeling.groups import Grouping, positions
from collector.modeling.model import PACKAGE_MINUS_IDLE, Model, Target
from collector.modeling.samples import Samples
from collector.modeling.single_core import activity_feature, package_minus_idle
from collector.modeling.splits import (
    HOLDOUT,
    NO_HOLDOUT,
    TRAIN,
    Holdout,
    checked_split,
    choose_sides,
    split_samples,
)
from collector.units import listed

DatasetLike = Dataset | str | os.PathLike[str]

_MOST_MISSING = 0.05  # share of rows beyond which a counter costs more in lost rows than it can give
_PERIOD_SLACK = 1.1
_MOST_TRAINING_BYTES = 750_000_000


class RowBuffer:
    """Arrays that grow in place, since joining pieces would need the memory twice over.

    Whenever they outgrow `most_bytes`, a random half of the rows is dropped, and as many of those to come.
    """

    def __init__(self, like: dict[str, Array], most_bytes: float = np.inf) -> None:
        self.share = 1.0  # of the rows offered
        self._like = like
        self._most_bytes = most_bytes
        self._rows = 0
        self._buffers = {name: bytearray() for name in like}
        self._random = np.random.default_rng(0)

    def extend(self, arrays: dict[str, Array], keep: Flags) -> None:
        if self.share < 1:
            keep = keep & (self._random.random(len(keep)) < self.share)
        if keep.any():
            rows = slice(None) if keep.all() else keep
            self._rows += int(keep.sum())
            for name, values in arrays.items():
                self._buffers[name] += np.ascontiguousarray(values[rows]).data
        while sum(map(len, self._buffers.values())) > self._most_bytes:
            self._halve()

    def _halve(self) -> None:
        keep = self._random.integers(2, size=self._rows, dtype=np.bool_)
        for name in self._buffers:
            kept = self._array(name)[keep]
            del self._buffers[name][:]  # first, so that the old rows and two copies of the new never coexist
            self._buffers[name] += kept.data
        self._rows = int(keep.sum())
        self.share /= 2

    def _array(self, name: str) -> Array:
        like = self._like[name]
        return np.frombuffer(self._buffers[name], like.dtype).reshape(self._rows, *like.shape[1:])

    def arrays(self) -> dict[str, Any]:
        return {name: self._array(name) for name in self._buffers}


def as_dataset(dataset: DatasetLike) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else Dataset(dataset)


def subtracts_idle(query: QueryOptions) -> bool:
    return PACKAGE_MINUS_IDLE in (query.get("target") or "").lower()


def open_table(dataset: Dataset, runs: Sequence[Run] | None, query: QueryOptions) -> Table:
    """The table that training reads. Features default to all, and there must be power."""
    query = query | {"features": query.get("features") or "all"}
    if subtracts_idle(query):
        asked = query["features"] or ()
        runs = dataset.runs() if runs is None else runs
        query |= {
            "level": "core",
            "target": (query["target"] or "").lower().replace(PACKAGE_MINUS_IDLE, "package"),
            "features": [*([asked] if isinstance(asked, str) else asked), activity_feature(runs)],
        }
    table = dataset.table(runs, **query)
    if table.target is None:
        raise InputError(
            f"{dataset.path} has no power readings to go with its counters. "
            "`wattrig info` lists what it has, and `wattrig doctor` what a machine offers."
        )
    return table


def powered_runs(table: Table) -> list[Run]:
    return [run for run in table.runs if table.target and table.target.source(run)]


def numbers(batch: pa.RecordBatch, name: str) -> Array:
    """A column, with NaN for null."""
    values: Array = batch[name].to_numpy(zero_copy_only=False)
    return values


def feature_matrix(batch: pa.RecordBatch, features: Sequence[Feature]) -> Singles:
    """Rows × features, with NaN for what is missing or too large to be a reading."""
    columns = np.empty((len(features), len(batch)), np.float32)
    with np.errstate(over="ignore"):
        for column, feature in zip(columns, features, strict=True):
            column[:] = numbers(batch, feature.name)
    columns[np.isinf(columns)] = np.nan
    return columns.T


def is_measured(batch: pa.RecordBatch) -> Flags:
    """Rows with a power reading of their own, rather than a share of a much longer interval."""
    measured: Flags = np.isfinite(numbers(batch, POWER)) & numbers(batch, "resolved")
    return measured


def read_samples(
    table: Table, sides: NDArray[np.int8] | None = None, most_bytes: float = np.inf
) -> tuple[Samples, Samples]:
    """The measured rows of the groups to train on, by default all, and of those held out."""
    assert table.target
    runs = powered_runs(table)
    grouping = Grouping(runs)
    sides = np.full(len(grouping.groups), TRAIN, np.int8) if sides is None else sides
    parts: dict[int, RowBuffer] = {}
    rows = measured_rows = 0
    for batch in table:
        measured = is_measured(batch)
        rows, measured_rows = rows + len(batch), measured_rows + int(measured.sum())
        if measured.any():
            arrays = _arrays(batch, table, grouping)
            parts = parts or {TRAIN: RowBuffer(arrays, most_bytes), HOLDOUT: RowBuffer(arrays)}
            for side, part in parts.items():
                part.extend(arrays, measured & (sides == side).take(arrays["group"]))
    if not parts:
        raise InputError(f"No row has a reading of {table.target} power. `wattrig info` shows the gaps.")
    notes = list(table.notes)
    if rows > measured_rows:
        notes.append(
            f"Left out {rows - measured_rows:,} of {rows:,} rows: they have no power reading of their own."
        )
    if len(machines := sorted({run.machine for run in runs if run.machine})) > 1:
        notes.append(
            f"The rows are of several types of machine: {listed(machines)}. `machines=` chooses one."
        )
    if (share := parts[TRAIN].share) < 1:
        notes.append(f"Kept 1 in {1 / share:,.0f} of the training rows, at random, to stay within memory.")
    training = Samples(
        **parts[TRAIN].arrays(),
        features=table.features,
        groups=grouping.groups,
        runs=runs,
        target=Target(level=table.level, **vars(table.target)),
        period_ns=table.period_ns,
        whole_runs=table.whole_runs,
        roi=table.query.roi,
        notes=notes,
    )
    return training, replace(training, **parts[HOLDOUT].arrays())


def _arrays(batch: pa.RecordBatch, table: Table, grouping: Grouping) -> dict[str, Array]:
    mhz = numbers(batch, FREQUENCY) if FREQUENCY in batch.schema.names else np.full(len(batch), np.nan)
    return {
        "x": feature_matrix(batch, table.features),
        "y": numbers(batch, POWER).astype(np.float32),
        "active": numbers(batch, "active"),
        "group": grouping.groups_of(batch),
        "run": grouping.runs_of(batch),
        "index": numbers(batch, "index"),
        "position": positions(batch),
        "frequency_mhz": mhz.astype(np.float32),
    }


def load_samples(
    dataset: DatasetLike, runs: Sequence[Run] | None = None, **query: Unpack[QueryOptions]
) -> Samples:
    """A dataset's measured rows. Options are `Dataset.table`'s; `target` may be `package-minus-idle`."""
    return load_split(dataset, runs, holdout=NO_HOLDOUT, **query)[0]


def load_split(
    dataset: DatasetLike,
    runs: Sequence[Run] | None = None,
    *,
    holdout: Holdout = (),
    seed: int = 0,
    **query: Unpack[QueryOptions],
) -> tuple[Samples, Samples]:
    """What `split_samples` makes of `load_samples`, in half the memory."""
    table = open_table(as_dataset(dataset), runs, query)
    if subtracts_idle(query):
        parts = split_samples(package_minus_idle(read_samples(table)[0]), holdout, seed)
    else:
        sides = choose_sides(Grouping(powered_runs(table)).groups, holdout, seed)
        parts = checked_split(sides, *read_samples(table, sides, _MOST_TRAINING_BYTES))
    sparse = _sparse_features(parts, named=query.get("features") or ())
    if not sparse:
        return parts
    kept = [i for i, name in enumerate(parts[0].feature_names) if name not in sparse]
    note = f"Left out {listed(sparse)}: missing in too many rows."
    training, held = (replace(part.select(kept), notes=[*part.notes, note]) for part in parts)
    return training, held


def _sparse_features(parts: Sequence[Samples], named: str | Sequence[str | Feature]) -> list[str]:
    """The counters that are often missing where others are not, unless they were asked for by name."""
    gaps = [
        missing.sum(axis=0)
        for part in parts
        for rows in part.chunks()
        if (missing := np.isnan(part.x[rows])).any()
    ]
    if not gaps:
        return []
    share = np.sum(gaps, axis=0) / sum(map(len, parts))
    names = {getattr(each, "name", each) for each in ([named] if isinstance(named, str) else named)}
    counters = [i for i, name in enumerate(parts[0].feature_names) if name != FREQUENCY] or [0]
    return [
        feature.name
        for feature, sparse in zip(
            parts[0].features, share > share[counters].min() + _MOST_MISSING, strict=True
        )
        if sparse and not names & {feature.name, *feature.terms}
    ]


def query_for(model: Model, dataset: Dataset, runs: Sequence[Run], query: QueryOptions) -> QueryOptions:
    """How to read a dataset for a model: with its features, and no finer than the rows it learnt from."""
    query = query | {"features": model.features, "level": model.target.level}
    if not query.get("period"):
        if model.whole_runs and all(run.time != "none" for run in runs):
            query["period"] = "run"
        elif model.period_ns:
            own = (
                open_table(dataset, runs, query) if query.get("target") else dataset.table(runs, **query)
            ).period_ns
            if own and own * _PERIOD_SLACK < model.period_ns:
                query["period"] = f"{model.period_ns}ns"
    return query


def load_samples_for(model: Model, dataset: DatasetLike, **query: Unpack[QueryOptions]) -> Samples:
    """A dataset's measured rows, with a model's features, target and period."""
    dataset = as_dataset(dataset)
    runs = dataset.runs()
    query |= {"target": query.get("target") or model.target.name, "roi": query.get("roi") or model.roi}
    samples, _ = read_samples(open_table(dataset, runs, query_for(model, dataset, runs, query)))
    return package_minus_idle(samples, model.target.idle_w) if subtracts_idle(query) else samples
