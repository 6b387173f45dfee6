"""Models put to work: microcontroller C, a Verilog accelerator and ONNX, and what each costs."""

from collector.modeling.emit.cost import estimate_cost
from collector.modeling.emit.emitting import emit

__all__ = ["emit", "estimate_cost"]
