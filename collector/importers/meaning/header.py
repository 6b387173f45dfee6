"""A table's columns, found by what people call them."""

import re

import numpy as np
import pyarrow as pa

from collector.arrays import Array
from collector.errors import InputError, unknown
from collector.importers.cells.dates import DATE_UNITS
from collector.importers.cells.numbers import as_array, is_numeric
from collector.importers.cells.text import NotATrace
from collector.importers.cells.units import UNITS, Quantity, parse_unit, stated_unit
from collector.importers.meaning.quantities import quantity_of, unit_in, words
from collector.importers.options import NONE

_ROWS_FOR_STEPS = 100_000
_TRAILING_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]$|/\w+$")


def _letters(name: str) -> str:
    return words(name).replace(" ", "")


def _among(names: list[str], name: str) -> str | None:
    if name in names:
        return name
    for spellings in (names, [_TRAILING_UNIT.sub("", it) for it in names]):
        matches = [n for n, it in enumerate(spellings) if _letters(it) == _letters(name)]
        if len(matches) == 1:
            return names[matches[0]]
    return None


class Header:
    """The columns, with the first rows to tell them apart by."""

    def __init__(
        self, rows: pa.Table, units: dict[str, str], families: dict[str, list[str]] | None = None
    ) -> None:
        self.rows = rows
        self.names: list[str] = rows.column_names
        self.stated = units
        self.families = families or {}  # a name -> the columns that it has become, one for each device
        self.units = {name: parse_unit(units.get(name, "")) or unit_in(name) for name in self.names}
        self.numeric = [name for name in self.names if is_numeric(rows[name])]

    def quantity(self, name: str) -> Quantity | None:
        return quantity_of(name, self.units[name])

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its case, punctuation and unit."""
        return None if "*" in name and name not in self.names else _among(self.names, name)

    def several(self, name: str) -> list[str]:
        """The columns of a family, or those that fit a name with `*` in it."""
        if "*" in name:
            pattern = ".*".join(map(re.escape, name.split("*")))
            return [it for it in self.names if re.fullmatch(pattern, it, re.IGNORECASE)]
        return self.families.get(_among(list(self.families), name) or "", [])

    def has(self, spec: str) -> bool:
        """Whether there is a column for `NAME` or `NAME:UNIT`."""
        return bool(self.find(spec) or self.find(spec.rpartition(":")[0]))

    def resolve(self, spec: str) -> tuple[str, str | None]:
        """The column and the unit of `NAME` or `NAME:UNIT`."""
        name, _, unit = spec.rpartition(":")
        is_unit = stated_unit(unit) or unit in DATE_UNITS
        before_unit = self.find(name) if name and spec not in self.names else None
        if before_unit and not is_unit:
            raise unknown("unit", unit, [*{it.symbol for it in UNITS.values()}, *DATE_UNITS])
        column = before_unit or self.find(spec)
        if not column:
            raise NotATrace(str(unknown("column", name if name and is_unit else spec, self.names)))
        if f"{column} (2)" in self.names:
            raise InputError(f"Two columns are called {column!r}. Rename one.")
        return column, unit if before_unit else None

    def label(self, spec: str | None, pattern: str) -> str | None:
        """The column that the user named, or else the first whose words match."""
        if spec:
            return None if spec == NONE else self.resolve(spec)[0]
        return next((name for name in self.names if re.fullmatch(pattern, words(name))), None)

    def median(self, name: str) -> float:
        values = np.abs(as_array(self.rows[name][:_ROWS_FOR_STEPS]))
        return float(np.median(values[values > 0])) if (values > 0).any() else 0

    def steps(self, name: str, *keys: str | None) -> Array:
        """The changes in a column from each row to the next that has the same `keys`."""
        labels = [key for key in dict.fromkeys(keys) if key and key != name]
        rows = self.rows.select([name, *labels])[:_ROWS_FOR_STEPS]
        if labels:
            rows = rows.sort_by([(key, "ascending") for key in labels])
        steps: Array = np.diff(as_array(rows[name]))
        for key in labels:
            cells = rows[key].to_numpy(zero_copy_only=False)
            steps = np.where(cells[1:] == cells[:-1], steps, np.nan)
        return steps[~np.isnan(steps)]
