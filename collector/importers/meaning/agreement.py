"""Where a table says a thing twice, the two must agree, and their agreement settles what it leaves unsaid.

A table may give a row's length by its stamps, by a duration, and by its energy over its power. It may give
parts beside their total, and a closing row that adds up the others.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.arrays import Array
from collector.errors import InputError
from collector.importers.cells.delimited import TOTAL
from collector.importers.cells.numbers import is_numeric, numbers_of
from collector.importers.cells.units import UNITS, Unit
from collector.importers.ledger import Ledger
from collector.importers.meaning import quantities
from collector.importers.meaning.header import Header
from collector.importers.meaning.roles import START, Measure, Roles
from collector.importers.meaning.totals import Steps, Totality, totality
from collector.importers.options import ImportOptions
from collector.units import SECOND_NS

_SAMPLED = 0.1  # how far power, read now and then, may lie from the energy that was counted throughout
_ROUNDED = 0.03  # how far two figures may lie apart that differ by jitter and rounding alone
_ROWS_TO_ADD_UP, _COLUMNS_TO_ADD_UP = 1000, 8
_LENGTH = re.compile(
    r"((row|sample|epoch|total|wall|wall clock|exec|execution|run|elapsed|delta) )?"
    r"(duration|length|runtime|walltime|time|elapsed|interval|delta|dt|seconds|secs?|took|t)"
    r"( taken| elapsed)?( \w?s(ec(ond)?s?)?| min)?"
)
_RANGE = r"max (energy )?range( uj)?"
_BUSY_TIME = re.compile(r"\b(cpu|user|sys|system|idle|wait|gc|task|start|end|epoch|date)\b|stamp")
_POSSIBLE_UNITS = {
    "power": ("w", "mw", "uw", "kw"),
    "energy": ("j", "mj", "uj", "kj", "wh", "kwh", "mwh"),
    "time": ("s", "ms", "us", "ns", "min"),
}


def settle(header: Header, roles: Roles, steps: Steps, options: ImportOptions, ledger: Ledger) -> Roles:
    """The roles as the table bears them out, or a refusal that says what disagrees or stays in doubt."""
    length = None if options.duration else _length_column(header, roles, steps)
    ranges = (name for name in header.numeric if re.fullmatch(_RANGE, quantities.words(name)))
    span = next(map(header.median, ranges), None)
    if roles.power and (partner := _partner(header, roles.power)):
        roles, steps, length = _by_energy_and_power(roles, steps, length, partner, ledger)
    if (power := roles.power) and power.is_energy and power.is_total is None:
        roles = replace(
            roles, power=replace(power, is_total=_is_total(power, roles.duration or length, steps, options))
        )
    if (power := roles.power) and power.is_total and span:
        roles = replace(roles, power=replace(power, wraps_at=span))
    roles = _by_duration(roles, steps, length, ledger)
    for assumed in filter(None, (it.assumed for it in (roles.power, roles.duration, roles.time) if it)):
        if assumed.is_doubtful:
            raise InputError(assumed.text)
        ledger.note(assumed.text)
    if roles.power and roles.power.is_energy and not roles.time and not roles.duration:
        raise InputError(
            f"{roles.power.name!r} is energy, and nothing says how long a row lasts. "
            "Add `time=` or `duration=`."
        )
    return roles


def _is_total(energy: Measure, length: Measure | None, steps: Steps, options: ImportOptions) -> bool:
    """Loggers often give the energy counter as it reads, whatever they do with events."""
    verdict = max(totality(steps, name, energy.unit) for name in energy.names)
    if verdict and length and _grows_with(energy, length, steps, 0.9 if verdict == Totality.MAYBE else 0.5):
        return False
    if verdict == Totality.MAYBE and options.counts not in ("totals", "deltas"):
        raise InputError(
            f"{energy.name!r} could be a running total or the energy of each row, and nothing else in the "
            f"table tells. Say which with `power={energy.spec + ':total'!r}` or "
            f"`power={energy.spec + ':delta'!r}`."
        )
    if options.counts == "totals":
        return verdict > Totality.NO or steps.seldom_falls(energy.name)
    return verdict == Totality.YES


def _grows_with(energy: Measure, length: Measure, steps: Steps, closeness: float) -> bool:
    """The energy of a row is larger in a longer one, which a total has no cause to be."""
    joules, lengths = (numbers_of(steps.rows, it.name) for it in (energy, length))
    known = (joules > 0) & (lengths > 0)
    return bool(
        known.any() and np.log(joules[known] / lengths[known]).std() < closeness * np.log(joules[known]).std()
    )


# Parts and their total


def whole_among(header: Header, names: list[str]) -> list[str]:
    """The columns without those that are alike and add up to another of them."""
    columns = {
        name: numbers_of(header.rows[:_ROWS_TO_ADD_UP], name) * (unit.scale if unit else 1)
        for name in names
        if name in header.numeric
        for unit in [header.units[name]]
    }
    families: dict[str, list[str]] = {}
    for name in columns:
        families.setdefault(quantities.unnumbered(name), []).append(name)
    left = list(names)
    for whole in columns:
        for parts in (*families.values(), [name for name in columns if name != whole]):
            # One socket is all there is of a group that is called as the whole is.
            is_open = whole in left and whole not in parts and (len(parts) > 1 or whole in "".join(parts))
            if is_open and _adds_up([columns[name] for name in parts], columns[whole]):
                left = [name for name in left if name not in parts]
    return left


def _adds_up(parts: list[Array], whole: Array) -> bool:
    """A part that is as large as the whole is the same reading again, beside others that read nothing."""
    error = np.abs(sum(parts) - whole)
    is_known = ~np.isnan(error) & (whole > 0)
    if not is_known.any() or any(np.array_equal(part, whole, equal_nan=True) for part in parts[1:]):
        return False
    return bool((error[is_known] <= _ROUNDED / 3 * whole[is_known]).mean() > 0.9)


def without_summaries(
    piece: pa.Table, roles: Roles, total_row: Mapping[str, object], ledger: Ledger
) -> pa.Table:
    """A whole table, checked against its totals, and without the rows that sum up others."""
    if not (power := roles.power):
        return piece
    is_summary = np.zeros(len(piece), bool)
    if not roles.time:
        is_summary = _closing_sums(piece, roles.workload)
    if roles.workload and not roles.time:
        is_named = pc.match_substring_regex(piece[roles.workload].cast(pa.string()), f"(?i)^({TOTAL}):?$")
        is_summary |= pc.fill_null(is_named, False).to_numpy()
    ledger.leave_out(is_summary.sum(), "summing up the others")
    stated = re.fullmatch(r"\d+(\.\d*)?", str(total_row.get(power.name)).strip())
    if stated and power.is_energy and not power.is_total and not roles.core and not is_summary.any():
        joules = np.nansum(numbers_of(piece, power.name))
        if not np.isclose(float(stated[0]), joules, rtol=_ROUNDED):
            raise InputError(
                f"The rows of {power.name!r} add up to {joules:g}, and the row of totals says {stated[0]}. "
                "Restore any rows that are lost, or remove the totals."
            )
    return piece.filter(~is_summary) if is_summary.any() else piece


def _closing_sums(piece: pa.Table, workload: str | None) -> Array:
    """The last rows, if they hold the sums of all before them, and perhaps the means."""
    names = [name for name in piece.column_names if is_numeric(piece[name])][:_COLUMNS_TO_ADD_UP]
    cells = np.stack([numbers_of(piece, name) for name in names], axis=1).astype(np.float64)
    for rows in range(max(len(piece) - 2, 3), len(piece)):
        sums, last = np.nansum(cells[:rows], axis=0), cells[rows:]
        is_sum, is_mean = (np.isclose(last, it, rtol=_ROUNDED / 3) for it in (sums, sums / rows))
        # A row that has a name may equal the mean, or in one column the sum, by chance.
        is_unnamed = workload and not piece[workload][rows:].drop_null()
        is_sure = is_unnamed or (is_sum & (sums > 0)).sum(axis=1).max() > 1
        if is_sure and (is_sum | is_mean | np.isnan(last)).all():
            return np.arange(len(piece)) >= rows
    return np.zeros(len(piece), bool)


# Energy, power and time


@dataclass(frozen=True)
class _Reading:
    """One way to read energy, power and time, and the sums that it gives in the columns' own numbers."""

    is_total: bool
    length: Measure | None  # None: the stamps give the lengths
    counted: Array  # each row's energy
    sampled: Array  # its power times its length
    slack: float  # the energy that a coarse total may not have shown yet

    def agrees(self, scale: float) -> bool:
        """`scale` turns the sampled figures into the energy's unit."""
        counted, sampled = self.counted.sum(), self.sampled.sum() * scale
        # Readings of a varying power miss some of it, though never the most part.
        chance = min(2 * self.sampled.std() * scale * np.sqrt(len(self.sampled)), min(counted, sampled) / 4)
        return bool(abs(counted - sampled) <= _SAMPLED * sampled + chance + min(self.slack, counted))

    def distance(self, scale: float) -> float:
        return float(np.abs(self.counted - self.sampled * scale).sum() / (self.sampled.sum() * scale))


