"""The search's logic, on a made-up landscape that needs no training."""

from collections import Counter

import numpy as np
import pytest

from collector.modeling.architecture import dense_macs
from collector.modeling.protocols import protocol_named
from collector.modeling.search import archive, evolution
from collector.modeling.search.archive import Archive
from collector.modeling.search.evolution import Evolution, change_depth, cross, mutate


def error(hidden):
    return 0.1 + 1 / min(hidden) + 0.01 * abs(len(hidden) - 4)


class Landscape:
    """Screening overstates the error by half."""

    def __init__(self):
        self.calls = Counter()

    def __call__(self, stage, architectures):
        self.calls.update((stage, hidden) for hidden in architectures)
        return [error(hidden) * (1.5 if stage == "screen" else 1) for hidden in architectures]


def evolve(protocol, size, generations, seed=0):
    landscape = Landscape()
    archive = Archive(landscape, protocol_named(protocol), inputs=14, spread_w=2)
    search = Evolution(archive, size, protocol_named(protocol), seed)
    for _ in range(generations):
        search.advance()
    return archive, landscape.calls


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_grid_is_the_papers():
    grid = archive.grid()
    assert Counter(map(len, set(grid))) == {2: 900, 3: 1000, 5: 3125}
    assert {(14, 29), (25, 28, 25), (22, 8, 22, 15, 15)} < set(grid)


def test_children_take_a_random_parents_depth_and_its_extra_layers(random):
    children = cross([[(5, 10), (15, 20, 7, 29)]] * 500, random)
    assert 400 < sum(len(child) == 2 for child in children) < 600
    assert {child[2:] for child in children} == {(), (7, 29)}
    for first, second in zip(children[::2], children[1::2], strict=True):
        assert len(first) == len(second)
        assert (first[0] + second[0], first[1] + second[1]) == (20, 30)  # crossover keeps the parents' mean
    assert {4, 5, 6, 14, 15, 16} <= {child[0] for child in children}


def test_operators_keep_to_the_limits(random):
    children = cross([[(1, 30), (30, 1)]] * 300, random) + mutate([(1, 30)] * 300, random)
    assert (np.min(children), np.max(children)) == (1, 30)


def test_mutation_moves_every_layer_a_little_either_way(random):
    steps = np.array(mutate([(15, 15, 15)] * 2000, random)) - 15
    np.testing.assert_allclose(steps.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(np.abs(steps).mean(axis=0), 29 / 22, rtol=0.1)  # the range over index + 2


def test_a_change_of_depth_reaches_every_other(random):
    assert {len(change_depth((3, 9, 4), random)) for _ in range(50)} == {2, 4, 5}


@pytest.mark.parametrize(("protocol", "depths"), [("paper", {2}), ("fast", {2, 3, 4, 5})])
def test_only_our_protocol_brings_back_a_depth_that_died_out(monkeypatch, protocol, depths):
    monkeypatch.setattr(evolution, "draw", lambda count, *_: [(each, each) for each in range(5, 5 + count)])
    assert set(map(len, evolve(protocol, 20, 8)[0].trials)) == depths


def test_a_tenth_of_the_children_are_mutants(monkeypatch):
    monkeypatch.setattr(evolution, "mutate", lambda *_: [(each,) for each in range(1, 31)])
    archive, _ = evolve("paper", 50, 2)
    assert Counter(len(each.hidden) == 1 for each in archive.trials.values() if each.generation == 2) == {
        True: 5,
        False: 45,
    }


@pytest.mark.parametrize("protocol", ["fast", "paper"])
def test_the_front_improves_and_nothing_is_scored_twice(protocol):
    archive, calls = evolve(protocol, 20, 30)
    assert len(archive.trials) == 600
    assert set(calls.values()) == {1}
    volumes = [each.hypervolume for each in archive.convergence]
    assert volumes == sorted(volumes)
    assert volumes[-1] > volumes[0]
    costs = {hidden: (dense_macs(14, hidden), error(hidden)) for hidden in archive.trials}
    unbeaten = {
        a for a in costs.values() if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in costs.values())
    }
    assert [(trial.macs, trial.rmse_w) for trial in archive.front()] == sorted(unbeaten)


def test_racing_scores_few_in_full():
    _, calls = evolve("fast", 50, 10)
    stages = Counter(stage for stage, _ in calls)
    assert stages["screen"] == 500 > 4 * stages["full"]


def test_the_hypervolume_is_pymoos():
    from pymoo.indicators.hv import HV

    archive, _ = evolve("paper", 10, 3)
    points = [(trial.rmse_w / 2, np.log(trial.macs / 16) / np.log(4050 / 16)) for trial in archive.front()]
    assert archive.convergence[-1].hypervolume == pytest.approx(HV(ref_point=np.ones(2))(np.array(points)))


def test_the_smallest_population_still_finds_new_architectures():
    assert len(evolve("paper", 2, 40)[0].trials) == 80
