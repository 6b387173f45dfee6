import re

import numpy as np
import pytest

from collector.dataset.schema import Feature
from collector.modeling import predictors, train
from collector.modeling.emit import emit, estimate_cost
from collector.modeling.emit.cortex_m0 import _cycles
from collector.modeling.emit.counts import fields, random_counts
from collector.modeling.emit.emitting import unseen_rows
from collector.modeling.emit.quantiser import WATT, quantise
from tests.modeling.emit.made import MODELS, Compiled, features_of, model_of, needs, rate, wild_counts

needs_board = needs("arm-none-eabi-gcc", "qemu-system-arm")


@needs("cc")
@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model_matches_python_and_never_overflows(kind, tmp_path):
    model = MODELS[kind]
    emit(model, "c", tmp_path)
    compiled, counts = Compiled(tmp_path), random_counts(model, 300)
    expected = model.predict(features_of(model, counts))
    np.testing.assert_allclose(compiled("float", counts), expected, rtol=2e-5, atol=2e-5)
    np.testing.assert_allclose(compiled("fixed", counts) / WATT, expected, atol=0.002 * expected.max())
    for each in (counts, wild_counts(model)):
        np.testing.assert_array_equal(compiled("fixed", each), quantise(model).power(each))


@needs("cc")
@pytest.mark.parametrize("which", ["network", "default_model"])
def test_trained_models_give_their_estimates_from_raw_counts(which, request, sample, tmp_path):
    model = request.getfixturevalue(which)
    reported = emit(model, "c", tmp_path, dataset=sample).accuracy
    compiled, rows = Compiled(tmp_path), unseen_rows(model, sample)
    np.testing.assert_allclose(compiled("float", rows.counts), rows.estimated_w, atol=0.005)
    fixed_w = compiled("fixed", rows.counts) / WATT
    assert np.sqrt(np.mean((fixed_w - rows.measured_w) ** 2)) == pytest.approx(reported.emitted.rmse_w)
    assert (reported.are_held_out, reported.model.rows) == (True, model.holdout.rows)
    assert reported.model.rmse_w == pytest.approx(model.holdout.rmse_w, rel=1e-4)
    wild = wild_counts(model)
    np.testing.assert_array_equal(compiled("fixed", wild), quantise(model).power(wild))


@pytest.mark.parametrize("features", ["paper", "all"])
@pytest.mark.parametrize("seed", [1, 2])
def test_quantising_adds_little_error(features, seed, sample, tmp_path):
    model = train(sample, "ffnn", features=features, hidden=(5, 4, 8), seed=seed)
    for format, points in (("c", 0.3), ("verilog", 1)):
        assert (
            abs(emit(model, format, tmp_path, dataset=sample).accuracy.added_relative_error_points) < points
        )


@pytest.mark.parametrize("factor", [3, 10_000, 600_000])
def test_an_interval_of_any_length_gives_the_same_power(factor, network):
    counts, quantised = random_counts(network, 100), quantise(network)
    longer = {name: values * factor for name, values in counts.items()}
    np.testing.assert_allclose(quantised.power(longer) / WATT, quantised.power(counts) / WATT, atol=0.15)


def test_a_line_extrapolates_far_and_then_saturates():
    model = model_of(predictors.Linear(weights=[1e-6], intercept=1), [rate("a")], [(0, 1e6)])
    counts = np.array([0, 1000, 30_000, 2**40, 2**64 - 1], np.uint64)
    watts = quantise(model).power({"interval_ns": np.full(5, 10**6, np.uint64), "n_a": counts}) / WATT
    np.testing.assert_allclose(watts[:3], [1, 2, 31], rtol=1e-3)
    assert watts[3] == watts[4] > 100


@needs("cc")
def test_an_empty_interval_is_idle_if_nothing_was_counted_and_otherwise_unknown(tmp_path):
    model = model_of(predictors.Linear(weights=[1e-6], intercept=1), [rate("a")], [(0, 1e6)])
    emit(model, "c", tmp_path)
    watts = Compiled(tmp_path)("float", {"interval_ns": np.zeros(2), "n_a": np.array([0, 5])})
    np.testing.assert_array_equal(watts, [1, np.nan])


def test_fixed_point_has_no_floating_point(default_model, tmp_path):
    emit(default_model, "c", tmp_path)
    code = re.sub(r"/\*.*?\*/", "", (tmp_path / "power_model_fixed.c").read_text(), flags=re.S)
    assert not re.search(r"float|double|\b\d+\.\d", code)


@needs("cc")
def test_power_beyond_fixed_point_is_written_in_float_alone(tmp_path):
    model = model_of(predictors.Linear(weights=[1e-3], intercept=90_000), [rate("a")], [(0, 1e6)])
    result = emit(model, "c", tmp_path)
    assert "32,768 W" in result.notes[0]
    assert [path.name for path in result.files] == ["power_model.h", "power_model_float.c"]
    assert Compiled(tmp_path)("float", {"interval_ns": np.array([10**9]), "n_a": np.array([1000])}) == 90_001


@needs_board
def test_the_papers_network_on_a_cortex_m0(network, sample, tmp_path):
    result = emit(network, "c", tmp_path, dataset=sample, measure=True)
    fixed, floating = result.cortex_m0["fixed"], result.cortex_m0["float"]
    assert 3 * network.macs < fixed.instructions <= 1000 < floating.instructions
    assert fixed.instructions < fixed.cycles < result.paper_cycles == 1956
    assert 0 < fixed.stack_bytes < 512
    estimate = estimate_cost(network)
    assert estimate.cortex_m0_instructions == pytest.approx(fixed.instructions, rel=0.15)
    assert estimate.cortex_m0_flash_bytes == pytest.approx(fixed.flash_bytes, rel=0.15)


@needs_board
def test_every_operation_is_exact_on_a_cortex_m0(tmp_path):
    assert emit(MODELS["composite"], "c", tmp_path, measure=True).cortex_m0["fixed"].instructions > 1000


def test_cycles_follow_the_cortex_m0s_timings():
    # push {r4, lr}; ldr r0, [r0]; muls r0, r0; beq (not taken); bne (taken); nop; pop {r4, pc}
    flash = np.array([0xB510, 0x6800, 0x4340, 0xD000, 0xD100, 0xBF00, 0xBD10], "<u2").tobytes()
    assert _cycles([0, 2, 4, 6, 8, 12, 0], flash) == 3 + 2 + 1 + 1 + 3 + 6


def test_quantities_that_are_not_counts_keep_their_fractions():
    busy = Feature(name="busy", unit="count/s", terms={"busy": 1}, per={"seconds": 1})
    line = predictors.Linear(weights=[1, 1], intercept=0)
    model = model_of(line, [rate("faults"), busy], [(0, 5), (0, 1)], period_ns=10**9)
    assert [field.name for field in fields(model).values()] == ["interval_ns", "n_faults", "n_busy_x1000000"]


def test_a_network_follows_features_that_cancel_far_beyond_training():
    layers = [
        predictors.Layer(weights=[[0.1, -0.1]], biases=[0]),
        predictors.Layer(weights=[[5]], biases=[10]),
    ]
    network = predictors.Network(center=[2e8, 2e8], scale=[2e8, 2e8], layers=layers)
    model = model_of(network, [rate("a"), rate("b")], [(0, 1e9)] * 2)
    counts = {"interval_ns": 10**6, "n_a": 40 * 10**6, "n_b": 38 * 10**6}
    counts = {name: np.array([value], np.uint64) for name, value in counts.items()}
    assert quantise(model).power(counts) / WATT == pytest.approx(10 + 5 * np.tanh(1), abs=0.02)
