"""Fitting dense tanh networks. Numba loads with the first fit, and scikit-learn with `estimator`."""

from collector.modeling.network.optimisers import OPTIMISERS
from collector.modeling.network.problem import Fit, Problem, fit_network
from collector.modeling.network.training import DEFAULT_TRAINING, Training

__all__ = ["DEFAULT_TRAINING", "OPTIMISERS", "Fit", "Problem", "Training", "fit_network"]
