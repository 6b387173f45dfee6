"""RAPL through /sys/class/powercap."""

import os
import re
from typing import Dict, Iterator, List, Optional, Tuple

from collector.agent import machine
from collector.agent.meters import AbsentError, Channel, Meter, MeterSpec
from collector.agent.meters.files import Counter, EnergyMeter, open_sensor
from collector.agent.sysfs import find, read_int, read_text
from collector.domains import spellings
from collector.facts import AMD_VENDORS

_SUBZONES = spellings("powercap")


def open_meter(spec: MeterSpec, root: str) -> Meter:
    folder = os.path.join(root, "sys/class/powercap")
    # The mmio zones repeat a package, so they serve only where there are no others.
    zones = find(folder, "intel-rapl:*") or find(folder, "intel-rapl-mmio:*")
    counters: Dict[Channel, List[Counter]] = {}
    is_amd = machine.identify(root)[0].startswith(AMD_VENDORS)
    for zone, channel in _channels(zones):
        if is_amd and channel[0] == "cores":  # AMD's register counts only the core that reads it
            continue
        descriptor = open_sensor(os.path.join(zone, "energy_uj"), folder + "/intel-rapl*/energy_uj")
        counter = Counter(descriptor, 1e-6, read_int(zone, "max_energy_range_uj") or 1 << 64)
        dies = counters.setdefault(channel, [])
        if any(counter.mirrors(die) for die in dies):
            counter.close()
        else:
            dies.append(counter)
    if not counters:
        raise AbsentError(
            f"There are no RAPL zones under {folder}.",
            "On Intel or AMD bare metal: sudo modprobe intel_rapl_msr",
        )
    return EnergyMeter("rapl", "/sys/class/powercap", counters)


def _channels(zones: List[str]) -> Iterator[Tuple[str, Channel]]:
    """By name, since zone numbers need not follow sockets."""
    sockets = (socket for socket in map(_socket, zones) if socket is not None)
    for zone in zones:
        name = read_text(zone, "name") or ""
        parent = re.sub(r"(:[0-9a-f]+):[0-9a-f]+$", r"\1", zone)
        socket = _socket(parent)
        if name == "psys":
            yield zone, ("platform", 0)
        elif name == "dram" and zone == parent:  # those beside the packages come in the packages' order
            yield zone, ("dram", next(sockets, 0))
        elif socket is not None and (zone == parent or name in _SUBZONES):
            yield zone, (_SUBZONES.get(name, "package"), socket)


def _socket(zone: str) -> Optional[int]:
    """That of a package's zone."""
    package = re.match(r"package-(\d+)", read_text(zone, "name") or "")
    return int(package.group(1)) if package else None
