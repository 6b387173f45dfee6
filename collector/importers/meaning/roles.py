"""Which column of a table plays which part, from what the user said and what the names say."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from collector.arrays import Array
from collector.dataset.schema import Scope
from collector.errors import InputError
from collector.importers.cells.dates import is_time_of_day, unix_unit
from collector.importers.cells.numbers import as_array
from collector.importers.cells.text import NotATrace
from collector.importers.cells.units import UNITS, Quantity, Unit, parse_unit
from collector.importers.ledger import Ledger, quoted
from collector.importers.meaning.header import Header
from collector.importers.meaning.quantities import words
from collector.importers.options import NONE, ImportOptions

_WORKLOAD = r"(workload|benchmark|bench|app|application|program|job)( name)?"
_HOST = r"(host|hostname|node|server|machine|instance|board)( (name|id))?"
_CORE = r"(core|cpu)( (id|index|no|number))?"
_SOCKET = r"(socket|package|pkg)( (id|index|no|number))?"
_EDGE = r"((t|ts|time|timestamp) )?({})(ed)?( ?(time|timestamp|date|at))?( \w?s)?"
START, END = _EDGE.format("start|begin"), _EDGE.format("end|stop|finish")
_STAMP = re.compile(r"stamp|^(ts|date|time|utc|unix ?time|epoch)\b")
_LENGTH = re.compile(r"duration|length|delta|exec|run ?time|interval|^dt\b")
_NOT_A_READING = re.compile(r"\b(factor|apparent|reactive|limit|cap|state|mode)\b")

_MOST_UNLABELLED_WATTS = 20_000
_SPREADSHEET_DAYS = (36_000, 60_000)  # 1998 to 2064
_PACKED_DATES = (2e13, 2.1e13)  # such as 20250301143000


@dataclass(frozen=True)
class Measure:
    name: str
    unit: Unit


@dataclass(frozen=True)
class Clock:
    name: str  # the column that says when each row ended
    unit: str | None
    date: str | None = None  # the column with the date, if the others have only the time of day
    start: str | None = None  # the column that says when each row began


@dataclass(frozen=True)
class Roles:
    power: Measure | None
    frequency: Measure | None
    voltage: Measure | None
    duration: Measure | None
    time: Clock | None
    workload: str | None
    core: str | None  # numbers the CPUs or sockets, in a table with a row for each
    host: str | None

    @property
    def scope(self) -> Scope:
        if not self.core:
            return "machine"
        return "socket" if re.fullmatch(_SOCKET, words(self.core)) else "cpu"

    @property
    def names(self) -> set[str]:
        measures = [it.name for it in (self.power, self.frequency, self.voltage, self.duration) if it]
        clock = [self.time.name, self.time.date, self.time.start] if self.time else []
        return {name for name in (*measures, *clock, self.workload, self.core, self.host) if name}


def is_label(name: str, options: ImportOptions) -> bool:
    """Names stay text even if most of them look like numbers."""
    return name in (options.workload, options.host) or bool(re.fullmatch(f"{_WORKLOAD}|{_HOST}", words(name)))


def assign_roles(header: Header, options: ImportOptions, ledger: Ledger) -> Roles:
    power = _measure(header, options.power or _only_power(header), ("power", "energy"), ledger)
    frequency_spec = options.frequency or _only(header, "frequency", 10, 1e4)
    frequency = _measure(header, frequency_spec, ("frequency",), ledger)
    voltage = _measure(header, options.voltage or _only(header, "voltage", 0.2, 3), ("voltage",), ledger)
    workload = None if options.label and not options.workload else header.label(options.workload, _WORKLOAD)
    host = header.find(options.host) if options.host else header.label(None, _HOST)
    time_spec, duration_spec = options.time, options.duration
    if time_spec and not duration_spec and _holds_lengths(header, time_spec, workload):
        ledger.note(f"{time_spec!r} was read as how long each row lasted, not as when it ended.")
        time_spec, duration_spec = None, time_spec
    duration = _measure(header, duration_spec, ("time",), ledger)
    time = _find_clock(header, time_spec, ledger, taken=duration.name if duration else None)
    core = header.label(options.core, _CORE) if options.core else _likely_core(header, time)
    if core and (time is None or not pa.types.is_integer(header.rows[core].type)):
        raise InputError(f"A row per core needs a time column, and whole numbers in {core!r}.")
    if power and power.unit.quantity == "energy" and not time and not duration:
        raise InputError(
            f"{power.name!r} is energy, and nothing says how long a row lasts. Add `time=` or `duration=`."
        )
    return Roles(power, frequency, voltage, duration, time, workload, core, host)


def _only_power(header: Header) -> str:
    for quantity in ("power", "energy"):
        names = [name for name in header.names if header.quantity(name) == quantity]
        names = [name for name in names if not _NOT_A_READING.search(words(name))]
        if len(names) > 1:
            raise InputError(
                f"Several columns could be the power: {quoted(names)}. Choose one with `power=`."
            )
        if names:
            return names[0]
    raise NotATrace(
        f"None of the columns ({quoted(header.names)}) looks like power. Name one with `power=`, join a "
        "meter's log with `meter=`, or import counters alone with `power='none'`."
    )


def _only(header: Header, quantity: Quantity, lowest: float, highest: float) -> str | None:
    """The one column of this quantity, if it is a processor's and not the mains'."""
    names = [name for name in header.numeric if header.quantity(name) == quantity]
    if len(names) != 1:
        return None
    unit = header.units[names[0]] or _likely_unit(header, names[0], quantity, Ledger())
    return names[0] if lowest <= header.median(names[0]) * unit.scale <= highest else None


def _measure(header: Header, spec: str | None, kinds: tuple[Quantity, ...], ledger: Ledger) -> Measure | None:
    if spec is None or spec == NONE:
        return None
    name, stated = header.resolve(spec)
    cells = header.rows[name].drop_null()
    if name not in header.numeric or not len(cells):
        found = f"text such as {cells[0].as_py()!r:.40}" if len(cells) else "nothing"
        raise InputError(f"Column {name!r} holds {found}, and {kinds[0]} must be plain numbers.")
    unit = parse_unit(stated) if stated else header.units[name]
    if not unit and not stated:
        unit = _likely_unit(header, name, kinds[0], ledger)
    if unit is None or unit.quantity not in kinds:
        raise InputError(
            f"Column {name!r} is in {unit.symbol if unit else stated}, which is not a unit of {kinds[0]}. "
            "Choose another column, or give its unit as NAME:UNIT."
        )
    return Measure(name, unit)


def _likely_unit(header: Header, name: str, kind: Quantity, ledger: Ledger) -> Unit:
    """Processors' frequencies and voltages span less than a factor of 1,000, so size gives the unit."""
    size = header.median(name)
    if kind == "frequency":
        symbol = "GHz" if size < 20 else "MHz" if size < 2e4 else "kHz" if size < 2e7 else "Hz"
    elif kind == "voltage":
        symbol = "V" if size < 420 else "mV" if size < 4e5 else "uV"
    elif kind == "time":
        symbol = "s"
    else:
        symbol = "J" if header.quantity(name) == "energy" else "W"
        units = filter(None, map(parse_unit, words(name).split()))
        inside = {unit for unit in units if unit.quantity in ("power", "energy")}
        if len(inside) == 1:
            return inside.pop()
        if size > _MOST_UNLABELLED_WATTS:
            raise InputError(
                f"Column {name!r} states no unit, and values near {size:.3g} are large for {symbol}. "
                f"Give the unit, as in `power={name + ':u' + symbol!r}`."
            )
    ledger.note(f"{name!r} states no unit and was read as {symbol}.")
    return UNITS[symbol.lower()]


