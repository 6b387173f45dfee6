"""Which columns of a table hold the power to model."""

import re

from collector.errors import InputError
from collector.importers.cells.text import NotATrace
from collector.importers.cells.units import stated_unit
from collector.importers.ledger import quoted
from collector.importers.meaning import quantities
from collector.importers.meaning.agreement import whole_among
from collector.importers.meaning.header import Header
from collector.importers.meaning.quantities import words
from collector.importers.meaning.roles import PowerChoice
from collector.importers.options import NONE

_NOT_A_READING = re.compile(r"\b(factor|apparent|reactive|limit|cap|state|mode)\b")
_LABEL = re.compile(r"\w+=")  # of a Prometheus series, as in `mode=idle`
# Of several readings of one thing, these give way to the plain one, in this order.
_SECONDARY = (r"\b(min|minimum|max|maximum|peak|tdp|pl\d)\b", r"\b(average|avg|mean)\b", r"\binstant\b")
_DEVICE = re.compile(r"\b(gpu|socket|skt|package|pkg|processor|psu|device|card)( (power|energy))? ?#")


def choose_power(header: Header, spec: str | None) -> PowerChoice | None:
    """`spec` is `NAME[:UNIT][:total|:delta]`. A glob, or a name that devices share, adds columns up."""
    if spec == NONE:
        return None
    if not spec:
        names = _only_power(header)
        family = next((name for name, members in header.families.items() if members == names), None)
        return PowerChoice(names, family or quantities.glob_for(names))
    rest, _, reading = spec.rpartition(":")
    is_total = {"total": True, "delta": False}.get(reading) if rest and spec not in header.names else None
    spec = spec if is_total is None else rest
    name, _, unit = spec.rpartition(":")
    if not name or not stated_unit(unit):
        name, unit = spec, ""
    if not header.find(name) and (names := header.several(name)):
        return PowerChoice(names, name, unit or None, is_total)
    column, stated = header.resolve(spec)
    return PowerChoice([column], column, stated, is_total)


def _only_power(header: Header) -> list[str]:
    for quantity in ("power", "energy"):
        names = [name for name in header.names if header.quantity(name) == quantity]
        names = [name for name in names if not _NOT_A_READING.search(words(_LABEL.sub("", name)))]
        if len(names) > 1:
            names = [name for name in names if name in header.numeric] or names
            for pattern in _SECONDARY:
                names = _without_secondary(names, pattern)
            names = whole_among(header, names)
        if len(names) > 1 and not _are_devices(header, names):
            raise InputError(f"Several columns could be the power: {_choices(header, names)}")
        if names:
            return names
    raise NotATrace(
        f"None of the columns ({quoted(header.names)}) looks like power. Name one with `power=`, join a "
        "meter's log with `meter=`, or import counters alone with `power='none'`."
    )


def _without_secondary(names: list[str], pattern: str) -> list[str]:
    """`avg_cpu_power` does not give way to `gpu_power`, which is of something else."""
    plain = [name for name in names if not re.search(pattern, words(name))]
    domains = {quantities.domain_of(name) for name in plain}
    return [name for name in names if name in plain or quantities.domain_of(name) not in domains]


def _are_devices(header: Header, names: list[str]) -> bool:
    """Sockets and GPUs never contain each other, so their power adds up."""
    kinds = set(map(quantities.unnumbered, names))
    return names in header.families.values() or (len(kinds) == 1 and bool(_DEVICE.search(kinds.pop())))


def _choices(header: Header, names: list[str]) -> str:
    families = [name for name, members in header.families.items() if set(members) <= set(names)]
    members = {name for family in families for name in header.families[family]}
    advice = (
        f"{quoted([*families, *(name for name in names if name not in members)])}. Choose one with `power=`"
    )
    alike = [name for name in names if quantities.unnumbered(name) == quantities.unnumbered(names[0])]
    glob = quantities.glob_for(alike)
    if len(alike) > 1 and not families and header.several(glob) == alike:
        return f"{advice}, or add some up, as in `power={glob!r}`."
    return f"{advice}, or add some up by a name with * in it."
