"""Which rows are held out. Neighbouring rows are nearly equal, so every split keeps a workload whole."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collector.arrays import Codes, Doubles, Flags
from collector.dataset.layout import workload_matches
from collector.errors import InputError, unknown
from collector.modeling.groups import Group, time_blocks
from collector.modeling.samples import Samples

Holdout = str | Sequence[str]

SIDES = ("train", "holdout", "unused")
TRAIN, HOLDOUT, UNUSED = range(3)
NO_HOLDOUT = "none"

_HOLDOUT_SHARE = 0.25
_FEWEST_FOLDS = 4
_MICROBENCHMARKS = "micro"


def _patterns(holdout: Holdout) -> list[str]:
    items = holdout.split(",") if isinstance(holdout, str) else holdout
    return [item.strip() for item in items if item.strip()]


def _sides(groups: Sequence[Group], held: set[str]) -> NDArray[np.int8]:
    """A mix of programs from both sides belongs to neither."""
    sides = [
        HOLDOUT if each.programs <= held else UNUSED if each.programs & held else TRAIN for each in groups
    ]
    return np.array(sides, np.int8)


def _shuffled_suites(groups: Sequence[Group], seed: int) -> list[list[Group]]:
    """The groups of each suite in random order. Suites of one program count as one suite together."""
    suites = defaultdict(list)
    for group in groups:
        suites[group.suite].append(group)
    lone = [members[0] for members in suites.values() if len(members) == 1]
    pools = [members for members in suites.values() if len(members) > 1] + [lone] * bool(lone)
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    random = np.random.default_rng(seed)
    return [[members[i] for i in random.permutation(len(members))] for members in pools]


def _testable(groups: Sequence[Group], fewest: int) -> Sequence[Group]:
    """What to test on, if there are enough. Microbenchmarks and idle runs exist to be trained on."""
    labelled = [group for group in groups if group.labelled]
    solo = [group for group in labelled if len(group.programs) == 1]
    real = [
        each for each in solo if each.suite != _MICROBENCHMARKS and not workload_matches(each.name, "idle")
    ]
    return next((pool for pool in (real, solo, labelled) if len(pool) >= fewest), groups)


def _drawn(groups: Sequence[Group], seed: int) -> set[str]:
    """A quarter of each suite."""
    suites = _shuffled_suites(_testable(groups, 1), seed)
    drawn = [
        group
        for members in suites
        if len(members) > 1 or len(suites) == 1
        for group in members[: max(1, round(len(members) * _HOLDOUT_SHARE))]
    ]
    return {program for group in drawn for program in group.programs}


def _named(groups: Sequence[Group], patterns: Sequence[str]) -> set[str]:
    programs = {name: {name} for group in groups for name in group.programs}
    programs |= {group.name: set(group.programs) for group in groups}
    held: set[str] = set()
    for pattern in patterns:
        names = [pattern] if pattern in programs else [n for n in programs if workload_matches(n, pattern)]
        if not names:
            raise unknown("workload to hold out", pattern, programs)
        held.update(*(programs[name] for name in names))
    return held


def choose_sides(groups: Sequence[Group], holdout: Holdout = (), seed: int = 0) -> NDArray[np.int8]:
    """Each group's place in `SIDES`. `holdout` has names, globs and `suite:NAME`, or is `none`."""
    patterns = _patterns(holdout)
    if patterns == [NO_HOLDOUT]:
        return _sides(groups, set())
    held = _named(groups, patterns) if patterns else _drawn(groups, seed)
    sides = _sides(groups, held)
    if HOLDOUT not in sides:  # the programs named ran in mixes only
        sides[sides == UNUSED] = HOLDOUT
    return sides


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
            "The holdout has no measured rows. Choose other workloads with `holdout=`, or `none`."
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
    order = [group for members in _shuffled_suites(tested, seed) for group in members]
    held = [{program for group in order[fold::count] for program in group.programs} for fold in range(count)]
    sides = np.array([_sides(groups, programs) for programs in held])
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
    tested = groups if len(solo) < 2 else solo if test_all else _testable(solo, _FEWEST_FOLDS)
    sides = _dealt(groups, tested, count, seed)
    if len(sides) < 2:
        blocks = time_blocks()[: len(samples)]
        group = np.arange(len(samples)) * len(blocks) // len(samples)
        sides = _dealt(blocks, blocks, count, seed)
    cells, cell_of_group = np.unique(sides, axis=1, return_inverse=True)
    return Folds(cell_of_group.ravel().astype(np.int32)[group], cells == TRAIN, cells == HOLDOUT)
