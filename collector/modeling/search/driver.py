"""From a dataset to a front of trained networks."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from collector.dataset.holdout import Holdout
from collector.dataset.query import Query
from collector.errors import InputError, unknown
from collector.execution.pool import LocalPool
from collector.execution.slurm import Slurm, SlurmPool
from collector.files import check_folder_name
from collector.log import Progress, log
from collector.modeling.architecture import Hidden, format_hidden
from collector.modeling.emit import estimate_cost
from collector.modeling.evaluation import with_holdout
from collector.modeling.fitting import build_model
from collector.modeling.metrics import Errors
from collector.modeling.model import Model
from collector.modeling.pooling import checked_pooling
from collector.modeling.predictors import Network
from collector.modeling.protocols import protocol_named
from collector.modeling.samples import Samples
from collector.modeling.search import scoring
from collector.modeling.search.archive import Archive, grid
from collector.modeling.search.result import Method, Point, Search, SearchOptions, Stage, Trained, Trial
from collector.modeling.search.workers import MODELS, ONE_THREAD, ScoreJournal, Workers, warming_up
from collector.modeling.settings import FitSettings
from collector.options import AnyPath, spread
from collector.outputs import check_outside_datasets
from collector.units import counted
from collector.validation import about, validate

_WEIGHT_BITS = 32
_DEFAULT_SIZE = 50
_MOST_POPULATION = 1000
_MOST_TRIALS = 100_000
_MOST_JOBS = 4096
_SLURM_JOBS = 50
_LINE_EVERY_S = 10


@dataclass(frozen=True)
class Products:
    folder: Path
    options: SearchOptions
    holdout: Samples

    def baselines(self, training: Samples) -> dict[str, Trained]:
        fit, settings = self.options.rules.fit, FitSettings(seed=self.options.seed)
        return {family: self._saved(fit(training, family, settings), family) for family in ("linear", "poly")}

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
    if method not in get_args(Method):
        raise unknown("method", method, get_args(Method))
    protocol_named(protocol)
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
        method=method, protocol=protocol, population=population, generations=generations, seed=seed
    )


class _Tally:
    """Logs how many architectures are scored: as a line now and then, for a batch job's output."""

    def __init__(self, total: int) -> None:
        self.progress, self._told = Progress("architectures", 0, total), time.monotonic()

    def advance(self, count: int) -> None:
        self.progress = progress = self.progress._replace(done=self.progress.done + count)
        is_due = count and (progress.done == progress.total or time.monotonic() - self._told > _LINE_EVERY_S)
        progress.log(logging.INFO if is_due else logging.DEBUG)
        if is_due:
            self._told = time.monotonic()


def _explore(workers: Workers, rows: Samples, options: SearchOptions) -> tuple[Archive, list[Trial]]:
    """The archive, and for the grid the best of each depth."""
    size, generations = options.population or len(grid()), options.generations or 1
    tally = _Tally(size * generations)

    def scorer(stage: Stage, architectures: Sequence[Hidden]) -> list[float]:
        return workers.scores(
            stage, architectures, lambda count: tally.advance(0 if stage == "full" else count)
        )

    active = rows.y[rows.active] if rows.active.any() else rows.y
    archive = Archive(scorer, options.rules, len(rows.features), float(active.std()))
    if options.method == "grid":
        archive.add(grid())
        best = archive.best_by_depth()
        archive.end_generation(grid())
        return archive, best

    from collector.modeling.search.evolution import Evolution

    evolution = Evolution(archive, size, options.rules, options.seed)
    for _ in range(generations):
        evolution.advance()
        tally.progress = tally.progress._replace(status=f"best {archive.convergence[-1].best_rmse_w:.3g} W")
    return archive, []


@spread()
def search(
    dataset: AnyPath,
    output: AnyPath,
    *,
    method: str = "nsga2",
    population: int | None = None,
    generations: int | None = None,
    protocol: str = "fast",
    holdout: Holdout = (),
    pool: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    slurm: Mapping[str, object] | None = None,
    query: Query,
) -> Search:
    """Find the networks that trade error against MACs best, train them, and test them on the holdout.

    The folder `output` gets `search.json` and the models; a search that was cut short there resumes.
    `method` is `nsga2` or `grid`, and `population` and `generations` default to 50. `slurm` has the keys of a
    campaign's `[slurm]` table. `jobs` defaults to every core, or to 50 Slurm jobs. The rest is as in `train`.
    """
    with about("`slurm=`"):
        cluster = None if slurm is None else validate(Slurm, slurm)
    options, output = _options(method, protocol, population, generations, seed), Path(output)
    if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
        raise InputError(f"The number of jobs is from 1 to {_MOST_JOBS:,}.")
    check_folder_name(output)
    check_outside_datasets(output)
    if output.is_file():
        raise InputError(f"{output} is a file. A search needs a folder for its results.")
    rules = options.rules

    with ExitStack() as stack:
        local = stack.enter_context(LocalPool(jobs, env=ONE_THREAD))
        with nullcontext() if cluster else warming_up(local):
            training, held = rules.split(dataset, query, holdout, seed)
            training = checked_pooling(training, held, dataset, pool=pool)
            rows = rules.search_rows(training, seed)
            journal = ScoreJournal(output, options, scoring.arrays(rows, rules, seed))
            notes = [*(note.sentence() for note in training.notes), *rules.assumptions]
            notes += rules.nsga2_assumptions if method == "nsga2" else ()
            for note in notes:
                log.info(note)
            if journal.errors:
                log.info("Resuming after %s.", counted(len(journal.errors), "fold"))
            products = Products(output / MODELS, options, held)
            baselines = products.baselines(training)  # now, in case the holdout cannot be scored
        executor = stack.enter_context(SlurmPool(cluster, journal.folder / "slurm")) if cluster else local
        workers = Workers(executor, journal, options, (jobs or _SLURM_JOBS) if cluster else None)
        archive, best_by_depth = _explore(workers, rows, options)
        networks = workers.final_networks({trial.hidden for trial in (*archive.front(), *best_by_depth)})
    points = {hidden: products.point(archive.trials[hidden], each, rows) for hidden, each in networks.items()}
    result = Search(
        options=options,
        target=str(training.target),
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
