"""Applying a model to a dataset, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array, Flags, Floats
from collector.columns import POWER
from collector.dataset.groups import codes
from collector.dataset.query import Query
from collector.dataset.store import Dataset
from collector.dataset.table import Table
from collector.dataset.table_file import write_table
from collector.errors import InputError
from collector.log import log
from collector.modeling.conditions import Strangeness
from collector.modeling.loading import feature_matrix, operating_points, query_for
from collector.modeling.model import Model, as_model
from collector.options import AnyPath, spread
from collector.outputs import claim

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_MODEL = {"features", "level", "target"}
ESTIMATE = "predicted_w"

_KEYS = ("run_id", "workload", "host", "start_ns", "end_ns", "row", "index", "active", "trusted")


def _without(values: Array, missing: Flags) -> pa.Array:
    return pa.array(values, mask=missing if missing.any() else None)


class Estimates:
    """A model's estimate for each row of a dataset, as Arrow batches."""

    @spread(without=_OF_THE_MODEL)
    def __init__(self, model: Model | AnyPath, dataset: AnyPath, *, query: Query) -> None:
        self.model, dataset = as_model(model), Dataset(dataset)
        runs, target = dataset.runs(), self.model.target
        is_measured = target.idle_w is None and any(map(target.source, runs))
        query = query_for(self.model, dataset, runs, replace(query, target=target if is_measured else None))
        self._table = Table(dataset.path, runs, query)
        kept = (*_KEYS, POWER) if is_measured else _KEYS
        self._kept = [name for name in kept if name in self._table.schema.names]
        watts = [ESTIMATE, "low_w", "high_w"] if self.model.interval else [ESTIMATE]
        added = dict.fromkeys(watts, pa.float32()) | {"out_of_range": pa.bool_()}
        self.schema = pa.schema([*map(self._table.schema.field, self._kept), *added.items()])
        self._runs = {run.run_id: number for number, run in enumerate(self._table.runs)}
        self._strangeness = Strangeness(self.model, self._table.runs)

    @property
    def notes(self) -> list[str]:
        """They are complete once the rows have been read."""
        return [*self._strangeness.notes, *(note.sentence() for note in self._table.notes)]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._table:
            x = feature_matrix(batch, self.model.features)
            watts: list[Floats] = [estimated := self.model.predict(x).astype(np.float32)]
            strange = self._strangeness.of(codes(batch["run_id"], self._runs), operating_points(batch))
            if self.model.interval:
                half_width = self.model.interval.half_width(estimated)
                half_width[strange] = np.nan
                watts += [estimated - half_width, estimated + half_width]
            added = [_without(each, np.isnan(each)) for each in watts]
            added.append(_without(self.model.out_of_range(x) | strange, np.isnan(estimated) & ~strange))
            kept = {name: batch[name] for name in self._kept}
            if POWER in kept and batch["trusted"].false_count:
                kept[POWER] = pc.if_else(batch["trusted"], kept[POWER], None)
            yield pa.record_batch([*kept.values(), *added], self.schema)

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self, self.schema)


@dataclass
class Predicted:
    table: Path
    rows: int = 0
    missing_rows: int = 0  # they lack a counter, so their estimate is null
    out_of_range_rows: int = 0
    distrusted_rows: int = 0  # their measured power is withheld
    notes: list[str] = field(default_factory=list)


@spread(without=_OF_THE_MODEL)
def predict(
    model: Model | AnyPath,
    dataset: AnyPath,
    path: AnyPath | None = None,
    *,
    force: bool = False,
    query: Query,
) -> "Predicted | pd.DataFrame":
    """Estimate the power of each row of a dataset, which needs counters only.

    The estimates are written to `path`, a Parquet or CSV file, in bounded memory. With no `path`, they are
    returned as a DataFrame. `force` replaces a file that is no table of estimates.
    """
    estimates = Estimates(model, dataset, query=query)
    if path is None:
        frame: pd.DataFrame = estimates.to_arrow().to_pandas()
        for note in estimates.notes:
            log.warning(note)
        return frame
    result = Predicted(claim(path, "table of estimates", force=force, inputs=[model]))

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in estimates:
            result.rows += len(batch)
            result.missing_rows += batch[ESTIMATE].null_count
            result.out_of_range_rows += batch["out_of_range"].true_count
            result.distrusted_rows += batch["trusted"].false_count
            yield batch
        if not result.rows:
            raise InputError("No row matches the filters. `wattrig info` lists what the dataset has.")

    write_table(result.table, estimates.schema, counted())
    result.notes = estimates.notes
    return result
