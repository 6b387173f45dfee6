from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from collector.cli._flags import DatasetArgument, JsonOption, comma_list
from collector.cli._modeling import (
    FeaturesOption,
    FrequencyOption,
    HoldoutOption,
    MachineOption,
    PeriodOption,
    RoiOption,
    TargetOption,
    WorkloadOption,
    errors_json,
    errors_text,
    filters,
    table_options,
)
from collector.cli._output import columns, remark, show
from collector.errors import InputError

if TYPE_CHECKING:
    from collector.modeling import Model


def command(
    dataset: DatasetArgument,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="MODEL.json", help="Where to save the model.")
    ],
    model: Annotated[
        str | None, typer.Option(help="auto, linear, poly, ffnn or physical. [default: auto]")
    ] = None,
    holdout: HoldoutOption = None,
    target: TargetOption = None,
    features: FeaturesOption = None,
    period: PeriodOption = None,
    roi: RoiOption = False,
    steady_state: Annotated[
        bool, typer.Option("--steady-state", help="Do not train on the ramps at the ends of each run.")
    ] = False,
    workload: WorkloadOption = None,
    machine: MachineOption = None,
    frequency: FrequencyOption = None,
    hidden: Annotated[
        str | None, typer.Option(metavar="N,M", help="The layers of ffnn. [default: 14,29]")
    ] = None,
    optimiser: Annotated[str | None, typer.Option(help="For ffnn: cg, scg, rprop, lm or bayes.")] = None,
    order: Annotated[
        int | None, typer.Option(help="The order of poly. [default: by cross-validation]")
    ] = None,
    max_macs: Annotated[
        int | None, typer.Option(help="The most multiply-accumulates for an estimate.")
    ] = None,
    max_features: Annotated[
        int | None, typer.Option("--max-features", "--max-counters", help="The most counters to choose.")
    ] = None,
    protocol: Annotated[
        Literal["fast", "paper"], typer.Option(help="paper: as Sagi et al., to the letter.")
    ] = "fast",
    seed: Annotated[int, typer.Option(help="Decides the holdout, the folds and the starting weights.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a power model, and test it on workloads it has not seen."""
    from collector.modeling import train
    from collector.modeling.network import parse_hidden

    if output.is_dir():
        raise InputError(f"{output} is a folder. Name the model's file, such as {output / 'model.json'}.")
    query = filters(workload, machine, frequency) | table_options(target, features, period, roi)
    trained = train(
        dataset,
        model,
        holdout=comma_list(holdout),
        protocol=protocol,
        steady_state=steady_state,
        hidden=None if hidden is None else parse_hidden(hidden),
        optimiser=optimiser,
        order=order,
        max_macs=max_macs,
        max_features=max_features,
        seed=seed,
        **query,
    )
    trained.save(output)
    for note in trained.notes:
        remark(note)
    result = trained.model_dump(
        include={"family", "period_ns", "interval", "choice", "trained_on", "notes"}
    ) | {
        "model": output,
        "target": trained.target.name,
        "features": trained.feature_names,
        "macs": trained.macs,
        "paper_macs": trained.paper_macs,
        "holdout": errors_json(trained.holdout),
    }
    show(result, _text(trained, output), as_json=as_json)


def _text(model: "Model", output: Path) -> str:
    parts = []
    if choice := model.choice:
        lines = [(each.name, each.macs, each.rmse_w, each.mape_percent) for each in choice.candidates]
        parts.append(columns(["cross-validation", "MACs", "RMSE W", "MAPE %"], lines))
        if len(lines) > 1:
            parts.append(fill(f"Chose {choice.winner}. {choice.reason}", 100))
    parts.append(errors_text("holdout", model.holdout) if model.holdout else "Nothing was held out.")
    cost = f"{model.macs:,} MACs" + f" ({model.paper_macs:,} as Sagi et al. count)" * (
        model.paper_macs != model.macs
    )
    features = fill(
        f"Features: {', '.join(model.feature_names)}",
        100,
        subsequent_indent="  ",
        max_lines=6,
        break_on_hyphens=False,
    )
    what = f"{model.family} model of {model.target.name} power from {model.trained_on.rows:,} rows"
    summary = f"Wrote {output}: {what}, {cost}."
    if model.interval:
        summary += (
            f"\nIts {model.interval.coverage:.0%} interval is the estimate ± {model.interval.relative:.1%}."
        )
    return "\n\n".join([*parts, f"{features}\n{summary}"])
