"""Tables of counters and power, with a row per interval or per interval and core."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from collector.arrays import Array
from collector.columns import FREQUENCY, VOLTAGE
from collector.dataset.rows import Rows
from collector.dataset.schema import Column, Run, Sensor, Stream
from collector.errors import InputError
from collector.importers.cells.delimited import TableFile
from collector.importers.cells.numbers import numbers_of
from collector.importers.ledger import Ledger
from collector.importers.meaning import quantities
from collector.importers.meaning.columns import describe_columns, energy_is_cumulative
from collector.importers.meaning.header import Header
from collector.importers.meaning.roles import Measure, assign_roles, is_label
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.placing import Placer, Placing
from collector.importers.timing.trace import Trace, column_name
from collector.units import MAX_CPUS, SECOND_NS

NAME = "table"


def recognises(path: Path, head: bytes) -> bool:
    """Much else looks like a table, so this claims nothing, and gets the files that no format claims."""
    return False


def read(
    path: Path, options: ImportOptions, ledger: Ledger, *, likely_time: str | None = None
) -> Iterator[Trace]:
    """`likely_time` is taken for the time, if the table has such a column."""
    file = TableFile(path, options.decimal, ledger, is_text=lambda name: is_label(name, options))
    pieces = file.pieces()
    piece = next(pieces)
    if likely_time and Header(piece, {}).has(likely_time):
        options = replace(options, time=likely_time)
    if options.meter:
        options = replace(options, power=NONE)
    importer = _TableImporter(Header(piece, file.units), options, ledger)
    for following in chain(pieces, [None]):
        yield from importer.traces(piece, is_last=following is None)
        piece = following


class _TableImporter:
    """Turns the pieces of one table into runs. What the columns mean is settled on the first piece."""

    def __init__(self, header: Header, options: ImportOptions, ledger: Ledger) -> None:
        self.options, self.ledger = options, ledger
        self.roles = roles = assign_roles(header, options, ledger)
        self.columns, counts = describe_columns(header, roles, options, ledger)
        self.totals = {name for name, it in self.columns.items() if counts == "totals" and it.kind == "delta"}
        if roles.power and energy_is_cumulative(header, roles, options.counts):
            ledger.note(f"{roles.power.name!r} was read as a running total.")
            self.totals.add(roles.power.name)
        if not self.columns and not roles.power:
            raise InputError("The table has no column of numbers to import.")
        self._placer = Placer(
            roles, options.timezone, self._busiest_column(header), bool(self.totals), ledger
        )

    def _busiest_column(self, header: Header) -> str | None:
        """The amount per row that best shows how long the row lasted."""
        if self.roles.power and self.roles.power.unit.quantity == "energy":
            return self.roles.power.name
        deltas = [name for name, column in self.columns.items() if column.kind == "delta"]
        first_rows = Header(header.rows.select(deltas)[:1000], {})
        return max(deltas, key=first_rows.median, default=None)

    def traces(self, piece: pa.Table, *, is_last: bool) -> Iterator[Trace]:
        placing = self._placer.place(piece, is_last=is_last)
        values = self._values(placing)
        return (self._trace(placing, rows, values) for rows in placing.runs(self.roles))

    def _values(self, placing: Placing) -> dict[str, Array]:
        """Every column to store: totals as differences, and measures in standard units."""
        roles = self.roles
        measures = [it for it in (roles.power, roles.frequency, roles.voltage) if it]
        names = [*self.columns, *(it.name for it in measures)]
        values = {name: numbers_of(placing.piece, name) for name in names}
        for name in self.totals:
            change = values[name] - values[name][placing.previous]
            fell = (change < 0) & placing.stored
            self.ledger.count(fell.sum(), "Counts that are missing because their total wrapped or was reset")
            values[name] = np.where(fell, np.nan, change) if fell.any() else change
        for measure in measures:
            values[measure.name] = values[measure.name] * measure.unit.scale
        if roles.power:
            power = values[roles.power.name]
            unusable = ~(power >= 0) & placing.stored
            self.ledger.count(unusable.sum(), "Rows whose power is missing or negative")
            power[power < 0] = np.nan
        return values

    def _trace(self, placing: Placing, rows: Array, values: dict[str, Array]) -> Trace:
        roles = self.roles
        workload, host = (
            placing.piece[name][rows[0]].cast(pa.string()).as_py() if name else None
            for name in (roles.workload, roles.host)
        )
        run = Run(run_id="", source=NAME, workload=workload, host=host, time=placing.time)
        rows, origin_ns, start, end = placing.intervals(rows)
        trace = Trace(run, origin_ns, dated=placing.dated, labelled=bool(roles.workload))
        chosen = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows  # a slice saves a copy
        values = {name: it[chosen] for name, it in values.items()}
        whole = Rows(NAME, roles.scope, self._cores(placing.piece, rows), start, end, values)
        seconds = None
        if roles.duration and end is None:  # then an amount means something only beside its row's length
            seconds = (placing.end_ns - placing.start_ns)[rows] / SECOND_NS
        columns, counts = self._counters(values, seconds)
        if columns:
            trace.add(Stream(columns=columns), replace(whole, values=counts))
        if roles.scope == "cpu":
            run.activity = next((name for name in columns if name.lower().startswith("inst")), None)
        if roles.power:
            trace.add(Sensor(primary=True, source=roles.power.name), self._power(roles.power, whole, seconds))
        return trace

    def _cores(self, piece: pa.Table, rows: Array) -> Array:
        if not self.roles.core:
            return np.zeros(len(rows), np.int32)
        cores = numbers_of(piece, self.roles.core)[rows]
        if not ((cores >= 0) & (cores < MAX_CPUS)).all():
            raise InputError(
                f"Every row needs a number from 0 to {MAX_CPUS - 1} in column {self.roles.core!r}."
            )
        return cores.astype(np.int32)

    def _counters(
        self, values: dict[str, Array], seconds: Array | None
    ) -> tuple[dict[str, Column], dict[str, Array]]:
        columns, stored = {}, {}
        for name, column in self.columns.items():
            new = f"{name}_column" if name in (FREQUENCY, VOLTAGE) else column_name(name)
            columns[new], stored[new] = column, values[name]
            if seconds is not None and column.kind == "delta":
                columns[new] = column.model_copy(update={"kind": "rate", "unit": f"{column.unit}/s"})
                stored[new] = values[name] / seconds
        roles = self.roles
        for name, unit, measure in ((FREQUENCY, "MHz", roles.frequency), (VOLTAGE, "V", roles.voltage)):
            if measure:
                columns[name] = Column(kind="gauge", unit=unit, event=measure.name)
                stored[name] = values[measure.name]
        return columns, stored

    def _power(self, measure: Measure, rows: Rows, seconds: Array | None) -> Rows:
        readings = rows.values[measure.name]
        is_energy = measure.unit.quantity == "energy"
        if is_energy and seconds is not None:
            is_energy, readings = False, readings / seconds
        rows = replace(rows, values={"energy_j" if is_energy else "power_w": readings})
        domain = self.options.domain or quantities.domain_of(measure.name)
        scope = self.roles.scope
        if scope == "cpu" and domain in ("core", "cores"):
            domain = "core"
        elif scope == "cpu" or (scope == "socket" and domain in ("node", "platform")):
            own_domain = "core" if scope == "cpu" else "package"
            if (shared := _one_per_stamp(rows.stop, readings)) is not None:
                rows = replace(rows.take(shared), index=np.zeros(len(shared), np.int32))
            elif domain == "node" and not self.options.domain:
                domain = own_domain
            else:
                raise InputError(
                    f"{measure.name!r} looks like {domain} power, but differs between rows of one time. "
                    f"If each {own_domain} has its own power, add `domain={own_domain!r}`."
                )
        return replace(rows, label=f"{domain}:{quantities.part_of(measure.name)}")


def _one_per_stamp(stamps: Array, readings: Array) -> Array | None:
    """A row for each stamp, if every core's row repeats the same reading or leaves it empty."""
    firsts = np.flatnonzero(np.append(True, np.diff(stamps) != 0))
    if (np.fmin.reduceat(readings, firsts) < np.fmax.reduceat(readings, firsts)).any():
        return None
    return np.lexsort([np.isnan(readings), stamps])[firsts]
