"""What a format is, and which one reads a file."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from collector import plugins
from collector.errors import InputError, WattrigError
from collector.importers.cells import text
from collector.importers.cells.delimited import is_parquet
from collector.importers.formats import table
from collector.importers.ledger import Ledger
from collector.importers.options import ImportOptions
from collector.importers.timing.trace import Trace


@runtime_checkable
class FileFormat(Protocol):
    """A module that an entry point of the group `wattrig.importers` names."""

    def recognises(self, path: Path, head: bytes) -> bool:
        """`head` is the file's first lines, unpacked. It is empty if the file is not text."""

    def read(self, path: Path, options: ImportOptions, ledger: Ledger) -> Iterable[Trace]:
        """A trace for each run. What is left out or assumed goes in `ledger`."""


def candidates(name: str | None) -> dict[str, FileFormat]:
    """The format of that name, or else all of them."""
    names = [name] if name else sorted(plugins.registered("importers"))
    formats = {each: plugins.load("importers", each, "format") for each in names}
    for each, module in formats.items():
        if not isinstance(module, FileFormat):
            raise WattrigError(f"The format {each!r} lacks `recognises` or `read`. Mend its package.")
    return formats


def format_of(path: Path, formats: dict[str, FileFormat]) -> str:
    """The one format that claims the file. A file that none claims is read as a table."""
    head = b""
    with suppress(text.NotATrace):
        head = b"" if is_parquet(path) else b"".join(text.head(path))
    claims = [name for name, module in formats.items() if module.recognises(path, head)]
    if len(claims) > 1:
        raise InputError(f"The file could be {' or '.join(claims)}. Choose one with `format=`.")
    return claims[0] if claims else table.NAME
