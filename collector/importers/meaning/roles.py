"""Which column of a table plays which part, from what the user said and what the names say."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from collector.arrays import Array
from collector.dataset.schema import Scope
from collector.errors import InputError
from collector.importers.cells.dates import is_time_of_day, unix_unit
from collector.importers.cells.numbers import as_array, is_whole
from collector.importers.cells.units import UNITS, Quantity, Unit, stated_unit
from collector.importers.ledger import Ledger
from collector.importers.meaning.header import Header
from collector.importers.meaning.quantities import unit_inside, words
from collector.importers.options import NONE, ImportOptions

_WORKLOAD = r"(workload|benchmark|bench|app|application|program|job)( name)?"
_TASK = r"name|(kernel|test|task|case|function|binary|command)( name)?"
_HOST = r"(host|hostname|node|server|machine|instance|board)( (name|id))?"
_CORE = r"(core|cpu)( (id|index|no|number))?"
_SOCKET = r"(socket|package|pkg)( (id|index|no|number))?"
_EDGE = r"((t|ts|time|timestamp) )?({})(ed)?( ?(time|timestamp|date|at))?( \w?s)?"
START, END = _EDGE.format("start|begin"), _EDGE.format("end|stop|finish")
_STAMP = re.compile(r"stamp|^(ts|date|time|utc|unix ?time|epoch)\b")
_LENGTH = re.compile(r"duration|length|delta|exec|run ?time|interval|^dt\b")
_RAW_RAPL = re.compile(r"RAPL_ENERGY_[A-Z]+")  # as PowerAPI's HWPC sensor has them from perf_event

_MOST_UNLABELLED_WATTS = 20_000
_MOST_REPEATS = 5  # more rows of one benchmark would not keep rising by chance
_LONGEST_SECONDS = 1e9  # more would not fit in nanoseconds
_SPREADSHEET_DAYS = (36_000, 60_000)  # 1998 to 2064
_PACKED_DATES = (2e13, 2.1e13)  # such as 20250301143000


@dataclass(frozen=True)
class Assumed:
    """A unit that is not stated. Unless the table bears it out, `text` is a note, or else a refusal."""

    text: str
    is_doubtful: bool = False


@dataclass(frozen=True)
class PowerChoice:
    names: list[str]  # several add up
    spec: str  # what the user would call them
    unit: str | None = None
    is_total: bool | None = None


@dataclass(frozen=True)
class Measure:
    name: str
    unit: Unit
    is_stated: bool = True  # its unit
    assumed: Assumed | None = None
    is_borne_out: bool = False  # by other columns
    is_total: bool | None = None  # None: not known yet, or not energy
    wraps_at: float | None = None  # if the table says
    choice: PowerChoice | None = None

    @classmethod
    def in_seconds_unless(cls, name: str, unit: Unit | None) -> "Measure":
        if unit and unit.quantity == "time":
            return cls(name, unit)
        return cls(name, UNITS["s"], False, Assumed(f"{name!r} states no unit and was read as s."))

    @property
    def is_energy(self) -> bool:
        return self.unit.quantity == "energy"

    @property
    def names(self) -> list[str]:
        return self.choice.names if self.choice else [self.name]

    @property
    def spec(self) -> str:
        return self.choice.spec if self.choice else self.name

    @property
    def is_vouched_for(self) -> bool:
        """The user named it with its unit."""
        return bool(self.choice and self.choice.unit)


@dataclass(frozen=True)
class Clock:
    name: str  # the column that says when each row ended
    unit: str | None
    date: str | None = None  # the column with the date, if the others have only the time of day
    start: str | None = None  # the column that says when each row began
    plus: Measure | None = None  # the rows' lengths, if `name` says when they began after all
    assumed: Assumed | None = None


@dataclass(frozen=True)
class Roles:
    duration: Measure | None
    time: Clock | None
    workload: str | None
    core: str | None  # numbers the CPUs or sockets, in a table with a row for each
    host: str | None
    socket: str | None  # says which socket each CPU is on
    power: Measure | None = None
    frequency: Measure | None = None
    voltage: Measure | None = None

    @property
    def scope(self) -> Scope:
        if not self.core:
            return "machine"
        return "socket" if re.fullmatch(_SOCKET, words(self.core)) else "cpu"

    @property
    def names(self) -> set[str]:
        measures = [
            name
            for it in (self.power, self.frequency, self.voltage, self.duration)
            if it
            for name in it.names
        ]
        clock = [self.time.name, self.time.date, self.time.start] if self.time else []
        return {name for name in (*measures, *clock, self.workload, self.core, self.host) if name}


def is_label(name: str, options: ImportOptions) -> bool:
    """Names stay text even if most of them look like numbers."""
    return name in (options.workload, options.host) or bool(re.fullmatch(f"{_WORKLOAD}|{_HOST}", words(name)))


def frame_roles(header: Header, options: ImportOptions, ledger: Ledger) -> Roles:
    """The columns that say when and where, and not what was measured."""
    workload = None if options.label and not options.workload else header.label(options.workload, _WORKLOAD)
    host = header.find(options.host) if options.host else header.label(None, _HOST)
    time_spec, duration_spec = options.time, options.duration
    if time_spec and not duration_spec and _holds_lengths(header, time_spec, workload):
        ledger.note(f"{time_spec!r} was read as how long each row lasted, not as when it ended.")
        time_spec, duration_spec = None, time_spec
    duration = _measure(header, duration_spec, ("time",))
    time = _find_clock(header, time_spec, taken=duration.name if duration else None)
    if time and not duration_spec and not time.start:
        _check_not_lengths(header, time.name, workload or header.label(None, f"{_WORKLOAD}|{_TASK}"))
    core = header.label(options.core, _CORE) if options.core else _likely_core(header, time)
    if core and (time is None or not is_whole(header.rows[core])):
        raise InputError(f"A row per core needs a time column, and whole numbers in {core!r}.")
    socket = header.label(None, _SOCKET) if core else None
    is_socket = socket and socket != core and is_whole(header.rows[socket])
    return Roles(duration, time, workload, core, host, socket if is_socket else None)


def assign_roles(header: Header, power: PowerChoice | None, options: ImportOptions, ledger: Ledger) -> Roles:
    frequency = _measure(header, options.frequency or _only(header, "frequency", 10, 1e4), ("frequency",))
    voltage = _measure(header, options.voltage or _only(header, "voltage", 0.2, 3), ("voltage",))
    for measure in (frequency, voltage):
        if measure and measure.assumed:
            ledger.note(measure.assumed.text)
    target = _power(header, power) if power else None
    return replace(frame_roles(header, options, ledger), power=target, frequency=frequency, voltage=voltage)


def _power(header: Header, choice: PowerChoice) -> Measure:
    first, *others = (_in_unit(header, name, choice.unit, ("power", "energy")) for name in choice.names)
    if odd := next((it for it in others if it.unit != first.unit), None):
        raise InputError(f"{first.name!r} and {odd.name!r} have different units, and cannot be added up.")
    if choice.is_total is not None and not first.is_energy:
        raise InputError(
            f"{first.name!r} is power, so it is no total or delta. If it is energy, give its unit."
        )
    return replace(first, is_total=choice.is_total, choice=choice)


def _only(header: Header, quantity: Quantity, lowest: float, highest: float) -> str | None:
    """The one column of this quantity, if it is a processor's and not the mains'."""
    names = [name for name in header.numeric if header.quantity(name) == quantity]
    if len(names) != 1:
        return None
    unit = header.units[names[0]] or _likely_unit(header, names[0], quantity).unit
    return names[0] if lowest <= header.median(names[0]) * unit.scale <= highest else None


def _measure(header: Header, spec: str | None, kinds: tuple[Quantity, ...]) -> Measure | None:
    return None if spec is None or spec == NONE else _in_unit(header, *header.resolve(spec), kinds)


def _in_unit(header: Header, name: str, stated: str | None, kinds: tuple[Quantity, ...]) -> Measure:
    cells = header.rows[name].drop_null()
    if name not in header.numeric or not len(cells):
        found = f"text such as {cells[0].as_py()!r:.40}" if len(cells) else "nothing"
        raise InputError(f"Column {name!r} holds {found}, and {kinds[0]} must be plain numbers.")
    unit = stated_unit(stated) if stated else header.units[name]
    if not unit and not stated:
        return _likely_unit(header, name, kinds[0])
    if unit is None or unit.quantity not in kinds:
        raise InputError(
            f"Column {name!r} is in {unit.symbol if unit else stated}, which is not a unit of {kinds[0]}. "
            "Choose another column, or give its unit as NAME:UNIT."
        )
    return Measure(name, unit)


def _likely_unit(header: Header, name: str, kind: Quantity) -> Measure:
    """Processors' frequencies and voltages span less than a factor of 1,000, so size gives the unit."""
    size = header.median(name)
    if kind == "time":
        return Measure.in_seconds_unless(name, None)
    if kind == "frequency":
        symbol = "GHz" if size < 20 else "MHz" if size < 2e4 else "kHz" if size < 2e7 else "Hz"
    elif kind == "voltage":
        symbol = "V" if size < 420 else "mV" if size < 4e5 else "uV"
    elif inside := unit_inside(name):
        return Measure(name, inside)
    elif _RAW_RAPL.fullmatch(name) and "time_enabled" in header.names:
        return Measure(name, Unit("2^-32J", "energy", 2.0**-32))
    else:
        symbol = "J" if header.quantity(name) == "energy" else "W"
    assumed = Assumed(f"{name!r} states no unit and was read as {symbol}.")
    if kind == "power" and size > _MOST_UNLABELLED_WATTS:
        others = (
            "uJ, as in sysfs, mJ, J, or 2^-32J for raw counts of perf_event" if symbol == "J" else "uW or mW"
        )
        doubt = (
            f"Column {name!r} states no unit, and values near {size:.3g} are large for {symbol}. It may be "
            f"{others}. Give the unit, as in `power={name + ':u' + symbol!r}`."
        )
        assumed = Assumed(doubt, is_doubtful=True)
    return Measure(name, UNITS[symbol.lower()], is_stated=False, assumed=assumed)


