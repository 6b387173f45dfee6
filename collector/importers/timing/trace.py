"""A run in memory: what every importer produces, and how it is stored."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from collector.arrays import Array
from collector.columns import RESERVED
from collector.dataset.schema import (
    Column,
    Part,
    Run,
    Scope,
    Sensor,
    Stream,
    make_run_id,
)
from collector.dataset.writer import RunWriter
from collector.errors import InputError
from collector.importers.cells.dates import to_datetime
from collector.importers.timing.timeline import usual_length


def column_name(name: str) -> str:
    return f"{name}_column" if name in RESERVED else name


@dataclass(frozen=True, kw_only=True)
class Rows:
    keys: dict[str, Array]  # `index`, with `start_ns` and `end_ns` or else `row`
    values: dict[str, Array]

    @property
    def period_ns(self) -> int | None:
        return None if "row" in self.keys else usual_length(self.keys["start_ns"], self.keys["end_ns"])

    def take(self, rows: Array) -> Self:
        keys, values = ({name: it[rows] for name, it in part.items()} for part in (self.keys, self.values))
        return replace(self, keys=keys, values=values)

    def shifted(self, ns: int) -> Self:
        times = {key: self.keys[key] + ns for key in ("start_ns", "end_ns")}
        return replace(self, keys=self.keys | times)


@dataclass(frozen=True, kw_only=True)
class Counters(Rows):
    columns: dict[str, Column]
    scope: Scope


@dataclass(frozen=True, kw_only=True)
class Power(Rows):
    """`values` has `energy_j` or `power_w`."""

    domain: str
    part: Part = "total"


@dataclass
class Trace:
    run: Run
    origin_ns: int = 0  # what the file's clock read at the run's time 0
    dated: bool = False  # that clock is Unix time
    labelled: bool = False  # the file itself says which workload ran
    counters: dict[str, Counters] = field(default_factory=dict)
    sensors: dict[str, tuple[Sensor, list[Power]]] = field(default_factory=dict)

    @property
    def parts(self) -> list[Rows]:
        return [*self.counters.values(), *(power for _, powers in self.sensors.values() for power in powers)]

    @property
    def span_ns(self) -> tuple[int, int]:
        """On the file's clock."""
        start = min(int(part.keys["start_ns"].min()) for part in self.parts)
        end = max(int(part.keys["end_ns"].max()) for part in self.parts)
        return self.origin_ns + start, self.origin_ns + end

    def start_at(self, zero_ns: int) -> None:
        """Date the file's time 0, in place of any start that perf's heading gave."""
        if self.run.time == "none" or (self.dated and self.run.source != "perf-stat"):
            raise InputError("`start=` is for files that count time from their own start, and this does not.")
        self.origin_ns, self.dated = zero_ns + (0 if self.dated else self.origin_ns), True

    def digest(self) -> str:
        """Of what would be stored, and so the same however the file was named, compressed or spelt."""
        digest = hashlib.sha256()
        for part in self.parts:
            described = {key: it for key, it in vars(part).items() if key not in ("keys", "values")}
            digest.update(repr((described, list(part.values))).encode())
            for array in (*part.keys.values(), *part.values.values()):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def identify(self, *labels: str | None) -> None:
        identity = [self.digest(), self.origin_ns, self.run.host, *labels]
        self.run.run_id = make_run_id(self.run.workload, identity)
        self.run.started = to_datetime(self.origin_ns) if self.dated else None

    def write(self, writer: RunWriter) -> None:
        """Write the streams and close them, so that many runs can wait for their commit in little memory."""
        for name, counters in self.counters.items():
            file = writer.counters(name, Stream(columns=counters.columns, period_ns=counters.period_ns))
            file.append(counters.values, scope=counters.scope, **counters.keys)
            file.close()
        for name, (sensor, powers) in self.sensors.items():
            readings = writer.power(name, sensor.model_copy(update={"period_ns": powers[0].period_ns}))
            for power in powers:
                arrays: dict[str, Any] = power.keys | power.values
                readings.append(domain=power.domain, part=power.part, **arrays)
            readings.close()
