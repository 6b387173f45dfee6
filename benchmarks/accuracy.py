"""Errors on unseen workloads, beside peers with default settings: `python -m benchmarks.accuracy [FOLDER]`.

Fold i of four holds out every fourth workload from the ith on, and MAPE is pooled over their active rows.
FOLDER holds the public measurements listed in docs/modelling.md. Without it, only the sample is used.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from collector.dataset.merging import sample_dataset
from collector.importing import import_paths
from collector.modeling import Samples, assess, fit, load_samples
from collector.modeling.metrics import Errors, errors
from collector.modeling.splits import split_samples

FOLDS = 4

SERVER = {
    "counts": "rates",
    "counters": [
        "instructions",
        "cpu-cycles",
        "branch*",
        "L1-*",
        "LLC-*",
        "L2_*",
        "*FP*",
        "*UOPS*",
        "*_OPS",
        "*REQUESTS*",
    ],
}
# name -> files, and how to import them
PUBLIC: dict[str, tuple[str, dict[str, Any]]] = {
    "powmon-a15": (
        "powmon-a15/*.csv",
        {
            "power": "Power A15",
            "counters": ["Average A15 *"],
            "counts": "rates",
            "workload": "Workload Name",
            "frequency": "Frequency A15:MHz",
            "voltage": "Voltage A15:V",
        },
    ),
    "armpm-xu3": ("armpm-xu3/xu3_*.data", {}),
    "xeon-e5-2650": ("bsc-servers/xeon-e5-2650/*.csv", SERVER),
    "opteron-6140": ("bsc-servers/opteron-6140/*.csv", SERVER),
    "kepler-nx12": (
        "kepler-nx12/*rapl_CounterOnly.csv",
        {"power": "package_power", "counters": ["c*"], "counts": "rates", "workload": "none"},
    ),
}
PEERS: dict[str, Callable[[], Any]] = {
    "linear": lambda: make_pipeline(StandardScaler(), LinearRegression()),
    "MLP": lambda: make_pipeline(
        StandardScaler(),
        MLPRegressor(
            hidden_layer_sizes=(14, 29), activation="tanh", solver="lbfgs", max_iter=400, random_state=0
        ),
    ),
    "LightGBM": lambda: LGBMRegressor(verbose=-1),
}


@dataclass(frozen=True)
class Case:
    name: str
    samples: Samples
    max_features: int | None = None


def cases(public: Path | None, scratch: Path) -> Iterator[Case]:
    sample = sample_dataset(scratch / "sample")
    yield Case("sample, all counters", load_samples(sample))
    yield Case("sample, best six", load_samples(sample), max_features=6)
    yield Case("sample, the paper's 14", load_samples(sample, features="paper"))
    for name, (pattern, options) in PUBLIC.items():
        if public and (files := sorted(public.glob(pattern))):
            import_paths(files, scratch / name, **options)
            yield Case(name, load_samples(scratch / name).complete())


def pooled_mape(folds: list[Errors]) -> float:
    return float(np.average([each.mape_percent for each in folds], weights=[each.rows for each in folds]))


def peer_errors(peer: Any, training: Samples, held: Samples) -> Errors:
    training, held = training.take(training.active), held.take(held.active)
    peer.fit(training.x.astype(float), training.y)
    return errors(held.y, peer.predict(held.x.astype(float)))


def figures(case: Case) -> list[float]:
    names = [group.name for group in case.samples.present_groups]
    splits = [split_samples(case.samples, names[fold::FOLDS]) for fold in range(FOLDS)]
    peers = [
        np.nan if case.max_features else pooled_mape([peer_errors(peer(), *split) for split in splits])
        for peer in PEERS.values()
    ]
    ours = [assess(fit(training, max_features=case.max_features), held) for training, held in splits]
    coverage = np.average(
        [each.interval_coverage_percent for each in ours], weights=[each.rows for each in ours]
    )
    return [*peers, pooled_mape(ours), coverage]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the folder of public measurements")
    public = parser.parse_args().folder
    warnings.simplefilter("ignore")
    print(f"{'MAPE in %':24}" + "".join(f"{name:>12}" for name in (*PEERS, "auto", "in interval")))
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases(public, Path(scratch)):
            cells = ("-" if np.isnan(each) else f"{each:#.3g}" for each in figures(case))
            print(f"{case.name:24}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
