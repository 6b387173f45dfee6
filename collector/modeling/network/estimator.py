"""The network as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from collector.arrays import Floats
from collector.errors import InputError
from collector.modeling.network.problem import fit_network
from collector.modeling.network.training import DEFAULT_TRAINING, Training

_FLOATS = (np.float64, np.float32)


class NetworkRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A dense tanh network with a linear output. It standardises the features and the target itself."""

    def __init__(
        self,
        hidden: Sequence[int] = (14, 29),
        *,
        optimiser: str = DEFAULT_TRAINING.optimiser,
        weight_decay: float | None = DEFAULT_TRAINING.weight_decay,
        max_epochs: int = DEFAULT_TRAINING.max_epochs,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.optimiser = optimiser
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: ArrayLike | None = None,
    ) -> Self:
        """`validation` is a mask or indices of rows that are not trained on, but end the fit."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, y_numeric=True)
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        try:
            training = Training(self.optimiser, self.weight_decay, self.max_epochs)
            fit = fit_network(
                X, y, self.hidden, training, sample_weight=sample_weight, validation=validation, seed=seed
            )
        except InputError as error:
            raise ValueError(str(error)) from None  # what scikit-learn's users and tools expect
        self.network_, self.n_iter_, self.stop_ = fit.network, fit.epochs, fit.stop
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.network_.predict(validate_data(self, X, dtype=_FLOATS, reset=False))
