"""The units that cells and headers state."""

import re
from dataclasses import dataclass
from typing import Literal

Quantity = Literal["power", "energy", "current", "voltage", "frequency", "time", "temperature"]


@dataclass(frozen=True)
class Unit:
    symbol: str
    quantity: Quantity
    scale: float  # to W, J, A, V, MHz or ns


_PREFIXES = {
    "f": ("femto", -15),
    "p": ("pico", -12),
    "n": ("nano", -9),
    "u": ("micro", -6),
    "m": ("milli", -3),
    "": ("", 0),
    "k": ("kilo", 3),
    "M": ("mega", 6),
    "G": ("giga", 9),
}


def _prefixed(quantity: Quantity, scale: float, symbol: str, word: str, prefixes: str) -> dict[str, Unit]:
    units: dict[str, Unit] = {}
    for prefix in ("", *prefixes):
        spelt, exponent = _PREFIXES[prefix]
        unit = Unit(prefix + symbol, quantity, float(f"{scale:f}e{exponent}"))  # a product would be inexact
        units |= dict.fromkeys([unit.symbol.lower(), spelt + word, f"{spelt}{word}s"], unit)
    return units


UNITS = {
    **_prefixed("power", 1, "W", "watt", "umk"),
    **_prefixed("energy", 1, "J", "joule", "fpnumk"),
    **_prefixed("energy", 3600, "Wh", "watthour", "umk"),
    **_prefixed("current", 1, "A", "amp", "um"),
    **_prefixed("voltage", 1, "V", "volt", "um"),
    **_prefixed("frequency", 1e-6, "Hz", "hertz", "kMG"),
    **_prefixed("time", 1e9, "s", "second", "fpnum"),
    **{f"{prefix}sec": Unit(f"{prefix}s", "time", 1e3**n) for n, prefix in enumerate(["n", "u", "m", ""])},
    **dict.fromkeys(["min", "minutes"], Unit("min", "time", 60e9)),
    **dict.fromkeys(["h", "hours"], Unit("h", "time", 3600e9)),
    **dict.fromkeys(["c", "°c", "degc", "celsius", "°f"], Unit("°", "temperature", 1)),
}
_FACTOR = re.compile(
    r"(?:(?P<base>2|10)(?:\^|\*\*)(?P<exponent>-?\d\d?)|(?P<plain>(?=[0.]*[1-9])\d{1,9}(?:\.\d+)?(?:e-?\d\d?)?))"
    r"[ *]?(?P<unit>\D+)"
)


def parse_unit(text: str) -> Unit | None:
    return UNITS.get(re.sub("[µμ]", "u", text.strip().lower()))


def stated_unit(text: str) -> Unit | None:
    """A unit that may have a factor: `2^-32J`, `15.3uJ` or `10ms`."""
    match = _FACTOR.fullmatch(text.strip())
    if not match or not (unit := parse_unit(match["unit"])):
        return parse_unit(text)
    factor = float(match["plain"] or float(match["base"]) ** int(match["exponent"]))
    return Unit(text.strip(), unit.quantity, unit.scale * factor)


def is_unit(text: str) -> bool:
    return parse_unit(text) is not None or text.lower() in ("%", "count", "counts", "events", "1/s")
