"""Tables of counters and power, with a row per interval or per interval and core."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array
from collector.columns import FREQUENCY, VOLTAGE
from collector.dataset.schema import Column, Run, Sensor
from collector.errors import InputError
from collector.importers.cells.dates import NO_TIME, Stamps, parse_stamps
from collector.importers.cells.delimited import TableFile
from collector.importers.cells.numbers import as_array, is_numeric
from collector.importers.ledger import Ledger
from collector.importers.meaning import quantities
from collector.importers.meaning.columns import describe_columns, energy_is_cumulative
from collector.importers.meaning.header import Header
from collector.importers.meaning.roles import Clock, Measure, assign_roles, is_label
from collector.importers.options import ImportOptions
from collector.importers.timing.timeline import lay_out, usual_step
from collector.importers.timing.trace import Counters, Power, Trace, column_name
from collector.units import MAX_CPUS, SECOND_NS

MAX_RUNS = 20_000
_LONGEST_ROW_NS = 2**60
_MOST_JITTER, _MOST_OVERLAP = 0.02, 0.1  # as shares of a row's length


@dataclass
class _Placing:
    """For each row of a piece, its interval and the row before it in its series."""

    start_ns: Array
    end_ns: Array
    stretch: Array  # -1 for a row that is not stored
    previous: Array  # -1 for the first
    nominal: bool = False


def read_traces(path: Path, mapping: ImportOptions, ledger: Ledger) -> Iterator[Trace]:
    file = TableFile(path, mapping.decimal, ledger, is_text=lambda name: is_label(name, mapping))
    pieces = file.pieces()
    piece = next(pieces, None)
    if piece is None:
        raise InputError("The table has no rows.")
    importer = _Importer(Header(piece, file.units), mapping, ledger)
    for following in chain(pieces, [None]):
        yield from importer.traces(piece, is_last=following is None)
        piece = following


def _codes(piece: pa.Table, *names: str | None) -> Array:
    """One number for each combination of values in these columns, in order of appearance."""
    codes = np.zeros(piece.num_rows, np.int64)
    for name in filter(None, names):
        cells = piece[name].combine_chunks()
        cells = pc.utf8_lower(cells) if pa.types.is_string(cells.type) else cells  # FFT is fft
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
    return codes


def _groups(rows: Array, *keys: Array) -> list[Array]:
    """`rows` divided by their keys, each group in its original order."""
    rows = rows[np.lexsort([key[rows] for key in reversed(keys)])]
    changes = np.logical_or.reduce([np.diff(key[rows]) != 0 for key in keys])
    return np.split(rows, np.flatnonzero(changes) + 1) if len(rows) else []


def _join_up(placing: _Placing) -> None:
    """Stated lengths disagree a little with the stamps, and tables would be null wherever they do."""
    rows = np.flatnonzero((placing.previous >= 0) & (placing.stretch >= 0))
    previous_end, start = placing.end_ns[placing.previous[rows]], placing.start_ns[rows]
    gap = (start - previous_end) / (placing.end_ns[rows] - start)
    if 2 * (gap < -_MOST_OVERLAP).sum() > len(rows):
        raise InputError(
            "Rows last longer than the time from one to the next. Check the unit of their length, "
            "or use `time='none'` if they ran side by side."
        )
    placing.start_ns[rows] = np.where(gap < _MOST_JITTER, previous_end, start)


class _Importer:
    """Turns the pieces of one table into runs. What the columns mean is settled on the first piece."""

    def __init__(self, header: Header, mapping: ImportOptions, ledger: Ledger) -> None:
        self.mapping, self.ledger = mapping, ledger
        self.roles = roles = assign_roles(header, mapping, ledger)
        self.columns, counts = describe_columns(header, roles, mapping, ledger)
        self.totals = {name for name, it in self.columns.items() if counts == "totals" and it.kind == "delta"}
        if roles.power and energy_is_cumulative(header, roles, mapping.counts):
            ledger.note(f"{roles.power.name!r} was read as a running total.")
            self.totals.add(roles.power.name)
        if not self.columns and not roles.power:
            raise InputError("The table has no column of numbers to import.")
        self._amount = self._busiest_column(header)
        self._carried = header.rows.schema.empty_table()
        self._stored_already = 0  # of the carried rows, which are there for the next to start from
        self._rows_before = 0

    def _busiest_column(self, header: Header) -> str | None:
        """The amount per row that best shows how long the row lasted."""
        if self.roles.power and self.roles.power.unit.quantity == "energy":
            return self.roles.power.name
        deltas = [name for name, column in self.columns.items() if column.kind == "delta"]
        first_rows = Header(header.rows.select(deltas)[:1000], {})
        return max(deltas, key=first_rows.median, default=None)

    def traces(self, piece: pa.Table, *, is_last: bool) -> Iterator[Trace]:
        roles = self.roles
        if self._carried.num_rows:
            piece = pa.concat_tables([self._carried, piece], promote_options="permissive")
        stamps = self._stamps(piece, roles.time, roles.time.name) if roles.time else None
        rows = np.arange(piece.num_rows)
        held = rows[:0]
        if stamps:
            usable = stamps.ns != NO_TIME
            self.ledger.leave_out((~usable).sum(), "having no readable time")
            rows = rows[usable]
            if roles.core and not is_last:  # the last epoch's other cores may be in the next piece
                earlier = np.flatnonzero(stamps.ns[rows] != stamps.ns[rows[-1]])
                cut = earlier[-1] + 1 if len(earlier) else len(rows)
                rows, held = rows[:cut], rows[cut:]
        series = self._series(piece, rows, stamps)
        placing = self._place(piece, series, stamps)
        placing.stretch[: self._stored_already] = -1
        values = self._values(piece, placing)
        stored = np.flatnonzero(placing.stretch >= 0)
        runs = _groups(stored, _codes(piece, roles.host, roles.workload), placing.stretch)
        if len(runs) > MAX_RUNS:
            raise InputError(
                f"The table would become {len(runs):,} runs, and the limit is {MAX_RUNS:,}. "
                "Check `workload=`, or use `time='none'` if the rows do not follow each other in time."
            )
        for members in runs:
            yield self._trace(piece, members, values, placing, stamps)
        latest = np.array([members[-1] for members in series if stamps or self.totals], np.int64)
        self._carried, self._stored_already = piece.take(np.append(np.sort(latest), held)), len(latest)
        self._rows_before += piece.num_rows - self._carried.num_rows

    def _stamps(self, piece: pa.Table, clock: Clock, name: str) -> Stamps:
        cells = piece[name].combine_chunks()
        if clock.date:
            dates = piece[clock.date].combine_chunks().cast(pa.string())
            cells = pc.binary_join_element_wise(dates, cells.cast(pa.string()), " ")
        stamps = parse_stamps(cells, name, clock.unit, self.mapping.timezone)
        if stamps.doubt:
            self.ledger.note(f"The intervals are known, but not the date. {stamps.doubt}")
        if (stamps.ns == NO_TIME).mean() > 0.5:
            raise InputError(f"Most rows have no time in column {name!r}. Choose another with `time=`.")
        return stamps

    def _series(self, piece: pa.Table, rows: Array, stamps: Stamps | None) -> list[Array]:
        """The rows of each host and core; of each workload too, unless they took turns on one clock."""
        series = _groups(rows, _codes(piece, self.roles.host, self.roles.core))
        if stamps and all((np.diff(stamps.ns[members]) > 0).all() for members in series):
            return series
        return _groups(rows, _codes(piece, self.roles.host, self.roles.core, self.roles.workload))

    def _place(self, piece: pa.Table, series: list[Array], stamps: Stamps | None) -> _Placing:
        placing = _Placing(*np.full((4, piece.num_rows), -1))
        step = usual_step(stamps.ns[stamps.ns != NO_TIME]) if stamps else 0
        lengths = self._lengths(piece, stamps)
        amounts = self._numbers(piece, self._amount) if self._amount else None
        if stamps and not step and lengths is None:
            raise InputError(
                "The time never changes, so the length of a row is unknown. Choose another column with "
                "`time=`, give the length with `duration=`, or use `time='none'`."
            )
        if stamps:
            self._check_one_row_per_stamp(piece, series[0], stamps)
        for members in series:
            stretch = np.zeros(len(members), np.int64)
            if stamps:
                own = None if amounts is None else amounts[members]
                line = lay_out(
                    stamps.ns[members], step or 1, self.ledger, totals=bool(self.totals), amounts=own
                )
                members, stretch = members[line.rows], line.stretch
                placing.start_ns[members], placing.end_ns[members] = line.start_ns, line.end_ns
                placing.nominal |= line.nominal
            placing.stretch[members] = stretch
            placing.previous[members[1:]] = np.where(np.diff(stretch) == 0, members[:-1], -1)
        if self.totals:
            self._drop(placing, placing.previous < 0, "being the first reading of running totals")
        if lengths is not None:
            has_length = (lengths > 0) & (lengths < _LONGEST_ROW_NS)
            self._drop(placing, ~has_length, "having no duration")
            placing.start_ns = placing.end_ns - np.where(has_length, lengths, 1).astype(np.int64)
            if stamps:
                _join_up(placing)
        return placing

    def _lengths(self, piece: pa.Table, stamps: Stamps | None) -> Array | None:
        """How long each row lasted, if the table says."""
        clock, duration = self.roles.time, self.roles.duration
        if duration:
            return np.rint(self._numbers(piece, duration.name) * duration.unit.scale)
        if not (stamps and clock and clock.start):
            return None
        if stamps.doubt:
            raise InputError(stamps.doubt)
        starts = self._stamps(piece, clock, clock.start).ns
        return np.where(starts == NO_TIME, 0, stamps.ns - starts)

    def _check_one_row_per_stamp(self, piece: pa.Table, rows: Array, stamps: Stamps) -> None:
        """Rows that share their times may be of different sockets or servers, and not a fast logger's."""
        repeats = np.diff(stamps.ns[rows]) == 0
        if repeats.sum() < 0.4 * len(rows):
            return
        for name in piece.column_names:
            is_name = quantities.is_identifier(name) or not is_numeric(piece[name])
            if is_name and name not in self.roles.names:
                codes = _codes(piece, name)[rows]
                if np.diff(codes)[repeats].all() and 3 * len(np.unique(codes)) <= len(rows):
                    raise InputError(
                        f"Each time has a row for every {name!r}. If those are CPUs, add `core={name!r}`; "
                        f"if each has its own power, add `host={name!r}`."
                    )

    def _drop(self, placing: _Placing, which: Array, reason: str) -> None:
        self.ledger.leave_out((which & (placing.stretch >= 0))[self._stored_already :].sum(), reason)
        placing.stretch[which] = -1

    def _numbers(self, piece: pa.Table, name: str) -> Array:
        if not is_numeric(piece[name]):
            raise InputError(
                f"Column {name!r} begins with numbers and goes on with text. Split the file there."
            )
        return as_array(piece[name])

    def _values(self, piece: pa.Table, placing: _Placing) -> dict[str, Array]:
        """Every column to store: totals as differences, and measures in standard units."""
        roles = self.roles
        measures = [it for it in (roles.power, roles.frequency, roles.voltage) if it]
        values = {name: self._numbers(piece, name) for name in [*self.columns, *(it.name for it in measures)]}
        for name in self.totals:
            change = values[name] - values[name][placing.previous]
            fell = (change < 0) & (placing.stretch >= 0)
            self.ledger.count(fell.sum(), "Counts that are missing because their total wrapped or was reset")
            values[name] = np.where(fell, np.nan, change) if fell.any() else change
        for measure in measures:
            values[measure.name] = values[measure.name] * measure.unit.scale
        if roles.power:
            power = values[roles.power.name]
            unusable = ~(power >= 0) & (placing.stretch >= 0)
            self.ledger.count(unusable.sum(), "Rows whose power is missing or negative")
            power[power < 0] = np.nan
        return values

    def _trace(
        self, piece: pa.Table, rows: Array, values: dict[str, Array], placing: _Placing, stamps: Stamps | None
    ) -> Trace:
        roles = self.roles
        workload, host = (
            piece[name][rows[0]].cast(pa.string()).as_py() if name else None
            for name in (roles.workload, roles.host)
        )
        run = Run(run_id="", source="table", workload=workload, host=host)
        trace = Trace(run, dated=bool(stamps and stamps.dated), labelled=bool(roles.workload))
        if stamps:
            rows = rows[np.argsort(placing.end_ns[rows], kind="stable")]
            run.time = "nominal" if placing.nominal else "measured"
            trace.origin_ns = int(placing.start_ns[rows].min()) // 1000 * 1000
            keys = {
                "start_ns": placing.start_ns[rows] - trace.origin_ns,
                "end_ns": placing.end_ns[rows] - trace.origin_ns,
            }
        else:
            run.time, keys = "none", {"row": rows + self._rows_before}
        keys["index"] = self._cores(piece, rows)
        seconds = None
        if roles.duration and not stamps:  # then an amount means something only beside its row's length
            seconds = (placing.end_ns - placing.start_ns)[rows] / SECOND_NS
        chosen = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows  # a slice saves a copy
        values = {name: it[chosen] for name, it in values.items()}
        if counters := self._counters(keys, values, seconds):
            trace.counters["table"] = counters
            instructions = (name for name in counters.columns if name.lower().startswith("inst"))
            run.activity = next(instructions, None) if roles.scope == "cpu" else None
        if roles.power:
            power = self._power(roles.power, keys, values[roles.power.name], seconds)
            trace.sensors["table"] = Sensor(primary=True, source=roles.power.name), [power]
        return trace

    def _cores(self, piece: pa.Table, rows: Array) -> Array:
        if not self.roles.core:
            return np.zeros(len(rows), np.int32)
        cores = self._numbers(piece, self.roles.core)[rows]
        if not ((cores >= 0) & (cores < MAX_CPUS)).all():
            raise InputError(
                f"Every row needs a number from 0 to {MAX_CPUS - 1} in column {self.roles.core!r}."
            )
        return cores.astype(np.int32)

    def _counters(
        self, keys: dict[str, Array], values: dict[str, Array], seconds: Array | None
    ) -> Counters | None:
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
        return Counters(keys=keys, values=stored, columns=columns, scope=roles.scope) if columns else None

    def _power(
        self, measure: Measure, keys: dict[str, Array], readings: Array, seconds: Array | None
    ) -> Power:
        is_energy = measure.unit.quantity == "energy"
        if is_energy and seconds is not None:
            is_energy, readings = False, readings / seconds
        domain = self.mapping.domain or quantities.domain_of(measure.name)
        scope = self.roles.scope
        if scope == "cpu" and domain in ("core", "cores"):
            domain = "core"
        elif scope == "cpu" or (scope == "socket" and domain in ("node", "platform")):
            own_domain = "core" if scope == "cpu" else "package"
            if (rows := _one_per_stamp(keys["end_ns"], readings)) is not None:
                keys = {key: it[rows] for key, it in keys.items()} | {"index": np.zeros(len(rows), np.int32)}
                readings = readings[rows]
            elif domain == "node" and not self.mapping.domain:
                domain = own_domain
            else:
                raise InputError(
                    f"{measure.name!r} looks like {domain} power, but differs between rows of one time. "
                    f"If each {own_domain} has its own power, add `domain={own_domain!r}`."
                )
        values = {"energy_j" if is_energy else "power_w": readings}
        return Power(keys=keys, values=values, domain=domain, part=quantities.part_of(measure.name))


def _one_per_stamp(stamps: Array, readings: Array) -> Array | None:
    """A row for each stamp, if every core's row repeats the same reading or leaves it empty."""
    firsts = np.flatnonzero(np.append(True, np.diff(stamps) != 0))
    if (np.fmin.reduceat(readings, firsts) < np.fmax.reduceat(readings, firsts)).any():
        return None
    return np.lexsort([np.isnan(readings), stamps])[firsts]
