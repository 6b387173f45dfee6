"""RAPL through /sys/class/powercap."""

import os
import re
from typing import Dict, List, Optional

from collector.agent.meters import AbsentError, Channel, Meter, MeterSpec
from collector.agent.meters.files import Counter, EnergyMeter, open_sensor
from collector.agent.sysfs import find, read_int, read_text
from collector.domains import spellings

_SUBZONES = spellings("powercap")


def open_meter(spec: MeterSpec, root: str) -> Meter:
    folder = os.path.join(root, "sys/class/powercap")
    # The mmio zones repeat a package, so they serve only where there are no others.
    zones = find(folder, "intel-rapl:*") or find(folder, "intel-rapl-mmio:*")
    counters: Dict[Channel, List[Counter]] = {}
    for zone in zones:
        channel = _channel(zone)
        if channel is None:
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


def _channel(zone: str) -> Optional[Channel]:
    """By name, since zone numbers need not follow sockets."""
    parent = re.sub(r"(:[0-9a-f]+):[0-9a-f]+$", r"\1", zone)
    name, parent_name = read_text(zone, "name") or "", read_text(parent, "name") or ""
    if name == "psys":
        return ("platform", 0)
    package = re.match(r"package-(\d+)", parent_name)
    domain = "package" if zone == parent else _SUBZONES.get(name)
    return (domain, int(package.group(1))) if package and domain else None