def _holds_lengths(header: Header, spec: str, workload: str | None) -> bool:
    """In a table of whole benchmarks, the time is how long each took."""
    if spec == NONE or _is_dated(header, name := header.resolve(spec)[0]):
        return False
    if _LENGTH.search(words(name)):
        return not _keeps_rising(header.steps(name, workload))
    if not workload or _keeps_rising(header.steps(name)):
        return False
    steps = header.steps(name, workload)
    in_order = np.diff(np.unique(as_array(header.rows[name])))
    return not len(steps) or (bool(steps.any()) and not _keeps_rising(steps) and not _is_steady(in_order))


def _find_clock(header: Header, spec: str | None, ledger: Ledger, *, taken: str | None) -> Clock | None:
    """`taken` is a column known to be something else."""
    if spec == NONE:
        return None
    name, unit = header.resolve(spec) if spec else (_likely_clock(header, taken), None)
    start, end = header.label(None, START), header.label(None, END)
    if start and end and name in (None, start, end) and header.rows[end].null_count < len(header.rows):
        name = end
    else:
        start = None
    if name is None:
        return None
    if name in header.numeric:
        return Clock(name, unit or _unit_of_numbers(header, name, ledger), start=start)
    needs_date = is_time_of_day(header.rows[name].combine_chunks())
    return Clock(name, unit, header.label(None, "date|day") if needs_date else None, start)


