from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import ForceOption, JsonOption
from collector.cli._output import show


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Datasets, model files, folders of models or searches."),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="REPORT.html", help="The page to write.")],
    dataset: Annotated[
        Path | None, typer.Option(help="Test the models on this, not on their own holdout.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page about models, a search or a dataset."""
    from collector.report import report

    show({"report": report(paths, output, test_on=dataset, force=force)}, f"Wrote {output}.", as_json=as_json)
