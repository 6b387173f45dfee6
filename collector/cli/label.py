from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import DatasetArgument, JsonOption
from collector.cli._output import remark, show


def command(
    dataset: DatasetArgument,
    jobs: Annotated[
        Path, typer.Argument(metavar="JOBS", help="From `sacct -XP -o JobID,JobName,Start,End,NodeList`.")
    ],
    workload: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of names. Default: JobName.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of the jobs' times. Default: this machine's.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="The node, for runs that name no host.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Label recordings with the jobs that ran during them."""
    from collector.importers import label_runs

    result = label_runs(dataset, jobs, workload=workload, timezone=timezone, host=host)
    remark(*result.notes)
    text = f"Jobs read: {result.jobs:,}. Runs labelled: {len(result.labelled):,}."
    show(asdict(result), text, as_json=as_json)
