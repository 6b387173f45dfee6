"""Metrics that have one name on every machine, written in the quantities that each table defines."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from collector.events.table import EventTable

Sum = dict[str, float]

_SECONDS: Sum = {"seconds": 1}


@dataclass(frozen=True)
class _Metric:
    unit: str
    terms: Sum
    per: Sum


METRICS = {
    "IPC": _Metric("1/cycle", {"instructions": 1}, {"cycles": 1}),
    "IFETCH": _Metric("1/s", {"issued": 1}, _SECONDS),
    "STALL": _Metric("1/s", {"stalls": 1}, _SECONDS),
    "BR": _Metric("ratio", {"branches": 1, "mispredictions": -1}, {"branches": 1}),
    "FLOPS": _Metric("1/s", {"floating_point": 1}, _SECONDS),
    "L1": _Metric("1/s", {"l1_hits": 1}, _SECONDS),
    "LCCM": _Metric("1/s", {"llc_misses": 1}, _SECONDS),
    "GIPS": _Metric("G/s", {"instructions": 1e-9}, _SECONDS),
    "GBS": _Metric("GB/s", {"memory_bytes": 1e-9}, _SECONDS),
    "TPI": _Metric("lines/instruction", {"memory_lines": 1}, {"instructions": 1}),
}
SETS = {"seven": list(METRICS)[:7], "metrics": list(METRICS)}


def formula(table: EventTable, name: str) -> dict[str, Any] | None:
    """Shaped like the dataset's `Feature`. None if the processor has no events for it."""
    lines = table.quantities.get("memory_lines", {})
    quantities = table.quantities | {own: {own: 1} for own in ("cycles", "instructions", "seconds")}
    quantities["memory_bytes"] = {event: weight * table.line_bytes for event, weight in lines.items()}
    metric = METRICS[name]
    if not all(quantities.get(quantity) for quantity in metric.terms | metric.per):
        return None

    def expand(terms: Sum) -> Sum:
        return {event: w * weight for q, w in terms.items() for event, weight in quantities[q].items()}

    return {"name": name, "unit": metric.unit, "terms": expand(metric.terms), "per": expand(metric.per)}


def events_of(feature: dict[str, Any]) -> list[str]:
    return [name for name in feature["per"] | feature["terms"] if name not in _SECONDS]


def feature_sets(table: EventTable, columns: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """`metrics` holds those that `columns` give; `seven` exists only when it is whole."""
    formulas = filter(None, (formula(table, name) for name in METRICS))
    known = {f["name"]: f for f in formulas if all(event in columns for event in events_of(f))}
    sets = {"metrics": list(known.values())} if known else {}
    if all(name in known for name in SETS["seven"]):
        sets["seven"] = [known[name] for name in SETS["seven"]]
    return sets