def _check_not_lengths(header: Header, name: str, workload: str | None) -> None:
    """With a row for each benchmark or its repeats, times that happen to rise may be how long each took."""
    if not workload or _is_dated(header, name) or re.search(r"stamp|end|epoch", words(name)):
        return
    rows = header.rows.select([name, workload])[:1000].drop_null()
    labels = rows.column(1).to_pylist()
    sizes = Counter(labels).values()
    is_first = np.array([label != before for before, label in pairwise([None, *labels])], bool)
    if not 1 < len(sizes) == is_first.sum() or max(sizes) > _MOST_REPEATS:
        return
    # Repeats take about as long as each other, while a clock goes on at its pace.
    steps = np.diff(as_array(rows.column(0)), prepend=0)
    if steps[0] > 0 and (np.abs(steps[~is_first]) < np.abs(steps[is_first]).min() / 2).all():
        raise InputError(
            f"{name!r} could be how long each benchmark took, or when it ended. Say which with "
            f"`duration={name!r}` or `duration='none'`."
        )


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


def _find_clock(header: Header, spec: str | None, *, taken: str | None) -> Clock | None:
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
        return replace(Clock(name, unit) if unit else _clock_of_numbers(header, name), start=start)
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
        return any(re.search(r"\d:\d", cell) for cell in cells.drop_null()[:10].to_pylist())
    steps, is_stamp = header.steps(name), bool(_STAMP.search(words(name)))
    if is_stamp and _is_dated(header, name):
        return bool(steps.any())
    if _LENGTH.search(words(name)) or words(name) == "epoch":
        return False
    if is_stamp and _keeps_rising(-steps):  # the newest row is first
        return len(steps) > 3 and _is_steady(-steps)
    return _keeps_rising(steps) and (is_stamp or _is_steady(steps))


