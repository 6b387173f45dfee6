from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from collector.cli._flags import JsonOption
from collector.cli._output import remark, show

if TYPE_CHECKING:
    from collector.importing import ImportResult

_PROBLEMS = {"failed": "Error:", "skipped": "Skipped", "crashed": "Kept as a failed run:"}


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def command(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files, folders, or simulator results.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DATASET", help="The dataset to make or add to.")
    ],
    power: Annotated[str | None, _option("COL", "Watts or joules. COL is NAME, NAME:UNIT or none.")] = None,
    counters: Annotated[
        list[str] | None, _option("GLOB", "The model's inputs; repeatable. Default: all that are fit.")
    ] = None,
    counts: Annotated[
        str | None, _option("deltas|rates|totals", "Counts per row, per second, or since the start.")
    ] = None,
    workload: Annotated[
        str | None, _option("COL", "The column of workload names. Default: the file's name.")
    ] = None,
    time: Annotated[str | None, _option("COL", "When each row ended.")] = None,
    frequency: Annotated[str | None, _option("COL", "The processor's frequency.")] = None,
    voltage: Annotated[str | None, _option("COL", "The processor's voltage.")] = None,
    duration: Annotated[
        str | None, _option("COL", "How long each row lasted. For perf and turbostat, a time such as 5s.")
    ] = None,
    core: Annotated[str | None, _option("COL", "The CPU number, in a table with a row for each.")] = None,
    host: Annotated[
        str | None, _option("COL", "The column of host names, or the host's name itself.")
    ] = None,
    label: Annotated[str | None, _option("NAME", "One workload name for every row.")] = None,
    machine: Annotated[str | None, _option("NAME", "The machine type.")] = None,
    domain: Annotated[
        str | None, _option("NAME", "What the power is of: node, package, core, dram...")
    ] = None,
    decimal: Annotated[
        str | None, _option("point|comma", "The decimal mark, where the file leaves a doubt.")
    ] = None,
    timezone: Annotated[
        str | None, _option("ZONE", "Of dates that state none. Default: this machine's.")
    ] = None,
    start: Annotated[str | None, _option("DATE", "When time 0 was, for a file without dates.")] = None,
    meter: Annotated[
        Path | None, _option("FILE", "A power log to join by time; --power names its column.")
    ] = None,
    meter_time: Annotated[str | None, _option("COL", "The time column of the meter's log.")] = None,
    jobs: Annotated[Path | None, _option("FILE", "A job table, such as sacct prints, to label by.")] = None,
    mapping: Annotated[Path | None, _option("FILE", "A TOML file that holds any of these options.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Import tables, perf stat or turbostat output, or simulator results."""
    from collector.importing import import_paths

    result = import_paths(
        paths,
        output,
        mapping=mapping,
        progress=_progress,
        power=power,
        counters=counters,
        counts=counts,
        workload=workload,
        time=time,
        frequency=frequency,
        voltage=voltage,
        duration=duration,
        core=core,
        host=host,
        label=label,
        machine=machine,
        domain=domain,
        decimal=decimal,
        timezone=timezone,
        start=start,
        meter=meter,
        meter_time=meter_time,
        jobs=jobs,
    )
    _remark_on(result)
    show(asdict(result) | {"runs": result.runs}, _summary(result), as_json=as_json)
    if result.failed:
        raise typer.Exit(2)
    if not result.has_data:
        raise typer.Exit(1)


def _progress(items: Any) -> Any:
    if len(items) == 1:
        return items
    from tqdm import tqdm

    return tqdm(items, unit="file", leave=False, disable=None)


def _remark_on(result: "ImportResult") -> None:
    concerned = defaultdict(list)
    for file in result.files:
        for note in file.notes if file.status == "imported" else ():
            concerned[note].append(file.path)
    for note, paths in concerned.items():
        remark(f"{paths[0].name if len(paths) == 1 else f'{len(paths)} files'}: {note}")
    for note in result.notes:
        remark(note)
    for file in result.files:
        if file.problem:
            remark(f"{_PROBLEMS[file.status]} {file.problem}")


def _summary(result: "ImportResult") -> str:
    def count(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    added = [file for file in result.files if file.status == "imported"]
    rows = sum(file.rows - sum(file.left_out.values()) for file in added)
    runs = sum(len(file.runs) for file in added)
    read = f"{count(rows, 'row')} from {count(len(added), 'file')}"
    text = f"Added {count(runs, 'run')} ({read}) to {result.dataset}."
    for status, noun, what in (
        ("present", "file", "there already"),
        ("skipped", "file", "skipped"),
        ("crashed", "simulation", "had crashed"),
        ("failed", "file", "failed"),
    ):
        if number := sum(file.status == status for file in result.files):
            text += f" {count(number, noun)} {what}."
    return text
