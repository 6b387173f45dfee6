"""Power sources. Each kind is a module here with `open_meter(spec, root)`, and any `KEYS` of its own."""

import importlib
from typing import List, Optional, Sequence, Tuple

from collector.agent.meters.meter import SECOND_NS, AbsentError, Meter, MeterError, MeterSpec

__all__ = ["IN_BAND", "AbsentError", "Meter", "MeterError", "MeterSpec", "open_meter", "open_meters"]

IN_BAND = ("rapl", "occ", "hwmon", "bmc")  # the kinds that can be found unasked, best first


def open_meter(spec: MeterSpec, root: str = "/") -> Meter:
    meter: Meter = importlib.import_module(__name__ + "." + spec.kind).open_meter(spec, root)
    meter.name = spec.name or meter.name
    if spec.period_s:
        meter.period_ns = round(spec.period_s * SECOND_NS)
        # The user knows an outside meter's or a BMC's rate better than our guess of a second does.
        if meter.resolution_ns == SECOND_NS:
            meter.resolution_ns = meter.period_ns
        meter.period_ns = max(meter.period_ns, meter.resolution_ns)
    return meter


def open_meters(
    specs: Optional[Sequence[MeterSpec]] = None, root: str = "/"
) -> Tuple[List[Meter], List[str]]:
    """The meters, primary first, and notes for the user. With `specs` None, those that are found."""
    if specs is None:
        return _discover(root)
    meters: List[Meter] = []
    try:
        for spec in specs:
            meters.append(open_meter(spec, root))
    except MeterError:
        for meter in meters:
            meter.close()
        raise
    names = [meter.name for meter in meters]
    for i, meter in enumerate(meters):
        namesakes = names[:i].count(meter.name)
        if namesakes:
            meter.name += f"-{namesakes + 1}"
    return meters, []


def _discover(root: str) -> Tuple[List[Meter], List[str]]:
    """If the best sensor is there but unusable, that is an error: no other stands in for it unasked."""
    meters: List[Meter] = []
    notes = []
    for kind in IN_BAND:
        if kind == "bmc" and meters:  # asking the BMC loads the machine, so it is the last resort
            break
        try:
            meters.append(open_meter(MeterSpec(kind), root))
        except AbsentError:
            pass
        except MeterError as error:
            if not meters:
                fix = error.fix + "\nFor counters alone, use `sensors='none'`."
                raise MeterError(error.found, fix) from None
            notes.append(f"The sensor {kind} is not recorded. {error}")
    if not meters:
        notes.append("No power sensor was found, so only counters are recorded. See: wattrig doctor")
    return meters, notes
