"""A power meter's own log, joined by time to counters that were logged separately."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from collector.arrays import Array
from collector.columns import FREQUENCY, VOLTAGE
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import to_datetime
from collector.importers.cells.delimited import TableFile
from collector.importers.formats import table
from collector.importers.ledger import Ledger
from collector.importers.meaning.header import Header
from collector.importers.options import NONE, ImportOptions
from collector.importers.timing.trace import Rows, Trace
from collector.units import format_duration

_Part = TypeVar("_Part", bound=Rows)


class MeterLog:
    """Both streams keep their own rows, so nothing is resampled until a table is asked for."""

    def __init__(self, mapping: ImportOptions) -> None:
        assert mapping.meter
        self.path, self.ledger = mapping.meter, Ledger()
        with text.naming(self.path):
            traces = _read(self.path, mapping, self.ledger)
        first = traces[0]
        self._dated = first.dated
        self._sensor = first.sensors["table"][0]
        power = _joined([trace.sensors["table"][1][0].shifted(trace.origin_ns) for trace in traces])
        order = np.argsort(power.keys["start_ns"], kind="stable")
        latest = np.maximum.accumulate(power.keys["end_ns"][order])
        rows = order[np.append(True, power.keys["end_ns"][order][1:] > latest[:-1])]
        self.ledger.leave_out(len(order) - len(rows), "covering a time that an earlier row covers")
        self._power = power.take(rows)
        starts, ends = self._power.keys["start_ns"], self._power.keys["end_ns"]
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        self._gauges = None
        if first.counters:
            gauges = _joined([trace.counters["table"] for trace in traces]).take(rows)
            columns = {
                name: column.model_copy(update={"kind": "gauge", "feature": name in (FREQUENCY, VOLTAGE)})
                for name, column in gauges.columns.items()
            }
            self._gauges = replace(gauges, keys=self._power.keys, columns=columns)
        self._used = np.zeros(len(rows), bool)

    def join(self, trace: Trace, ledger: Ledger) -> bool:
        """Add the readings that overlap the trace, as its primary sensor. False if there are none."""
        if trace.run.time == "none":
            raise InputError("The counters have no time axis to join the meter by. Name one with `time=`.")
        if self._dated and not trace.dated:
            raise InputError("The meter's log has dates, and the counters none. Give theirs with `start=`.")
        if trace.dated and not self._dated:
            raise InputError(f"The counters have dates, and {self.path} has none. Give it dates too.")
        if not self._dated:
            ledger.note("Neither the counters nor the meter have dates, so their clocks were taken to agree.")
        start, end = trace.span_ns
        keys = self._power.keys
        rows = np.arange(
            np.searchsorted(keys["end_ns"], start, "right"), np.searchsorted(keys["start_ns"], end)
        )
        if not len(rows):
            ledger.count(1, "Runs of which the meter covers nothing")
            return False
        self._used[rows] = True
        covered = (np.minimum(keys["end_ns"][rows], end) - np.maximum(keys["start_ns"][rows], start)).sum()
        if covered < 0.99 * (end - start):
            ledger.note(f"The meter covers only {covered / (end - start):.0%} of the counters' time.")
        for sensor, _ in trace.sensors.values():
            sensor.primary = False
        trace.sensors["meter"] = self._sensor.model_copy(), [self._power.take(rows).shifted(-trace.origin_ns)]
        if self._gauges:
            taken = {name for counters in trace.counters.values() for name in counters.columns}
            gauges = self._gauges.take(rows).shifted(-trace.origin_ns)
            if columns := {name: column for name, column in gauges.columns.items() if name not in taken}:
                trace.counters["meter"] = replace(gauges, columns=columns)
        return True

    def mismatch(self, trace: Trace) -> InputError:
        keys = self._power.keys
        return InputError(
            f"The counters cover {self._span(*trace.span_ns)} and the meter "
            f"{self._span(keys['start_ns'][0], keys['end_ns'][-1])}, which do not overlap. "
            "Check `timezone=`, or give the counters' start with `start=`."
        )

    def close(self) -> None:
        self.ledger.leave_out((~self._used).sum(), "falling outside the counters' time")

    def _span(self, *times: int) -> str:
        if self._dated:
            return " to ".join(f"{to_datetime(int(ns)):%Y-%m-%d %H:%M:%S}" for ns in times) + " UTC"
        return " to ".join(map(format_duration, times))


def _read(path: Path, mapping: ImportOptions, ledger: Ledger) -> list[Trace]:
    """With those of the options that can be about a meter."""
    time = mapping.meter_time
    if not time and mapping.time:
        header = Header(TableFile(path, mapping.decimal).whole(), {})
        time = (
            mapping.time
            if header.find(mapping.time) or header.find(mapping.time.rpartition(":")[0])
            else None
        )
    shared = mapping.model_dump(include={"power", "frequency", "voltage", "domain", "decimal", "timezone"})
    own = ImportOptions(time=time, workload=NONE, core=NONE, counts="rates", **shared)
    traces = list(table.read_traces(path, own, ledger))
    if not traces or traces[0].run.time == "none" or not traces[0].sensors:
        raise InputError("A meter's log needs a time and a power. Name them with `meter_time=` and `power=`.")
    if len({trace.run.host for trace in traces}) > 1:
        raise InputError(
            "The meter's log covers several hosts. Give each host's rows in a file of their own."
        )
    return traces


def _joined(parts: list[_Part]) -> _Part:
    def stack(dicts: list[dict[str, Array]]) -> dict[str, Array]:
        return {name: np.concatenate([it[name] for it in dicts]) for name in dicts[0]}

    return replace(parts[0], keys=stack([it.keys for it in parts]), values=stack([it.values for it in parts]))
