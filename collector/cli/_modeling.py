"""What the commands that train and apply models share: options, and errors as text and as JSON."""

from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli._output import columns

if TYPE_CHECKING:
    from collector.modeling import Errors, Evaluation

PoolOption = Annotated[
    bool,
    typer.Option("--pool", help="Fit one model even to machines or settings that the features cannot see."),
]

_MOST_WORKLOADS_SHOWN = 20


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
        text.append(f"{evaluation.out_of_range_percent:.1f} % are outside what the model was trained on.")
    if evaluation.unscored_rows:
        text.append(f"{evaluation.unscored_rows:,} more rows have no estimate, and are not scored.")
    return "\n".join(text)


def errors_json(evaluation: "Evaluation | None") -> dict[str, object] | None:
    return evaluation.model_dump(exclude={"trace", "notes"}) if evaluation else None
