from pathlib import Path
from typing import Annotated, Literal

import typer

from collector.cli._flags import AnonymiseOption, DatasetArgument, JsonOption, comma_list
from collector.cli._modeling import (
    FrequencyOption,
    MachineOption,
    RoiOption,
    WorkloadOption,
    filters,
    table_options,
)
from collector.cli._output import remark, show


def command(
    dataset: DatasetArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="TABLE", help="A .parquet or .csv file.")],
    period: Annotated[
        str | None, typer.Option(help="A row's length, such as 1ms, or 'run'. [default: the power sensor's]")
    ] = None,
    level: Annotated[
        Literal["core", "socket", "machine"] | None,
        typer.Option("--level", "--per", help="What a row covers. [default: what the target measures]"),
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Feature sets (all, paper...), names or globs. [default: raw counts]"
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="What power_w holds, such as package or core:total.")
    ] = None,
    roi: RoiOption = False,
    workload: WorkloadOption = None,
    machine: MachineOption = None,
    frequency: FrequencyOption = None,
    split: Annotated[bool, typer.Option("--split", help="Add train's own split as a column.")] = False,
    holdout: Annotated[
        list[str] | None, typer.Option(metavar="W1,W2", help="As for train; implies --split.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="As for train; implies --split.")] = None,
    anonymise: AnonymiseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one tidy table, with a table of runs and a data card."""
    from collector.dataset import export

    query = filters(workload, machine, frequency) | table_options(target, features, period, roi)
    sides = None
    if split or holdout or seed is not None:
        from collector.modeling import training_split

        sides = training_split(dataset, comma_list(holdout), seed or 0, **query)
    query["level"] = level
    result = export(dataset, output, split=sides, anonymise=anonymise, **query)
    for note in result.notes:
        remark(note)
    beside = f"{result.runs_table.name} and {result.card.name}"
    text = f"Wrote {result.table}, with {beside}. Rows: {result.rows:,}. Runs: {result.runs:,}."
    show(vars(result), text, as_json=as_json)
