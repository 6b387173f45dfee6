"""The form in which files that are not delimited text reach the reader of tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rewritten:
    """A file's contents as rows of cells."""

    rows: Iterable[Sequence[str]]
    names: Sequence[str] = ()  # none: the rows have a header among them
    implied: dict[str, str] = field(default_factory=dict)  # the import options that its layout settles


def records(first: Iterable[Mapping[str, str]], every: Iterable[Mapping[str, str]]) -> Rewritten:
    """A row for `every` record, with a column for each key of the `first` ones."""
    names = list(dict.fromkeys(key for record in first for key in record))
    return Rewritten(([record.get(name, "") for name in names] for record in every), names)
