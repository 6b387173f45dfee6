"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array
from collector.errors import InputError
from collector.importers.cells.units import parse_unit
from collector.importers.ledger import Ledger
from collector.importers.options import Decimal

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "-", "--", "?"]
MISSING += ["<not counted>", "<not supported>"]

_PROBE_CELLS = 200
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPING_SPACE = "(\\d)[ '’_](\\d{3})"


def _proof(mark: str, other: str) -> re.Pattern[str]:
    """Matches the numbers that make sense only if `mark` is the decimal mark."""
    decimals = rf"\d*{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d+|\d+{mark}\d+[eE][-+]?\d+"
    grouped = rf"\d{{1,3}}({other}\d{{2,3}})*{other}\d{{3}}({mark}\d+|{other}\d{{3}})"
    return re.compile(rf"[-+−]?({decimals}|{grouped})[%a-zA-Z]{{0,3}}")


_PROOFS: dict[Decimal, re.Pattern[str]] = {"point": _proof(r"\.", ","), "comma": _proof(",", r"\.")}


def decimal_mark(cells: Iterable[str]) -> Decimal | None:
    """The decimal mark, if the cells leave no doubt."""
    marked = [re.sub(r"[\s'’]", "", cell) for cell in cells if "," in cell or "." in cell]
    proven = [mark for mark, proof in _PROOFS.items() if any(map(proof.fullmatch, marked))]
    return proven[0] if len(proven) == 1 else None


def parse_numbers(cells: pa.Array, name: str, decimal: Decimal | None, ledger: Ledger) -> pa.Array | None:
    """A text column as integers or floats, or None if it holds something else."""
    if decimal != "comma" and (plain := _cast(cells)) is not None:
        return plain
    cells = tidy(cells)
    probe = cells.drop_null()[:_PROBE_CELLS].to_pylist()
    if probe and not any(re.match(r"[-+−]?[.,]?\d[^:/-]*([eE]-\d+)?$", cell) for cell in probe):
        return None
    decimal = decimal_mark(probe) or decimal
    bare = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+|\s*%$", "")
    for _ in range(2):  # matches cannot overlap, so one pass leaves every other gap
        bare = pc.replace_substring_regex(bare, _GROUPING_SPACE, r"\1\2")
    group = r"\." if decimal == "comma" else ","
    in_groups = rf"^-?[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}([.,]\d*)?$"
    grouped = pc.match_substring_regex(bare, in_groups)
    if decimal is None and pc.any(grouped).as_py():
        raise InputError(
            f"In column {name!r}, the comma of {cells.filter(grouped)[0].as_py()!r} could mark decimals or "
            "thousands. Add `decimal='comma'` or `decimal='point'`."
        )
    bare = pc.if_else(grouped, pc.replace_substring(bare, group[-1], ""), bare)
    if decimal == "comma":
        bare = pc.replace_substring(bare, ",", ".")
    valid = pc.match_substring_regex(bare, _NUMBER)
    others = cells.filter(pc.invert(valid))
    if 2 * len(others) > len(cells) - cells.null_count:
        return None
    if len(others):
        example = f"{others[0].as_py()!r:.40}"
        ledger.count(len(others), f"Cells of {name!r} that are missing, not being numbers ({example})")
    return _cast(pc.if_else(valid, bare, None))


def split_unit(cells: pa.Array) -> tuple[pa.Array, str | None]:
    """Cells such as `95.5 W` without their unit, if all of them have the same."""
    first = next(filter(None, cells[:5].to_pylist()), "")
    match = re.fullmatch(r"\s*[\d.,]+\s*([^\d\s]+)\s*", first)
    if match and parse_unit(match[1]):
        bare = pc.replace_substring_regex(cells, rf"(\d)\s*{match[1]}\s*$", r"\1")
        if not pc.any(pc.match_substring_regex(bare, r"\d\s*\pL+\s*$")).as_py():
            return bare, match[1]
    return cells, None


def tidy(cells: pa.Array) -> pa.Array:
    """Without padding, and null where a cell says that it is missing."""
    cells = pc.utf8_trim(pc.utf8_normalize(cells, "NFKC"), ' \t"')
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _cast(cells: pa.Array) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64()):
        try:
            cells[:_PROBE_CELLS].cast(kind)  # a cast that fails on every cell is slow
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def as_array(column: pa.Array) -> Array:
    """Integers stay exact unless some are missing; what is missing or infinite is NaN."""
    values: Array = column.to_numpy(zero_copy_only=False)
    is_infinite = values.dtype.kind == "f" and np.isinf(values).any()
    return np.where(np.isinf(values), np.nan, values) if is_infinite else values


def numbers_of(piece: pa.Table, name: str) -> Array:
    """A column that held numbers in the table's first piece."""
    if not is_numeric(piece[name]):
        raise InputError(f"Column {name!r} begins with numbers and goes on with text. Split the file there.")
    return as_array(piece[name])
