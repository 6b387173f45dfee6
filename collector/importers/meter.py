"""A power meter's own log, joined by time to counters that were logged separately."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from collector.columns import FREQUENCY, VOLTAGE
from collector.dataset.rows import Rows
from collector.dataset.schema import Stream
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import to_datetime
from collector.importers.formats import table
from collector.importers.ledger import Ledger
from collector.importers.mapping import settled
from collector.importers.meter_clock import ClockCheck
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.trace import METER_STREAM, Trace
from collector.units import SECOND_NS, format_duration

_OWN_OPTIONS = ("columns", "sheet", "device", "encoding", "decimal", "dates", "duration")
_OWN_OPTION = re.compile(rf"`({'|'.join(_OWN_OPTIONS)})=(?:'([^'`]*)')?`")


class MeterLog:
    """Both streams keep their own rows, so nothing is resampled until a table is asked for."""

    def __init__(self, path: Path, options: ImportOptions, timezone: str | None) -> None:
        self.path, self.ledger, self._has_own_zone = path, Ledger(), timezone is not None
        try:
            with text.naming(path):
                traces = _read(path, replace(options, timezone=timezone or options.timezone), self.ledger)
        except InputError as error:
            raise InputError(_for_the_meter(str(error))) from None
        self._dated = traces[0].dated
        (sensor,) = traces[0].run.sensors.values()
        self._sensor = sensor.model_copy(update={"period_ns": None})  # each run has its own
        power = _joined(traces, is_power=True)
        order = np.argsort(power.start, kind="stable")
        latest = np.maximum.accumulate(power.stop[order])
        rows = order[np.append(True, power.stop[order][1:] > latest[:-1])]
        self.ledger.leave_out(len(order) - len(rows), "covering a time that an earlier row covers")
        self._power = power = power.take(rows)
        power.start[1:] = np.maximum(power.start[1:], power.stop[:-1])
        self._columns = {
            name: column.model_copy(update={"kind": "gauge", "feature": name in (FREQUENCY, VOLTAGE)})
            for stream in traces[0].run.counters.values()
            for name, column in stream.columns.items()
        }
        if self._columns:
            self._gauges = replace(_joined(traces, is_power=False).take(rows), start=power.start)
        self._used = np.zeros(len(rows), bool)

    def join(self, trace: Trace, ledger: Ledger) -> bool:
        """Add the readings that overlap the trace, as its primary sensor. False if there are none."""
        if any(rows.stream == METER_STREAM for rows in trace.rows):
            raise InputError("The file has a meter's readings of its own. Leave out `meter=`.")
        if trace.run.time == "none":
            raise InputError("The counters have no time axis to join the meter by. Name one with `time=`.")
        if self._dated and not trace.dated:
            raise InputError("The meter's log has dates, and the counters none. Give theirs with `start=`.")
        if trace.dated and not self._dated:
            raise InputError(f"The counters have dates, and {self.path} has none. Give it dates too.")
        if not self._dated:
            ledger.note("Neither the counters nor the meter have dates, so their clocks were taken to agree.")
        start, end = trace.span_ns
        starts, ends = self._power.start, self._power.stop
        rows = np.arange(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
        if not len(rows):
            ledger.count(1, "Runs of which the meter covers nothing")
            return False
        self._used[rows] = True
        covered = (np.minimum(ends[rows], end) - np.maximum(starts[rows], start)).sum()
        if covered < 0.99 * (end - start):
            ledger.note(f"The meter covers only {covered / (end - start):.0%} of the counters' time.")
        for sensor in trace.run.sensors.values():
            sensor.primary = False
        trace.add(self._sensor.model_copy(), self._power.take(rows).shifted(-trace.origin_ns))
        taken = {name for stream in trace.run.counters.values() for name in stream.columns}
        if columns := {name: column for name, column in self._columns.items() if name not in taken}:
            trace.add(Stream(columns=columns), self._gauges.take(rows).shifted(-trace.origin_ns))
        return True

    def new_check(self) -> ClockCheck:
        return ClockCheck(self._power)

    def verify(self, check: ClockCheck) -> None:
        """Logs that are hours apart still overlap if they are long, and would pair the wrong rows."""
        if self._dated and (found := check.lead(by_ends=not self._has_own_zone)):
            lead_ns, evidence = found
            raise InputError(
                f"The meter's clock is {abs(lead_ns) / (3600 * SECOND_NS):g} h "
                f"{'ahead of' if lead_ns > 0 else 'behind'} the counters': {evidence}. "
                "Give the zone of dates that state none with `timezone=`, or the meter's own with "
                "`meter_timezone=`."
            )

    def mismatch(self, trace: Trace) -> InputError:
        return InputError(
            f"The counters cover {self._span(*trace.span_ns)} and the meter "
            f"{self._span(self._power.start[0], self._power.stop[-1])}, which do not overlap. "
            "Check `timezone=` and `meter_timezone=`, or give the counters' start with `start=`."
        )

    def close(self) -> None:
        self.ledger.leave_out((~self._used).sum(), "falling outside the counters' time")

    def _span(self, *times: int) -> str:
        if self._dated:
            return " to ".join(f"{to_datetime(int(ns)):%Y-%m-%d %H:%M:%S}" for ns in times) + " UTC"
        return " to ".join(map(format_duration, times))


def _for_the_meter(message: str) -> str:
    """A table's refusal, with the options that reach the meter's log in place of the counters'."""
    message = _OWN_OPTION.sub(lambda it: f"`meter_options='{it[1]}={it[2] or '...'}'`", message)
    return message.replace("`time=", "`meter_time=")


def _own_options(options: ImportOptions) -> dict[str, Any]:
    given = {}
    for assignment in options.meter_options:
        key, _, value = assignment.partition("=")
        if key not in _OWN_OPTIONS or not value:
            raise InputError(
                f"`meter_options=` takes KEY=VALUE, not {assignment!r}. "
                f"The keys are {', '.join(_OWN_OPTIONS)}."
            )
        given[key] = value
    return given


def _read(path: Path, options: ImportOptions, ledger: Ledger) -> list[Trace]:
    """With those of the options that can be about a meter."""
    shared = ("power", "frequency", "voltage", "domain", "decimal", "timezone", "dates", "encoding")
    own = settled(
        ImportOptions(**{name: getattr(options, name) for name in shared} | _own_options(options)), None
    )
    own = replace(own, time=options.meter_time, workload=NONE, core=NONE, counts="rates")
    traces = list(table.read(path, own, ledger, likely_time=None if own.time else options.time))
    if not traces or traces[0].run.time == "none" or not traces[0].run.sensors:
        raise InputError("A meter's log needs a time and a power. Name them with `meter_time=` and `power=`.")
    if len({trace.run.host for trace in traces}) > 1:
        raise InputError(
            "The meter's log covers several hosts. Give each host's rows in a file of their own."
        )
    return traces


def _joined(traces: list[Trace], *, is_power: bool) -> Rows:
    """Their power or else their gauges, on the file's clock."""
    parts = [rows.shifted(it.origin_ns) for it in traces for rows in it.rows if rows.is_power == is_power]
    keys = zip(*((it.index, it.start, it.stop) for it in parts), strict=True)
    index, start, end = map(np.concatenate, keys)
    values = {name: np.concatenate([it.values[name] for it in parts]) for name in parts[0].values}
    return Rows(METER_STREAM, parts[0].label, index, start, end, values)
