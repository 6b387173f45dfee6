import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.modeling import network
from collector.modeling.network.batch import Objective, training_blocks
from collector.modeling.predictors import Layer, Network

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=5).map(tuple)
row_counts = st.sampled_from([1, 31, 127, 128, 129, 300])


def unflattened(weights, inputs, hidden):
    """The kernel's order: each neuron's weights, then its bias."""
    for neurons in (*hidden, 1):
        table, weights = np.split(weights, [neurons * (inputs + 1)])
        table = table.reshape(neurons, inputs + 1)
        yield SimpleNamespace(weights=table[:, :-1], biases=table[:, -1])
        inputs = neurons


def reference(weights, x, hidden):
    for number, layer in enumerate(unflattened(weights, x.shape[1], hidden)):
        x = x @ layer.weights.T + layer.biases
        x = np.tanh(x) if number < len(hidden) else x
    return x[:, 0]


def derivatives(function, weights):
    steps = 1e-6 * np.eye(len(weights))
    return np.array([(function(weights + step) - function(weights - step)) / 2e-6 for step in steps])


def case(rows, inputs, hidden, decay=0.0):
    random = np.random.default_rng(rows)
    x, y, share = random.normal(size=(rows, inputs)), random.normal(size=rows), random.dirichlet([2] * rows)
    blocks = training_blocks(x, np.arange(rows), np.zeros(inputs), np.ones(inputs), y, share)
    objective = Objective(blocks, hidden, decay)
    return x, y, share, objective, random.normal(0, 0.5, objective.size).astype(np.float32)


@given(row_counts, st.integers(1, 6), shapes)
def test_the_gradient_agrees_with_finite_differences(rows, inputs, hidden):
    x, y, share, objective, weights = case(rows, inputs, hidden, decay=0.01)

    def loss(at):
        squares = sum((layer.weights**2).sum() for layer in unflattened(at, inputs, hidden))
        return share @ (reference(at, x, hidden) - y) ** 2 + 0.01 * squares

    for _ in range(2):  # the second pass finds the scratch memory as the first left it
        value, gradient = objective.loss_and_gradient(weights)
        assert value == objective.loss(weights) == pytest.approx(loss(weights), rel=1e-4)
        np.testing.assert_allclose(gradient, derivatives(loss, weights), atol=1e-4)


@pytest.mark.parametrize(("rows", "hidden"), [(5, (1,)), (300, (5, 4, 8)), (4500, (3, 2))])
def test_the_curvature_agrees_with_finite_differences(rows, hidden):
    x, _, share, objective, weights = case(rows, 3, hidden)
    jacobian = derivatives(lambda at: reference(at, x, hidden), weights)
    np.testing.assert_allclose(objective.curvature(weights), jacobian * share @ jacobian.T, atol=1e-4)


def test_a_sample_of_very_many_rows_gives_nearly_their_curvature():
    x, _, share, objective, weights = case(50_000, 2, (2,))
    jacobian = derivatives(lambda at: reference(at, x, (2,)), weights)
    np.testing.assert_allclose(objective.curvature(weights), jacobian * share @ jacobian.T, atol=0.03)


def one_neuron():
    return Network(center=[0], scale=[1], layers=[Layer(weights=[[1]], biases=[0])] * 2)


def test_the_kernels_tanh_is_accurate_everywhere_and_keeps_nan():
    def error(x):
        rows = np.array([[x]])
        blocks = training_blocks(rows, np.arange(1), np.zeros(1), np.ones(1), np.tanh([x]), np.ones(1))
        return Objective(blocks, (1,)).error(np.array([1, 0, 1, 0], np.float32)) ** 0.5

    assert max(map(error, [*np.linspace(-12, 12, 5001), np.inf, -np.inf, 1e30])) < 2e-6
    assert np.isnan(error(np.nan))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x.astype(int).tolist()])
@pytest.mark.parametrize("rows", [1, 4096, 9001])
def test_prediction_scales_the_rows_whatever_their_layout(layout, rows):
    random = np.random.default_rng(0)
    x = 1e9 + random.integers(-50, 50, (rows, 3)).astype(float)  # float32 could not tell these apart
    weights = random.normal(size=29).astype(np.float32)
    layers = [Layer(**vars(layer)) for layer in unflattened(weights, 3, (4, 2))]
    fitted = Network(center=[1e9] * 3, scale=[30] * 3, layers=layers)
    expected = reference(weights, (x - 1e9) / 30, (4, 2))
    np.testing.assert_allclose(fitted.predict(layout(x)), expected, atol=2e-5)


def test_shapes_are_checked():
    assert one_neuron().predict(np.empty((0, 1))).shape == (0,)
    with pytest.raises(InputError, match="takes 1 features, not 2"):
        one_neuron().predict([[1, 2]])
    with pytest.raises(ValueError, match="do not match its inputs"):
        Network(center=[0, 0], scale=[1, 1], layers=one_neuron().layers).check(2)


def test_narrow_vectors_give_the_same_fit_and_a_read_only_installation_caches_elsewhere(tmp_path):
    package = tmp_path / "collector"
    shutil.copytree(Path(network.__file__).parents[2], package, ignore=lambda *_: ["__pycache__"])
    (package / "modeling/network/__pycache__").touch()  # blocks the folder, even for root
    fit = "fit_network([[i] for i in range(99)], [i * i for i in range(99)], [3], Training(max_epochs=3))"
    script = (
        "import sys; from collector.modeling.network import *; from collector.modeling.network import strip;"
        f"print({fit}.training_rmse, strip.LANES, 'sklearn' in sys.modules)"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, text=True
    ).split()
    x = np.arange(99.0)
    native = network.fit_network(x[:, None], x * x, [3], network.Training(max_epochs=3))
    assert float(printed[0]) == pytest.approx(native.training_rmse, rel=0.01)
    assert printed[1:] == ["4", "False"]
    assert list(tmp_path.rglob("kernel.loss*.nbi"))
