"""Quantities as people type them: 10s, 100Hz, 2.4GHz, 0-3,8, node[01-40]."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from numbers import Real

from collector.errors import InputError

SECOND_NS = 1_000_000_000
MAX_CPUS = 65_536
HOST_RANGE = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:, *\d{1,9}(?:-\d{1,9})?)*)\]")

_MAX_DURATION_NS = 10 * 365 * 86_400 * SECOND_NS
_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9, "min": 60e9, "h": 3600e9, "d": 86_400e9}
_NANOSECOND_SPELLINGS = _NANOSECONDS | {"sec": 1e9, "m": 60e9}
_HERTZ = {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}


def _quantity(text: str, units: Mapping[str, float], what: str, example: str) -> float:
    scales = {unit.casefold(): scale for unit, scale in units.items()}
    match = re.fullmatch(r"\s*(\d{1,18}\.?\d*|\.\d+)\s*([^\d\s]+)\s*", text)
    if not match or match[2].casefold() not in scales or float(match[1]) == 0:
        raise InputError(f"{text!r} is not a {what}. Give a positive number and a unit, such as {example}.")
    return float(match[1]) * scales[match[2].casefold()]


def parse_duration_ns(text: str) -> int:
    duration = round(_quantity(text, _NANOSECOND_SPELLINGS, "duration", "100us, 10ms, 5s, 2min, 1h or 7d"))
    if not 0 < duration <= _MAX_DURATION_NS:
        raise InputError(f"The duration {text!r} is outside the range from 1 ns to 10 years.")
    return duration


def parse_hertz(text: str) -> float:
    return _quantity(text, _HERTZ, "frequency", "100Hz, 10kHz or 2.4GHz")


def megahertz(frequency: object) -> float:
    """A number of MHz, or text with a unit."""
    return float(frequency) if isinstance(frequency, Real) else parse_hertz(str(frequency)) / 1e6


def parse_cpus(text: str) -> list[int]:
    """A kernel-style list such as `0-3,8`."""
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CPUS:
            raise InputError(
                f"{text!r} is not a CPU list. Write it like 0-3,8, with numbers below {MAX_CPUS}."
            )
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cpus)


def _numbers_in(ranges: str) -> Iterator[str]:
    for part in ranges.split(","):
        first, _, last = part.strip().partition("-")
        if int(first) > int(last or first):
            raise InputError(f"The range [{ranges}] runs backwards. Write it like [01-40].")
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))


def expand_hosts(text: str, most: int) -> list[str]:
    """A Slurm-style list: `a,node[01-02]` is a, node01 and node02."""
    names: list[str] = []
    for pattern in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text):
        parts = HOST_RANGE.split(pattern)  # every other one was in brackets
        if re.search(r"\[(?![^\]]*:)", "".join(parts[::2])):  # an IPv6 address has brackets too
            raise InputError(f"{pattern!r:.60} is not a host or a range of hosts. Write it like node[01-40].")
        choices = [
            list(islice(_numbers_in(part), most + 1)) if n % 2 else [part] for n, part in enumerate(parts)
        ]
        names += map("".join, islice(product(*choices), most + 1))
        if len(names) > most:
            raise InputError(f"{text!r:.60} names more than {most:,} hosts, the limit. Take them in batches.")
    return names


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def format_duration(nanoseconds: float) -> str:
    unit = max(
        (u for u, scale in _NANOSECONDS.items() if scale <= max(nanoseconds, 1)), key=_NANOSECONDS.__getitem__
    )
    return f"{nanoseconds / _NANOSECONDS[unit]:.4g} {unit}"


def format_time_left(nanoseconds: float) -> str:
    """An estimate, which deserves no more than two digits."""
    amount, unit = format_duration(max(nanoseconds, SECOND_NS)).split()
    return f"{round(float(amount), 1 if unit in ('h', 'd') and float(amount) < 10 else 0):g} {unit}"


def format_bytes(size: float) -> str:
    power = min(len(str(int(size))) - 1, 12) // 3
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def format_number(value: object) -> str:
    """A table's cell: three significant digits, or a dash for what is missing. Text passes through."""
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)
