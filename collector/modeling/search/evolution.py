"""NSGA-II over architectures of unequal depth, from pymoo's sorting, selection and operators."""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from numpy.random import Generator
from pymoo.config import Config
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.crossover.sbx import cross_sbx
from pymoo.operators.mutation.pm import mut_pm
from pymoo.operators.selection.tournament import TournamentSelection
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding

from collector.arrays import Doubles, Indices
from collector.modeling.architecture import Hidden
from collector.modeling.protocols import Protocol
from collector.modeling.search.archive import DEPTHS, MAX_WIDTH, Archive

Config.warnings["not_compiled"] = False  # it would go to standard output

_GENES = DEPTHS[-1]
_INDEX = 20.0  # of both operators' distributions
_MUTANT_SHARE = 0.1
_ATTEMPTS = 20  # batches of an operator, before its neighbourhood counts as exhausted
_UNBOUNDED = np.full(_GENES, 1e9)


def _genes(architectures: Iterable[Hidden]) -> Doubles:
    return np.array([hidden + (1,) * (_GENES - len(hidden)) for hidden in architectures], float)


def _architectures(genes: Doubles, depths: Iterable[int]) -> list[Hidden]:
    widths = genes.round().clip(1, MAX_WIDTH).astype(int).tolist()
    return [tuple(each[:depth]) for each, depth in zip(widths, depths, strict=True)]


def draw(count: int, protocol: Protocol, random: Generator) -> list[Hidden]:
    low, high, shape = 0.5, MAX_WIDTH + 0.5, (count, _GENES)
    if not protocol.draws_small_networks:
        genes = random.uniform(low, high, shape)
    else:
        genes = np.exp(random.uniform(np.log(1), np.log(high), shape))
    return _architectures(genes, random.choice(DEPTHS, count))


def cross(couples: Sequence[Sequence[Hidden]], random: Generator) -> list[Hidden]:
    """Two children each. They have a random parent's depth, and its layers where the other has none."""
    dominant, other = zip(*(each[:: random.choice([1, -1])] for each in couples), strict=True)
    shared = np.arange(_GENES) < np.array([min(map(len, each)) for each in couples])[:, None]
    parents = np.stack([_genes(dominant), np.where(shared, _genes(other), _genes(dominant))])
    each = np.ones((len(couples), 1))
    # The paper cuts children back to the limits, rather than narrowing their distribution near them.
    children = cross_sbx(
        parents,
        -_UNBOUNDED,
        _UNBOUNDED,
        eta=_INDEX * each,
        prob_var=each,
        prob_bin=each / 2,
        random_state=random,
    )
    return _architectures(children.swapaxes(0, 1).reshape(-1, _GENES), np.repeat(list(map(len, dominant)), 2))


def mutate(parents: Sequence[Hidden], random: Generator) -> list[Hidden]:
    least, each = np.ones(_GENES), np.ones(len(parents))
    genes = mut_pm(_genes(parents), least, MAX_WIDTH * least, _INDEX * each, each, False, random_state=random)
    return _architectures(genes, map(len, parents))


def change_depth(hidden: Hidden, random: Generator) -> Hidden:
    """Drop or double random layers, to reach any other depth."""
    depth = random.choice([each for each in DEPTHS if each != len(hidden)])
    layers = [*random.permutation(len(hidden)), *random.integers(len(hidden), size=_GENES)]
    return tuple(hidden[layer] for layer in sorted(layers[:depth]))


def _crowded_comparison(population: Any, pairs: Indices, **_: object) -> Indices:
    """The lower rank wins, and then the greater crowding distance. The order within a pair is random."""
    rank, crowding = (values[pairs.T] for values in population.get("rank", "crowding"))
    first_wins = (rank[0] < rank[1]) | ((rank[0] == rank[1]) & (crowding[0] >= crowding[1]))
    return np.where(first_wins, pairs[:, 0], pairs[:, 1])


def _novel(
    count: int, operators: Sequence[Callable[[], list[Hidden]]], known: Container[Hidden]
) -> list[Hidden]:
    """`count` architectures outside `known`. Each operator takes over when the one before finds no more."""
    attempts = chain(*(repeat(each, _ATTEMPTS) for each in operators), repeat(operators[-1]))
    found: dict[Hidden, None] = {}
    while len(found) < count:
        found |= dict.fromkeys(hidden for hidden in next(attempts)() if hidden not in known)
    return list(islice(found, count))


class Evolution:
    def __init__(self, archive: Archive, size: int, protocol: Protocol, seed: int) -> None:
        self._archive, self._size, self._protocol = archive, size, protocol
        self._random = np.random.default_rng(seed)
        self._population: list[Hidden] = []
        self._ranked = Population()

    def advance(self) -> None:
        """Breed and score a generation, and keep the best of parents and children."""
        children = self.children() if self._population else _novel(self._size, [self._draw], ())
        self._archive.add(children)
        rivals = self._population + children
        everyone = Population.new(X=np.arange(len(rivals)), F=self._archive.objectives(rivals))
        self._ranked = RankAndCrowding().do(
            Problem(n_obj=2), everyone, n_survive=self._size, random_state=self._random
        )
        self._population = [rivals[number] for number in self._ranked.get("X")]
        self._archive.end_generation(self._population)

    def children(self) -> list[Hidden]:
        known = set(self._archive.trials)
        mutants = _novel(max(1, round(_MUTANT_SHARE * self._size)), [self._mutate, self._draw], known)
        return mutants + _novel(
            self._size - len(mutants), [self._cross, self._mutate, self._draw], {*known, *mutants}
        )

    def _draw(self) -> list[Hidden]:
        return draw(self._size, self._protocol, self._random)

    def _cross(self) -> list[Hidden]:
        couples = TournamentSelection(_crowded_comparison).do(
            None, self._ranked, self._size, 2, to_pop=False, random_state=self._random
        )
        return cross([[self._population[number] for number in couple] for couple in couples], self._random)

    def _mutate(self) -> list[Hidden]:
        parents = [self._population[number] for number in self._random.permutation(self._size)]
        if self._protocol.mutates_depth:
            parents = [
                change_depth(each, self._random) if self._random.random() < 0.5 else each for each in parents
            ]
        return mutate(parents, self._random)
