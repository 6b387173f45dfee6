import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.modeling import Model, Samples, fit
from collector.modeling.metrics import errors, score
from collector.modeling.network import fit_network
from collector.modeling.predictors import (
    Derived,
    Input,
    Layer,
    Network,
    Operation,
    Polynomial,
    Root,
    Sum,
    Tree,
    Trees,
)
from tests.modeling import machine

X = np.array([[4.0, 1.0], [9.0, -3.0]])
FIRST, SECOND = Input(index=0), Input(index=1)
NETWORK = Network(
    center=[1, 0],
    scale=[10, 1],
    layers=[Layer(weights=[[1, 2]], biases=[0.5]), Layer(weights=[[3]], biases=[1])],
)


@pytest.mark.parametrize(
    ("node", "expected", "macs"),
    [
        (Polynomial(center=[4, 0], scale=[5, 1], weights=[[1, 2], [0, 1]], intercept=1), [4, 5], 4),
        (NETWORK, 1 + 3 * np.tanh([2.8, -4.7]), 3),
        (Trees(trees=[Tree(inputs=[0, 1], thresholds=[4, 0], leaves=[10, 20, 30, 40])]), [30, 20], 2),
        (Sum(constant=1, weights=[2, 3], parts=[FIRST, Root(of=SECOND)]), [12, 19], 3),
        (Operation(kind="quotient", left=FIRST, right=SECOND), [4, -3], 1),
        (
            Derived(
                inputs=[SECOND, Sum(constant=0)], then=Operation(kind="maximum", left=FIRST, right=SECOND)
            ),
            [1, 0],
            1,
        ),
    ],
)
def test_each_node_computes_its_formula_and_gives_nothing_for_a_missing_input(node, expected, macs):
    assert node.predict(X) == pytest.approx(expected, rel=1e-6)
    assert node.macs == macs
    assert np.isnan(node.predict(np.array([[1, np.nan], [np.inf, 1]]))).all()


def test_a_network_computes_what_the_kernel_fitted():
    x = np.random.default_rng(0).normal(5, 2, (200, 3))
    fit = fit_network(x, x.prod(axis=1), (4, 3))
    rmse = np.sqrt(np.mean((fit.network.predict(x) - x.prod(axis=1)) ** 2))
    assert rmse == pytest.approx(fit.training_rmse, rel=1e-3)


@pytest.mark.parametrize("family", ["linear", "poly", "ffnn", "auto"])
def test_a_saved_model_gives_the_same_estimates(tmp_path, family):
    samples = machine.samples(lambda x: 1 + x[:, 0] * x[:, 1], workloads=4)
    model = fit(samples, family)
    model.save(tmp_path / "model.json")
    assert np.array_equal(Model.load(tmp_path / "model.json").predict(samples.x), model.predict(samples.x))


def test_named_columns_may_come_in_any_order_and_a_missing_one_is_named(line_file):
    model = Model.load(line_file)
    columns = {f"{name}_per_s": rate for name, rate in reversed(machine.rates(1).items())}
    for table in (columns, pa.table(columns), pa.table(columns).to_pandas()):
        assert model.predict(table) == pytest.approx(machine.watts(machine.rates(1)), rel=1e-5)
    del columns["misses_per_s"]
    with pytest.raises(InputError, match="needs misses_per_s"):
        model.predict(columns)
    with pytest.raises(InputError, match="shape"):
        model.predict(np.ones((2, 2)))


def test_the_file_says_what_it_is_and_names_no_path_or_host(line_file, lawful):
    content = json.loads(text := line_file.read_text())
    assert (content["format"], content["target"]["domain"], content["period_ns"]) == (1, "node", 10_000_000)
    assert content["features"][0] == {
        "name": "instructions_per_s",
        "unit": "count/s",
        "terms": {"instructions": 1},
        "per": {"seconds": 1},
    }
    assert not set(content["trained_on"]["workloads"]) & set(content["holdout"]["workloads"])
    assert lawful.path.name not in text and "secret-host" not in text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"format":1', '"format":2'), "model format 2.*Upgrade"),
        (lambda text: text[:100], "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[]", "no format version"),
        (lambda text: text.replace('"weights":[', '"weights":[1,'), "one weight for each input"),
        (lambda text: text.replace('"weights":[', '"weights":[NaN,'), "finite"),
        (lambda text: text.replace('"kind":"linear"', '"kind":"eval"'), "predictor"),
        (lambda text: text.replace('"terms":{"misses":1.0}', '"terms":{}'), "formula"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(line_file, tmp_path, damage, message):
    (tmp_path / "bad.json").write_text(damage(line_file.read_text()))
    with pytest.raises(InputError, match=message):
        Model.load(tmp_path / "bad.json")


def test_errors_follow_their_definitions_and_zero_power_has_no_percentage():
    found = errors(np.array([10.0, 20.0, 0.0]), np.array([11.0, 16.0, 1.0]))
    assert found.rmse_w == pytest.approx(6**0.5)
    assert found.relative_error_percent == pytest.approx(10 * 6**0.5)
    assert found.mape_percent == pytest.approx(15)
    assert errors(np.zeros(2), np.ones(2)).mape_percent is None


@given(st.integers(1, 30_000), st.data())
def test_a_thinned_trace_keeps_every_spike(rows, data):
    up, down = (data.draw(st.integers(0, rows - 1)) for _ in range(2))
    measured, estimated = np.random.default_rng(0).uniform(4, 5, (2, rows))
    measured[up], estimated[down] = 50, 1
    trace = score(Samples.from_arrays(np.zeros((rows, 1)), measured), estimated).trace
    assert len(trace.row) <= 2000
    assert (trace.measured_w[trace.row.index(up)], trace.estimated_w[trace.row.index(down)]) == (50, 1)
