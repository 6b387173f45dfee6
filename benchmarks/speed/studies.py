"""Studies, beside the same nested cross-validation with scikit-learn, reading the same Parquet files.

`--model linear` meets LinearRegression, and the default family meets LightGBM.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.harness import Comparison, Measured, Size, python, wattrig
from benchmarks.speed.inputs import write_run

FOLDS, DRAWS, COUNTERS = 4, 3, 6


def prepare(folder: Path, size: Size) -> str:
    import numpy as np

    from collector.dataset import Dataset
    from collector.dataset.merging import sample_dataset
    from collector.modeling import load_samples

    sample = load_samples(sample_dataset(folder / "sample"))
    random = np.random.default_rng(0)
    count = {"small": 10_000, "large": 100_000}[size]
    rows = sample.take(np.sort(random.choice(np.flatnonzero(sample.active), count)))
    x = rows.x[:, np.ptp(rows.x, axis=0) > 0]
    x = x / x.max(axis=0) * random.normal(1, 0.01, x.shape)
    dataset = Dataset.create(folder / "dataset")
    for number in np.unique(rows.group).tolist():
        own = rows.group == number
        write_run(dataset, number, f"program{number}", x[own].T, rows.y[own])
    return f"{count:,} rows × {x.shape[1]} counters drawn from the sample, with 1 % jitter"


def read_rows(dataset: Path) -> tuple[Any, Any, Any]:
    """The two streams have the same rows and each run is a workload, so nothing needs aligning."""
    import pyarrow.parquet as pq

    counters, power = (
        pq.read_table(sorted(dataset.glob(f"runs/*/{kind}/*.parquet"))).to_pandas()
        for kind in ("counters", "power")
    )
    return counters.filter(like="counter").to_numpy(), power.energy_j.to_numpy(), power.run_id.factorize()[0]


def regressor(family: str) -> Any:
    if family == "linear":
        from sklearn.linear_model import LinearRegression

        return LinearRegression()
    from lightgbm import LGBMRegressor

    return LGBMRegressor(verbose=-1)


def peer_study(kind: str, family: str, folder: Path) -> tuple[float, list[float]]:
    """The MAPE with everything that the study allows, and the values to plot."""
    import numpy as np
    from sklearn.inspection import permutation_importance
    from sklearn.model_selection import GroupKFold

    x, y, workload = read_rows(folder / "dataset")
    random = np.random.default_rng(0)

    def fitted(training: Any, held: Any, columns: Any = slice(None)) -> tuple[Any, float]:
        model = regressor(family).fit(x[training][:, columns], y[training])
        return model, 100 * np.abs(model.predict(x[held][:, columns]) / y[held] - 1).mean()

    errors, curves = [], []
    for training, held in GroupKFold(FOLDS).split(x, y, workload):
        model, error = fitted(training, held)
        if kind == "importance":
            scoring = "neg_mean_absolute_percentage_error"
            curve = permutation_importance(
                model, x[held], y[held], scoring=scoring, n_repeats=1
            ).importances_mean
        elif kind == "workloads":
            orders = [random.permutation(np.unique(workload[training])) for _ in range(DRAWS)]
            curve = [
                np.median([fitted(np.isin(workload, order[:size]), held)[1] for order in orders])
                for size in (2, 4, 8, 16)
            ] + [error]
        else:
            chosen = greedy_counters(x[training], y[training])
            curve = [fitted(training, held, chosen[: count + 1])[1] for count in range(COUNTERS)]
            error = curve[-1]
        errors.append(error)
        curves.append(curve)
    return float(np.mean(errors)), np.mean(curves, axis=0).tolist()


def greedy_counters(x: Any, y: Any) -> list[int]:
    """Orthogonal matching pursuit, which is far quicker than SequentialFeatureSelector."""
    from sklearn.linear_model import orthogonal_mp

    path = orthogonal_mp(
        (x - x.mean(axis=0)) / x.std(axis=0) / len(x) ** 0.5,
        y - y.mean(),
        n_nonzero_coefs=COUNTERS,
        precompute=True,
        return_path=True,
    )
    return [int(each) for each in (path == 0).sum(axis=1).argsort()[:COUNTERS]]


def peer_page(kind: str, family: str, folder: Path) -> None:
    from matplotlib.figure import Figure

    error, values = peer_study(kind, family, folder)
    figure = Figure(layout="constrained")
    figure.subplots().bar([f"{place}" for place in range(len(values))], values)
    figure.savefig(folder / "peer.svg")
    print(error)


def headline(kind: str, rows: list[dict[str, Any]], facts: dict[str, Any]) -> Measured:
    return Measured(figures={"mape_percent": (facts if kind == "importance" else rows[-1])["mape_percent"]})


def through_api(kind: str, family: str, folder: Path) -> Callable[[], Measured]:
    from collector.modeling.studies import study

    def run() -> Measured:
        result = study(
            kind, folder / "dataset", model=family, max_counters=COUNTERS if kind == "counters" else None
        )
        return headline(kind, result.rows, result.findings["dataset"].facts)

    return run


def through_command(kind: str, family: str, folder: Path) -> Callable[[], Measured]:
    def run() -> Measured:
        options = [
            "--model",
            family,
            "-o",
            folder / "ours.html",
            "--json",
            *["-k", COUNTERS] * (kind == "counters"),
        ]
        result = json.loads(wattrig("study", kind, folder / "dataset", *options))
        return headline(kind, result["rows"], result["findings"][0])

    return run


def peer_api(kind: str, family: str, folder: Path) -> Callable[[], Measured]:
    return lambda: Measured(figures={"mape_percent": peer_study(kind, family, folder)[0]})


def peer_command(kind: str, family: str, folder: Path) -> Callable[[], Measured]:
    script = (
        "import sys, pathlib; from benchmarks.speed.studies import peer_page; "
        "peer_page(*sys.argv[1:3], pathlib.Path(sys.argv[3]))"
    )
    return lambda: Measured(figures={"mape_percent": float(python(script, kind, family, folder))})


COMPARISONS = [
    Comparison(
        f"study-{kind}-{family}",
        prepare,
        ours={"api": partial(through_api, kind, family), "cli": partial(through_command, kind, family)},
        peers={"api": partial(peer_api, kind, family), "cli": partial(peer_command, kind, family)},
        target="seconds",
        repeats=2,
    )
    for kind in ("importance", "counters", "workloads")
    for family in ("linear", "physical")
]
