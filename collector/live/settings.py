"""What to measure, and where."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from collector.errors import InputError
from collector.options import AnyPath, Names, Options, option, several
from collector.units import SECOND_NS, parse_cpus, parse_hertz

if TYPE_CHECKING:
    from collector.live.hosts import Host

_FASTEST_HZ = 20_000
_SLOWEST_HZ = 0.01


@dataclass(frozen=True)
class Settings(Options):
    """What to count, and how often."""

    rate: str | None = option(
        None,
        "Samples a second on each CPU. By default 100Hz, or in a long recording the sensor's rate if slower.",
    )
    events: Sequence[str] = option(
        (), "Events, metrics or sets, A,B; none for power alone. By default, what counts at once.", kind=list
    )
    cpus: str | None = option(None, "Count these CPUs, such as 0-3, and keep the command on them.")
    pid: int | None = option(None, "Count this process and its children, until it ends.", kind=int)
    cgroup: str | None = option(None, "Count this cgroup.")
    per_socket: bool = option(False, "Store each socket's sum.", kind=bool)
    event_pass: int | None = option(
        None, "Count only this set of those that fit the counters, from 0.", kind=int
    )

    def __post_init__(self) -> None:
        events: tuple[str, ...] = several(self.events)
        self._settle(events=events)
        if self.rate is not None and not _SLOWEST_HZ <= parse_hertz(self.rate) <= _FASTEST_HZ:
            raise InputError(f"The rate {self.rate} is out of range. Choose from 0.01Hz to 20kHz.")
        if self.cpus is not None:
            parse_cpus(self.cpus)
        if self.pid is not None and self.pid < 1:
            raise InputError(f"{self.pid} is not a process number. Find it with `ps`.")
        if sum(map(bool, (self.pid, self.cgroup, self.per_socket))) > 1:
            raise InputError("Choose only one of `pid=`, `cgroup=` and `per_socket=True`.")
        if self.pid and self.cpus:
            raise InputError("A process is followed on every CPU. Leave out `cpus=`.")

    @property
    def period_ns(self) -> int | None:
        return round(SECOND_NS / parse_hertz(self.rate)) if self.rate else None

    @property
    def cpu_list(self) -> list[int] | None:
        return parse_cpus(self.cpus) if self.cpus else None

    @property
    def counts_nothing(self) -> bool:
        return [name.lower() for name in self.events] == ["none"]


@dataclass(frozen=True)
class HostOptions(Options):
    """Which machines to measure, and how. An option that is left out leaves the hosts file's choice."""

    hosts: "str | Host | Iterable[str | Host]" = option(
        (), "SSH hosts, or ranges such as node[01-40]. By default, this machine.", kind=list
    )
    hosts_file: AnyPath | None = option(None, "Each host's sensors and settings.", kind=Path)
    sudo: bool = option(False, "Measure as root; a command still runs as you.", kind=bool)
    sensors: Names | None = option(
        None, "Power sensors such as rapl or dcmi, the primary one first; or none.", kind=list
    )

    def resolve(self) -> list["Host"]:
        from collector.live.hosts import Host, parse_sensors, resolve_hosts

        overrides: dict[str, object] = {"sudo": True} if self.sudo else {}
        if self.sensors is not None:
            overrides["sensors"] = tuple(parse_sensors(several(self.sensors)))
        given: tuple[object, ...] = several(self.hosts)
        ready = [host.model_copy(update=overrides) for host in given if isinstance(host, Host)]
        names = [str(host) for host in given if not isinstance(host, Host)]
        return ready + (resolve_hosts(names, self.hosts_file, **overrides) if names or not ready else [])
