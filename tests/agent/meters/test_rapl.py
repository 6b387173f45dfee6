import os
import struct
import time

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from collector.agent import perf
from collector.agent.meters import AbsentError, MeterError, MeterSpec, open_meter, open_meters
from collector.domains import containers
from tests.rigs.sysfs import RAPL_RANGE_UJ, drawing, error_without_root, processor, rapl_zone, write


def gained(meter, *steps):
    """Joules by channel while `steps`, pairs of a zone and joules, take place."""
    before = meter.read()
    for gain, joules in steps:
        gain(joules)
    return {c: round(new - old, 6) for c, old, new in zip(meter.channels, before, meter.read(), strict=True)}


def test_a_counter_that_wraps(tmp_path, opened):
    rapl_zone(tmp_path, "intel-rapl:0", "package-0", 262_142_328_850)
    meter = opened("rapl")
    assert meter.read() == [0]
    write(tmp_path, {"sys/class/powercap/intel-rapl:0/energy_uj": 1_000_000})
    assert meter.read() == [pytest.approx(2)]


def test_a_small_range_is_read_between_long_periods(tmp_path, opened, monkeypatch):
    gain = rapl_zone(tmp_path, "intel-rapl:0", "package-0", range_uj=100_000_000)
    meter = opened("rapl")
    reads = round(2e9 / meter.longest_period_ns)
    for step in range(reads + 1):
        monkeypatch.setattr(time, "monotonic", lambda step=step: 2 * step / reads)
        reading = meter.read()
        gain(60 * 2 / reads)
    assert reading == [pytest.approx(120)]


def test_a_pause_long_enough_to_hide_a_wrap_is_missing(tmp_path, opened, monkeypatch):
    gain = rapl_zone(tmp_path, "intel-rapl:0", "package-0", range_uj=100_000_000)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    meter = opened("rapl")
    meter.read()
    gain(120)
    monkeypatch.setattr(time, "monotonic", lambda: 2)
    assert meter.read() == [None]
    assert gained(meter, (gain, 5)) == {("package", 0): 5}


def test_a_reset_counter_is_missing_rather_than_a_spike(tmp_path, opened):
    gain = rapl_zone(tmp_path, "intel-rapl:0", "package-0", 5_000_000_000)
    meter = opened("rapl")
    meter.read()
    gain(-4999)
    assert meter.read() == [None]


def test_domains_wrap_apart(tmp_path, opened):
    package = rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    dram = rapl_zone(tmp_path, "intel-rapl:0:0", "dram", 65_712_500_000, range_uj=65_712_999_613)
    assert gained(opened("rapl"), (package, 10), (dram, 1)) == {("package", 0): 10, ("dram", 0): 1}


def test_overlapping_zones_are_not_summed(tmp_path, opened):
    zones = [
        (rapl_zone(tmp_path, "intel-rapl:1", "psys"), 10),
        (rapl_zone(tmp_path, "intel-rapl:0", "package-0"), 4),
        (rapl_zone(tmp_path, "intel-rapl:0:0", "core"), 1),
        (rapl_zone(tmp_path, "intel-rapl-mmio:0", "package-0", 77), 4),
    ]
    meter = opened("rapl")
    assert gained(meter, *zones) == {("package", 0): 4, ("platform", 0): 10, ("cores", 0): 1}
    assert containers(dict(meter.describe().channels)) == {"cores": "package", "package": "platform"}


@pytest.mark.parametrize(("second_uj", "joules"), [(1_000_000, 3), (9_000_000, 6)])
def test_dies_count_once_if_they_show_one_counter(tmp_path, opened, second_uj, joules):
    first = rapl_zone(tmp_path, "intel-rapl:0", "package-0-die-0", 1_000_000)
    second = rapl_zone(tmp_path, "intel-rapl:1", "package-0-die-1", second_uj)
    assert gained(opened("rapl"), (first, 3), (second, 3)) == {("package", 0): joules}


