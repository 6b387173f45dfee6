from pathlib import Path
from typing import Annotated

import typer

from collector.cli._flags import JsonOption
from collector.cli._modeling import errors_json
from collector.cli._output import columns, show


def command(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Where to put everything.")
    ] = Path("wattrig-demo"),
    as_json: JsonOption = False,
) -> None:
    """Record a workload here, train models on the bundled sample, and write a report."""
    from collector.demo import demo

    result = demo(output)
    models = {
        name: {"macs": model.macs, "holdout": errors_json(model.holdout)}
        for name, model in result.models.items()
    }
    errors = columns(
        ["on unseen programs", "MACs", "RMSE W", "relative %", "MAPE %"],
        [
            [name, model.macs, held.rmse_w, held.relative_error_percent, held.mape_percent]
            for name, model in result.models.items()
            if (held := model.holdout)
        ],
    )
    text = (
        f"\n{errors}\n\nOpen {result.report} in a browser. Next: wattrig train {result.sample} -o model.json"
    )
    show(vars(result) | {"models": models}, text, as_json=as_json)
