from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from collector.errors import InputError
from collector.modeling.architecture import dense_macs, paper_macs, parse_hidden
from collector.modeling.network import OPTIMISERS, Problem, Training, fit_network
from collector.modeling.network.training import Epoch, Optimiser, descend

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (600, 3))
NOISE = RANDOM.normal(size=600)
CURVE = 10 + np.sin(X[:, 0]) + X[:, 1] ** 2


@pytest.mark.parametrize(
    ("hidden", "macs"),
    [
        ("14-29", 827),
        ("25-28-25", 1971),
        ("22-08-22-15-15", 1426),
        ("5-4-8", 326),
        ("3-4-8", 290),
        ("3-2-8", 268),
        ("4-4-8", 308),
        ("6-4-17", 389),
        ("25, 16", 962),
    ],
)
def test_the_papers_mac_counts(hidden, macs):
    assert paper_macs(14, parse_hidden(hidden)) == macs == dense_macs(14, parse_hidden(hidden)) + 14**2


@pytest.mark.parametrize("text", ["", "0", "4,", "-4", "a", "2.5", "²", "2000", "1," * 20 + "1", "9" * 5000])
def test_bad_layer_sizes_are_refused(text):
    with pytest.raises(InputError, match="14,29"):
        parse_hidden(text)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_learns_a_curve(optimiser):
    y = CURVE + 0.05 * NOISE
    fit = fit_network(X[:400], y[:400], (8, 4), Training(optimiser, weight_decay=1e-5))
    assert np.std(fit.network.predict(X[400:]) - CURVE[400:]) < 0.2 * CURVE.std()
    misses = fit.network.predict(X[:400]) - y[:400]
    assert fit.training_rmse == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-3)


def test_bayesian_regularisation_finds_its_own_decay():
    y = X[:, 0] + 0.5 * NOISE

    def error(optimiser):
        fit = fit_network(X[:60], y[:60], (10,), Training(optimiser, weight_decay=0, max_epochs=100))
        return np.std(fit.network.predict(X[60:]) - X[60:, 0])

    assert error("bayes") < 0.3 < error("lm")


def test_the_default_goal_does_not_stop_a_fit_that_is_worse_than_a_line():
    y = X.sum(axis=1) + 0.03 * NOISE
    by_variance = fit_network(X, y, (14, 29), Training(yardstick="mean"))
    assert by_variance.stop == "goal"
    assert 0.05 < by_variance.training_rmse < 0.1 * y.std()
    assert fit_network(X, y, (14, 29)).training_rmse < 0.035


class Scripted:
    """An objective whose error at the weights [n] is `errors[n]`."""

    size = 1

    def __init__(self, errors):
        self.errors = errors

    def error(self, weights):
        return self.errors[int(weights[0])]

    def penalty(self, _):
        return 0


@pytest.mark.parametrize(
    ("errors", "slope", "validation", "expected"),
    [
        ([0.3] * 20, 1, None, (11, 12, "epochs")),
        ([0.3, 0.0051, 0.0049, 0], 1, None, (2, 3, "goal")),
        ([0.3] * 20, 9e-6, None, (0, 1, "gradient")),
        ([0.3] * 3, 2e-5, None, (2, 3, "stalled")),
        ([0.3] * 20, 1, [3, 1, 2, 3, 4, 5, 6, 0], (1, 7, "validation")),
        ([0.3] * 20, 1, [1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 0, 1], (10, 12, "epochs")),
        ([0.6] * 6 + [0.3] * 14, 1, range(20), (6, 12, "validation")),  # rises count once it beats the line
    ],
)
def test_stop_rules(monkeypatch, errors, slope, validation, expected):
    epochs = [Epoch(np.array([number]), error, np.array([slope])) for number, error in enumerate(errors)]
    monkeypatch.setitem(OPTIMISERS, "scripted", Optimiser("", lambda *_: iter(epochs)))
    training = Training("scripted", max_epochs=12)
    weights, *rest = descend(Scripted(errors), validation and Scripted(validation), None, training, 0.5)
    assert (weights[0], *rest) == expected


def test_validation_rows_are_scored_but_not_trained_on():
    held, short = np.arange(600) < 100, Training(max_epochs=1)
    fit = fit_network(X, CURVE + 5 * held, (4,), short, validation=held)
    estimated = fit.network.predict(X[held])
    np.testing.assert_array_equal(
        estimated, fit_network(X[~held], CURVE[~held], (4,), short).network.predict(X[held])
    )
    assert fit.validation_rmse == pytest.approx(
        np.sqrt(np.mean((estimated - CURVE[held] - 5) ** 2)), rel=1e-4
    )


def test_a_weight_counts_as_that_many_rows():
    counts, short = np.arange(600) % 3, Training(max_epochs=5)
    weighted = fit_network(X, np.where(counts, CURVE, np.nan), (4,), short, sample_weight=counts)
    repeated = fit_network(X.repeat(counts, axis=0), CURVE.repeat(counts), (4,), short)
    np.testing.assert_allclose(weighted.network.predict(X), repeated.network.predict(X), rtol=1e-3)


def test_decay_shrinks_the_weights():
    plain, decayed = (fit_network(X, CURVE, (6,), Training(weight_decay=each)).network for each in (0, 0.1))
    assert np.abs(decayed.layers[0].weights).sum() < np.abs(plain.layers[0].weights).sum() / 2


def test_the_seed_alone_decides_a_fit_even_among_threads():
    problem = Problem(X, CURVE)
    with ThreadPoolExecutor(3) as threads:
        first, again, other = threads.map(
            lambda seed: problem.fit((5, 4), seed=seed).training_rmse, (1, 1, 2)
        )
    assert first == again != other


def test_a_feature_that_was_constant_in_training_has_no_effect():
    network = fit_network(np.c_[X, np.full(600, 4e9)], CURVE, (4,), Training(max_epochs=20)).network
    at_training, elsewhere = (network.predict(np.c_[X, np.full(600, each)]) for each in (4e9, 1e9))
    np.testing.assert_array_equal(at_training, elsewhere)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("rows", [1, 50])
def test_a_constant_target_is_returned_as_it_is(optimiser, rows):
    fit = fit_network(X[:rows], np.full(rows, 7.5), (3,), Training(optimiser, max_epochs=50))
    np.testing.assert_array_equal(fit.network.predict(X), 7.5)
    assert fit.training_rmse == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:, 0]}, "must be a matrix"),
        ({"y": CURVE[1:]}, "one target"),
        ({"y": np.r_[np.inf, CURVE[1:]]}, "NaN or infinite"),
        ({"y": np.r_[np.nan, CURVE[1:]], "validation": [0]}, "NaN or infinite"),
        ({"sample_weight": -np.ones(600)}, "0 or more"),
        ({"validation": np.ones(600, bool)}, "nothing to train on"),
        ({"validation": [600]}, "among the 600 rows"),
        ({"hidden": (100, 100), "training": Training("lm")}, "limited to 5,000 weights"),
    ],
)
def test_bad_arguments_name_their_cause(change, message):
    with pytest.raises(InputError, match=message):
        fit_network(**{"x": X, "y": CURVE, "hidden": (2,)} | change)
