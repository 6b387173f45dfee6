"""What to measure."""

from collections.abc import Sequence
from dataclasses import dataclass

from collector.errors import InputError
from collector.units import SECOND_NS, parse_cpus, parse_hertz

_FASTEST_HZ = 20_000
_SLOWEST_HZ = 0.01


@dataclass(frozen=True)
class Settings:
    rate: str | None = None
    """Such as `1kHz`. By default 100 Hz, or in a long recording what the power sensor supports."""

    events: Sequence[str] = ()
    """Events, metrics or sets; `none` for power alone. By default, what the processor counts at once."""

    cpus: str | None = None
    """The CPUs to count, such as `0-3`; a command is kept on them. By default all."""

    pid: int | None = None
    """Count this process, its threads and its children instead of whole CPUs."""

    cgroup: str | None = None
    """Count this cgroup instead of whole CPUs."""

    per_socket: bool = False
    """Store the sum over each socket's CPUs."""

    event_pass: int | None = None
    """Count only this one of the sets of events that fit without taking turns, numbered from 0."""

    def __post_init__(self) -> None:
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