def _likely_clock(header: Header, taken: str | None) -> str | None:
    """A time of day before its date, dates before other times, and anything before a count of epochs."""
    return min(
        (name for name in header.names if name != taken and _could_be_clock(header, name)),
        key=lambda name: (words(name) in ("date", "epoch"), not _is_dated(header, name)),
        default=None,
    )


def _could_be_clock(header: Header, name: str) -> bool:
    cells = header.rows[name]
    if pa.types.is_timestamp(cells.type):
        return True
    if header.quantity(name) != "time":
        return False
    if name not in header.numeric:
        return any(re.search(r"\d:\d\d", cell) for cell in cells.drop_null()[:10].to_pylist())
    steps, is_stamp = header.steps(name), bool(_STAMP.search(words(name)))
    if is_stamp and _is_dated(header, name):
        return bool(steps.any())
    if _LENGTH.search(words(name)) or words(name) == "epoch":
        return False
    return _keeps_rising(steps) and (is_stamp or _is_steady(steps))


def _unit_of_numbers(header: Header, name: str, ledger: Ledger) -> str | None:
    """None for dates, whose size gives their unit."""
    if (known := header.units[name]) and known.quantity == "time":
        return known.symbol
    if _is_dated(header, name):
        return None
    steps = header.steps(name)
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    if _SPREADSHEET_DAYS[0] < header.median(name) < _SPREADSHEET_DAYS[1] and 0 < step < 0.001:
        ledger.note(f"{name!r} was read as a spreadsheet's dates.")
        return "excel"
    is_whole = pa.types.is_integer(header.rows[name].type)
    is_time = (header.quantity(name) == "time" and words(name) != "epoch") or re.fullmatch(END, words(name))
    if step >= 10 or (is_whole and not is_time):
        raise InputError(
            f"Column {name!r} states no unit, and goes up in steps of {step:g}. Give one of s, ms, us, ns or "
            f"excel, as in `time={name + ':ms'!r}`, or use `time='none'`."
        )
    ledger.note(f"{name!r} states no unit and was read as seconds.")
    return "s"


def _is_dated(header: Header, name: str) -> bool:
    if name not in header.numeric or unix_unit(header.rows[name]):
        return True
    return _PACKED_DATES[0] < header.median(name) < _PACKED_DATES[1]


def _keeps_rising(steps: Array) -> bool:
    return bool((steps > 0).sum() > 4 * (steps < 0).sum())


def _is_steady(steps: Array) -> bool:
    low, high = np.quantile(steps[steps > 0], [0.1, 0.9])
    return bool(high < 2 * low)


def _likely_core(header: Header, time: Clock | None) -> str | None:
    """`cpu` may also be a utilisation. The numbers of cores or sockets come with each time stamp once."""
    rows = header.rows[:200_000]
    for name in (header.label(None, _CORE), header.label(None, _SOCKET)):
        if time and name and pa.types.is_integer(rows[name].type):
            stamps, cores = len(rows[time.name].unique()), len(rows[name].unique())
            if cores == 1 or len(rows) >= stamps * max(1.5, cores / 2):
                return name
    return None
