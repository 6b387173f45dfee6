"""Node power as a quadratic in RAPL's, after Puzović et al., and the workloads that it does not fit."""

import numpy as np

from collector.arrays import Floats
from collector.dataset.power import PowerTarget, measured
from collector.dataset.schema import Feature
from collector.errors import InputError
from collector.modeling.baselines import least_squares
from collector.modeling.fitting import build_model, calibrated
from collector.modeling.predictors import Derived, Linear, Polynomial
from collector.modeling.samples import Samples
from collector.modeling.studies.request import StudiedMachine
from collector.modeling.studies.result import Answer, Plot, Row
from collector.modeling.studies.validation import CrossEstimates, percent
from collector.units import listed

_NODE_DOMAINS = ("node", "platform")
_RAPL_DOMAINS = ("package", "dram")
_MOST_POINTS = 1000
_OUTLYING_DEVIATIONS = 3.5  # the usual bound on a modified z-score
_DEVIATION_PER_MAD = 1.4826
_LEAST_OUTLYING_PERCENT = 1.0  # less is within a meter's accuracy


def _load(machine: StudiedMachine) -> Samples:
    """Rows whose features add up to RAPL's power."""
    domains = {target.domain for run in machine.runs for target in measured(run)}
    query = machine.request.query
    target = query.target or next((each for each in _NODE_DOMAINS if each in domains), None)
    if not target or not (query.features or "package" in domains):
        raise InputError(
            "This study needs RAPL's power and the node's in the same runs, and these measure "
            f"{listed(sorted(domains)) or 'nothing'}. Record both sensors; or import one with `meter=`, "
            "and name RAPL's columns with `features=`."
        )
    columns = [PowerTarget(domain).column for domain in _RAPL_DOMAINS if domain in domains]
    features = query.features or [Feature(name=name, unit="W", terms={name: 1}) for name in columns]
    return machine.samples(level="machine", target=target, features=features)


def _quadratic(samples: Samples) -> Derived:
    total = Linear(weights=[1] * len(samples.features), intercept=0)
    return Derived(inputs=[total], then=least_squares(total.predict(samples.x)[:, None], samples.y, 2))


def _coefficients(quadratic: Derived) -> list[float]:
    """Of x², x and 1."""
    fitted = quadratic.then
    assert isinstance(fitted, Polynomial)
    (center,), (scale,), ((linear,), (square,)) = fitted.center, fitted.scale, fitted.weights
    a, b = square / scale**2, linear / scale
    return [a, b - 2 * a * center, fitted.intercept - b * center + a * center**2]


def _outlying(misses: Floats) -> list[bool]:
    distance = np.abs(misses - np.median(misses))
    bound = max(
        _OUTLYING_DEVIATIONS * _DEVIATION_PER_MAD * float(np.median(distance)), _LEAST_OUTLYING_PERCENT
    )
    return [each > bound for each in distance.tolist()]


def node_from_rapl(machine: StudiedMachine) -> Answer:
    samples = _load(machine)
    rapl = samples.x.sum(axis=1)
    if not np.ptp(rapl) or not (samples.y > 0).any():
        raise InputError(
            "RAPL's power never changes, or the node's is never above 0. `wattrig info` checks sensors."
        )
    estimated = CrossEstimates(samples)
    for training, held in machine.request.split(samples):
        estimated.watts[held] = _quadratic(training).predict(samples.x[held])
    misses = estimated.watts - samples.y
    rows: list[Row] = [
        {
            "workload": name,
            "rapl_w": float(rapl[own].mean()),
            "node_w": float(samples.y[own].mean()),
            "bias_percent": 100 * float(misses[own].mean() / (samples.y[own].mean() or samples.y.mean())),
            "mape_percent": estimated.mape(own),
        }
        for name, own in estimated.workloads().items()
    ]
    for row, outlier in zip(rows, _outlying(np.array([row["bias_percent"] for row in rows])), strict=True):
        row["outlier"] = outlier
    outliers = [row["workload"] for row in rows if row["outlier"]]
    quadratic = _quadratic(samples)
    model = build_model(samples, quadratic, "poly", machine.request.seed)
    model.interval = calibrated(samples, estimated.watts)
    a, b, c = coefficients = _coefficients(quadratic)
    formula = f"{a:.5g} x² + {b:.5g} x + {c:.5g}".replace("+ -", "- ")
    step = 1 + len(samples) // _MOST_POINTS
    return Answer(
        f"With x = {' + '.join(samples.feature_names)}, {samples.target.domain} power is {formula}. "
        f"The MAPE is {percent(estimated.mape())}. Outliers: {', '.join(outliers) or 'none'}.",
        rows,
        Plot("fit", "rapl_w", ("node_w",), cloud=(rapl[::step], samples.y[::step])),
        {"coefficients": coefficients, "outliers": outliers, "mape_percent": estimated.mape()},
        lambda: {"": model},
    )
