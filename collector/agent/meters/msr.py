"""RAPL straight from the model-specific registers, for kernels whose drivers predate the processor."""

import os
from typing import Dict, List, Optional, Tuple

from collector.agent import machine
from collector.agent.meters import AbsentError, Channel, Meter, MeterError, MeterSpec
from collector.agent.meters.files import Counter, EnergyMeter
from collector.agent.sysfs import read_int
from collector.facts import AMD_VENDORS

# The register that gives the unit, and those of the domains.
_REGISTERS = {
    "GenuineIntel": (0x606, {"package": 0x611, "dram": 0x619, "cores": 0x639, "uncore": 0x641}),
    **dict.fromkeys(AMD_VENDORS, (0xC0010299, {"package": 0xC001029B})),
}
# Haswell to Ice Lake servers and Xeon Phi count DRAM in a fixed unit, whatever the register says.
_FIXED_DRAM_UNIT = ["GenuineIntel-6-" + model for model in ("3F", "4F", "55", "56", "57", "6A", "6C", "85")]
_FIXED_DRAM_JOULES = 2.0**-16
_MODULUS = 1 << 32


class _RegisterCounter(Counter):
    def __init__(self, descriptor: int, register: int, joules_per_count: float) -> None:
        super().__init__(descriptor, joules_per_count, _MODULUS)
        self._register = register

    def fetch(self) -> int:
        return int.from_bytes(os.pread(self.descriptor, 8, self._register), "little") % _MODULUS


def open_meter(spec: MeterSpec, root: str) -> Meter:
    cpu_id, _ = machine.identify(root)
    vendor = cpu_id.partition("-")[0]
    if vendor not in _REGISTERS or not os.path.exists(os.path.join(root, "dev/cpu/0/msr")):
        raise AbsentError("There is no /dev/cpu/0/msr.", "On Intel or AMD bare metal: sudo modprobe msr")
    unit_register, registers = _REGISTERS[vendor]
    counters: Dict[Channel, List[Counter]] = {}
    for (socket, _), cpu in _one_cpu_each(root, by_die=vendor == "GenuineIntel").items():
        with open(_open_device(root, cpu), "rb") as device:
            units = _read(device.fileno(), unit_register)
            for domain, register in registers.items():
                if units and _read(device.fileno(), register):
                    is_fixed = domain == "dram" and cpu_id in _FIXED_DRAM_UNIT
                    joules = _FIXED_DRAM_JOULES if is_fixed else 2.0 ** -(units >> 8 & 0x1F)
                    counter = _RegisterCounter(os.dup(device.fileno()), register, joules)
                    counters.setdefault((domain, socket), []).append(counter)
    if not counters:
        raise AbsentError("The RAPL registers are empty.", "Virtual machines hide them; use bare metal.")
    return EnergyMeter("rapl", "/dev/cpu/*/msr", counters)


def _one_cpu_each(root: str, by_die: bool) -> Dict[Tuple[int, Optional[int]], int]:
    return {
        (socket, read_int(root, f"sys/devices/system/cpu/cpu{cpu}/topology/die_id") if by_die else None): cpu
        for cpu, socket in reversed(machine.cpu_sockets(root))
    }


def _open_device(root: str, cpu: int) -> int:
    path = os.path.join(root, f"dev/cpu/{cpu}/msr")
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        raise MeterError(f"Cannot read {path}: {error.strerror}.", "Record with `sudo=True`.") from None


def _read(descriptor: int, register: int) -> int:
    """0 for a register that the processor lacks."""
    try:
        return int.from_bytes(os.pread(descriptor, 8, register), "little")
    except OSError:
        return 0
