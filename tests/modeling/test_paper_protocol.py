import numpy as np
import pytest

from collector.dataset import Query
from collector.errors import InputError
from collector.modeling import FitSettings, protocols
from collector.modeling.network import Problem
from collector.modeling.protocols import PaperProtocol
from tests.modeling import machine

CURVED = machine.samples(lambda x: 2 + x[:, 0] + 8 * x[:, 1] ** 2, workloads=4, rows=50, width=2)


@pytest.fixture
def fits(monkeypatch):
    made, fit = [], Problem.fit

    def recording(problem, hidden, training, seed):
        assert (training.optimiser, training.weight_decay, training.max_epochs) == ("cg", 0, 1000)
        made.append(fit(problem, hidden, training, seed))
        return made[-1]

    monkeypatch.setattr(Problem, "fit", recording)
    return made


def test_a_score_takes_ten_different_fits_on_each_of_ten_folds(fits):
    errors = [protocols.fold_errors(CURVED.x, CURVED.y, (3, 3), fold, seed=0) for fold in range(10)]
    assert len(np.unique(errors)) == len(fits) == 100
    assert len({fit.network.center[0] for fit in fits}) == 10


def test_diverged_fits_are_dropped():
    assert protocols.mean_without_diverged([1, 2, 3, 50, np.nan, np.inf]) == 2


def test_the_final_network_is_the_best_of_a_second_pass(fits):
    network = PaperProtocol().fit(CURVED, "ffnn", FitSettings(hidden=(3, 3))).predictor
    assert len(fits) == 10
    best = min(fits, key=lambda fit: fit.validation_rmse)
    np.testing.assert_allclose(network.predict(CURVED.x), best.network.predict(CURVED.x), rtol=1e-4)


def test_cross_validation_finds_the_order_that_a_curve_needs():
    polynomial = PaperProtocol().fit(CURVED, "poly", FitSettings()).predictor
    np.testing.assert_allclose(polynomial.predict(CURVED.x), CURVED.y, rtol=1e-3)


def test_the_papers_features_and_target_are_the_defaults(corpus):
    training, _ = PaperProtocol().split(corpus, Query(), (), seed=0)
    assert (len(training.features), str(training.target)) == (14, "package-minus-idle:dynamic")
    for family in ("linear", "poly", "ffnn"):
        rows = protocols.training_rows(training, family)
        assert rows.active.all()
        assert any(group.suite == "micro" for group in rows.present_groups) == (family == "linear")


def test_a_dataset_without_them_says_so(lawful):
    training, _ = PaperProtocol().split(lawful, Query(), (), seed=0)
    assert sum("cannot give the paper's" in note.text for note in training.notes) == 2
    with pytest.raises(InputError, match="nonsense"):
        PaperProtocol().split(lawful, Query(features="nonsense"), (), seed=0)


def test_too_few_rows_for_ten_folds():
    with pytest.raises(InputError, match="needs 10 rows"):
        PaperProtocol().fit(CURVED.take(slice(9)), "ffnn", FitSettings())
