"""RAPL by the first route that is open."""

from typing import List

from collector.agent.meters import AbsentError, Meter, MeterError, MeterSpec, msr, perf, powercap


def open_meter(spec: MeterSpec, root: str) -> Meter:
    failures: List[MeterError] = []
    for route in (powercap, perf, msr):
        try:
            meter: Meter = route.open_meter(spec, root)
            return meter
        except MeterError as error:
            failures.append(error)
    # Every x86 machine can have an msr device, so a closed one is no sign of RAPL.
    raise next((error for error in failures[:2] if not isinstance(error, AbsentError)), failures[0])