def _partner(header: Header, power: Measure) -> Measure | None:
    """The energy of the same thing as a column of power, or the power of the same as a column of energy."""
    kind = "power" if power.is_energy else "energy"
    for name in header.numeric:
        is_alike = quantities.subject(name) == quantities.subject(power.name)
        if name != power.name and is_alike and header.quantity(name) == kind:
            unit = header.units[name] or quantities.unit_inside(name)
            return Measure(name, unit or UNITS[_POSSIBLE_UNITS[kind][0]], is_stated=bool(unit))
    return None


def _readings(
    roles: Roles, steps: Steps, length: Measure | None, energy: Measure, watts: Measure
) -> Iterator[_Reading]:
    joules, power = (numbers_of(steps.rows, it.name).astype(np.float64) for it in (energy, watts))
    if np.fmin.reduce(joules) == np.fmax.reduce(joules):
        is_frozen = energy.unit.symbol.endswith("Wh") or np.fmin.reduce(power) < np.fmax.reduce(power)
        if is_frozen:
            return
    sources = [roles.duration] if roles.duration else [None] if roles.time else []
    for source, is_total in product([*sources, *filter(None, [length])], (False, True)):
        if energy.is_total not in (None, is_total):
            continue
        rows = steps.current if is_total or not source else np.arange(len(joules))
        counted = joules[rows] - joules[steps.previous] if is_total else joules[rows]
        lengths = numbers_of(steps.rows, source.name)[rows] if source else steps.seconds
        usable = (counted >= 0) & (power[rows] >= 0) & (lengths > 0)
        if not source and usable.any():  # nothing says whether counting went on in a pause
            usable &= lengths <= 1.75 * np.median(lengths)
        if (
            counted[usable].any()
            and power[rows][usable].any()
            and (not is_total or (counted >= 0).mean() > 0.4)
        ):
            counted = counted[usable]
            slack = counted[counted > 0].min() if is_total and not counted.all() else 0
            yield _Reading(is_total, source, counted, (power[rows] * lengths)[usable], slack)


