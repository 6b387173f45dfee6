"""Applying a model, beside scikit-learn and LightGBM."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.speed.harness import Comparison, Contender, Size, python, wattrig
from benchmarks.speed.training import write_rows

HIDDEN = (5, 4, 8)

FROM_SHELL = """
import sys
import joblib, pandas as pd
table = pd.read_parquet(sys.argv[1] + "/table.parquet")
model = joblib.load(sys.argv[1] + "/perceptron.joblib")
result = table[["run_id", "workload", "start_ns", "end_ns", "index", "power_w"]]
watts = model.predict(table.filter(like="counter").to_numpy("float32"))
result.assign(predicted_w=watts).to_parquet(sys.argv[1] + "/out.parquet")
"""


def write_models(folder: Path, rows: int) -> str:
    import warnings

    import joblib
    import numpy as np
    from lightgbm import LGBMRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from collector.modeling import fit, load_samples

    description = write_rows(folder, rows)
    samples = load_samples(folder / "dataset").thinned(10_000)
    np.save(folder / "x.npy", samples.x)
    fit(samples, hidden=HIDDEN).save(folder / "network.json")
    fit(samples).save(folder / "auto.json")
    network = MLPRegressor(hidden_layer_sizes=HIDDEN, activation="tanh", max_iter=20)
    with warnings.catch_warnings(action="ignore"):
        joblib.dump(
            make_pipeline(StandardScaler(), network).fit(samples.x, samples.y), folder / "perceptron.joblib"
        )
    joblib.dump(LGBMRegressor(verbose=-1).fit(samples.x, samples.y), folder / "lightgbm.joblib")
    return description


def arrays(small: int, large: int) -> Callable[[Path, Size], str]:
    def write(folder: Path, size: Size) -> str:
        import numpy as np

        write_models(folder, 10_000)
        rows = small if size == "small" else large
        x = np.load(folder / "x.npy")
        np.save(folder / "x.npy", x[np.arange(rows) % len(x)])
        return f"{rows:,} rows of 14 features in memory"

    return write


def applying(file: str) -> Contender:
    def prepare(folder: Path) -> Callable[[], Any]:
        import warnings

        import joblib
        import numpy as np

        from collector.modeling import Model

        warnings.simplefilter("ignore")
        model = (Model.load if file.endswith(".json") else joblib.load)(folder / file)
        x = np.load(folder / "x.npy")
        return lambda: model.predict(x)

    return prepare


COMPARISONS = [
    Comparison(
        "predict-network",
        arrays(1_000_000, 10_000_000),
        ours={"api": applying("network.json")},
        peers={"MLPRegressor": applying("perceptron.joblib")},
        target="10 million rows a second for 5-4-8",
        one_core=True,
    ),
    Comparison(
        "predict-auto",
        arrays(100_000, 1_000_000),
        ours={"api": applying("auto.json")},
        peers={"LightGBM": applying("lightgbm.joblib")},
        one_core=True,
    ),
    Comparison(
        "predict-command",
        lambda folder, size: write_models(folder, 100_000 if size == "small" else 3_000_000),
        ours={
            "cli": lambda folder: (
                lambda: wattrig(
                    "predict", folder / "network.json", folder / "dataset", "-o", folder / "ours.parquet"
                )
            )
        },
        peers={"pandas with MLPRegressor": lambda folder: lambda: python(FROM_SHELL, folder)},
    ),
]
