"""Samples divided into training rows and a holdout, or into folds, with every workload kept whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collector.arrays import Codes, Doubles, Flags
from collector.dataset.groups import Group, time_blocks
from collector.dataset.holdout import (
    HOLDOUT,
    TRAIN,
    Holdout,
    choose_sides,
    shuffled_suites,
    sides_of,
    testable,
)
from collector.errors import InputError
from collector.modeling.samples import Samples

_FEWEST_FOLDS = 4


def split_samples(samples: Samples, holdout: Holdout = (), seed: int = 0) -> tuple[Samples, Samples]:
    """The rows to train on, and the rows held out."""
    sides = choose_sides(samples.groups, holdout, seed)
    return checked_split(sides, *(samples.take((sides == side)[samples.group]) for side in (TRAIN, HOLDOUT)))


def checked_split(sides: NDArray[np.int8], training: Samples, held: Samples) -> tuple[Samples, Samples]:
    if not len(training):
        raise InputError(
            "The holdout leaves no rows to train on. Name fewer with `holdout=`, or give `none`."
        )
    if HOLDOUT in sides and not len(held):
        raise InputError(
            "The holdout has no measured rows, or none that is trusted. "
            "Choose other workloads with `holdout=`, or `none`."
        )
    return training, held


@dataclass(frozen=True)
class Folds:
    """Rows that every fold treats alike form a cell, so that sums per cell serve all the folds."""

    cell: Codes  # of each row
    trains: Flags  # folds × cells
    validates: Flags

    def __len__(self) -> int:
        return len(self.trains)

    def __iter__(self) -> Iterator[tuple[Flags, Flags]]:
        """Masks of each fold's training rows and validation rows."""
        return zip(
            (each[self.cell] for each in self.trains),
            (each[self.cell] for each in self.validates),
            strict=True,
        )

    def training_sums(self, cells: Doubles) -> Iterator[Doubles]:
        """For each fold, the sum of what belongs to the cells that it trains on."""
        return (cells[trained].sum(axis=0) for trained in self.trains)


def _dealt(groups: Sequence[Group], tested: Sequence[Group], count: int, seed: int) -> NDArray[np.int8]:
    """Folds × groups: the sides, for each fold that has both."""
    order = [group for members in shuffled_suites(tested, seed) for group in members]
    held = [{program for group in order[fold::count] for program in group.programs} for fold in range(count)]
    sides = np.array([sides_of(groups, programs) for programs in held])
    usable: NDArray[np.int8] = sides[(sides == TRAIN).any(axis=1) & (sides == HOLDOUT).any(axis=1)]
    return usable


def make_folds(samples: Samples, count: int = 10, seed: int = 0, *, test_all: bool = False) -> Folds:
    """Up to `count` folds of whole workloads; of blocks of consecutive rows, if there is only one.

    Microbenchmarks are in every fold's training rows, unless `test_all`.
    """
    if len(samples) < 2:
        raise InputError("There is only 1 sample to train on. Add runs, or give a shorter `period=`.")
    present, group = np.unique(samples.group, return_inverse=True)
    groups = [samples.groups[number] for number in present]
    solo = [each for each in groups if len(each.programs) == 1]
    tested = groups if len(solo) < 2 else solo if test_all else testable(solo, _FEWEST_FOLDS)
    sides = _dealt(groups, tested, count, seed)
    if len(sides) < 2:
        blocks = time_blocks()[: len(samples)]
        group = np.arange(len(samples)) * len(blocks) // len(samples)
        sides = _dealt(blocks, blocks, count, seed)
    cells, cell_of_group = np.unique(sides, axis=1, return_inverse=True)
    return Folds(cell_of_group.ravel().astype(np.int32)[group], cells == TRAIN, cells == HOLDOUT)