def _clock_of_numbers(header: Header, name: str) -> Clock:
    if (known := header.units[name]) and known.quantity == "time":
        return Clock(name, known.symbol)
    if _is_dated(header, name):  # their size gives their unit
        return Clock(name, None)
    steps = header.steps(name)
    steps = -steps if _keeps_rising(-steps) else steps
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    if _SPREADSHEET_DAYS[0] < header.median(name) < _SPREADSHEET_DAYS[1] and 0 < step < 0.001:
        return Clock(name, "excel", assumed=Assumed(f"{name!r} was read as a spreadsheet's dates."))
    is_count = pa.types.is_integer(header.rows[name].type)
    is_time = (header.quantity(name) == "time" and words(name) != "epoch") or re.fullmatch(END, words(name))
    if step >= 10 or (is_count and not is_time):
        doubt = (
            f"Column {name!r} states no unit, and goes up in steps of {step:g}. Give one of s, ms, us, ns or "
            f"excel, as in `time={name + ':ms'!r}`, or use `time='none'`."
        )
        if header.median(name) > _LONGEST_SECONDS:
            raise InputError(doubt)
        return Clock(name, "s", assumed=Assumed(doubt, is_doubtful=True))
    return Clock(name, "s", assumed=Assumed(f"{name!r} states no unit and was read as seconds."))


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
        if time and name and is_whole(rows[name]):
            stamps, cores = len(rows[time.name].unique()), len(rows[name].unique())
            is_only_core = cores == 1 and pa.types.is_integer(rows[name].type)
            if is_only_core or len(rows) >= stamps * max(1.5, cores / 2):
                return name
    return None
