"""The one reader of tables: delimited or aligned text as people save it, and Parquet."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from csv import reader
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.numbers import (
    MISSING,
    decimal_mark,
    is_numeric,
    parse_numbers,
    split_unit,
    tidy,
)
from collector.importers.cells.text import NotATrace
from collector.importers.cells.units import is_unit
from collector.importers.ledger import Ledger
from collector.importers.options import Decimal

Split = Callable[[str], list[str]]

MAX_COLUMNS = 20_000
PIECE_BYTES = 30 << 20  # the C allocator reuses blocks of up to 32 MB, and maps larger ones afresh
_MOST_HEADER_LINES = 20  # titles and headers that have as many fields as a row
_TAIL_BYTES = 1 << 17
_ROWS_TO_COMPARE = 20
_RULE = re.compile(r"[-=+|:\s]*[-=]{3}[-=+|:\s]*")
_VALUE = re.compile(r"[-+−(]?[.,]?\d[^a-z]*([a-z]{1,3}[^a-z]*){0,2}|nan?|n/a|null|<.*>|-|", re.IGNORECASE)
_SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|average|avg|mean):?\s*", re.IGNORECASE)


def read_table(path: Path, *, decimal: Decimal | None = None) -> tuple[pa.Table, list[str]]:
    """A whole CSV, TSV or Parquet file, and notes on any rows or cells that could not be read."""
    with text.naming(path):
        file = TableFile(path, decimal)
        return file.whole(), file.ledger.notes


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def is_unnamed(name: str) -> bool:
    return name.startswith("unnamed ")


@dataclass(frozen=True)
class TextShape:
    names: list[str]
    units: dict[str, str]
    lines_above: int  # lines before the first row
    separator: str | None  # None: aligned with spaces, which only `split` can take apart
    split: Split
    sample: list[list[str]]


class TableFile:
    """A table's units, and its rows in pieces of bounded size.

    Columns of numbers come as numbers unless `is_text` says otherwise. `ledger` counts the rows left out.
    """

    def __init__(
        self,
        path: Path,
        decimal: Decimal | None = None,
        ledger: Ledger | None = None,
        is_text: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.path = path
        self.ledger = ledger or Ledger()
        self._decimal, self._is_text = decimal, is_text
        self._layout = None
        self.units: dict[str, str] = {}
        if is_parquet(path):
            return
        head = text.head(path)
        try:
            self._layout = layout = _find_layout([line.decode().rstrip("\r\n") for line in head])
        except UnicodeDecodeError:
            raise InputError("The file is not UTF-8 text. Save it as CSV in UTF-8.") from None
        self.units = layout.units
        self._bytes_above = sum(map(len, head[: layout.lines_above]))
        self._decimal = decimal or decimal_mark(cell for row in layout.sample for cell in row)

    def pieces(self) -> Iterator[pa.Table]:
        """At least one, and none empty."""
        pieces = filter(len, self._text_pieces(self._layout) if self._layout else self._parquet_pieces())
        if (piece := next(pieces, None)) is None:
            raise InputError("The table has no rows.")
        while piece is not None:
            yield piece
            piece = next(pieces, None)

    def whole(self) -> pa.Table:
        return pa.concat_tables(list(self.pieces()), promote_options="permissive")

    def _parquet_pieces(self) -> Iterator[pa.Table]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self.path) as file:
            for batch in file.iter_batches(1 + PIECE_BYTES // (8 * file.metadata.num_columns or 1)):
                self.ledger.rows += batch.num_rows
                named = zip(batch.schema.names, pa.table(batch).columns, strict=True)
                yield pa.table({name: self._typed(name, it) for name, it in named if not it.type.num_fields})

    def _text_pieces(self, layout: TextShape) -> Iterator[pa.Table]:
        skip = self._bytes_above
        for block in text.blocks(self.path, PIECE_BYTES):
            body, skip = block[skip:], max(0, skip - len(block))
            if _ends_inside_a_number(body):
                body = body[: body.rindex(b"\n") + 1]
                self.ledger.rows += 1
                self.ledger.leave_out(1, "seeming cut off: the file ends in an unusually short number")
            if body and not body.isspace():
                cells = self._without_furniture(self._cells(body, layout), layout)
                yield pa.table({name: self._typed(name, cells[name]) for name in layout.names})

    def _cells(self, body: bytes, layout: TextShape) -> pa.Table:
        if layout.separator is None:
            lines = (line for line in body.decode().splitlines() if not _RULE.fullmatch(line))
            body = "\n".join("\t".join(layout.split(line)) for line in lines).encode() + b"\n"
        types = {
            name: it for name, it in _plain_types(layout, self._decimal).items() if not self._is_text(name)
        }
        try:
            cells, misfits = _parse(body, layout, types)
        except pa.ArrowInvalid:
            cells, misfits = _parse(body, layout, {})
        if unclosed := next((row for row in misfits if row.count('"') % 2 and "\n" in row.strip()), None):
            raise InputError(f"A quotation mark is never closed in the row {unclosed!r:.60}. Remove it.")
        if len(misfits) > max(3, cells.num_rows // 10):
            raise InputError(
                f"{len(misfits):,} rows do not have the header's {len(layout.names)} fields, such as "
                f"{min(misfits)!r:.80}. Quote cells that hold the separator, and keep one table in a file."
            )
        self.ledger.rows += len(misfits)
        if misfits:
            self.ledger.leave_out(len(misfits), f"having too few or too many fields ({min(misfits)!r:.40})")
        return cells

    def _without_furniture(self, cells: pa.Table, layout: TextShape) -> pa.Table:
        """Without empty rows, comments, repeats of the header and a closing row of totals."""
        furniture = []
        if min(column.null_count for column in cells.columns):
            furniture.append(reduce(pc.and_, (column.is_null() for column in cells.columns)))
        if not is_numeric(first := cells.column(0)):
            furniture.append(pc.fill_null(pc.starts_with(first, "#"), False))
        named = next((name for name in layout.names if not is_unnamed(name)), layout.names[0])
        if not is_numeric(cells[named]):
            furniture.append(pc.is_in(cells[named], pa.array([named, f"\ufeff{named}"])))
        if furniture and pc.any(unwanted := reduce(pc.or_, furniture)).as_py():
            cells = cells.filter(pc.invert(unwanted))
        self.ledger.rows += cells.num_rows
        if cells.num_rows and _SUMMARY.fullmatch(str(cells.column(0)[-1].as_py())):
            self.ledger.leave_out(1, "summing up the others")
            return cells[:-1]
        return cells

    def _typed(self, name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if self._is_text(name):
            return tidy(column.cast(pa.string()))
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return column.cast(pa.int64())
        if is_numeric(column) or pa.types.is_boolean(column.type):
            return column.cast(pa.float64(), safe=False)
        if pa.types.is_timestamp(column.type):
            return column
        if pa.types.is_duration(column.type):
            self.units[name] = column.type.unit
            return column.cast(pa.int64())
        cells, unit = split_unit(column.cast(pa.string()).combine_chunks())
        if unit:
            self.units[name] = unit
        numbers = parse_numbers(cells, name, self._decimal, self.ledger)
        return tidy(cells) if numbers is None else numbers


def _ends_inside_a_number(body: bytes) -> bool:
    """Editors omit the last line end too, so its absence alone proves nothing."""
    if not body[-1:].isdigit() and not body.endswith(b"."):
        return False
    *earlier, last = map(len, re.findall(rb"(?m)(?<![\d.])[\d.]+(?=\r?$)", body[-_TAIL_BYTES:]))
    return len(earlier) >= _ROWS_TO_COMPARE and last < min(earlier) and b"\n" in body


def _plain_types(layout: TextShape, decimal: Decimal | None) -> dict[str, pa.DataType]:
    """The columns that begin as plain numbers, which Arrow converts much faster as it reads."""
    types = {}
    for name, cells in zip(layout.names, zip(*layout.sample, strict=True), strict=False):
        if (joined := "".join(cells)).isdigit():
            types[name] = pa.int64()
        elif decimal != "comma" and re.fullmatch(r"[-+\d.eE]+", joined):
            types[name] = pa.float64()
    return types


def _parse(body: bytes, layout: TextShape, types: dict[str, pa.DataType]) -> tuple[pa.Table, list[str]]:
    """The rows, as text but for `types`, and the lines that have another number of fields."""
    misfits = []

    def set_aside(row: csv.InvalidRow) -> str:
        if row.text.strip(" \t,;|\x1a") and not _RULE.fullmatch(row.text) and not row.text.startswith("#"):
            misfits.append(row.text)
        return "skip"

    quoted = b'"' in body
    # A quoted cell may hold line ends, so text with quotes cannot be shared out among threads.
    block_size = len(body) + 1 if quoted else text.MAX_LINE_BYTES
    cells = csv.read_csv(
        pa.BufferReader(body),
        csv.ReadOptions(column_names=layout.names, block_size=block_size),
        csv.ParseOptions(
            delimiter=layout.separator or "\t", newlines_in_values=quoted, invalid_row_handler=set_aside
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(layout.names, pa.string()) | types,
            null_values=MISSING,
            strings_can_be_null=True,
        ),
    )
    return cells, misfits


def _find_layout(lines: list[str]) -> TextShape:
    """The reading of a file's first lines under which most cells fall below a header."""
    layouts = [layout for candidate in _candidates(lines) if (layout := _fit(lines, *candidate))]
    if not layouts:
        raise NotATrace(
            "Found no perf or turbostat output, and no table: a line of column names above rows with as many "
            "fields. Decimal commas need quotes or another separator."
        )
    # Spaces also occur inside cells, so they are the separator only if nothing else gives two columns.
    best = max(layouts, key=lambda it: (len(it.names) > 1, bool(it.separator), len(it.sample), len(it.names)))
    if len(best.names) > MAX_COLUMNS:
        raise InputError(f"The table has {len(best.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return best


def _candidates(lines: list[str]) -> Iterator[tuple[str | None, Split, Split]]:
    """Separators, each with how it splits a header and a row."""
    for separator in "\t;|,":
        if any(separator in line for line in lines):
            split = partial(_split_quoted, separator)
            yield separator, split, split
    if rule := next((line for line in lines if re.fullmatch(r"-+( +-+)+ *", line)), None):
        fixed = partial(_slice, [match.start() for match in re.finditer("-+", rule)])
        yield None, fixed, fixed
    yield None, _split_wide, _split_wide
    yield None, _split_wide, str.split
    yield None, lambda line: line.lstrip("# ").split(), str.split


def _split_quoted(separator: str, line: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    return next(reader([line], delimiter=separator, skipinitialspace=True))


def _split_wide(line: str) -> list[str]:
    return re.split(r"\s{2,}|\t", line.strip())


def _slice(starts: list[int], line: str) -> list[str]:
    return [line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _fit(lines: list[str], separator: str | None, split_header: Split, split: Split) -> TextShape | None:
    """Lines are kept by their number."""
    filled = {n: line for n, line in enumerate(lines) if line.strip(" \t,;|") and not _RULE.fullmatch(line)}
    rows = {n: split(line) for n, line in filled.items() if not line.startswith("#")}
    widths = Counter(len(row) for row in rows.values() if any(_VALUE.fullmatch(c.strip()) for c in row))
    if not widths:
        return None
    width = max(widths, key=lambda width: (widths[width], width))
    body = {n: row for n, row in rows.items() if len(row) == width}
    sure_row = list(body)[min(len(body) - 1, _MOST_HEADER_LINES)]

    # A separator may end the header or the rows without ending the other.
    ends_empty = not any(row[-1].strip() for n, row in body.items() if n >= sure_row)
    above = {n: split_header(line) for n, line in filled.items() if n < sure_row}
    headers = {
        n: [*cells, ""][:width]
        for n, cells in above.items()
        if len(cells) >= width - ends_empty and not "".join(cells[width:]).strip()
    }
    top = max(headers, key=lambda n: _words(headers[n]), default=None)
    words_in_a_row = min(_words(row) for n, row in body.items() if sure_row - 3 < n <= sure_row and n != top)
    if top is None or _words(headers[top]) <= words_in_a_row:
        return None
    header, units, last = _header_and_units(headers, top, [n for n in filled if n > top])
    if any(re.fullmatch(r"\s*\d+\.\d+", cell) for cell in header):
        return None

    names = _distinct([cell.strip().lstrip("#").strip() for cell in header])
    sample = [row for n, row in body.items() if n > last]
    most_rows_fit = 2 * len(sample) >= sum(n > last for n in rows)
    is_prose = width == 1 and (words_in_a_row or re.search("[,;|]", names[0]))
    if is_prose or not most_rows_fit:
        return None
    return TextShape(names, dict(zip(names, units, strict=False)), last + 1, separator, split, sample)


def _header_and_units(
    headers: dict[int, list[str]], top: int, lines_below: list[int]
) -> tuple[list[str], list[str], int]:
    """The names, any units under them, and the last line of either."""
    for below in lines_below:
        cells = [cell.strip("# ()[]") for cell in headers.get(below, ())]
        if _are_units(cells):
            return headers[top], cells, below
        if _words(cells) < _words(headers[top]):
            break
        top = below  # what seemed the header names groups of columns
    return headers[top], [], top


def _are_units(cells: list[str]) -> bool:
    has_value = any(re.match(r"[-+.]?\d", cell) and cell not in ("1", "1/s") for cell in cells)
    has_name = any(cell.lower() in ("time", "timestamp") for cell in cells)  # as in `time,watts`
    return not has_value and not has_name and any(map(is_unit, cells))


def _words(cells: list[str]) -> int:
    return sum(not _VALUE.fullmatch(cell) for cell in {cell.strip() for cell in cells})


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for position, name in enumerate(names, 1):
        seen[name] += 1
        repeated = f"{name} ({seen[name]})" if seen[name] > 1 else name
        distinct.append(repeated if name else f"unnamed {position}")
    return distinct
