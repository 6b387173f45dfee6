"""The walk of a predictor's tree that every emitter makes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

from collector.modeling.predictors import Predictor

Inputs = TypeVar("Inputs", bound=Hashable)
Output = TypeVar("Output")


class Walk(ABC, Generic[Inputs, Output]):
    def __init__(self) -> None:
        self._named: Counter[str] = Counter()
        self._built: dict[Hashable, Output] = {}

    def _name(self, stem: str) -> str:
        self._named[stem] += 1
        return f"{stem}{self._named[stem]}"

    def node(self, node: Predictor, inputs: Inputs) -> Output:
        """The node's output. A part that occurs twice is computed once."""
        key = (node.model_dump_json(), inputs)
        if key not in self._built:
            self._built[key] = self._build(node, inputs)
        return self._built[key]

    @abstractmethod
    def _build(self, node: Predictor, inputs: Inputs, /) -> Output: ...
