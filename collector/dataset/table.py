"""A table: runs aligned to one period, as Arrow batches with one schema."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from collector.arrays import Codes, Doubles, Flags, Integers
from collector.columns import CLOCK_CYCLES, FREQUENCY, POWER, ROW_COLUMNS, SECONDS, VOLTAGE
from collector.dataset import features, power
from collector.dataset.layout import columns_at, frequency_bounds, settle, workload_matches
from collector.dataset.query import Query
from collector.dataset.run_reader import Piece, RunReader, check_period, mean_of_known, usual_period_ns
from collector.dataset.schema import Run, Scalar
from collector.dataset.store import Dataset
from collector.errors import InputError
from collector.execution.threads import map_ahead
from collector.units import SECOND_NS

_Part = tuple[
    list[Run], list[RunReader], Sequence[Integers]
]  # an experiment, and the edges to read of each run

LABEL = pa.dictionary(pa.int32(), pa.string())
_RUN_FIELDS = {"host": LABEL, "machine": LABEL, "input": LABEL, "threads": pa.int32(), "repeat": pa.int32()}


class Table:
    def __init__(self, dataset: Dataset, query: Query, runs: Sequence[Run] | None = None) -> None:
        runs = dataset.runs() if runs is None else runs
        if not runs:
            raise InputError(f"{dataset.path} has no successful runs. `wattrig info` lists any failures.")
        layout = self._layout = settle(runs, query)
        self._dataset = dataset
        self.query = query
        self.runs = [run for runs in layout.experiments for run in runs]
        self.level, self.target, self.leakage = layout.level, layout.target, layout.leakage
        self.whole_runs = layout.whole_runs
        self.features, self.columns, self.notes = layout.features, layout.columns, layout.notes
        for run in self.runs:
            check_period(run, layout)
        periods = Counter(usual_period_ns(run, layout) for run in self.runs)
        period_ns = layout.period_ns or periods.most_common(1)[0][0]
        self.period_ns = period_ns if period_ns and not layout.whole_runs else None
        self.power_columns = {
            target.column: target
            for run in self.runs
            for target in power.measured(run)
            if target.fits(self.level)
        }
        self.schema = self._schema()

    def _schema(self) -> pa.Schema:
        timed = {run.time != "none" for run in self.runs}
        offered = columns_at(self.runs, self.level)
        values = [name for name in (FREQUENCY, VOLTAGE) if name in offered]
        values += [feature.name for feature in self.features] or map(features.table_name, self.columns)
        values += [POWER, *self.power_columns]
        keys = {"run_id": LABEL, "workload": LABEL, **_RUN_FIELDS}
        times = dict.fromkeys(["start_ns", "end_ns"] + ["row"] * (False in timed), pa.int64())
        flags = {"index": pa.int32(), "active": pa.bool_(), "resolved": pa.bool_()}
        sweep = {
            name: scalar_type([run.sweep[name] for run in self.runs if name in run.sweep])
            for name in dict.fromkeys(name for run in self.runs for name in run.sweep)
            if name not in ROW_COLUMNS and name not in values
        }
        return pa.schema(keys | sweep | times | flags | dict.fromkeys(values, pa.float64()))

    def batches(self) -> pa.RecordBatchReader:
        """The rows in order of run, time and index, in bounded memory."""
        return pa.RecordBatchReader.from_batches(self.schema, iter(self))

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self, self.schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (batch for batch in map_ahead(self._read, self._parts()) if len(batch))

    def _parts(self) -> Iterator[_Part]:
        for runs in self._layout.experiments:
            readers = [RunReader(self._dataset, run, self._layout) for run in runs]
            for windows in zip(*(reader.windows() for reader in readers), strict=False):
                yield runs, readers, windows

    def _read(self, part: _Part) -> pa.RecordBatch:
        runs, readers, windows = part
        pieces = [reader.read(each) for reader, each in zip(readers, windows, strict=True)]
        return self._batch(runs, pieces[0] if len(pieces) == 1 else _joined(pieces))

    def _batch(self, runs: list[Run], piece: Piece) -> pa.RecordBatch:
        run = runs[0]
        labels, label_of_window = _labels(run, piece.edges)
        keep = piece.present & self._wanted(run, piece, labels, label_of_window)
        window, unit = np.divmod(np.flatnonzero(keep.T), len(piece.units))
        cells = unit * keep.shape[1] + window
        rows = len(cells)

        start, end = piece.edges[:-1].take(window), piece.edges[1:].take(window)
        counters = {name: values.take(cells) for name, values in piece.counters.items()}
        watts = {name: values.take(cells) for name, values in piece.watts.items()}
        numbers = watts | {features.table_name(name): values for name, values in counters.items()}
        if self.features:
            seconds = np.ones(rows) if run.time == "none" else (end - start) / SECOND_NS
            numbers |= self._feature_values(runs, watts | counters, seconds)

        arrays = {name: _nullable(numbers[name]) for name in self.schema.names if name in numbers}
        arrays |= {"row": start} if run.time == "none" else {"start_ns": start, "end_ns": end}
        arrays |= {
            "workload": _categories(labels, label_of_window.take(window)),
            "index": np.array(piece.units, np.int32).take(unit),
            "active": counters[run.activity] != 0 if run.activity in counters else np.ones(rows, np.bool_),
            "resolved": ~piece.coarse.take(cells),
        }
        constants = run.sweep | {name: getattr(run, name) for name in ("run_id", *_RUN_FIELDS)}
        for field in self.schema:
            if field.name not in arrays:
                arrays[field.name] = _constant(constants.get(field.name), field.type, rows)
        return pa.record_batch([arrays[name] for name in self.schema.names], self.schema)

    def _wanted(self, run: Run, piece: Piece, labels: list[str | None], label_of_window: Codes) -> Flags:
        """The filters that runs' metadata could not settle."""
        wanted = np.ones(piece.present.shape, np.bool_)
        if patterns := self.query.workloads:
            matching = [any(workload_matches(label, pattern) for pattern in patterns) for label in labels]
            wanted &= np.take(matching, label_of_window)
        if self.query.frequencies_mhz and run.frequency_mhz is None:
            mhz = piece.counters[FREQUENCY]
            bounds = map(frequency_bounds, self.query.frequencies_mhz)
            wanted &= np.any([(low <= mhz) & (mhz <= high) for low, high in bounds], axis=0)
        return wanted

    def _feature_values(
        self, runs: list[Run], raw: dict[str, Doubles], seconds: Doubles
    ) -> dict[str, Doubles]:
        rates = [name for name, column in columns_at(runs, self.level).items() if column.kind == "rate"]
        # A sensor too slow for the period was not read.
        amounts = dict.fromkeys(self.power_columns, np.full(len(seconds), np.nan)) | raw | {SECONDS: seconds}
        amounts |= {name: raw[name] * seconds for name in rates if name in raw}
        if FREQUENCY in raw:
            amounts[CLOCK_CYCLES] = raw[FREQUENCY] * 1e6 * seconds
        return {
            each.name: features.compute(features.as_defined_by(runs[0], each), amounts)
            for each in self.features
        }


