"""What a plan is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from collector.facts import Encoding


@dataclass(frozen=True)
class Event:
    """A column of counts."""

    name: str
    code: str  # in perf's syntax
    encodings: Mapping[str, Encoding]  # by PMU: one, each kind of core, or each box of an uncore unit
    kind: Literal["software", "core", "uncore"]
    unit: str = "count"


@dataclass(frozen=True)
class Placement:
    """One perf group, to open on each of `cpus`."""

    cpus: tuple[int, ...]
    encodings: tuple[Encoding, ...]  # one for each event of the group


@dataclass(frozen=True)
class EventGroup:
    """Events that count together, and make one stream.

    A `cpu` group has a placement for each kind of core. A `socket` group cannot be sampled, only read,
    and its count is the sum over the placements and CPUs of a socket.
    """

    name: str
    scope: Literal["cpu", "socket"]
    events: tuple[Event, ...]
    placements: tuple[Placement, ...]
    multiplexed: bool = False


@dataclass(frozen=True)
class EventPlan:
    machine: str  # for `Run.machine`
    groups: tuple[EventGroup, ...]
    feature_sets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    activity: str | None = None
    window_ns: int | None = None  # the shortest span over which multiplexed counts can be scaled
    notes: tuple[str, ...] = ()
    omissions: tuple[str, ...] = ()  # those of the notes that say why a metric is left out