def _units_of(measure: Measure) -> list[Unit]:
    possible = [] if measure.is_stated else [UNITS[it] for it in _POSSIBLE_UNITS[measure.unit.quantity]]
    return list(dict.fromkeys([measure.unit, *possible]))


def _by_energy_and_power(
    roles: Roles, steps: Steps, length: Measure | None, partner: Measure, ledger: Ledger
) -> tuple[Roles, Steps, Measure | None]:
    """Of the readings that agree, one that does so row by row, and that changes fewest assumptions."""
    power, clock = roles.power, roles.time
    assert power
    energy, watts = (power, partner) if power.is_energy else (partner, power)
    readings = list(_readings(roles, steps, length, energy, watts))
    is_open = bool(clock and clock.assumed and clock.unit == "s")
    agreeing = []
    for reading in readings:
        stamps = Measure("", UNITS["s"], is_stated=not is_open)
        measures = (energy, watts, reading.length or stamps)
        choices = list(product(*map(_units_of, measures)))
        if is_open and not reading.length and (tick := _tick(steps, reading, energy, watts)):
            choices = [(energy.unit, watts.unit, tick)]
        for units in choices:
            scale = units[1].scale * units[2].scale / SECOND_NS / units[0].scale
            changed = [unit != it.unit for unit, it in zip(units, measures, strict=True)]
            if reading.agrees(scale):
                # Of two unstated units, rather the partner's is odd than that of the column to be stored.
                distance = reading.distance(scale)
                rank = distance > _ROUNDED, sum(changed), changed[measures.index(power)], changed[2], distance
                agreeing.append((rank, reading, units))
    if not agreeing:
        if readings:
            _disagree(power, energy, watts, readings, ledger)
        return roles, steps, length

    _, reading, units = min(agreeing, key=lambda it: it[0])
    unit = units[0] if power.is_energy else units[1]
    if partner.is_stated:
        power = replace(power, unit=unit, assumed=None)
    roles = replace(roles, power=replace(power, is_total=reading.is_total if power.is_energy else None))
    if not (partner.is_stated and roles.power and roles.power.is_stated) and units[2].symbol != "s":
        return roles, steps, length
    if reading.length:
        confirmed = replace(reading.length, unit=units[2], is_stated=True, is_borne_out=True, assumed=None)
        return (
            (replace(roles, duration=confirmed), steps, None) if roles.duration else (roles, steps, confirmed)
        )
    if clock and is_open:
        ledger.note(
            f"{clock.name!r} counts in {units[2].symbol}, as {energy.name!r} and {watts.name!r} show."
        )
        roles = replace(roles, time=replace(clock, unit=units[2].symbol, assumed=None))
        steps = replace(steps, seconds=steps.seconds * units[2].scale / SECOND_NS)
    return roles, steps, length


