"""What the commands that train and apply models share: options, and errors as text."""

from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli._flags import comma_list
from collector.cli._output import columns
from collector.units import parse_hertz

if TYPE_CHECKING:
    from collector.dataset.query import QueryOptions
    from collector.modeling import Errors, Evaluation

HoldoutOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="W1,W2",
        help="Workloads to test on: names, globs, suite:NAME or none. [default: a quarter of each suite]",
    ),
]
TargetOption = Annotated[
    str | None, typer.Option(help="Which power: core, package, node, package-minus-idle, core:total...")
]
FeaturesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Feature sets (paper...), names or globs. [default: all]"),
]
PeriodOption = Annotated[str | None, typer.Option(help="A row's length, such as 1ms, or 'run'.")]
RoiOption = Annotated[bool, typer.Option("--roi", help="Only the region of interest.")]
WorkloadOption = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Only these: names, globs or suite:NAME.")
]
MachineOption = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Only these machine types or hosts.")
]
FrequencyOption = Annotated[list[str] | None, typer.Option(metavar="F,G", help="Only these, such as 2GHz.")]

_MOST_WORKLOADS_SHOWN = 20


def filters(
    workload: list[str] | None, machine: list[str] | None, frequency: list[str] | None
) -> "QueryOptions":
    return {
        "workloads": comma_list(workload),
        "machines": comma_list(machine),
        "frequencies_mhz": [parse_hertz(each) / 1e6 for each in comma_list(frequency)],
    }


def table_options(
    target: str | None, features: list[str] | None, period: str | None, roi: bool
) -> "QueryOptions":
    return {"target": target, "features": comma_list(features) or None, "period": period, "roi": roi}


def _line(name: str, errors: "Errors") -> list[object]:
    return [
        name,
        errors.rows,
        errors.mean_w,
        errors.rmse_w,
        errors.relative_error_percent,
        errors.mape_percent,
    ]


def errors_text(title: str, evaluation: "Evaluation") -> str:
    """The errors of each workload, or of the worst ones, and then of all."""
    worst = sorted(evaluation.workloads.items(), key=lambda item: -item[1].rmse_w)[:_MOST_WORKLOADS_SHOWN]
    lines = [_line(*item) for item in worst]
    if hidden := len(evaluation.workloads) - len(worst):
        lines.append([f"({hidden} better ones are in --json)", *[""] * 5])
    lines.append(_line("all active rows" if evaluation.idle else "all", evaluation))
    if evaluation.idle:
        lines.append(_line("idle rows", evaluation.idle))
    text = [columns([title, "rows", "mean W", "RMSE W", "relative %", "MAPE %"], lines)]
    if evaluation.interval_coverage_percent is not None:
        text.append(
            f"{evaluation.interval_coverage_percent:.1f} % of these rows are within the model's interval."
        )
    if evaluation.out_of_range_percent:
        text.append(f"{evaluation.out_of_range_percent:.1f} % have a feature outside its training range.")
    if evaluation.unscored_rows:
        text.append(f"{evaluation.unscored_rows:,} more rows have no estimate, and are not scored.")
    return "\n".join(text)


def errors_json(evaluation: "Evaluation | None") -> dict[str, object] | None:
    return evaluation.model_dump(exclude={"trace", "notes"}) if evaluation else None
