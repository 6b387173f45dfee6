from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import AnonymiseOption, JsonOption
from collector.cli._output import show


def command(
    sources: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="The datasets to copy from.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DATASET", help="The dataset to add to.")],
    anonymise: AnonymiseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Merge datasets, or make a copy that is fit to share."""
    from collector.dataset import merge

    merged = merge(sources, output, anonymise=anonymise)
    text = f"Added {merged.added:,} runs to {output}; {merged.already_there:,} were already there."
    show(vars(merged), text, as_json=as_json)
