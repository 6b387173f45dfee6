"""From a dataset to a model that carries its own holdout errors."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Unpack, cast

import numpy as np
import pyarrow as pa

from collector import __version__
from collector.dataset.query import QueryOptions
from collector.errors import InputError, unknown
from collector.modeling.auto.choice import fit_auto, fit_physical
from collector.modeling.baselines import fit_ffnn, fit_linear, fit_polynomial
from collector.modeling.evaluation import assess
from collector.modeling.family import FitOptions, FitSettings, Fitted
from collector.modeling.groups import Grouping
from collector.modeling.loading import DatasetLike, as_dataset, is_measured, load_split, powered_runs
from collector.modeling.model import Model, Provenance
from collector.modeling.predictors import Predictor
from collector.modeling.samples import Samples
from collector.modeling.splits import SIDES, UNUSED, Holdout, choose_sides


class Family(NamedTuple):
    fit: Callable[[Samples, FitSettings], Fitted]
    settings: tuple[str, ...] = ()  # those that not every family takes


FAMILIES = {
    "auto": Family(fit_auto, ("max_features", "compatible")),
    "physical": Family(fit_physical, ("max_features", "compatible")),
    "linear": Family(fit_linear),
    "poly": Family(fit_polynomial, ("order",)),
    "ffnn": Family(fit_ffnn, ("hidden", "optimiser")),
}

_MOST_FEATURES = 2000
_RUN_LABEL = re.compile(r"\S+(?=-[0-9a-f]{12}\b)")  # the readable part of a run_id, which may name a host


class TrainOptions(FitOptions, QueryOptions, total=False):
    pass


def _checked_family(name: str | None, settings: FitSettings) -> str:
    """The family asked for, or implied by a setting that only it has."""
    given = {own for each in FAMILIES.values() for own in each.settings if getattr(settings, own) is not None}
    implied = max(FAMILIES, key=lambda each: len(given.intersection(FAMILIES[each].settings)))
    name = (name or implied).strip().lower()
    if name not in FAMILIES:
        raise unknown("model", name, FAMILIES)
    if foreign := min(given.difference(FAMILIES[name].settings), default=None):
        owner = next(each for each in FAMILIES if foreign in FAMILIES[each].settings)
        raise InputError(f"`{foreign}=` goes with `model={owner!r}`, not {name}.")
    return name


def fit(samples: Samples, family: str | None = None, **options: Unpack[FitOptions]) -> Model:
    """Fit a family, by default `auto`, to all the samples."""
    settings = FitSettings(**options)
    family = _checked_family(family, settings)
    if len(samples.features) > _MOST_FEATURES:
        raise InputError(f"There are over {_MOST_FEATURES:,} features. Choose some with `features=`.")
    model = _assembled(FAMILIES[family].fit(samples, settings), family, settings.seed)
    if settings.max_macs and model.macs > settings.max_macs:
        raise InputError(
            f"This {family} model takes {model.macs:,} MACs, over the limit of {settings.max_macs:,}. "
            "Choose a smaller one, or `model='auto'`, which keeps to the limit."
        )
    return model


def build_model(samples: Samples, predictor: Predictor, family: str = "ffnn", seed: int = 0) -> Model:
    """The model for a predictor that was fitted to these samples, with all their features."""
    return _assembled(Fitted(predictor, samples), family, seed)


def _assembled(fitted: Fitted, family: str, seed: int) -> Model:
    samples = fitted.samples
    used = np.bincount(samples.run, minlength=len(samples.runs))
    runs = [run for run, rows in zip(samples.runs, used, strict=False) if rows]
    return Model(
        family=family,
        target=samples.target,
        period_ns=samples.period_ns,
        whole_runs=samples.whole_runs,
        roi=samples.roi,
        features=samples.features,
        ranges=samples.ranges().tolist(),
        predictor=fitted.predictor,
        interval=fitted.interval,
        choice=fitted.choice,
        trained_on=Provenance(
            wattrig=__version__,
            rows=len(samples),
            runs=len(runs),
            digest=hashlib.sha256(" ".join(sorted(run.run_id for run in runs)).encode()).hexdigest()[:16],
            workloads=[group.name for group in samples.present_groups if group.labelled],
            machines=sorted({run.machine for run in runs if run.machine}),
            sources=sorted({run.source for run in runs if run.source}),
            seed=seed,
        ),
        notes=[_RUN_LABEL.sub("*", note) for note in (*samples.notes, *fitted.notes)],
    )


def with_holdout(model: Model, holdout: Samples) -> Model:
    """The model with its errors on the held-out samples, if there are any."""
    return model.model_copy(update={"holdout": assess(model, holdout)}) if len(holdout) else model


def _by_the_paper(
    dataset: DatasetLike, family: str, holdout: Holdout, settings: FitSettings, query: QueryOptions
) -> Model:
    from collector.modeling import paper_protocol

    plain = FitSettings(hidden=settings.hidden, seed=settings.seed)
    if family not in ("linear", "poly", "ffnn") or settings != plain:
        raise InputError(
            "`protocol='paper'` trains linear, poly or ffnn, and takes no setting but `hidden=` and `seed=`."
        )
    training, held = paper_protocol.load_split(dataset, holdout=holdout, seed=settings.seed, **query)
    predictor = paper_protocol.fit(training, family, settings.hidden, settings.seed)
    model = build_model(paper_protocol.training_rows(training, family), predictor, family, settings.seed)
    model.notes += paper_protocol.ASSUMPTIONS
    return with_holdout(model, held)


def train(
    dataset: DatasetLike,
    model: str | None = None,
    *,
    holdout: Holdout = (),
    protocol: Literal["fast", "paper"] = "fast",
    steady_state: bool = False,
    **options: Unpack[TrainOptions],
) -> Model:
    """Fit a family, by default `auto`, and score it on workloads that it has not seen.

    `holdout` has names, globs and `suite:NAME`, or is `none`; by default it is a quarter of each suite.
    `steady_state` keeps the ramps at the ends of each run out of training.
    The options are those of `FitSettings` and of `Dataset.table`.
    """
    query: dict[str, Any] = dict(options)
    own = {name: query.pop(name) for name in FitOptions.__annotations__ if name in query}
    settings = FitSettings(**own)
    if protocol not in ("fast", "paper"):
        raise unknown("protocol", protocol, ("fast", "paper"))
    family = _checked_family(model or ("ffnn" if protocol == "paper" else None), settings)
    if protocol == "paper":
        if steady_state:
            raise InputError("`steady_state=True` is no part of `protocol='paper'`. Leave one out.")
        return _by_the_paper(dataset, family, holdout, settings, cast(QueryOptions, query))
    training, held = load_split(dataset, holdout=holdout, seed=settings.seed, **query)
    if steady_state:
        from collector.modeling.studies import steady

        training = steady.steady_state(training)
    return with_holdout(fit(training, family, **own), held)


def training_split(
    dataset: DatasetLike, holdout: Holdout = (), seed: int = 0, **query: Unpack[QueryOptions]
) -> Callable[[pa.RecordBatch], pa.Array]:
    """For batches of the dataset's table: the side that `train`, given the same options, puts each row on."""
    table = as_dataset(dataset).table(**query | {"features": query.get("features") or "all"})
    if not (runs := powered_runs(table)):
        raise InputError("The dataset has no power readings, so `train` would not split it.")
    grouping = Grouping(runs)
    sides = choose_sides(grouping.groups, holdout, seed)

    def split(batch: pa.RecordBatch) -> pa.Array:
        side = np.full(len(batch), UNUSED, np.int32)
        if (used := is_measured(batch) & (grouping.runs_of(batch) >= 0)).any():
            side[used] = sides[grouping.groups_of(batch if used.all() else batch.filter(used))]
        return pa.DictionaryArray.from_arrays(side, SIDES)

    return split
