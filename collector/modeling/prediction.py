"""Applying a model to a dataset, in bounded memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np
import pyarrow as pa

from collector.arrays import Floats
from collector.columns import POWER
from collector.dataset.power import PowerTarget
from collector.dataset.query import QueryOptions
from collector.dataset.table_file import check_suffix, write_table
from collector.errors import InputError
from collector.modeling.loading import DatasetLike, as_dataset, feature_matrix, query_for
from collector.modeling.model import Model, as_model

ESTIMATE = "predicted_w"

_KEYS = ("run_id", "workload", "host", "start_ns", "end_ns", "row", "index", "active")


class Estimates:
    """A model's estimate for each row of a dataset, as Arrow batches. The options are `Dataset.table`'s."""

    def __init__(
        self, model: Model | str | os.PathLike[str], dataset: DatasetLike, **query: Unpack[QueryOptions]
    ) -> None:
        self.model, dataset = as_model(model), as_dataset(dataset)
        runs = dataset.runs()
        target = self.model.target
        measured = PowerTarget(target.domain, target.part, target.sensor)
        is_measured = target.idle_w is None and any(measured.source(run) for run in runs)
        query["target"] = target.name if is_measured else None
        self._table = dataset.table(runs, **query_for(self.model, dataset, runs, query))
        self._kept = [name for name in _KEYS if name in self._table.schema.names] + [POWER] * is_measured
        watts = [ESTIMATE] + ["low_w", "high_w"] * bool(self.model.interval)
        added = dict.fromkeys(watts, pa.float32()) | {"out_of_range": pa.bool_()}
        self.schema = pa.schema([*map(self._table.schema.field, self._kept), *added.items()])
        self.notes = self._table.notes

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._table:
            x = feature_matrix(batch, self.model.features)
            watts: list[Floats] = [estimated := self.model.predict(x).astype(np.float32)]
            if self.model.interval:
                half_width = self.model.interval.half_width(estimated)
                watts += [estimated - half_width, estimated + half_width]
            missing = np.isnan(estimated)
            added = [
                pa.array(each, mask=missing if missing.any() else None)
                for each in (*watts, self.model.out_of_range(x))
            ]
            yield pa.record_batch([*batch.select(self._kept).columns, *added], self.schema)

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self, self.schema)


@dataclass
class Predicted:
    table: Path
    rows: int = 0
    missing_rows: int = 0  # they lack a counter, so their estimate is null
    out_of_range_rows: int = 0
    notes: list[str] = field(default_factory=list)


def predict(
    model: Model | str | os.PathLike[str],
    dataset: DatasetLike,
    path: str | os.PathLike[str],
    **query: Unpack[QueryOptions],
) -> Predicted:
    """Write `Estimates` to a Parquet or CSV file. The dataset need not have power readings."""
    check_suffix(Path(path))
    estimates = Estimates(model, dataset, **query)
    result = Predicted(Path(path), notes=estimates.notes)

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in estimates:
            result.rows += len(batch)
            result.missing_rows += batch[ESTIMATE].null_count
            result.out_of_range_rows += batch["out_of_range"].true_count
            yield batch
        if not result.rows:
            raise InputError("No row matches the filters. `wattrig info` lists what the dataset has.")

    write_table(result.table, estimates.schema, counted())
    return result
