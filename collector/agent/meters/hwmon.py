"""The kernel's hwmon sensors: ACPI's node meter, POWER's on-chip controller, and any other by name."""

import os
import re
from typing import Dict, List, NamedTuple, Optional

from collector.agent.meters import (
    MILLISECOND_NS,
    NODE,
    SECOND_NS,
    AbsentError,
    Channel,
    Meter,
    MeterError,
    MeterSpec,
    choose,
)
from collector.agent.meters.files import Counter, EnergyMeter, FileMeter, open_sensor
from collector.agent.sysfs import find, read_int, read_text

KEYS = ("sensor", "domain")
# Sensors whose meaning is known, by `driver/label`. A number in the pattern's group is the socket.
_KNOWN = (
    (r"ibmpowernv/(?:System|power1)", "node"),
    (r"ibmpowernv/Chip (\d+)", "package"),
    (r"ibmpowernv/Chip (\d+) Memory", "dram"),
    (r"power_meter/power1", "node"),
    (r"amd_energy/Esocket(\d+)", "package"),
)
# How often they refresh at best, whatever interval they claim. Asking firmware faster only loads the machine.
_REFRESH_MS = (("ibmpowernv/power", 1000), ("ibmpowernv/", 40), ("power_meter/", 1000), ("amd_energy/", 1))
_LONGEST_INTERVAL_MS = 3600 * 1000  # firmware says all ones for one that it does not know
_REFRESHES_A_READ = 10  # of an energy counter, which misses nothing in between


class _Sensor(NamedTuple):
    name: str
    path: str

    @property
    def driver(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_energy(self) -> bool:
        return os.path.basename(self.path).startswith("energy")

    @property
    def channel(self) -> Optional[Channel]:
        for pattern, domain in _KNOWN:
            match = re.fullmatch(pattern, self.name)
            if match:
                return (domain, int(match.group(1)) if match.groups() else 0)
        return None

    @property
    def averaging_ns(self) -> int:
        return _interval_ns(self.path + "_interval")

    @property
    def refresh_ns(self) -> int:
        claimed_ns = self.averaging_ns or _interval_ns(os.path.dirname(self.path), "update_interval")
        known_ms = next((ms for prefix, ms in _REFRESH_MS if self.name.startswith(prefix)), 0)
        return max(known_ms * MILLISECOND_NS, claimed_ns) or SECOND_NS


def _interval_ns(*path: str) -> int:
    """0 if it is not known."""
    milliseconds = read_int(*path) or 0
    return milliseconds * MILLISECOND_NS if milliseconds <= _LONGEST_INTERVAL_MS else 0


def open_meter(spec: MeterSpec, root: str) -> Meter:
    sensors = [sensor for device in find(root, "sys/class/hwmon/hwmon*") for sensor in _list(device)]
    known = [sensor for sensor in sensors if sensor.channel]
    if not known and not spec.sensor:
        names = ", ".join(sensor.name for sensor in sensors)
        raise AbsentError(
            "hwmon has no sensor known to measure the node or its processors.",
            f"Name one of these with `sensors='hwmon:NAME'`: {names}."
            if sensors
            else "If the firmware has an ACPI meter: sudo modprobe acpi_power_meter",
        )
    first = [sensor for sensor in known if sensor.driver == known[0].driver]
    by_channel = {sensor.channel or NODE: [sensor] for sensor in first}
    if spec.sensor or len(by_channel) < len(first):
        chosen = [sensors[i] for i in choose(spec, "hwmon", [sensor.name for sensor in sensors], [])]
        is_own = len(chosen) == 1 and not spec.domain
        by_channel = {(chosen[0].channel if is_own else None) or spec.channel: chosen}
    return _meter(by_channel)


def _list(device: str) -> List[_Sensor]:
    """One sensor for each label: the energy counter where there is one, since it misses nothing."""
    sensors: Dict[str, _Sensor] = {}
    for folder in (device, os.path.join(device, "device")):  # older drivers use the second
        driver = read_text(device, "name") or read_text(folder, "name")
        for pattern in ("energy*_input", "power*_input", "power*_average"):
            for path in find(folder, pattern):
                stem = os.path.basename(path).partition("_")[0]
                name = "{}/{}".format(driver, read_text(folder, stem + "_label") or stem)
                sensors.setdefault(name, _Sensor(name, path))
    return list(sensors.values())


def _meter(by_channel: Dict[Channel, List[_Sensor]]) -> Meter:
    sensors = [sensor for group in by_channel.values() for sensor in group]
    source = "hwmon " + ", ".join(sensor.name for sensor in sensors)
    meter: Meter
    if all(sensor.is_energy for sensor in sensors):
        counters = {c: [Counter(open_sensor(s.path), 1e-6) for s in group] for c, group in by_channel.items()}
        meter = EnergyMeter("hwmon", source, counters)
    elif any(sensor.is_energy for sensor in sensors):
        raise MeterError(f"{source} mix energy and power.", "Name sensors of one kind.")
    else:
        paths = {channel: [sensor.path for sensor in group] for channel, group in by_channel.items()}
        meter = FileMeter("hwmon", source, paths, _watts)
    meter.averaging_ns = max(sensor.averaging_ns for sensor in sensors)
    meter.resolution_ns = max(sensor.refresh_ns for sensor in sensors)
    meter.period_ns = meter.resolution_ns * (_REFRESHES_A_READ if meter.cumulative else 1)
    return meter


def _watts(microwatts: str) -> Optional[float]:
    return int(microwatts) / 1e6 if microwatts.isdigit() else None
