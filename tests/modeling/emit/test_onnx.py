import json
import os
import subprocess
import sys

import numpy as np
import pytest

from collector.modeling.emit import emit, onnx_graph
from collector.modeling.emit.counts import random_features
from tests.modeling.emit.made import MODELS

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model_matches_python(kind, tmp_path):
    model = MODELS[kind]
    (path,) = emit(model, "onnx", tmp_path).files
    onnx.checker.check_model(graph := onnx.load(path), full_check=True)
    features = random_features(model, 300)
    features[5, 2] = np.nan
    np.testing.assert_allclose(onnx_graph.run(path, features), model.predict(features), rtol=2e-5, atol=2e-5)
    described = {each.key: each.value for each in graph.metadata_props}
    assert [each["name"] for each in json.loads(described["features"])] == model.feature_names


def test_the_default_model_loses_nothing(default_model, sample, tmp_path):
    result = emit(default_model, "onnx", tmp_path, dataset=sample)
    assert result.onnxruntime_difference_w < 1e-3
    assert result.accuracy.emitted.rmse_w == pytest.approx(default_model.holdout.rmse_w, rel=1e-3)


def test_a_missing_package_is_named(wattrig, monkeypatch, tmp_path):
    monkeypatch.setattr(onnx_graph, "find_spec", lambda _: None)
    MODELS["linear"].save(tmp_path / "m.json")
    assert (
        "pip install onnx"
        in wattrig("emit", tmp_path / "m.json", "--format", "onnx", "-o", tmp_path, status=2).err
    )


def test_telemetry_is_off_before_onnxruntime_loads(tmp_path):
    """A stand-in takes the library's place, so that the real one never loads with its telemetry on."""
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ['ORT_DISABLE_TELEMETRY']); exit()")
    script = "from collector.modeling.emit import onnx_graph; onnx_graph.run(None, None)"
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env) == b"1\n"