def _tick(steps: Steps, reading: _Reading, energy: Measure, watts: Measure) -> Unit | None:
    """The length of a row, if the stamps merely number the rows and every row gives the same."""
    if not (energy.is_stated and watts.is_stated) or np.median(steps.seconds) != 1:
        return None
    ratio = reading.counted.sum() / reading.sampled.sum()
    seconds = float(f"{ratio * energy.unit.scale / watts.unit.scale:.3g}")
    if reading.distance(ratio) > _ROUNDED or abs(seconds - 1) < _ROUNDED:
        return None
    return Unit(f"{seconds:g}s", "time", seconds * SECOND_NS)


def _disagree(
    power: Measure, energy: Measure, watts: Measure, readings: list[_Reading], ledger: Ledger
) -> None:
    def joules(reading: _Reading) -> tuple[float, float]:
        seconds = reading.length.unit.scale / SECOND_NS if reading.length else 1
        return reading.counted.sum() * energy.unit.scale, reading.sampled.sum() * watts.unit.scale * seconds

    counted, sampled = min(map(joules, readings), key=lambda pair: abs(np.log(pair[0] / pair[1])))
    fact = (
        f"The table disagrees with itself: {energy.name!r} comes to {counted:.4g} J where {watts.name!r} and "
        f"the time come to {sampled:.4g} J."
    )
    if not power.is_vouched_for:
        raise InputError(
            f"{fact} Check the time and its unit, or name the column to trust with its unit, as in "
            f"`power={f'{power.spec}:{power.unit.symbol}'!r}`."
        )
    ledger.note(fact)


# A duration and the stamps


def _length_column(header: Header, roles: Roles, steps: Steps) -> Measure | None:
    """A column that says how long each row lasted, and does not keep time as a second clock does."""
    if roles.duration or (roles.time and roles.time.start):
        return None
    free = [name for name in header.numeric if name not in roles.names]
    names = [name for name in free if _LENGTH.fullmatch(quantities.words(name))]
    if not names and roles.time and _changes_workload(roles, steps):
        timed = (name for name in free if header.quantity(name) == "time")
        names = [name for name in timed if not _BUSY_TIME.search(quantities.words(name))]
    found = [Measure.in_seconds_unless(name, header.units[name]) for name in names if header.median(name)]
    found = [it for it in found if not (roles.time and _keeps_time(it, steps))]
    return min(found, key=lambda it: -_share_that_fits(it.name, it.unit, steps), default=None)


