"""A sheet of an Excel or OpenDocument workbook."""

from datetime import timedelta
from pathlib import Path

from collector.errors import InputError, unknown
from collector.importers.cells.rewriting import Rewritten
from collector.importers.cells.text import NotATrace
from collector.importers.ledger import quoted

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip archive, and the container of Excel before 2007


def rewritten_sheet(path: Path, sheet: str | None) -> Rewritten:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            names = [sheet] if sheet else book.sheet_names
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            filled = {name: rows for name, it in sheets.items() if (rows := it.to_python())}
    except CalamineError as error:
        raise NotATrace(
            f"The file is an archive, or a workbook that cannot be read ({error}). "
            "Unpack it, or save it as CSV."
        ) from None
    if not filled:
        raise InputError("The sheet is empty.")
    if len(filled) > 1:
        raise InputError(f"The workbook has the sheets {quoted(list(filled))}. Choose one with `sheet=`.")
    (rows,) = filled.values()
    return Rewritten([_spelt(cell) for cell in row] for row in rows)


def _spelt(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a workbook has no integers
        return str(int(cell))
    if isinstance(cell, timedelta):
        return f"{cell.total_seconds():f} s"
    return str(cell)
