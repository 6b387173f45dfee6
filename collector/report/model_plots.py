"""Plots of how models, and the networks of a search, did on held-out workloads."""

from collections.abc import Mapping

import numpy as np

from collector.modeling import Evaluation
from collector.modeling.search.result import Search
from collector.report.figures import COLOURS, FAINT, INK, colour, embedded, figure, label, plain_log_ticks

_MOST_BARS = 24
_MOST_NAMED_STRETCHES = 16
_MARKERS = "osD^vP"


def trace_plot(evaluation: Evaluation, period_ns: int | None, number: int) -> str:
    """Measured against estimated power, with the workloads end to end."""
    trace = evaluation.trace
    step, unit = 1.0, "rows"
    if period_ns:
        step, unit = (period_ns / 1e6, "ms") if period_ns * evaluation.rows < 1e10 else (period_ns / 1e9, "s")
    with figure(2.7) as drawn:
        axes = drawn.subplots()
        x = np.array(trace.row) * step
        axes.plot(x, trace.measured_w, color=INK, label="measured")
        axes.plot(x, trace.estimated_w, color=colour(number), label="estimated", alpha=0.9)
        axes.set(xlabel=f"Workloads end to end ({unit})", ylabel="Power (W)")
        axes.margins(x=0)
        axes.grid(False, axis="x")
        if len(trace.starts) <= _MOST_NAMED_STRETCHES:
            edges = np.array([*trace.starts.values(), evaluation.rows]) * step
            axes.vlines(edges[1:-1], 0, 1, FAINT, transform=axes.get_xaxis_transform(), linewidth=0.8)
            names = [label(name.rpartition("/")[2]) for name in trace.starts]
            top = axes.secondary_xaxis("top")
            top.set_xticks((edges[:-1] + edges[1:]) / 2, names, rotation=0 if len(names) <= 8 else 30)
            top.tick_params(length=0)
        drawn.legend(loc="outside right center")
        return embedded(drawn)


def workload_plot(evaluations: Mapping[str, Evaluation]) -> str:
    """Each model's error on each workload, or on the worst ones."""
    worst: dict[str, float] = {}
    for evaluation in evaluations.values():
        for workload, errors in evaluation.workloads.items():
            worst[workload] = max(worst.get(workload, 0), errors.mape_percent or 0)
    workloads = sorted(worst, key=worst.__getitem__)[-_MOST_BARS:]
    with figure(max(1.0 + 0.28 * len(workloads), 0.25 * len(evaluations))) as drawn:
        axes = drawn.subplots()
        for number, (name, evaluation) in enumerate(evaluations.items()):
            found = map(evaluation.workloads.get, workloads)
            mape = np.array([errors.mape_percent if errors else None for errors in found], float)
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot(
                mape, range(len(workloads)), marker, color=colour(number), label=label(name), clip_on=False
            )
        axes.set_yticks(range(len(workloads)), list(map(label, workloads)))
        axes.set(xlabel="MAPE (%)", xlim=(0, None), ylim=(-0.6, len(workloads) - 0.4))
        drawn.legend(loc="outside right center")
        return embedded(drawn)


def front_plot(search: Search) -> str:
    """Error against cost: as the search saw it, and on the holdout beside the baselines."""
    with figure(3.6) as drawn:
        validation, holdout = drawn.subplots(1, 2, sharex=True)
        scored = [trial for trial in search.trials if trial.rmse_w is not None]
        validation.plot(
            [t.macs for t in scored], [t.rmse_w for t in scored], ".", color=FAINT, label="fully scored"
        )
        macs, errors = [p.macs for p in search.front], [p.validation_rmse_w for p in search.front]
        validation.plot(macs, errors, "o-", drawstyle="steps-post", label="Pareto front")
        validation.set(title="Cross-validation", xlabel="MACs", ylabel="RMSE (W)", xscale="log")
        plain_log_ticks(validation.xaxis)
        validation.legend()

        tested = [(point.macs, point.holdout.rmse_w) for point in search.front if point.holdout]
        holdout.plot(
            [macs for macs, _ in tested], [error for _, error in tested], "o", label="networks of the front"
        )
        for (name, baseline), style in zip(search.baselines.items(), COLOURS[1:], strict=False):
            if baseline.holdout:
                holdout.axhline(
                    baseline.holdout.rmse_w,
                    color=style,
                    linestyle="--",
                    label=f"{name}, {baseline.macs} MACs",
                )
        holdout.margins(y=0.3)
        holdout.set(title="Holdout", xlabel="MACs", ylim=(0, None))
        holdout.legend()
        return embedded(drawn)


def convergence_plot(search: Search) -> str:
    steps = search.convergence
    generations = [step.generation for step in steps]
    with figure(2.6) as drawn:
        volume, error, cost = drawn.subplots(1, 3)
        volume.plot(generations, [step.hypervolume for step in steps])
        error.plot(generations, [step.best_rmse_w for step in steps], label="best")
        error.plot(
            generations, [step.mean_rmse_w for step in steps], color=INK, alpha=0.4, label="population mean"
        )
        cost.plot(generations, [step.least_macs for step in steps])
        cost.plot(generations, [step.mean_macs for step in steps], color=INK, alpha=0.4)
        cost.set(yscale="log")
        plain_log_ticks(cost.yaxis)
        error.legend()
        for axes, title in ((volume, "Hypervolume of the front"), (error, "RMSE (W)"), (cost, "MACs")):
            axes.set(title=title, xlabel="Generation")
            axes.locator_params("x", integer=True)
        return embedded(drawn)