def _keeps_time(column: Measure, steps: Steps) -> bool:
    before, after, seconds = steps.of(column.name)
    paces = ((after - before) * (unit.scale / SECOND_NS) / seconds for unit in _units_of(column))
    return any(2 * (np.abs(pace - 1) < 2 * _SAMPLED).sum() > len(pace) for pace in paces)


def _share_that_fits(name: str, unit: Unit, steps: Steps) -> float:
    """Of the steps, those that a duration matches: as that of the row which ends them, or begins them."""
    lengths = numbers_of(steps.rows, name) * (unit.scale / SECOND_NS)
    fits = (np.abs(lengths[rows] / steps.seconds - 1) < _SAMPLED for rows in (steps.current, steps.previous))
    return float(max(it.sum() for it in fits) / max(1, len(steps.seconds)))


def _by_duration(roles: Roles, steps: Steps, found: Measure | None, ledger: Ledger) -> Roles:
    """Whether a duration that was `found` gives the rows' lengths, and which end of a row a stamp marks."""
    length, clock, power = roles.duration or found, roles.time, roles.power
    is_amount = bool(power and power.is_energy and not power.is_total)
    if not length or (clock and clock.start):
        return roles
    if not clock or not len(steps.current):
        return replace(roles, duration=length) if is_amount or length.is_borne_out else roles

    units = _units_of(length) if found else []
    unit = next((it for it in units if _share_that_fits(length.name, it, steps) > 0.5), None)
    length = replace(length, unit=unit, assumed=None) if unit else length
    lengths = numbers_of(steps.rows, length.name) * (length.unit.scale / SECOND_NS)
    is_in_whole_seconds = not (steps.seconds % 1).any()
    leeway = _ROUNDED * steps.seconds + (np.minimum(1, steps.seconds / 4) if is_in_whole_seconds else 0)
    # By how many leeways each row overruns its step, if stamps mark its end and if they mark its start.
    at_end, at_start = ((lengths[rows] - steps.seconds) / leeway for rows in (steps.current, steps.previous))
    is_named_start = re.fullmatch(START, quantities.words(clock.name))
    misses_at_end, misses_at_start = (int((np.abs(it) > 1).sum()) for it in (at_end, at_start))
    fits_as_start = not (at_start > 1).any() and ((at_end > 1).any() or misses_at_start < misses_at_end / 2)
    overrun = at_end
    if is_named_start or fits_as_start or (misses_at_start == 0 < misses_at_end):
        ledger.note(f"{clock.name!r} was read as when each row began, as {length.name!r} shows.")
        roles, overrun = replace(roles, time=replace(clock, plus=length)), at_start
    if not found or (power and power.is_total):
        return roles

    firsts = np.delete(lengths, steps.current)
    if (
        not (np.abs(overrun) > 1).any()
        and (np.abs(firsts - np.median(steps.seconds)) <= np.median(leeway)).all()
    ):
        return roles  # it says what the stamps say
    if (overrun > 1).mean() > (0 if is_amount and not unit else 0.5):
        if is_amount:
            raise InputError(
                f"By {length.name!r}, rows last longer than the time from one to the next. Give its unit, as "
                f"in `duration={length.name + ':ms'!r}`; or use `time='none'` if the rows ran side by side, "
                "or `duration='none'` if it is the length of something else."
            )
    elif is_amount or unit or length.is_borne_out or _is_row_per_task(roles, steps):
        return replace(roles, duration=length)
    ledger.note(f"{length.name!r} is not the time between rows. If it is their length, add `duration=`.")
    return roles


def _changes_workload(roles: Roles, steps: Steps) -> bool:
    if not roles.workload or not len(steps.current):
        return False
    codes = (
        steps.rows[roles.workload]
        .combine_chunks()
        .dictionary_encode(null_encoding="encode")
        .indices.to_numpy()
    )
    return bool((codes[steps.current] != codes[steps.previous]).mean() > 0.5)


def _is_row_per_task(roles: Roles, steps: Steps) -> bool:
    """In a logger's steady rhythm, a short duration beside watts may be only how long the reading took."""
    if _changes_workload(roles, steps):
        return True
    return bool((np.abs(steps.seconds / np.median(steps.seconds) - 1) > _SAMPLED).mean() > 0.25)
