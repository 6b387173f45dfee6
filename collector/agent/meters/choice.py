"""Which of a device's many power sensors to read. Totals, supplies, rails and caps overlap, so never all."""

from typing import List, Sequence

from collector.agent.meters.meter import AbsentError, MeterError, Spec

_MOST_LISTED = 60


def choose(spec: Spec, device: str, names: Sequence[str], totals: Sequence[int]) -> List[int]:
    """Positions in `names`: those that the spec asks for, or else the only one of `totals`."""
    if not names:
        raise AbsentError(f"{device} has no power sensor.", "Use another kind of sensor.")
    labels = [
        name if names.count(name) == 1 else f"{name}#{names[:i].count(name) + 1}"
        for i, name in enumerate(names)
    ]
    fix = "Name one, as in `sensors='{}:{}'`, or several to add up. There are: {}.".format(
        spec["kind"], labels[totals[0] if totals else 0], ", ".join(labels[:_MOST_LISTED])
    )
    wanted = spec.get("sensor") or []
    if not wanted and len(totals) != 1:
        raise MeterError(f"It is not clear which sensor of {device} gives the whole node's power.", fix)
    folded = [label.casefold() for label in labels]
    for name in wanted:
        if name.casefold() not in folded:
            problem = "several sensors" if name in names else "no power sensor"
            raise MeterError(f"{device} has {problem} named {name!r}.", fix)
    return sorted({folded.index(name.casefold()) for name in wanted}) or list(totals)
