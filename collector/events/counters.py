"""Which events a PMU can count at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from collector.events.generic import CACHE, HARDWARE
from collector.events.table import EventTable
from collector.facts import Encoding

T = TypeVar("T")

_UNCORE_COUNTERS = 4
_CYCLES = Encoding(HARDWARE, 0)
_ALSO_IN_TABLES = {0: "cycles", 1: "instructions", 9: "ref-cycles"}  # by generic code


@dataclass(frozen=True)
class CoreCounters:
    """A core's counters."""

    table: EventTable
    programmable: int
    watchdog: bool

    @classmethod
    def of(cls, table: EventTable, *, smt: bool, watchdog: bool) -> "CoreCounters":
        programmable = table.counters if smt else table.counters_without_smt or table.counters
        return cls(table, programmable, watchdog and table.watchdog_counts)

    def hold(self, encodings: Sequence[Encoding]) -> bool:
        wanted = [*encodings, *([_CYCLES] if self.watchdog else [])]
        return _can_assign([choices for encoding in wanted for choices in self._needs(encoding)])

    def choices(self, encoding: Encoding) -> int:
        return len(self._needs(encoding)[0])

    def _needs(self, encoding: Encoding) -> list[list[int]]:
        """For each counter that the event takes, those it may be. Dedicated ones have negative numbers."""
        anywhere = list(range(self.programmable))
        code = encoding.config
        if encoding.type in (HARDWARE, CACHE):
            name = _ALSO_IN_TABLES.get(code & 0xFFFFFFFF) if encoding.type == HARDWARE else None
            if name not in self.table.events:
                return [anywhere]
            code = self.table.events[name].code
        own = [-1 - i for i, dedicated in enumerate(self.table.dedicated) if dedicated == code]
        for rule in self.table.rules:
            if any(span[0] <= code & rule.mask <= span[-1] for span in rule.ranges):
                allowed = [counter for counter in rule.counters if counter in anywhere]
                return [allowed, [counter + 1 for counter in allowed]] if rule.paired else [own + allowed]
        return [own + anywhere]


def uncore_holds(encodings: Sequence[Encoding]) -> bool:
    return len(encodings) <= _UNCORE_COUNTERS


def _can_assign(needs: list[list[int]]) -> bool:
    """Bipartite matching by augmenting paths."""
    holder: dict[int, int] = {}

    def place(need: int, tried: set[int]) -> bool:
        for counter in needs[need]:
            if counter not in tried:
                tried.add(counter)
                if counter not in holder or place(holder[counter], tried):
                    holder[counter] = need
                    return True
        return False

    return all(place(need, set()) for need in range(len(needs)))


def pack(
    bundles: Sequence[Sequence[T]], fits: Callable[[list[T]], bool], freedom: Callable[[T], int]
) -> list[list[T]]:
    """Few groups that each fit. A bundle, such as both sides of a ratio, stays whole if that costs none."""
    parts: list[list[T]] = []
    for bundle in map(list, filter(None, bundles)):
        parts += [bundle] if fits(bundle) else [[item] for item in bundle]
    whole = _first_fit(parts, fits)
    if len(whole) <= 1:
        return whole
    hardest_first = sorted((item for part in parts for item in part), key=freedom)
    return min(whole, _first_fit([[item] for item in hardest_first], fits), key=len)


def _first_fit(bundles: list[list[T]], fits: Callable[[list[T]], bool]) -> list[list[T]]:
    groups: list[list[T]] = []
    for bundle in bundles:
        if (group := next((group for group in groups if fits(group + bundle)), None)) is None:
            groups.append(list(bundle))
        else:
            group += bundle
    return groups
