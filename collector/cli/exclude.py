from typing import Annotated

import typer

from collector.cli._flags import DatasetArgument, JsonOption
from collector.cli._output import show
from collector.units import counted, listed


def command(
    dataset: DatasetArgument,
    filters: Annotated[
        list[str],
        typer.Argument(
            metavar="FILTER...",
            help="A run's id, a workload, a glob of either, or KEY=VALUE such as host=n01.",
        ),
    ],
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for info to show.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Put the runs back.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Take runs out of all tables, or put them back."""
    from collector.dataset import exclude

    result = exclude(dataset, filters, reason=reason, undo=undo)
    text = f"{'Put back' if undo else 'Excluded'} {counted(len(result.changed), 'run')}"
    text += f": {listed(result.changed)}." if result.changed else "."
    if result.unchanged:
        text += f" {'Not' if undo else 'Already'} excluded: {len(result.unchanged):,}."
    show(vars(result), text, as_json=as_json)
