"""From a dataset to a front of trained networks."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast, get_args

from collector.dataset.query import QueryOptions
from collector.errors import InputError, unknown
from collector.execution.pool import LocalPool
from collector.execution.slurm import Slurm, SlurmPool
from collector.modeling import loading, paper_protocol
from collector.modeling.emit import estimate_cost
from collector.modeling.metrics import Errors
from collector.modeling.model import Model
from collector.modeling.network import Hidden, format_hidden
from collector.modeling.predictors import Network
from collector.modeling.samples import Samples
from collector.modeling.search import scoring
from collector.modeling.search.archive import Archive, grid
from collector.modeling.search.progress import Progress
from collector.modeling.search.result import (
    Method,
    Point,
    Protocol,
    Search,
    SearchOptions,
    Stage,
    Trained,
    Trial,
)
from collector.modeling.search.workers import MODELS, ONE_THREAD, ScoreJournal, Workers, warming_up
from collector.modeling.splits import Holdout
from collector.modeling.training import build_model, fit, with_holdout

_WEIGHT_BITS = 32

NSGA2_ASSUMPTIONS = (
    "Assumed: the random population is the first generation, so 50 of 50 score 2,500 architectures.",
    "Assumed: crossover and mutation act on every layer, and two children swap a layer half of the time.",
    "Assumed: when an operator finds nothing new in 20 rounds, mutation and then random drawing take over.",
    "Assumed: the front is that of all generations, which is the last one's unless it outgrows it.",
)

_DEFAULT_SIZE = 50
_MOST_POPULATION = 1000
_MOST_TRIALS = 100_000
_MOST_JOBS = 4096
_SLURM_JOBS = 50


@dataclass(frozen=True)
class Products:
    folder: Path
    options: SearchOptions
    holdout: Samples

    def baselines(self, training: Samples) -> dict[str, Trained]:
        return {
            family: self._saved(self._baseline(training, family), family) for family in ("linear", "poly")
        }

    def point(self, trial: Trial, network: Network, rows: Samples) -> Point:
        model = build_model(rows, network, "ffnn", self.options.seed)
        return Point(
            **dict(self._saved(model, f"ffnn-{format_hidden(trial.hidden)}")),
            hidden=trial.hidden,
            paper_macs=network.paper_macs,
            memory_bits=_WEIGHT_BITS * network.macs,
            estimated_cost=estimate_cost(model),
            validation_rmse_w=trial.rmse_w,
        )

    def _baseline(self, training: Samples, family: str) -> Model:
        seed = self.options.seed
        if self.options.protocol == "fast":
            return fit(training, family, seed=seed)
        rows = paper_protocol.training_rows(training, family)
        return build_model(rows, paper_protocol.fit(rows, family, None, seed), family, seed)

    def _saved(self, model: Model, name: str) -> Trained:
        model, path = with_holdout(model, self.holdout), self.folder / f"{name}.json"
        model.save(path)
        errors = (
            Errors(**model.holdout.model_dump(include=set(Errors.model_fields))) if model.holdout else None
        )
        return Trained(model=path, macs=model.macs, holdout=errors)


def _options(
    method: str, protocol: str, population: int | None, generations: int | None, seed: int
) -> SearchOptions:
    for what, name, kind in (("method", method, Method), ("protocol", protocol, Protocol)):
        if name not in get_args(kind):
            raise unknown(what, name, get_args(kind))
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    if method == "nsga2":
        population, generations = (
            _DEFAULT_SIZE if each is None else each for each in (population, generations)
        )
        if not (2 <= population <= _MOST_POPULATION and 1 <= generations <= _MOST_TRIALS // population):
            raise InputError(
                f"A search has a population of 2 to {_MOST_POPULATION:,}, 1 or more generations, "
                f"and at most {_MOST_TRIALS:,} architectures in all."
            )
    elif (population, generations) != (None, None):
        raise InputError(
            "The grid has no population or generations. Leave them out, or use `method='nsga2'`."
        )
    return SearchOptions(
        method=cast(Method, method),
        protocol=cast(Protocol, protocol),
        population=population,
        generations=generations,
        seed=seed,
    )


def _explore(
    workers: Workers, rows: Samples, options: SearchOptions, tell: Callable[[str], None]
) -> tuple[Archive, list[Trial]]:
    """The archive, and for the grid the best of each depth."""
    size, generations = options.population or len(grid()), options.generations or 1
    progress = Progress(size * generations, tell)

    def scorer(stage: Stage, architectures: Sequence[Hidden]) -> list[float]:
        return workers.scores(stage, architectures, lambda count: progress.advance(count * (stage != "full")))

    active = rows.y[rows.active] if rows.active.any() else rows.y
    archive = Archive(scorer, options.protocol, len(rows.features), float(active.std()))
    with progress.bar:
        if options.method == "grid":
            archive.add(grid())
            best = archive.best_by_depth()
            archive.end_generation(grid())
            return archive, best
        from collector.modeling.search.evolution import Evolution

        evolution = Evolution(archive, size, options.protocol, options.seed)
        for _ in range(generations):
            evolution.advance()
            progress.bar.set_postfix_str(f"best {archive.convergence[-1].best_rmse_w:.3g} W", refresh=False)
        return archive, []


def _assumptions(options: SearchOptions) -> list[str]:
    if options.protocol == "fast":
        return []
    return [*paper_protocol.ASSUMPTIONS, *(NSGA2_ASSUMPTIONS if options.method == "nsga2" else ())]


def search(
    dataset: loading.DatasetLike,
    output: str | os.PathLike[str],
    *,
    method: Method | str = "nsga2",
    population: int | None = None,
    generations: int | None = None,
    protocol: Protocol | str = "fast",
    holdout: Holdout = (),
    seed: int = 0,
    jobs: int | None = None,
    slurm: Slurm | None = None,
    tell: Callable[[str], None] = lambda _: None,
    **query: Unpack[QueryOptions],
) -> Search:
    """Find the networks that trade error against MACs best, train them, and test them on the holdout.

    The folder `output` gets `search.json` and the models; a search that was cut short there resumes.
    `population` and `generations` default to 50. `jobs` defaults to every core, or to 50 Slurm jobs.
    `tell` is given notes and progress as they arise. The other options are those of `train`.
    """
    options, output = _options(method, protocol, population, generations, seed), Path(output)
    if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
        raise InputError(f"The number of jobs is from 1 to {_MOST_JOBS:,}.")
    if output.is_file():
        raise InputError(f"{output} is a file. A search needs a folder for its results.")
    load = paper_protocol.load_split if options.protocol == "paper" else loading.load_split
    with ExitStack() as stack:
        local = stack.enter_context(LocalPool(jobs, env=ONE_THREAD))
        with nullcontext() if slurm else warming_up(local):
            training, held = load(dataset, holdout=holdout, seed=seed, **query)
            rows = scoring.training_rows(training, options.protocol, seed)
            journal = ScoreJournal(output, options, scoring.arrays(rows, options.protocol, seed))
            notes = [*training.notes, *_assumptions(options)]
            for note in notes + [f"Resuming after {len(journal.errors):,} folds."] * bool(journal.errors):
                tell(note)
            products = Products(output / MODELS, options, held)
            baselines = products.baselines(training)  # now, in case the holdout cannot be scored
        pool = stack.enter_context(SlurmPool(slurm, journal.folder / "slurm")) if slurm else local
        workers = Workers(pool, journal, options, (jobs or _SLURM_JOBS) if slurm else None)
        archive, best_by_depth = _explore(workers, rows, options, tell)
        networks = workers.final_networks({trial.hidden for trial in (*archive.front(), *best_by_depth)})
    points = {hidden: products.point(archive.trials[hidden], each, rows) for hidden, each in networks.items()}
    result = Search(
        options=options,
        target=training.target.name,
        features=training.feature_names,
        holdout_workloads=[group.name for group in held.present_groups],
        notes=notes,
        front=[points[trial.hidden] for trial in archive.front()],
        best_by_depth=[points[trial.hidden].model_copy() for trial in best_by_depth],
        baselines=baselines,
        convergence=archive.convergence,
        trials=list(archive.trials.values()),
    )
    result.save(output)
    journal.rows.unlink(missing_ok=True)
    return result
