"""Power models: training, scoring and applying them. scikit-learn loads only with `estimators`."""

from collector.modeling.auto.counters import rank_counters
from collector.modeling.evaluation import assess, evaluate, evaluate_predictions
from collector.modeling.loading import load_samples, load_split
from collector.modeling.metrics import Errors, Evaluation
from collector.modeling.model import Model
from collector.modeling.prediction import Estimates, predict
from collector.modeling.samples import Samples
from collector.modeling.training import fit, train, training_split

__all__ = [
    "Errors",
    "Estimates",
    "Evaluation",
    "Model",
    "Samples",
    "assess",
    "evaluate",
    "evaluate_predictions",
    "fit",
    "load_samples",
    "load_split",
    "predict",
    "rank_counters",
    "train",
    "training_split",
]
