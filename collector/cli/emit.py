from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli._flags import ForceOption, JsonOption, ModelArgument
from collector.cli._output import columns, remark, show

if TYPE_CHECKING:
    from collector.modeling.emit.emitting import Accuracy, Emitted

_ARITHMETIC = {"c": "fixed point", "verilog": "8 bits", "onnx": "onnxruntime"}


def _accuracy_text(accuracy: "Accuracy", arithmetic: str) -> str:
    which = "held-out" if accuracy.are_held_out else "training"
    lines = [
        [name, errors.rmse_w, errors.relative_error_percent, errors.mape_percent]
        for name, errors in (("model", accuracy.model), (arithmetic, accuracy.emitted))
    ]
    return (
        columns([f"{accuracy.model.rows:,} {which} rows", "RMSE W", "relative %", "MAPE %"], lines)
        + f"\nThat adds {accuracy.added_relative_error_points:z.2f} points of relative error "
        f"and {accuracy.added_mape_points:z.2f} of MAPE."
    )


def _paragraphs(result: "Emitted") -> list[str]:
    text = [f"Wrote {', '.join(map(str, result.files))}."]
    if result.accuracy:
        text.append(_accuracy_text(result.accuracy, _ARITHMETIC[result.format]))
    if result.cortex_m0:
        lines = [[name, *vars(cost).values()] for name, cost in result.cortex_m0.items()]
        lines.append(["6 cycles a MAC (Sagi et al.)", None, result.paper_cycles, None, None])
        text.append(
            columns(["Cortex-M0, per estimate", "instructions", "cycles", "flash B", "stack B"], lines)
        )
    if run := result.simulation:
        text.append(
            f"Icarus Verilog matches Python bit for bit on {run.rows} rows: {run.cycles_per_estimate} cycles "
            f"an estimate, with a latency of {run.latency_cycles}."
        )
    if logic := result.logic:
        text.append(
            f"Yosys: {logic.luts:,} six-input LUTs, {logic.flip_flops:,} flip-flops "
            f"and {logic.dsp_blocks} DSP blocks."
        )
    if result.onnxruntime_difference_w is not None:
        text.append(f"onnxruntime is within {result.onnxruntime_difference_w:.2g} W of the model.")
    return text


def command(
    model: ModelArgument,
    format: Annotated[str, typer.Option(metavar="c|onnx|verilog", help="What to write.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to.")],
    name: Annotated[str, typer.Option(help="Names the files, functions and modules.")] = "power_model",
    dataset: Annotated[
        Path | None, typer.Option(help="Report the accuracy lost on this dataset's held-out workloads.")
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Count instructions with QEMU, or cycles and LUTs with Yosys.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a model as microcontroller C, a Verilog accelerator or an ONNX graph."""
    from collector.modeling.emit import emit

    result = emit(model, format, output, name=name, dataset=dataset, measure=measure, force=force)
    remark(*result.notes)
    summary = vars(result).copy()
    if accuracy := result.accuracy:
        errors = {"model": accuracy.model.model_dump(), "emitted": accuracy.emitted.model_dump()}
        summary["accuracy"] = vars(accuracy) | errors
    show(summary, "\n\n".join(_paragraphs(result)), as_json=as_json)
