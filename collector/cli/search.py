from pathlib import Path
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
    filters,
    table_options,
)
from collector.cli._output import columns, remark, show
from collector.errors import InputError

if TYPE_CHECKING:
    from collector.execution.slurm import Slurm
    from collector.modeling.search import Point, Search, Trained


def command(
    dataset: DatasetArgument,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="For the results. A search there resumes.")
    ],
    method: Annotated[
        Literal["nsga2", "grid"], typer.Option(help="grid: the paper's 5,025 architectures.")
    ] = "nsga2",
    population: Annotated[int | None, typer.Option(help="Architectures a generation. [default: 50]")] = None,
    generations: Annotated[
        int | None, typer.Option(help="Counting the random first one. [default: 50]")
    ] = None,
    protocol: Annotated[
        Literal["fast", "paper"], typer.Option(help="paper: as Sagi et al., with 100 fits an architecture.")
    ] = "fast",
    holdout: HoldoutOption = None,
    target: TargetOption = None,
    features: FeaturesOption = None,
    period: PeriodOption = None,
    roi: RoiOption = False,
    workload: WorkloadOption = None,
    machine: MachineOption = None,
    frequency: FrequencyOption = None,
    seed: Annotated[int, typer.Option(help="Decides the holdout, the folds and all that is drawn.")] = 0,
    jobs: Annotated[
        int | None, typer.Option("-j", "--jobs", help="Workers. [default: one per CPU, or 50 with Slurm]")
    ] = None,
    slurm: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE,...", help="Work in Slurm jobs, such as time=2h,partition=short."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the networks that trade error against cost best, and train each."""
    from collector.modeling.search import search

    query = filters(workload, machine, frequency) | table_options(target, features, period, roi)
    found = search(
        dataset,
        output,
        method=method,
        population=population,
        generations=generations,
        protocol=protocol,
        holdout=comma_list(holdout),
        seed=seed,
        jobs=jobs,
        slurm=_slurm(comma_list(slurm)) if slurm else None,
        tell=remark,
        **query,
    )
    result = {"evaluated": found.evaluated} | found.model_dump(exclude={"format", "trials"})
    show(result, _text(found, output), as_json=as_json)


def _slurm(settings: list[str]) -> "Slurm":
    from pydantic import ValidationError

    from collector.execution.slurm import Slurm

    try:
        return Slurm.model_validate(dict(setting.partition("=")[::2] for setting in settings))
    except ValidationError as error:
        first = error.errors()[-1]
        raise InputError(
            f"--slurm {first['loc'][0]}: {first['msg']}. "
            "Give time, and any of memory, partition, account, qos and max_queued, such as time=2h,qos=short."
        ) from None


def _errors(trained: "Trained") -> tuple[float | None, ...]:
    errors = trained.holdout
    return (errors.rmse_w, errors.relative_error_percent, errors.mape_percent) if errors else (None,) * 3


def _line(point: "Point", label: str = "") -> list[object]:
    cost = point.estimated_cost
    deployed = (cost.cortex_m0_instructions, cost.cortex_m0_flash_bytes, cost.accelerator_luts)
    return [point.model.stem + label, point.macs, point.validation_rmse_w, *_errors(point), *deployed]


def _text(found: "Search", output: Path) -> str:
    header = [
        "model",
        "MACs",
        "validation W",
        "holdout W",
        "relative %",
        "MAPE %",
        "M0 instr.",
        "M0 bytes",
        "LUTs",
    ]
    lines = [_line(point) for point in found.front]
    lines += [_line(point, f", best of {len(point.hidden)} layers") for point in found.best_by_depth]
    for name, baseline in found.baselines.items():
        lines.append([name, baseline.macs, None, *_errors(baseline), None, None, None])
    fully = sum(trial.rmse_w is not None for trial in found.trials)
    return f"""{columns(header, lines)}

Tried {found.evaluated:,} architectures for {found.target} power, and scored {fully:,} in full.
Errors in W are RMSE. The last three columns are estimates, which `wattrig emit --measure` measures.
Wrote the models to {found.front[0].model.parent}. To plot them: wattrig report {output} -o report.html"""
