"""What the workers do. They read the training rows from a file, which never has the holdout."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from collector.arrays import Array
from collector.modeling.architecture import Hidden
from collector.modeling.network import Problem, Training, fit_network
from collector.modeling.predictors import Network
from collector.modeling.protocols import PAPER_FOLDS, Protocol, fold_errors, mean_without_diverged
from collector.modeling.samples import Samples
from collector.modeling.search.result import Stage
from collector.modeling.splits import make_folds

Arrays = dict[str, Array]
Piece = tuple[Hidden, int]
"""An architecture and a fold: the least that a worker is given."""


class Budget(NamedTuple):
    rows: int
    folds: int
    training: Training


BUDGETS = {
    "screen": Budget(rows=2048, folds=3, training=Training(max_epochs=100)),
    "full": Budget(rows=4096, folds=4, training=Training(max_epochs=250)),
}


def arrays(rows: Samples, protocol: Protocol, seed: int) -> Arrays:
    """The file's content: the rows, and for racing each stage's share of them and its folds."""
    content: Arrays = {"x": rows.x, "y": rows.y}
    for stage, budget in BUDGETS.items() if protocol.races else ():
        part = rows.for_fitting(budget.rows, seed)
        trains, validates = map(np.array, zip(*make_folds(part, budget.folds, seed), strict=True))
        if (validates & part.active).any():
            validates &= part.active
        scored = validates.any(axis=1)
        own = {
            "x": part.x,
            "y": part.y,
            "group": part.group,
            "trains": trains[scored],
            "validates": validates[scored],
        }
        content |= {f"{stage}_{name}": array for name, array in own.items()}
    return content


def fold_count(content: Arrays, stage: Stage) -> int:
    return PAPER_FOLDS if stage == "paper" else len(content[f"{stage}_trains"])


@cache
def _read(path: Path) -> Arrays:
    with np.load(path) as file:
        return dict(file)


def warm_up(_: object) -> None:
    """Load the kernel, which takes as long as reading a dataset."""
    fit_network(np.eye(2, dtype=np.float32), [0, 1], (1,), Training(max_epochs=1))


@cache
def _problem(path: Path, stage: Stage, fold: int) -> Problem:
    """The validation rows stay out of it: ending a fit by them would flatter its score."""
    content = _read(path)
    return Problem(content[f"{stage}_x"], content[f"{stage}_y"], rows=content[f"{stage}_trains"][fold])


def _fold_errors(path: Path, seed: int, stage: Stage, hidden: Hidden, fold: int) -> list[float]:
    content = _read(path)
    if stage == "paper":
        return fold_errors(content["x"], content["y"], hidden, fold, seed)
    fit = _problem(path, stage, fold).fit(hidden, BUDGETS[stage].training, (seed, fold, *hidden))
    validates = content[f"{stage}_validates"]
    x, y, group = (content[f"{stage}_{name}"][validates[fold]] for name in ("x", "y", "group"))
    squares = np.bincount(group, (fit.network.predict(x) - y) ** 2)
    return [float(np.sqrt(squares * np.bincount(group)).sum() / validates.sum())]


def errors(path: Path, seed: int, stage: Stage, pieces: Sequence[Piece]) -> list[list[float]]:
    """What each piece adds to its architecture's score. It depends on nothing but the arguments."""
    return [_fold_errors(path, seed, stage, *piece) for piece in pieces]


def score(stage: Stage, of_all_folds: list[float]) -> float:
    """Racing scores by the mean of the workloads' RMSEs, each weighted by its rows.

    The RMSE of all rows together would hang on the one workload that a fit happened to miss most.
    """
    return mean_without_diverged(of_all_folds) if stage == "paper" else sum(of_all_folds)


def final_network(path: Path, seed: int, protocol: Protocol, hidden: Hidden) -> Network:
    return protocol.final_network(_read(path)["x"], _read(path)["y"], hidden, seed)
