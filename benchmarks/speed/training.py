"""Training, from files on disk to holdout errors, beside scikit-learn and LightGBM on an exported table."""

import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.harness import Comparison, Contender, Measured, Size, python, wattrig
from benchmarks.speed.inputs import HOLDOUT, write_run

PEER = f"""
import warnings
import pandas as pd
warnings.simplefilter("ignore")
table = pd.read_parquet(folder + "/table.parquet")
held = table.workload.isin({HOLDOUT})
x, y = table.filter(like="counter"), table.power_w
%s
mape = 100 * (model.predict(x[held]) / y[held] - 1).abs().mean()
"""
LINE = """
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
model = make_pipeline(StandardScaler(), LinearRegression())
"""
PERCEPTRON = """
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
network = MLPRegressor(hidden_layer_sizes=(14, 29), activation="tanh", solver="lbfgs", max_iter=400)
model = make_pipeline(StandardScaler(), network.set_params(random_state=0))
"""
FIT = "model.fit(x[~held], y[~held])"
SELECTION = """
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
network = MLPRegressor(hidden_layer_sizes=(14, 29), activation="tanh", early_stopping=True, random_state=0)
families = {"family": [LinearRegression(), LGBMRegressor(verbose=-1), network]}
pipeline = Pipeline([("scale", StandardScaler()), ("family", network)])
scoring = "neg_mean_absolute_percentage_error"
model = GridSearchCV(pipeline, families, scoring=scoring, cv=GroupKFold(5), n_jobs=-1)
model.fit(x[~held], y[~held], groups=table.workload[~held])
"""


def write_rows(folder: Path, count: int, *, export: bool = True) -> str:
    """The sample's 14 features, enlarged by drawing rows with jitter: as a dataset, and as a table."""
    import numpy as np

    from collector.dataset import Dataset
    from collector.dataset.merging import sample_dataset
    from collector.modeling import load_samples

    sample = load_samples(sample_dataset(folder / "sample"), features="paper")
    dataset = Dataset.create(folder / "dataset")
    random = np.random.default_rng(0)
    for number, group in enumerate(sample.groups):
        own = np.flatnonzero(sample.active & (sample.group == number))
        rows = sample.take(np.sort(random.choice(own, count // len(sample.groups))))
        counters = [values * random.normal(1, 0.01, len(rows)) for values in rows.x.T]
        write_run(dataset, number, group.name, counters, rows.y)
    if export:
        wattrig("export", dataset.path, "-o", folder / "table.parquet", "--features", "all")
    return f"{count:,} rows of 14 features drawn from the sample, with 1 % jitter"


def rows(small: int, large: int, *, export: bool = True) -> Callable[[Path, Size], str]:
    return lambda folder, size: write_rows(folder, small if size == "small" else large, export=export)


def through_command(family: str) -> Contender:
    def run(folder: Path) -> Measured:
        options = ["-o", folder / "model.json", "--model", family, "--holdout", ",".join(HOLDOUT), "--json"]
        holdout = json.loads(wattrig("train", folder / "dataset", *options))["holdout"]
        return Measured(figures={"mape": holdout["mape_percent"]})

    return lambda folder: lambda: run(folder)


def ours(family: str) -> dict[str, Contender]:
    def run(folder: Path) -> Measured:
        from collector.modeling import train

        holdout = train(folder / "dataset", family, holdout=HOLDOUT).holdout
        return Measured(figures={"mape": holdout.mape_percent})

    return {"api": lambda folder: lambda: run(folder), "cli": through_command(family)}


def peers(fitting: str) -> dict[str, Contender]:
    """The same script, with its imports done and from a shell."""

    def in_process(folder: Path) -> Measured:
        exec(PEER % fitting, names := {"folder": str(folder)})
        return Measured(figures={"mape": names["mape"]})

    def from_shell(folder: Path) -> Measured:
        printed = python(f"folder = {str(folder)!r}{PEER % fitting}print(mape)")
        return Measured(figures={"mape": float(printed)})

    return {
        "api": lambda folder: lambda: in_process(folder),
        "cli": lambda folder: lambda: from_shell(folder),
    }


COMPARISONS = [
    Comparison("train-linear", rows(100_000, 1_000_000), ours("linear"), peers(LINE + FIT)),
    Comparison("train-network", rows(10_000, 100_000), ours("ffnn"), peers(PERCEPTRON + FIT), repeats=1),
    Comparison(
        "train-auto", rows(10_000, 100_000), ours("auto"), peers(SELECTION), "100,000 rows in 60 s", repeats=1
    ),
    Comparison(
        "train-memory",
        rows(1_000_000, 10_000_000, export=False),
        ours={family: through_command(family) for family in ("linear", "ffnn", "auto")},
        peers={},
        target="10 million rows within 2 GB",
        warmups=0,
        repeats=1,
    ),
]
