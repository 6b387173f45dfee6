"""What every power source looks like to the agent."""

import abc
import re
from typing import Any, Dict, List, Optional, Sequence, Tuple

from collector.domains import DOMAINS, containers

Channel = Tuple[str, int]  # domain and index
Reading = List[Optional[float]]
Spec = Dict[str, Any]

MILLISECOND_NS = 1000000
SECOND_NS = 1000 * MILLISECOND_NS
NODE = ("node", 0)
USUAL_TIMEOUT_S = 5.0

_NO_READING = 0xFFFF
_WATTS = re.compile(r"\+?(\d+(?:\.\d*)?(?:[eE][-+]?\d{1,2})?)\s*(?:([mk]?)[wW](?:atts?)?)?")
_PREFIXES = {"m": 1e-3, "k": 1e3}


class MeterError(Exception):
    """A meter that exists cannot be used."""

    def __init__(self, found: str, fix: str) -> None:
        super().__init__(found + " " + fix)
        self.found, self.fix = found, fix


class AbsentError(MeterError):
    """The machine has no such meter."""


class Meter(abc.ABC):
    name = ""  # of its file in the dataset
    source = ""  # what is read; never holds a password
    channels: Sequence[Channel] = (NODE,)
    cumulative = False  # joules since opening, not watts
    slow = False  # a read can take long, so it needs a thread of its own
    period_ns = SECOND_NS  # the usual interval between reads, and of table rows
    resolution_ns = SECOND_NS  # how often the sensor refreshes; reading faster adds nothing
    longest_period_ns: Optional[int] = None  # reading more slowly could miss a counter's wrap

    @abc.abstractmethod
    def read(self) -> Reading:
        """A value for each channel, None where it is unknown. Energy across a None is unknown too."""

    def moment(self, asked_ns: int, answered_ns: int) -> int:
        """When, during a slow read, the reading was taken."""
        return (asked_ns + answered_ns) // 2

    def close(self) -> None:  # noqa: B027
        """Also ends a read that another thread is waiting on."""

    def describe(self) -> Dict[str, Any]:
        """JSON, in which `sensor` holds fields of the dataset's `Sensor`."""
        return {
            "name": self.name,
            "channels": [list(channel) for channel in self.channels],
            "cumulative": self.cumulative,
            "slow": self.slow,
            "period_ns": self.period_ns,
            "longest_period_ns": self.longest_period_ns,
            "sensor": {
                "source": self.source,
                "resolution_ns": self.resolution_ns,
                "default_period_ns": self.period_ns,
                "within": containers({domain for domain, _ in self.channels}),
            },
        }


def plausible_watts(value: object) -> Optional[float]:
    """Firmware says 0 or all ones when it has no reading; nothing that is running draws either."""
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return None
    return float(value) if 0 < value < DOMAINS["node"].most_w and value != _NO_READING else None


def total_watts(parts: Sequence[Optional[float]]) -> Optional[float]:
    """A part, such as a supply on standby, may draw nothing; but it must be known."""
    known = [part for part in parts if part is not None and (part == 0 or plausible_watts(part))]
    return plausible_watts(sum(known)) if len(known) == len(parts) else None


def chosen_channel(spec: Spec) -> Channel:
    return (spec.get("domain", "node"), 0)


def parse_watts(text: str) -> Optional[float]:
    """A number alone, or with a unit of power."""
    match = _WATTS.fullmatch(text.strip())
    return float(match.group(1)) * _PREFIXES.get(match.group(2), 1) if match else None
