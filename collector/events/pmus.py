"""A machine's PMUs as sysfs describes them, and perf's `pmu/term=value/` syntax."""

import re

from collector.errors import InputError, unknown
from collector.facts import Encoding, Facts

_CONFIGS = {name: f"{name}:0-63" for name in ("config", "config1", "config2")}


def core_pmus(facts: Facts) -> list[str]:
    """One, or one for each kind of core. None in most virtual machines."""
    return [name for name, pmu in facts.pmus.items() if name == "cpu" or pmu.cpus]


def boxes(facts: Facts, unit: str) -> list[str]:
    """The PMUs that `unit` means: itself, or for `imc` all of `uncore_imc_0`, `uncore_imc_1`..."""
    if unit in facts.pmus:
        return [unit]
    if unit == "cpu":
        return core_pmus(facts)
    return [name for name in facts.pmus if re.fullmatch(rf"(uncore_)?{re.escape(unit)}(_\d+)?", name)]


def cpus_of(facts: Facts, pmu: str) -> tuple[int, ...]:
    described = facts.pmus.get(pmu)
    served = set((described and (described.cpumask or described.cpus)) or facts.cpus)
    return tuple(cpu for cpu in facts.cpus if cpu in served)


def aliases(facts: Facts, pmu: str) -> dict[str, str]:
    """Name -> terms, without the files that only give a scale or a unit."""
    return {
        name.lower(): terms
        for name, terms in facts.pmus[pmu].events.items()
        if not name.endswith((".scale", ".unit", ".per-pkg", ".snapshot"))
    }


def advertises(facts: Facts, pmu: str, code: int) -> bool:
    return any(encode_terms(facts, pmu, alias).config == code for alias in aliases(facts, pmu))


def encode_terms(facts: Facts, pmu: str, terms: str) -> Encoding:
    """`event=0x3c,umask=1,edge`, an alias, or a raw code."""
    formats, named = facts.pmus[pmu].format | _CONFIGS, aliases(facts, pmu)
    expanded = ",".join(named.get(term.strip().lower(), term) for term in terms.split(","))
    values: dict[str, str] = {}
    for term in expanded.split(","):
        key, _, value = (part.strip() for part in term.partition("="))
        if raw := re.fullmatch(r"r(?:0x)?([0-9a-fA-F]+)", key):
            key, value = "config", f"0x{raw[1]}"
        if key in formats:
            values[key] = value or "1"
        elif key not in ("name", "period"):
            raise unknown(f"event or term of {pmu}", key, [*formats, *named])
    configs = dict.fromkeys(_CONFIGS, 0)
    for key, value in values.items():
        target, _, bits = formats[key].partition(":")
        if target not in _CONFIGS:
            raise InputError(f"The term {key} of {pmu} sets {target}, which wattrig cannot. Leave it out.")
        configs[target] |= _spread(key, value, bits)
    return Encoding(facts.pmus[pmu].type, configs["config"], configs["config1"], configs["config2"])


def _spread(key: str, value: str, bits: str) -> int:
    """A number laid out over bit ranges such as `0-7,32-35`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", bits)
    positions = [bit for first, last in spans for bit in range(int(first), int(last or first) + 1)]
    is_number = re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}", value)
    number = int(value, 16 if "x" in value.lower() else 10) if is_number else None
    if number is None or number >> len(positions):
        raise InputError(f"{key}={value} does not fit: give a number of at most {len(positions)} bits.")
    return sum((number >> i & 1) << bit for i, bit in enumerate(positions))
