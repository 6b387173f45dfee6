import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.modeling import network
from collector.modeling.network import Layer, Network
from collector.modeling.network.batch import Objective, training_blocks
from collector.modeling.network.model import unflattened

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=5).map(tuple)
row_counts = st.sampled_from([1, 31, 127, 128, 129, 300])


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
    unit = Layer(np.ones((1, 1), np.float32), np.zeros(1, np.float32))
    return Network(np.zeros(1), np.ones(1), (unit, unit))


def test_tanh_is_accurate_everywhere_and_keeps_nan():
    x = np.r_[np.linspace(-12, 12, 100_001), np.inf, -np.inf, 1e30, np.nan]
    np.testing.assert_allclose(one_neuron().predict(x[:, None]), np.tanh(x), atol=2e-6, rtol=0)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x.astype(int).tolist()])
@pytest.mark.parametrize("rows", [1, 4096, 9001])
def test_prediction_scales_the_rows_whatever_their_layout(layout, rows):
    random = np.random.default_rng(0)
    x = 1e9 + random.integers(-50, 50, (rows, 3)).astype(float)  # float32 could not tell these apart
    weights = random.normal(size=29).astype(np.float32)
    fitted = Network(np.full(3, 1e9), np.full(3, 30.0), unflattened(weights, 3, (4, 2)))
    expected = reference(weights, (x - 1e9) / 30, (4, 2))
    np.testing.assert_allclose(fitted.predict(layout(x)), expected, atol=2e-5)


def test_shapes_are_checked_before_the_kernel_sees_them():
    assert one_neuron().predict(np.empty((0, 1))).shape == (0,)
    with pytest.raises(InputError, match="takes 1 features, not 2"):
        one_neuron().predict([[1, 2]])
    with pytest.raises(InputError, match="do not fit together"):
        Network(np.zeros(2), np.ones(2), one_neuron().layers)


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