def test_sockets_go_by_name(tmp_path, opened):
    zones = [
        (rapl_zone(tmp_path, "intel-rapl:0", "package-1"), 7),
        (rapl_zone(tmp_path, "intel-rapl:0:0", "dram"), 1),
        (rapl_zone(tmp_path, "intel-rapl:1", "package-0"), 2),
    ]
    assert gained(opened("rapl"), *zones) == {("package", 1): 7, ("dram", 1): 1, ("package", 0): 2}


def test_a_domain_stuck_at_zero_is_left_out(tmp_path, opened, monkeypatch):
    package = rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    rapl_zone(tmp_path, "intel-rapl:0:0", "core", 0)
    monkeypatch.setattr(time, "sleep", lambda _: package(1))
    assert opened("rapl").channels == [("package", 0)]


def test_an_unreadable_counter_is_an_error_even_beside_another_sensor(tmp_path):
    write(tmp_path / "sys/class/hwmon/hwmon0", {"name": "power_meter", "power1_average": 200_000_000})
    with drawing(rapl_zone(tmp_path, "intel-rapl:0", "package-0")):
        assert [meter.name for meter in open_meters(None, str(tmp_path))[0]] == ["rapl", "hwmon"]
    (tmp_path / "sys/class/powercap/intel-rapl:0/energy_uj").chmod(0)
    message = error_without_root(tmp_path, lambda: open_meters(None, "."))
    assert "intel-rapl:0/energy_uj: Permission denied" in message
    assert ('sudo chown "$USER"' in message, "chmod" in message) == (True, False)


@pytest.mark.parametrize("energy_uj", [0, 5_000_000])
def test_a_counter_that_stands_still_is_passed_over_or_refused(tmp_path, energy_uj):
    rapl_zone(tmp_path, "intel-rapl:0", "package-0", energy_uj)
    with pytest.raises(MeterError, match=r"powercap opens but gives no reading(?s:.*)sensors='none'"):
        open_meters(None, str(tmp_path))
    write(tmp_path / "sys/class/hwmon/hwmon0", {"name": "power_meter", "power1_average": 200_000_000})
    (meter,), (note,) = open_meters(None, str(tmp_path))
    assert (meter.name, note.startswith("The sensor rapl is not recorded.")) == ("hwmon", True)


@pytest.mark.parametrize("start_j", [500, 100_000, 262_000])
@pytest.mark.parametrize("misread", [[0], [0, 0, 0], [150_000, 150_000]])
def test_a_misread_counter_gives_no_spike(tmp_path, opened, start_j, misread):
    rapl_zone(tmp_path, "intel-rapl:0", "package-0", start_j * 10**6)
    meter, totals = opened("rapl"), []
    for joules in [start_j, start_j + 1, *misread, start_j + 5, start_j + 6, start_j + 7]:
        write(tmp_path, {"sys/class/powercap/intel-rapl:0/energy_uj": joules * 10**6})
        totals += meter.read()
    gains = np.diff(np.array(totals, float))
    assert (gains[0], gains[-1], np.nanmax(gains)) == pytest.approx((1, 1, 1))


@pytest.mark.parametrize("vendor", ["AuthenticAMD", "HygonGenuine"])
def test_amds_core_zone_is_one_core_and_is_left_out(tmp_path, opened, vendor):
    processor(tmp_path, f"vendor_id : {vendor}\ncpu family : 25\nmodel : 1", [0])
    rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    rapl_zone(tmp_path, "intel-rapl:0:0", "core")
    assert opened("rapl").channels == [("package", 0)]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_dram_zones_beside_the_packages(tmp_path, opened, order):
    named = zip(order, ["package-0", "dram", "package-1", "dram"], [10, 1, 20, 2], strict=True)
    zones = [(rapl_zone(tmp_path, f"intel-rapl:{number}", name), joules) for number, name, joules in named]
    expected = {("package", 0): 10, ("dram", 0): 1, ("package", 1): 20, ("dram", 1): 2}
    assert gained(opened("rapl"), *zones) == expected


