"""POWER8's on-chip controller in band, as the out-of-tree `inband_sensors` module shows it."""

import os
import re

from collector.agent.meters import MILLISECOND_NS, NODE, AbsentError, Meter, MeterSpec, parse_watts
from collector.agent.meters.files import FileMeter
from collector.agent.sysfs import find

_FOLDER = "sys/devices/system/cpu/occ_sensors"
_CHIP_FILES = {"power": "package", "power-memory": "dram"}


def open_meter(spec: MeterSpec, root: str) -> Meter:
    folder = os.path.join(root, _FOLDER)
    system = find(folder, "system/power")
    paths = {NODE: system} if system else {}
    for name, domain in _CHIP_FILES.items():
        for path in find(folder, "chip[0-9]*/" + name):
            paths[domain, int(re.findall(r"chip(\d+)", path)[-1])] = [path]
    if not paths:
        raise AbsentError(
            f"There is no /{_FOLDER}.",
            "Only POWER8 with patched firmware has it. Use the BMC on a stock POWER8, and hwmon on POWER9.",
        )
    # The energy files are left alone: neither their unit nor their width is documented.
    meter = FileMeter("occ", "/" + _FOLDER, paths, parse_watts)
    meter.resolution_ns, meter.period_ns = MILLISECOND_NS, 10 * MILLISECOND_NS
    return meter
