"""What a network would cost once emitted, estimated from its shape rather than measured."""

from dataclasses import dataclass

import numpy as np

from collector.modeling.architecture import dense_macs
from collector.modeling.emit.verilog import CYCLES_PER_ESTIMATE, latency_cycles
from collector.modeling.model import Model
from collector.modeling.predictors import Network

# Fitted to measurements of other shapes than those that `benchmarks/deployment.py` checks them on.
# The columns: a fixed part; then for each raw count, first-layer MAC, later MAC and neuron.
_INSTRUCTIONS = (0, 11.8, 3.85, 3.23, 9.3)
_FLASH_BYTES = (4410, 129, 15.9, 6.2, 40)
_LUTS = (0, 7.6, 21.5, 37.7, 126)


@dataclass(frozen=True)
class EstimatedCost:
    """The cycles are exact. The rest are usually within a tenth of what `emit --measure` finds."""

    cortex_m0_instructions: int  # in fixed point, from raw counts to power
    cortex_m0_flash_bytes: int
    accelerator_cycles: int  # between estimates
    accelerator_latency_cycles: int
    accelerator_luts: int


def estimate_cost(model: Model) -> EstimatedCost | None:
    """None unless the model is a plain network."""
    if not isinstance(predictor := model.predictor, Network):
        return None
    is_used = np.any(predictor.layers[0].weights, axis=0)
    counts = sum(len(feature.terms) for feature, used in zip(model.features, is_used, strict=True) if used)
    inputs = int(is_used.sum())
    first_macs = inputs * len(predictor.layers[0].biases)
    later_macs = dense_macs(inputs, predictor.hidden) - first_macs
    sizes = (1, counts, first_macs, later_macs, sum(predictor.hidden))
    instructions, flash_bytes, luts = (
        round(each) for each in np.dot([_INSTRUCTIONS, _FLASH_BYTES, _LUTS], sizes)
    )
    return EstimatedCost(
        instructions, flash_bytes, CYCLES_PER_ESTIMATE, latency_cycles(len(predictor.hidden)), luts
    )
