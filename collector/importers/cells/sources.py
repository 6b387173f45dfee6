"""Which kind of file holds a table, and the kinds that are met often and hold none."""

import re
from collections.abc import Iterator
from pathlib import Path

from collector.importers.cells import text, workbooks
from collector.importers.cells.documents import rewritten_json
from collector.importers.cells.logs import rewritten_log
from collector.importers.cells.rewriting import Rewritten
from collector.importers.cells.text import NotATrace
from collector.importers.ledger import Ledger

_PERF_DATA = (
    "This is perf's binary perf.data. If `perf stat record` wrote it, convert it with "
    "`perf stat report -i perf.data 2> counts.txt`. The samples of `perf record` are not counts: "
    "measure again with `perf stat -I 100 -o counts.txt`."
)
_GEM5 = (
    "This is gem5's stats.txt. Convert the statistics that you want, with a power model's among them, to a "
    """row for each dump: `awk '/^(simSeconds|simInsts) /{printf "%s,", $2} /End Sim/{print ""}' """
    "stats.txt`. Then name them with `columns=`, and add `duration='simSeconds'`."
)


def magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def rewritten(path: Path, encoding: str | None, sheet: str | None, ledger: Ledger) -> Rewritten | None:
    """None for what can only be delimited or aligned text."""
    if magic(path).startswith(workbooks.MAGIC):
        return workbooks.rewritten_sheet(path, sheet)
    if magic(path) in (b"PERFILE2", b"2ELIFREP"):
        raise NotATrace(_PERF_DATA)
    if re.match(rb'\s*(\[\s*)?\{\s*"', text.content(path, encoding, 100)):  # often one line, of any length
        return rewritten_json(text.content(path, encoding).decode())
    head = text.decoded(text.head(path, encoding))
    if any("-- Begin Simulation Statistics --" in line for line in head[:10]):
        raise NotATrace(_GEM5)
    return rewritten_log(head, _lines(path, encoding), ledger)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    for block in text.blocks(path, encoding=encoding):
        yield from block.decode().splitlines()
