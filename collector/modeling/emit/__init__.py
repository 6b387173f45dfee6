"""Models put to work: microcontroller C, a Verilog accelerator and ONNX, and what each costs."""

from collector.modeling.emit.cost import EstimatedCost, estimate_cost
from collector.modeling.emit.emitting import FORMATS, Accuracy, Emitted, emit

__all__ = ["FORMATS", "Accuracy", "Emitted", "EstimatedCost", "emit", "estimate_cost"]
