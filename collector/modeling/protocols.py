"""The two ways to train and to search: ours, and that of Sagi et al. All that differs is here."""

from collections.abc import Sequence

from collector.arrays import Floats
from collector.dataset.holdout import Holdout
from collector.dataset.query import Query
from collector.errors import InputError, unknown
from collector.modeling import fitting, loading, paper_protocol
from collector.modeling.architecture import Hidden
from collector.modeling.model import Model
from collector.modeling.network import Training, fit_network
from collector.modeling.predictors import Network
from collector.modeling.samples import Samples
from collector.modeling.settings import FitSettings
from collector.options import AnyPath

_FINAL_ROWS = 100_000
_FINAL_TRAINING = Training(max_epochs=500)


class Protocol:
    default_family: str | None = None
    assumptions: Sequence[str] = ()  # what had to be filled in, as notes for the user
    nsga2_assumptions: Sequence[str] = ()
    races = True  # a search screens every architecture on few rows, and scores only the best in full
    draws_small_networks = True  # uniform widths all but miss the cheap end of the front
    mutates_depth = True

    def check(self, family: str, settings: FitSettings, *, steady_state: bool) -> None:
        """Refuse what is no part of the protocol."""

    def split(self, dataset: AnyPath, query: Query, holdout: Holdout, seed: int) -> tuple[Samples, Samples]:
        return loading.load_split(dataset, query, holdout, seed)

    def fit(self, samples: Samples, family: str, settings: FitSettings) -> Model:
        return fitting.fit(samples, family, settings=settings)

    def search_rows(self, samples: Samples, seed: int) -> Samples:
        """The rows that a search's final networks learn from."""
        return samples.for_fitting(_FINAL_ROWS, seed)

    def final_network(self, x: Floats, y: Floats, hidden: Hidden, seed: int) -> Network:
        return fit_network(x, y, hidden, _FINAL_TRAINING, seed=(seed, *hidden)).network


class PaperProtocol(Protocol):
    default_family = "ffnn"
    assumptions = paper_protocol.ASSUMPTIONS
    nsga2_assumptions = paper_protocol.NSGA2_ASSUMPTIONS
    races = draws_small_networks = mutates_depth = False

    def check(self, family: str, settings: FitSettings, *, steady_state: bool) -> None:
        if steady_state:
            raise InputError("`steady_state=True` is no part of `protocol='paper'`. Leave one out.")
        plain = FitSettings(hidden=settings.hidden, seed=settings.seed)
        if family not in ("linear", "poly", "ffnn") or settings != plain:
            raise InputError(
                "`protocol='paper'` trains linear, poly or ffnn, with no setting but `hidden=` and `seed=`."
            )

    def split(self, dataset: AnyPath, query: Query, holdout: Holdout, seed: int) -> tuple[Samples, Samples]:
        return paper_protocol.load_split(dataset, query, holdout, seed)

    def fit(self, samples: Samples, family: str, settings: FitSettings) -> Model:
        rows = paper_protocol.training_rows(samples, family)
        predictor = paper_protocol.fit(rows, family, settings.hidden, settings.seed)
        return fitting.build_model(rows, predictor, family, settings.seed)

    def search_rows(self, samples: Samples, seed: int) -> Samples:
        return paper_protocol.training_rows(samples, "ffnn")

    def final_network(self, x: Floats, y: Floats, hidden: Hidden, seed: int) -> Network:
        return paper_protocol.final_network(x, y, hidden, seed)


_PROTOCOLS = {"fast": Protocol(), "paper": PaperProtocol()}


def protocol_named(name: str) -> Protocol:
    if name not in _PROTOCOLS:
        raise unknown("protocol", name, _PROTOCOLS)
    return _PROTOCOLS[name]