def test_a_machine_without_sensors_says_so(tmp_path):
    meters, notes = open_meters(None, str(tmp_path))
    assert meters == []
    assert "No power sensor" in notes[0]
    with pytest.raises(AbsentError, match="modprobe intel_rapl_msr"):
        open_meter(MeterSpec("rapl"), str(tmp_path))


@given(st.integers(0, RAPL_RANGE_UJ - 1), st.lists(st.integers(0, 1500), max_size=20))
def test_energy_is_conserved(tmp_path_factory, below_range_uj, steps):
    root = tmp_path_factory.mktemp("tree")
    gain = rapl_zone(root, "intel-rapl:0", "package-0", RAPL_RANGE_UJ - 1 - below_range_uj % 10**10)
    # A counter that lands on exactly 0 is taken to have no reading.
    assume((below_range_uj % 10**10 + 1) % 10**6)
    meter = open_meter(MeterSpec("powercap"), str(root))
    total = sum(gained(meter, (gain, joules))["package", 0] for joules in steps)
    meter.close()
    assert total == pytest.approx(sum(steps))


def set_registers(root, cpu, registers):
    path = root / f"dev/cpu/{cpu}/msr"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_RDWR | os.O_CREAT), "wb") as device:
        for register, value in registers.items():
            os.pwrite(device.fileno(), struct.pack("<I", value), register)


@pytest.mark.parametrize(("model", "dram_joules"), [(0x4F, 1), (0x8F, 4)])
def test_registers_wrap_and_broadwell_dram_has_its_own_unit(tmp_path, opened, model, dram_joules):
    processor(tmp_path, f"vendor_id : GenuineIntel\ncpu family : 6\nmodel : {model}", [0, 1, 0, 1])
    for cpu in (0, 1):
        set_registers(tmp_path, cpu, {0x606: 0xA0E03, 0x611: 2**32 - 2**14, 0x619: 5})
    meter = opened("rapl")
    meter.read()
    set_registers(tmp_path, 1, {0x611: 2**14, 0x619: 5 + 2**16})
    assert dict(zip(meter.channels, meter.read(), strict=True)) == {
        ("package", 0): 0,
        ("dram", 0): 0,
        ("package", 1): 2,
        ("dram", 1): dram_joules,
    }


def test_amd_registers(tmp_path, opened):
    processor(tmp_path, "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 1", [0])
    set_registers(tmp_path, 0, {0xC0010299: 0x1003, 0xC001029B: 1})
    meter = opened("msr")
    meter.read()
    set_registers(tmp_path, 0, {0xC001029B: 1 + 3 * 2**16})
    assert (meter.channels, meter.read()) == ([("package", 0)], [3])


@pytest.mark.parametrize(("vendor", "watts"), [("GenuineIntel", 100), ("AuthenticAMD", 50)])
def test_the_perf_route_with_the_kernels_clock_standing_in_for_two_dies(tmp_path, opened, vendor, watts):
    try:
        os.close(perf.open_event(perf.CPU_CLOCK, -1, 1))
    except OSError:
        pytest.skip("there is no second CPU, or counting a whole CPU is not allowed")
    processor(tmp_path, f"vendor_id : {vendor}\ncpu family : 25\nmodel : 1", [0, 0])
    events = {"events/energy-pkg": "event=0x00", "events/energy-pkg.scale": "5e-8"}
    write(tmp_path / "sys/bus/event_source/devices/power", {"type": 1, "cpumask": "0-1", **events})
    meter = opened("rapl")
    outer, first, inner = time.monotonic(), meter.read(), time.monotonic()
    time.sleep(0.05)
    shortest, last, longest = time.monotonic() - inner, meter.read(), time.monotonic() - outer
    assert meter.channels == [("package", 0)]
    assert 0.98 * watts * shortest < last[0] - first[0] < 1.02 * watts * longest
