"""The event tables: one TOML file for each kind of processor."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from collector.errors import unknown

_FOLDER = Path(__file__).with_name("tables")
FALLBACKS = ("armv8", "generic")


@dataclass(frozen=True)
class Entry:
    code: int
    libpfm4: str | None = None  # its names elsewhere, where they are not its own
    perf: str | None = None
    pmu: str | None = None  # the uncore unit; None for the core


@dataclass(frozen=True)
class Rule:
    """Codes whose `mask` bits lie in one of `ranges` may use only `counters`."""

    mask: int
    ranges: list[list[int]]
    counters: list[int]
    paired: bool = False  # it takes the next counter too


@dataclass(frozen=True)
class EventTable:
    name: str
    match: str  # a pattern for the `cpu_id` fact
    counters: int  # programmable, for each hardware thread
    line_bytes: int
    default: list[str]  # most useful first; as many as fit are recorded
    quantities: dict[str, dict[str, float]]  # what the metrics are made of, as weighted sums of events
    events: dict[str, Entry] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)  # the first that matches applies
    dedicated: list[int] = field(default_factory=list)  # codes that also have a counter of their own
    counters_without_smt: int | None = None
    watchdog_counts: bool = True  # the NMI watchdog, when on, counts cycles
    advertised_below: int = 0  # lower codes count only if sysfs lists them
    libpfm4: str | None = None

    def find(self, name: str) -> Entry | None:
        """By perf's name or libpfm4's."""
        wanted = _plain(name.removeprefix(f"{self.libpfm4}::"))
        for own, entry in self.events.items():
            if wanted in (_plain(spelling) for spelling in (own, entry.libpfm4, entry.perf) if spelling):
                return entry
        return None


def _plain(name: str) -> str:
    return name.lower().replace(":", ".")


@cache
def machine_types() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


def _text(name: str) -> str:
    return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")


@cache
def _read(name: str) -> dict[str, Any]:
    """A table's keys over those of the table it `extends`, whose events it inherits if it uses them."""
    own = tomllib.loads(_text(name))
    base = _read(own.pop("extends")) if "extends" in own else {}
    quantities = base.get("quantities", {}) | own.get("quantities", {})
    used = {*(base | own)["default"], *(event for terms in quantities.values() for event in terms)}
    inherited = {name: entry for name, entry in base.get("events", {}).items() if name in used}
    return base | own | {"quantities": quantities, "events": inherited | own.get("events", {})}


@cache
def load_table(name: str) -> EventTable:
    if name not in machine_types():
        raise unknown("machine type", name, machine_types())
    keys = dict(_read(name))
    keys["events"] = {event: Entry(**entry) for event, entry in keys["events"].items()}
    keys["rules"] = [Rule(**rule) for rule in keys.get("rules", [])]
    return EventTable(name=name, **keys)


@cache
def table_for(cpu_id: str) -> EventTable:
    """`cpu_id` may also be a table's name."""
    if cpu_id in machine_types():
        return load_table(cpu_id)
    names = [*(name for name in machine_types() if name not in FALLBACKS), *FALLBACKS]
    return load_table(next(name for name in names if re.fullmatch(_pattern(name), cpu_id)))


def _pattern(name: str) -> str:
    """A table's `match` alone: parsing every table would slow the start of each recording."""
    (line,) = (line for line in _text(name).splitlines() if line.startswith("match = "))
    return str(tomllib.loads(line)["match"])
