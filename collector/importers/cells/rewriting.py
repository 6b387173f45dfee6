"""The form in which files that are not delimited text reach the reader of tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rewritten:
    """A file's contents as rows of cells."""

    rows: Iterable[Sequence[str]]
    names: Sequence[str] = ()  # none: the rows have a header among them
    implied: dict[str, str] = field(default_factory=dict)  # the import options that its layout settles
