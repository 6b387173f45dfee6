import pytest

from collector.agent.meters import AbsentError, MeterError, MeterSpec, open_meters
from collector.domains import containers
from tests.rigs.sysfs import CPUS, write

HWMON = "sys/class/hwmon"


def by_channel(meter):
    return dict(zip(meter.channels, meter.read(), strict=True))


@pytest.mark.parametrize(
    ("microwatts", "watts"),
    [(212_000_000, 212), (4_294_967_295_000, None), (65_535_000_000, None), (0, None), ("", None)],
)
@pytest.mark.parametrize("folder", ["hwmon3", "hwmon3/device"])
def test_the_acpi_meter(tmp_path, opened, folder, microwatts, watts):
    write(tmp_path / HWMON / "hwmon0", {"name": "amdgpu", "power1_average": 30_000_000})
    files = {"name": "power_meter", "power1_average": microwatts, "power1_average_interval": 2000}
    write(tmp_path / HWMON / folder, files)
    meter = opened("hwmon")
    assert by_channel(meter) == {("node", 0): watts}
    assert meter.resolution_ns == 2e9


def test_power9_prefers_its_energy_counters_and_leaves_out_rails(tmp_path, opened):
    labels = ["System", "Chip 0 ", "Chip 0 Vdd", "Chip 8 ", "Chip 8 Memory", "APSS 1 "]
    files = {"name": "ibmpowernv"}
    for i, label in enumerate(labels, 1):
        files |= {f"power{i}_label": label, f"power{i}_input": 10**6}
        files |= {f"energy{i}_label": label, f"energy{i}_input": 10**9}
    write(tmp_path / HWMON / "hwmon1", files)
    meter = opened("hwmon")
    meter.read()
    write(tmp_path / HWMON / "hwmon1", {f"energy{i}_input": 10**9 + i * 10**6 for i in range(1, 7)})
    assert meter.cumulative
    assert by_channel(meter) == {("node", 0): 1, ("package", 0): 2, ("package", 8): 4, ("dram", 8): 5}
    assert containers(dict(meter.describe().channels)) == {"package": "node", "dram": "node"}


def test_an_unknown_sensor_is_read_only_by_name(tmp_path, opened):
    write(tmp_path / HWMON / "hwmon0", {"name": "ina226", "power1_input": 4_500_000})
    assert open_meters(None, str(tmp_path))[0] == []
    with pytest.raises(AbsentError, match="ina226/power1"):
        opened("hwmon")
    meter = opened(MeterSpec("hwmon", sensor=["INA226/power1"], domain="package"))
    assert by_channel(meter) == {("package", 0): 4.5}


def test_two_acpi_meters_need_a_choice(tmp_path, opened):
    for i in (1, 2):
        write(tmp_path / HWMON / f"hwmon{i}", {"name": "power_meter", "power1_average": i * 10**8})
    with pytest.raises(MeterError, match="power_meter/power1#1, power_meter/power1#2"):
        opened("hwmon")
    assert opened(MeterSpec("hwmon", sensor=["power_meter/power1#2"])).read() == [200]


def test_the_power8_occ_files(tmp_path):
    files = {"system/power": "424 W", "system/fan-power": "31 W", "chip0/power": "96 Watts"}
    files |= {"chip0/power-memory": "40 W", "chip0/power-vdd": "70 W", "chip16/power": "5 furlongs"}
    write(tmp_path / CPUS / "occ_sensors", files)
    (meter,), _ = open_meters(None, str(tmp_path))
    expected = {("node", 0): 424, ("package", 0): 96, ("dram", 0): 40, ("package", 16): None}
    assert (meter.name, by_channel(meter)) == ("occ", expected)


@pytest.mark.parametrize(
    "files",
    [
        {"name": "power_meter", "power1_average": 1, "power1_average_interval": 2},
        {"name": "power_meter", "power1_average": 1, "power1_average_interval": 2**32 - 1},
        {"name": "ibmpowernv", "power1_input": 1},
    ],
)
def test_firmware_is_read_once_a_second_whatever_it_claims(tmp_path, opened, files):
    write(tmp_path / HWMON / "hwmon0", files)
    meter = opened("hwmon")
    assert meter.period_ns == meter.resolution_ns == 1e9


@pytest.mark.parametrize("specs", [None, [MeterSpec("hwmon")]])
def test_an_acpi_meter_at_no_watts_is_refused(tmp_path, specs):
    write(tmp_path / HWMON / "hwmon0", {"name": "power_meter", "power1_average": 0})
    with pytest.raises(MeterError, match="power_meter/power1 opens but gives no reading"):
        open_meters(specs, str(tmp_path))
