"""Every model family as a scikit-learn estimator, for use on one's own arrays."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from collector.arrays import Floats
from collector.errors import InputError
from collector.modeling.fitting import fit
from collector.modeling.model import Model
from collector.modeling.samples import Samples

_FLOATS = (np.float32, np.float64)


class PowerRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters are those of `train`. Columns named `voltage_v` and `frequency_mhz` are used as such.

    Once fitted, `model_` is the model, which can be saved.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        hidden: Sequence[int] | None = None,
        optimiser: str | None = None,
        order: int | None = None,
        max_macs: int | None = None,
        max_features: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model = model
        self.hidden = hidden
        self.optimiser = optimiser
        self.order = order
        self.max_macs = max_macs
        self.max_features = max_features
        self.seed = seed

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """A fitted estimator whose columns are the model's features."""
        estimator = cls(model.family, seed=model.trained_on.seed)
        estimator.model_, estimator.columns_ = model, list(range(len(model.features)))
        estimator.n_features_in_ = len(model.features)
        estimator.feature_names_in_ = np.array(model.feature_names, object)
        return estimator

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` gives each row's workload. Without it, rows are taken to be in order of time."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, y_numeric=True, ensure_min_samples=2)
        if groups is not None and np.shape(groups) != np.shape(y):
            raise ValueError("groups needs one label for each row.")
        samples = Samples.from_arrays(X, y, groups, getattr(self, "feature_names_in_", None))
        settings = self.get_params()
        try:
            self.model_: Model = fit(samples, settings.pop("model"), **settings)
        except InputError as error:
            raise ValueError(str(error)) from None  # what scikit-learn's users and tools expect
        self.columns_: list[int] = [samples.feature_names.index(name) for name in self.model_.feature_names]
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=_FLOATS, reset=False)
        return self.model_.predict(x if self.columns_ == list(range(x.shape[1])) else x[:, self.columns_])
