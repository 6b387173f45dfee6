"""Fitting dense tanh networks. Numba loads with the first fit, and scikit-learn with `estimator`."""

from collector.modeling.network.problem import Problem, fit_network
from collector.modeling.network.training import DEFAULT_TRAINING, OPTIMISERS, Training

__all__ = ["DEFAULT_TRAINING", "OPTIMISERS", "Problem", "Training", "fit_network"]