def _joined(pieces: list[Piece]) -> Piece:
    """Runs that counted different events, as one row of totals. What they share is averaged."""
    first = pieces[0]
    if any(piece.units != first.units for piece in pieces):
        raise InputError(
            "Runs that differ only in their events were recorded on different CPUs. Give a `period=`."
        )

    def shared(columns: list[dict[str, Doubles]]) -> dict[str, Doubles]:
        names = dict.fromkeys(name for each in columns for name in each)
        return {name: mean_of_known([each[name] for each in columns if name in each]) for name in names}

    length = round(np.mean([np.diff(piece.edges) for piece in pieces]))
    counters, watts = shared([piece.counters for piece in pieces]), shared([piece.watts for piece in pieces])
    return Piece(
        first.units, first.edges[0] + np.array([0, length]), first.present, first.coarse, counters, watts
    )


def _labels(run: Run, edges: Integers) -> tuple[list[str | None], Codes]:
    """The run's workload labels, and which one applies at the middle of each window."""
    labels = list(dict.fromkeys([run.workload, *(job.workload for job in run.jobs)]))
    numbers = {label: number for number, label in enumerate(labels)}
    middles = (edges[:-1] + edges[1:]) // 2
    chosen = np.zeros(len(middles), np.int32)
    for job in run.jobs:
        chosen[slice(*middles.searchsorted([job.start_ns, job.end_ns]))] = numbers[job.workload]
    return labels, chosen


def _categories(labels: list[str | None], chosen: Codes) -> pa.Array:
    if labels[0] is None:
        return pa.DictionaryArray.from_arrays(
            pa.array(chosen - 1, mask=chosen == 0), pa.array(labels[1:], pa.string())
        )
    return pa.DictionaryArray.from_arrays(chosen, labels, safe=False)


def _nullable(values: Doubles) -> Any:
    missing = np.isnan(values)
    return pa.array(values, mask=missing if missing.any() else None)


def _constant(value: Scalar | None, kind: pa.DataType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, kind)
    if kind == LABEL:
        return _categories([str(value)], np.zeros(rows, np.int32))
    return pa.repeat(pa.scalar(value, kind), rows)


def scalar_type(values: list[Scalar]) -> pa.DataType:
    kinds = frozenset(map(type, values))
    if kinds and kinds <= {int, float}:
        return pa.float64() if float in kinds else pa.int64()
    return pa.bool_() if kinds == {bool} else LABEL
