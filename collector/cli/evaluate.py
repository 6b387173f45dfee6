from pathlib import Path
from typing import Annotated, Literal

import typer

from collector.cli._flags import DatasetArgument, JsonOption
from collector.cli._modeling import (
    FrequencyOption,
    MachineOption,
    PeriodOption,
    RoiOption,
    TargetOption,
    WorkloadOption,
    errors_json,
    errors_text,
    filters,
)
from collector.cli._output import remark, show

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq"}


def command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A model's JSON file, or a CSV or Parquet file of predictions."),
    ],
    dataset: DatasetArgument,
    target: TargetOption = None,
    period: PeriodOption = None,
    level: Annotated[
        Literal["core", "socket", "machine"] | None,
        typer.Option(help="What a row of the predictions covers."),
    ] = None,
    roi: RoiOption = False,
    workload: WorkloadOption = None,
    machine: MachineOption = None,
    frequency: FrequencyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model, or a file of anyone's predictions, against a dataset's measured power."""
    from collector.modeling import Model, evaluate, evaluate_predictions

    query = filters(workload, machine, frequency) | {
        "target": target,
        "period": period,
        "level": level,
        "roi": roi,
    }
    if model.suffix.lower() in _TABLE_SUFFIXES:
        from collector.importers.cells.delimited import read_table

        predictions, notes = read_table(model)
        evaluation, loaded = evaluate_predictions(predictions, dataset, **query), None
    else:
        loaded, notes = Model.load(model), []
        evaluation = evaluate(loaded, dataset, **query)
    for note in (notes := notes + evaluation.notes):
        remark(note)
    result = {
        "holdout": errors_json(evaluation),
        "macs": loaded and loaded.macs,
        "paper_macs": loaded and loaded.paper_macs,
        "notes": notes,
    }
    show(result, errors_text("workload", evaluation), as_json=as_json)
