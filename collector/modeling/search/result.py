"""What a search is asked, and what it leaves in `search.json`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from collector.errors import InputError
from collector.files import write_text
from collector.modeling.architecture import Hidden
from collector.modeling.emit.cost import EstimatedCost
from collector.modeling.metrics import Errors
from collector.modeling.predictors import Strict
from collector.modeling.protocols import Protocol, protocol_named
from collector.options import AnyPath
from collector.validation import explain

FILE_NAME = "search.json"

Method = Literal["nsga2", "grid"]
Stage = Literal["screen", "full", "paper"]


class SearchOptions(Strict):
    """With the training rows, these decide the result."""

    method: Method
    protocol: Literal["fast", "paper"]
    population: PositiveInt | None  # None for the grid, as is `generations`
    generations: PositiveInt | None
    seed: NonNegativeInt

    @property
    def rules(self) -> Protocol:
        return protocol_named(self.protocol)


class Trial(Strict):
    """An architecture and its cross-validation error. Errors compare only within a stage."""

    hidden: Hidden
    macs: PositiveInt
    generation: PositiveInt
    screen_rmse_w: NonNegativeFloat | None = None  # on few rows; the paper's protocol does not screen
    rmse_w: NonNegativeFloat | None = None  # the full score; None if screening ruled it out


class Generation(Strict):
    """The state of the search after a generation. The first is the random population."""

    generation: PositiveInt
    evaluated: PositiveInt  # so far
    front_size: PositiveInt
    hypervolume: NonNegativeFloat  # the share of the plane of RMSE and log MACs that the front dominates
    best_rmse_w: NonNegativeFloat
    least_macs: PositiveInt
    mean_rmse_w: NonNegativeFloat  # of the population, as is `mean_macs`
    mean_macs: NonNegativeFloat


class Trained(Strict):
    model: Path
    macs: int
    holdout: Errors | None


class Point(Trained):
    hidden: Hidden
    paper_macs: int
    memory_bits: int  # 32 for each weight
    estimated_cost: EstimatedCost
    validation_rmse_w: NonNegativeFloat


class Search(Strict):
    """What a search found. `front` names a model's file for each of its points."""

    format: Literal[1] = 1
    options: SearchOptions
    target: str
    features: list[str]
    holdout_workloads: list[str]
    notes: list[str]
    front: list[Point]  # by rising MACs and falling validation error
    best_by_depth: list[Point]  # of the grid, as the paper's shallow, mid-sized and deep networks
    baselines: dict[str, Trained]
    convergence: list[Generation]
    trials: list[Trial]

    def __repr__(self) -> str:
        return f"<Search: a front of {len(self.front)} among {self.evaluated:,} networks>"

    __str__ = __repr__

    @property
    def evaluated(self) -> int:
        return len(self.trials)

    def save(self, folder: Path) -> None:
        """The file names models relative to its folder, which can then be moved."""
        portable = self.model_copy(deep=True)
        for each in portable._trained():
            each.model = each.model.relative_to(folder)
        write_text(folder / FILE_NAME, portable.model_dump_json() + "\n")

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        path = Path(folder, FILE_NAME)
        try:
            search = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(
                f"{path} is not the result of a search. {explain(cls, error)} Run `wattrig search` again."
            ) from None
        for each in search._trained():
            each.model = Path(folder, each.model)
        return search

    def _trained(self) -> list[Trained]:
        return [*self.front, *self.best_by_depth, *self.baselines.values()]
