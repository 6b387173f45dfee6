from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import DatasetArgument, JsonOption, assignments
from collector.cli._output import remark, show
from collector.errors import InputError


def command(
    dataset: DatasetArgument,
    jobs: Annotated[
        Path | None,
        typer.Argument(metavar="[JOBS]", help="From `sacct -XP -o JobID,JobName,Start,End,NodeList`."),
    ] = None,
    workload: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of names. Default: JobName.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of the jobs' times. Default: this machine's.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="The node, for runs that name no host.")
    ] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="dmy|mdy", help="Day or month first, where dates leave a doubt.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="First remove all job labels.")] = False,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a job or workload; repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Label recordings with the jobs that ran during them, or rename or clear labels."""
    from collector.importers import label_runs

    pairs = assignments(map(_old_and_new, rename or ()), "--rename")
    names = {old: str(new) for old, new in pairs.items()}
    result = label_runs(
        dataset, jobs, workload=workload, timezone=timezone, host=host, dates=dates, clear=clear, rename=names
    )
    remark(*result.notes)
    parts = [
        (clear, f"Runs cleared: {result.cleared:,}."),
        (jobs, f"Jobs read: {result.jobs:,}. Runs labelled: {len(result.labelled):,}."),
        (rename, f"Runs with a new name: {result.renamed:,}."),
    ]
    show(asdict(result), " ".join(text for asked, text in parts if asked), as_json=as_json)


def _old_and_new(text: str) -> tuple[str, str]:
    """At the last `=`, since a job's own name may hold one."""
    old, _, new = text.rpartition("=")
    if not old:
        raise InputError(f"--rename takes OLD=NEW, not {text!r}.")
    return old, new
