"""From samples to a model."""

import hashlib

import numpy as np

from collector import __version__, plugins
from collector.errors import InputError
from collector.modeling.family import Family, Fitted
from collector.modeling.model import Model, Provenance
from collector.modeling.predictors import Predictor
from collector.modeling.samples import Samples
from collector.modeling.settings import FitSettings
from collector.options import spread

_DEFAULT_FAMILY = "auto"
_MOST_FEATURES = 2000


def _family(name: str) -> Family:
    family: Family = plugins.load("families", name, "model")
    return family


def checked_family(name: str | None, settings: FitSettings) -> str:
    """The family asked for, or else the first that takes the settings."""

    def taking(setting: str) -> str:
        names = [_DEFAULT_FAMILY, *plugins.registered("families")]
        return next(each for each in names if setting in _family(each).settings)

    given = sorted(settings.particular)
    name = (name or (taking(given[0]) if given else _DEFAULT_FAMILY)).strip().lower()
    own = _family(name).settings
    if foreign := [setting for setting in given if setting not in own]:
        raise InputError(f"`{foreign[0]}=` goes with `model={taking(foreign[0])!r}`, not {name}.")
    return name


@spread()
def fit(samples: Samples, family: str | None = None, *, settings: FitSettings) -> Model:
    """Fit a family, by default `auto`, to all the samples. `train` also holds workloads out to test on."""
    family = checked_family(family, settings)
    if len(samples.features) > _MOST_FEATURES:
        raise InputError(f"There are over {_MOST_FEATURES:,} features. Choose some with `features=`.")
    model = _assembled(_family(family).fit(samples, settings), family, settings.seed)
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
        **dict(samples.spec),
        family=family,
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
        notes=[*(note.text for note in samples.notes), *fitted.notes],
    )
