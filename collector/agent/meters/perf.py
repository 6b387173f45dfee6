"""RAPL through perf's `power` PMU, which needs only the right to count whole CPUs."""

import os
import sys
from typing import Dict, List

from collector.agent import machine
from collector.agent.meters import AbsentError, Channel, Meter, MeterError, MeterSpec
from collector.agent.meters.files import Counter, EnergyMeter
from collector.agent.perf import open_event
from collector.domains import spellings
from collector.facts import Encoding, energy_cpus

_DOMAINS = spellings("perf")


class _PerfCounter(Counter):
    def fetch(self) -> int:
        return int.from_bytes(os.read(self.descriptor, 8), sys.byteorder)


def open_meter(spec: MeterSpec, root: str) -> Meter:
    pmu = machine.pmus(root, "power").get("power")
    if not pmu or not set(pmu.events) & set(_DOMAINS):
        raise AbsentError("perf has no `power` PMU.", "On Intel or AMD bare metal: sudo modprobe rapl")
    sockets = dict(machine.cpu_sockets(root))
    cpu_id, _ = machine.identify(root)
    counters: Dict[Channel, List[Counter]] = {}
    for name in set(pmu.events) & set(_DOMAINS):
        event = Encoding(pmu.type, int(pmu.events[name].partition("=")[2], 16))
        domain = _DOMAINS[name]
        for cpu in energy_cpus(domain, pmu.cpumask, sockets, cpu_id):
            counter = _PerfCounter(_open(event, cpu), float(pmu.events[name + ".scale"]))
            counters.setdefault((domain, 0 if domain == "platform" else sockets[cpu]), []).append(counter)
    return EnergyMeter("rapl", "perf power PMU", counters)


def _open(event: Encoding, cpu: int) -> int:
    try:
        return open_event(event, -1, cpu)
    except OSError as error:
        raise MeterError(
            f"Cannot open perf's `power` PMU: {error.strerror}.", "Record with `sudo=True`."
        ) from None
