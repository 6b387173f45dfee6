"""From a dataset's table to samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from collector.arrays import Array, Flags, Singles
from collector.columns import FREQUENCY, POWER
from collector.dataset.groups import Grouping, positions
from collector.dataset.holdout import HOLDOUT, NO_HOLDOUT, TRAIN, Holdout, choose_sides, is_measured, numbers
from collector.dataset.power import PACKAGE_MINUS_IDLE, PowerTarget
from collector.dataset.query import WHOLE_RUN, Query
from collector.dataset.run_reader import PERIOD_SLACK
from collector.dataset.schema import Feature, Run
from collector.dataset.store import Dataset
from collector.dataset.table import Table
from collector.errors import InputError
from collector.findings import Note
from collector.modeling.least_squares import chunks
from collector.modeling.model import Model
from collector.modeling.preprocessing import activity_feature, package_minus_idle
from collector.modeling.samples import Samples
from collector.modeling.splits import checked_split, split_samples
from collector.options import AnyPath, several, spread
from collector.units import listed

_MOST_MISSING = 0.05  # share of rows beyond which a counter costs more in lost rows than it can give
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


def subtracts_idle(query: Query) -> bool:
    return PACKAGE_MINUS_IDLE in str(query.target).lower()


def open_table(dataset: Dataset, runs: Sequence[Run], query: Query) -> Table:
    """The table that training reads. Features default to all, and there must be power."""
    query = replace(query, features=query.features or "all")
    if subtracts_idle(query):
        package: str | PowerTarget = str(query.target).lower().replace(PACKAGE_MINUS_IDLE, "package")
        if isinstance(query.target, PowerTarget):
            package = replace(query.target, idle_w=None)
        features = [*several(query.features), activity_feature(runs)]
        query = replace(query, level="core", target=package, features=features)
    table = Table(dataset.path, runs, query)
    if table.spec.target is None:
        raise InputError(
            f"{dataset.path} has no power readings to go with its counters. "
            "`wattrig info` lists what it has, and `wattrig doctor` what a machine offers."
        )
    return table


def feature_matrix(batch: pa.RecordBatch, features: Sequence[Feature]) -> Singles:
    """Rows × features, with NaN for what is missing or too large to be a reading."""
    columns = np.empty((len(features), len(batch)), np.float32)
    with np.errstate(over="ignore"):
        for column, feature in zip(columns, features, strict=True):
            column[:] = numbers(batch, feature.name)
    columns[np.isinf(columns)] = np.nan
    return columns.T


def read_samples(
    table: Table, sides: NDArray[np.int8] | None = None, most_bytes: float = np.inf
) -> tuple[Samples, Samples]:
    """The measured rows of the groups to train on, by default all, and of those held out."""
    runs = table.powered_runs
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
        raise InputError(f"No row has a reading of {table.spec.target} power. `wattrig info` shows the gaps.")
    said = []
    if rows > measured_rows:
        said.append(
            f"Left out {rows - measured_rows:,} of {rows:,} rows: they have no power reading of their own."
        )
    if len(machines := sorted({run.machine for run in runs if run.machine})) > 1:
        said.append(f"The rows are of several types of machine: {listed(machines)}. `machines=` chooses one.")
    if (share := parts[TRAIN].share) < 1:
        said.append(f"Kept 1 in {1 / share:,.0f} of the training rows, at random, to stay within memory.")
    notes = [*table.notes, *map(Note, said)]
    training = Samples(
        **parts[TRAIN].arrays(), spec=table.spec, groups=grouping.groups, runs=runs, notes=notes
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


@spread()
def load_samples(dataset: AnyPath, runs: Sequence[Run] | None = None, *, query: Query) -> Samples:
    """The measured rows of `runs`, by default all, in memory. The target may also be `package-minus-idle`."""
    return load_split(dataset, query, NO_HOLDOUT, runs=runs)[0]


def load_split(
    dataset: AnyPath, query: Query, holdout: Holdout = (), seed: int = 0, runs: Sequence[Run] | None = None
) -> tuple[Samples, Samples]:
    """What `split_samples` makes of `load_samples`, in half the memory."""
    dataset = Dataset(dataset)
    table = open_table(dataset, dataset.runs() if runs is None else runs, query)
    if subtracts_idle(query):
        parts = split_samples(package_minus_idle(read_samples(table)[0]), holdout, seed)
    else:
        sides = choose_sides(Grouping(table.powered_runs).groups, holdout, seed)
        parts = checked_split(sides, *read_samples(table, sides, _MOST_TRAINING_BYTES))
    sparse = _sparse_features(parts, named=several(query.features))
    if not sparse:
        return parts
    kept = [i for i, name in enumerate(parts[0].feature_names) if name not in sparse]
    note = Note(f"Left out {listed(sparse)}: missing in too many rows.")
    training, held = (replace(part.select(kept), notes=[*part.notes, note]) for part in parts)
    return training, held


def _sparse_features(parts: Sequence[Samples], named: Sequence[str | Feature]) -> list[str]:
    """The counters that are often missing where others are not, unless they were asked for by name."""
    gaps = [
        missing.sum(axis=0)
        for part in parts
        for rows in chunks(*part.x.shape)
        if (missing := np.isnan(part.x[rows])).any()
    ]
    if not gaps:
        return []
    share = np.sum(gaps, axis=0) / sum(map(len, parts))
    names = {getattr(each, "name", each) for each in named}
    counters = [i for i, name in enumerate(parts[0].feature_names) if name != FREQUENCY] or [0]
    return [
        feature.name
        for feature, sparse in zip(
            parts[0].features, share > share[counters].min() + _MOST_MISSING, strict=True
        )
        if sparse and not names & {feature.name, *feature.terms}
    ]


def query_for(model: Model, dataset: Dataset, runs: Sequence[Run], query: Query) -> Query:
    """How to read a dataset for a model: with its features, and no finer than the rows it learnt from."""
    query = replace(query, features=model.features, level=model.level)
    if query.period:
        return query
    if model.whole_runs and all(run.time != "none" for run in runs):
        return replace(query, period=WHOLE_RUN)
    if model.period_ns:
        table = open_table(dataset, runs, query) if query.target else Table(dataset.path, runs, query)
        if table.spec.period_ns and table.spec.period_ns * PERIOD_SLACK < model.period_ns:
            return replace(query, period=f"{model.period_ns}ns")
    return query


def load_samples_for(model: Model, dataset: AnyPath, query: Query) -> Samples:
    """A dataset's measured rows, with a model's features, target and period."""
    dataset = Dataset(dataset)
    runs = dataset.runs()
    query = replace(query, target=query.target or model.target, roi=query.roi or model.roi)
    samples, _ = read_samples(open_table(dataset, runs, query_for(model, dataset, runs, query)))
    return package_minus_idle(samples, model.target.idle_w) if subtracts_idle(query) else samples
