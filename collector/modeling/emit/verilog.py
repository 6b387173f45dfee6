"""A quantised network as a pipeline in Verilog-2001, with a test bench that checks it."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from collector.arrays import Integers
from collector.errors import InputError, WattrigError
from collector.modeling.emit.operations import Affine, Signal, Tanh
from collector.modeling.emit.quantiser import ACCELERATOR, WATT, Quantised, bounds, quantise
from collector.modeling.emit.source import render, signed_sum
from collector.modeling.emit.tools import require, run
from collector.modeling.model import Model
from collector.modeling.predictors import Network

CYCLES_PER_ESTIMATE = 4  # the first layer takes its 16-bit inputs four bits at a time

_MOST_MACS = 20_000  # about a million LUTs

SYNTHESIS = "synth_xilinx -nodsp -nobram -nolutram -nosrl -nowidelut -noiopad"


@dataclass(frozen=True)
class _Neuron:
    name: str
    bits: int
    shift: int
    formula: str
    expression: str
    tanh: str | None


def quantise_network(model: Model) -> Quantised:
    if not isinstance(model.predictor, Network) or model.macs > _MOST_MACS:
        raise InputError(
            f"Verilog takes a plain network of up to {_MOST_MACS:,} MACs, and this {model.family} model "
            "is not one. Train with `model='ffnn'` and `hidden='5,4,8'`, or choose `format='c'` or onnx."
        )
    quantised = quantise(model, ACCELERATOR)
    if any(isinstance(each, Affine) and each.is_wide for each in quantised.operations):
        raise InputError("The network's sums are too large for the accelerator. Choose `format='c'` or onnx.")
    return quantised


def latency_cycles(hidden_layers: int) -> int:
    """The first layer takes a cycle for each digit. Every other sum, and each tanh, takes one."""
    return CYCLES_PER_ESTIMATE + 2 * hidden_layers


def _signed_digits(weight: int) -> list[tuple[int, int]]:
    """The fewest signed powers of two that add up to a weight, as signs and exponents."""
    digits, exponent = [], 0
    while weight:
        if weight & 1:
            digits.append((sign := 2 - weight % 4, exponent))
            weight -= sign
        weight, exponent = weight >> 1, exponent + 1
    return digits[::-1]


def _excess(signal: Signal) -> int:
    """What a signed input gains when its sign bit is inverted, to spare the logic of extending signs."""
    return signal.high + 1 if signal.low < 0 else 0


def _neuron(affine: Affine, tanh: Tanh | None, *, is_first: bool) -> _Neuron:
    bias = affine.bias
    if tanh:  # the hardware's table is centred on 0
        bias -= int(2 ** (tanh.table.index_bits - 1 + affine.shift))
    low, high = bounds(affine.inputs, affine.weights, bias)
    bits = max(max(high, ~low, 1).bit_length(), affine.shift) + 1

    terms = list(zip(affine.weights, affine.inputs, strict=True))
    bias = constant = bias - sum(weight * _excess(signal) for weight, signal in terms)
    addends = []
    for weight, signal in terms:
        operand, greatest = (f"d{signal.name[1:]}", 0xFFFF) if is_first else (signal.name, signal.high)
        for sign, exponent in _signed_digits(weight):
            value = operand if sign > 0 else f"~{operand}"
            addends.append(f"{{{value}, {exponent}'b0}}" if exponent else f"{{{value}}}")
            if sign < 0:  # ~x is its greatest value less x
                constant -= greatest << exponent
    formula = signed_sum([*((w, f"{abs(w)} {signal.name}") for w, signal in terms), (bias, str(abs(bias)))])
    start = [f"{bits}'d{constant % 2**bits}"]
    if is_first:
        start = [f"(is_first ? 1'b0 : {affine.output.name} << 4)", f"(is_last ? {start[0]} : 1'b0)"]
    expression = signed_sum((1, each) for each in start + addends)
    return _Neuron(
        affine.output.name, bits, affine.shift, formula, expression, tanh.output.name if tanh else None
    )


def design(model: Model, quantised: Quantised, name: str) -> str:
    assert isinstance(model.predictor, Network)
    ports = [feature.output for feature in quantised.features]
    affines = [each for each in quantised.operations if isinstance(each, Affine)]
    tanhs = {each.inputs[0]: each for each in quantised.operations if isinstance(each, Tanh)}
    inputs = {each.output: each for each in affines if set(ports).intersection(each.inputs)}
    neurons = [
        _neuron(each, tanhs.get(each.output), is_first=not inputs.keys().isdisjoint(each.inputs))
        for each in affines
        if each.output not in inputs
    ]
    table = quantised.precision.tanh
    upper_half = np.split(table.values, 2)[1] - 128
    return render(
        "accelerator.v",
        name=name,
        model=model,
        ports=list(zip(model.features, ports, strict=True)),
        inputs=inputs.values(),
        neurons=neurons,
        table=table,
        tanh_bits=max([table.index_bits + 1, *(each.bits - each.shift for each in neurons if each.tanh)]),
        cases=[np.flatnonzero(upper_half == value).tolist() for value in range(127)],
        latency=latency_cycles(len(model.predictor.hidden)),
        watt=WATT,
    )


def bench(quantised: Quantised, name: str, feature_values: Integers) -> str:
    """It holds these inputs, and what the Python model makes of them."""
    return render(
        "test_bench.v",
        name=name,
        ports=[feature.output for feature in quantised.features],
        rows=list(zip(feature_values.T.tolist(), quantised.evaluate(feature_values).tolist(), strict=True)),
    )


@dataclass(frozen=True)
class BenchResult:
    rows: int  # that matched the Python model bit for bit
    latency_cycles: int
    cycles_per_estimate: int


@dataclass(frozen=True)
class Logic:
    luts: int  # of up to six inputs
    flip_flops: int
    dsp_blocks: int


def simulate(folder: Path, name: str) -> BenchResult:
    require("iverilog", "vvp")
    with tempfile.TemporaryDirectory() as work:
        bench = str(Path(work) / "bench")
        run(folder, "iverilog", "-g2001", "-o", bench, f"{name}.v", f"{name}_tb.v")
        printed = run(folder, "vvp", bench)
    verdict = re.search(r"PASS rows=(\d+) wrong=0 latency=(\d+) cycles_per_estimate=(\d+)", printed)
    if not verdict:
        raise WattrigError(f"The accelerator fails its test bench: {printed.strip()[-200:]}")
    return BenchResult(*map(int, verdict.groups()))


def synthesise(folder: Path, name: str) -> Logic:
    """For a Xilinx 7-series part, with neither DSP blocks, memories nor wide multiplexers."""
    require("yosys")
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        shutil.copy(folder / f"{name}.v", work)
        script = f"read_verilog {name}.v; {SYNTHESIS} -top {name}; tee -q -o cells.json stat -json"
        run(work, "yosys", "-q", "-p", script)
        cells: dict[str, int] = json.loads((work / "cells.json").read_text())["design"]["num_cells_by_type"]

    def count(*prefixes: str) -> int:
        return sum(number for cell, number in cells.items() if cell.startswith(prefixes))

    return Logic(luts=count("LUT", "INV"), flip_flops=count("FD"), dsp_blocks=count("DSP"))
