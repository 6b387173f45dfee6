from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import DatasetArgument, JsonOption, ModelArgument
from collector.cli._modeling import (
    FrequencyOption,
    MachineOption,
    PeriodOption,
    RoiOption,
    WorkloadOption,
    filters,
)
from collector.cli._output import remark, show


def command(
    model: ModelArgument,
    dataset: DatasetArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="TABLE", help="A .parquet or .csv file.")],
    period: PeriodOption = None,
    roi: RoiOption = False,
    workload: WorkloadOption = None,
    machine: MachineOption = None,
    frequency: FrequencyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate the power of each row of a dataset, which needs counters only."""
    from collector.modeling import predict

    query = filters(workload, machine, frequency) | {"period": period, "roi": roi}
    result = predict(model, dataset, output, **query)
    for note in result.notes:
        remark(note)
    lines = [f"Wrote {result.rows:,} rows to {result.table}."]
    if result.out_of_range_rows:
        lines.append(
            f"{result.out_of_range_rows:,} have a feature outside its training range, and are flagged."
        )
    if result.missing_rows:
        lines.append(f"{result.missing_rows:,} lack a counter, and have no estimate.")
    show(vars(result), "\n".join(lines), as_json=as_json)
