"""Compares the optimisers on time, and on unseen workloads: `python -m benchmarks.optimisers [FOLDER]`.

FOLDER is that of `benchmarks.accuracy`. Each figure is the median of three fourfold cross-validations.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import FOLDS, cases
from collector.cli._output import columns
from collector.modeling import Samples
from collector.modeling.architecture import Hidden, parse_hidden
from collector.modeling.metrics import errors, headline_rows
from collector.modeling.network import OPTIMISERS, Problem, Training
from collector.modeling.splits import make_folds

SEEDS = 3
EPOCHS = {"lm": 100, "bayes": 100}  # one of theirs costs dozens of the others', which get the default


def cross_validate(samples: Samples, hidden: Hidden, optimiser: str, seed: int) -> tuple[float, float]:
    """The MAPE over the folds, and the CPU seconds of one fit."""
    training = Training(optimiser, max_epochs=EPOCHS.get(optimiser, Training.max_epochs))
    estimated, seconds = np.full(len(samples), np.nan), []
    for rows, validation in make_folds(samples, FOLDS, seed):
        problem = Problem(samples.x, samples.y, rows=rows)
        start = time.process_time()
        network = problem.fit(hidden, training, seed).network
        seconds.append(time.process_time() - start)
        estimated[validation] = network.predict(samples.x[validation])
    scored = headline_rows(samples, estimated)
    return errors(samples.y[scored], estimated[scored]).mape_percent or 0, median(seconds)


def compare(samples: Samples, hidden: Hidden) -> list[tuple[float, float]]:
    trials = [[cross_validate(samples, hidden, name, seed) for seed in range(SEEDS)] for name in OPTIMISERS]
    return np.median(trials, axis=1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the folder of public measurements")
    parser.add_argument("--hidden", type=parse_hidden, default=(5, 4, 8))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        results = {
            case.name: compare(case.samples.for_fitting(), options.hidden)
            for case in cases(options.folder, Path(scratch))
            if not case.max_features
        }
    mapes, seconds = np.exp(np.log(list(results.values())).mean(axis=0)).T.tolist()
    lines = [[name, *(mape for mape, _ in each)] for name, each in results.items()]
    print(columns(["MAPE %", *OPTIMISERS], [*lines, ["geometric mean", *mapes], ["seconds a fit", *seconds]]))


if __name__ == "__main__":
    main()
