import os
import shutil
import threading
import time
from pathlib import Path

import psutil
import pytest

from collector.agent.meters import AbsentError, LoginError, MeterError, MeterSpec, choose, ipmi, open_meters
from tests.rigs.bmc import DEGREES, PASSWORD, WATTS, dcmi_responder, ipmi_sim
from tests.rigs.sysfs import write

SENSORS = [
    ("Inlet Temp", DEGREES, 24),
    ("PS1 Input Power", WATTS, 180),
    ("PS2 Input Power", WATTS, 0),
    ("PS3 Input Power", WATTS, None),
    ("Sys Power", WATTS, 332),
    ("Sys Power Cap", WATTS, 800),
    ("Cpu Power Averag", WATTS, 56),
    ("Cpu Power Averag", WATTS, 68),
]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with ipmi_sim(tmp_path_factory.mktemp("ipmi"), SENSORS) as bmc:
        yield bmc


@pytest.fixture(scope="module")
def responder(tmp_path_factory):
    with dcmi_responder(tmp_path_factory.mktemp("dcmi"), 333) as bmc:
        yield bmc


@pytest.fixture
def in_band(tmp_path, monkeypatch):
    """Puts a script in ipmitool's place, beside a stand-in for the kernel's device."""

    def install(script):
        write(tmp_path, {"dev/ipmi0": "", "bin/ipmitool": f"#!/bin/sh\n{script}"})
        (tmp_path / "bin/ipmitool").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return install


@pytest.mark.parametrize("kind", ["ipmi", "bmc"])
def test_the_total_alone_is_read(simulated, opened, kind):
    meter = opened(simulated.spec(kind))
    assert meter.read() == [332]
    assert meter.source == "IPMI sensor Sys Power"
    assert PASSWORD not in str(meter.describe())


@pytest.mark.parametrize(
    ("names", "watts"),
    [
        (["ps1 input power", "PS2 Input Power"], 180),
        (["PS1 Input Power", "PS3 Input Power"], None),
        (["Cpu Power Averag#2"], 68),
    ],
)
def test_named_sensors(simulated, opened, names, watts):
    assert opened(simulated.spec("ipmi", sensor=names)).read() == [watts]


@pytest.mark.parametrize(
    ("name", "message"),
    [("Cpu Power Averag", "several sensors.*Averag#2"), ("Inlet Temp", "no power sensor")],
)
def test_a_name_must_mean_one_power_sensor(simulated, opened, name, message):
    with pytest.raises(MeterError, match=message):
        opened(simulated.spec("ipmi", sensor=[name]))


def test_supplies_without_a_total_need_a_choice(tmp_path, opened):
    with ipmi_sim(tmp_path, SENSORS[:3]) as bmc, pytest.raises(MeterError, match="PS1 Input Power, PS2"):
        opened(bmc.spec("bmc"))


def test_one_session_serves_every_read_and_ends_with_the_meter(responder, opened):
    responder.set_dcmi(100)
    meter, pids = opened(responder.spec("dcmi")), set()
    for watts in range(100, 105):
        responder.set_dcmi(watts)
        assert meter.read() == [watts]
        pids.add((session := meter._ipmitool._child._process).pid)
    meter.close()
    assert (len(pids), session.returncode is None) == (1, False)


def test_a_bmc_that_restarts_leaves_a_gap(tmp_path, opened):
    with ipmi_sim(tmp_path, [("Sys Power", WATTS, 100)]) as bmc:
        meter = opened(bmc.spec("ipmi"))
        assert [meter.read(), meter.read()] == [[100], [100]]
    with ipmi_sim(tmp_path, [("Sys Power", WATTS, 200)], bmc.port):
        meter._ipmitool.timeout_s = 0.3
        assert meter.read() == [None]
        meter._ipmitool.timeout_s = 60
        assert meter.read() == [200]


def test_the_cipher_suite_is_found(simulated, opened):
    spec = simulated.spec("ipmi", cipher=None)
    assert opened(spec).read() == [332]


def test_a_wrong_password(simulated, opened):
    with pytest.raises(LoginError, match=r"Cannot log in.*refused") as caught:
        opened(simulated.spec("ipmi", password="mistaken"))
    assert "mistaken" not in str(caught.value)


def test_a_password_that_changes_is_not_tried_again_and_again(tmp_path, opened, in_band):
    calls, sensors = tmp_path / "calls", [("Sys Power", WATTS, 100)]
    in_band(f'echo >> {calls}; exec {shutil.which("ipmitool")} "$@"')
    with ipmi_sim(tmp_path, sensors) as bmc:
        meter = opened(bmc.spec("ipmi"))
    calls.unlink()
    with ipmi_sim(tmp_path, sensors, bmc.port, password="changed"):
        assert [meter.read() for _ in range(6)] == [[None]] * 6
    assert calls.read_text().count("\n") == 2  # the session, and the call that asks why it failed


def test_a_bmc_without_dcmi(simulated, opened):
    with pytest.raises(MeterError, match=r"DCMI failed.*sensors='ipmi'"):
        opened(simulated.spec("dcmi"))


@pytest.mark.parametrize(
    ("watts", "active", "expected"), [(333, True, 333), (0, False, None), (360, False, None), (0, True, None)]
)
def test_dcmi(responder, opened, watts, active, expected):
    responder.set_dcmi(watts, active)
    assert opened(responder.spec("dcmi")).read() == [expected]


def test_an_in_band_bmc_is_the_last_resort(responder, in_band, tmp_path):
    responder.set_dcmi(250)
    lan = f"-I lanplus -H 127.0.0.1 -p {responder.port} -U monitor -C 3 -E"
    in_band(f'IPMITOOL_PASSWORD={PASSWORD} exec {shutil.which("ipmitool")} {lan} "$@"')
    (meter,), _ = open_meters(None, str(tmp_path))
    assert (meter.name, meter.read()) == ("dcmi", [250])
    write(tmp_path / "sys/class/hwmon/hwmon0", {"name": "power_meter", "power1_average": 10**8})
    assert [meter.name for meter in open_meters(None, str(tmp_path))[0]] == ["hwmon"]
    write(tmp_path / "sys/class/hwmon/hwmon0", {"power1_average_interval": 300_000})
    assert discovered(tmp_path) == ["dcmi", "hwmon"]
    write(tmp_path / "sys/class/hwmon/hwmon0", {"power1_average": 0})
    assert discovered(tmp_path) == ["dcmi"]


def discovered(root):
    meters, _ = open_meters(None, str(root))
    for meter in meters:
        meter.close()
    return [meter.name for meter in meters]


def test_a_bmc_whose_only_meter_is_deactivated_is_refused(in_band, tmp_path):
    in_band(f"echo dc 64 00 {'00 ' * 14} 00")
    with pytest.raises(MeterError, match="DCMI power reading opens but gives no reading"):
        discovered(tmp_path)


def test_the_password_is_not_on_the_command_line(in_band, opened, tmp_path):
    in_band(f'echo "$@ / $IPMITOOL_PASSWORD" > {tmp_path}/call; echo dc 64 00 {"00 " * 14} 40')
    assert opened(MeterSpec("dcmi", address="[::1]:9623", password=PASSWORD)).read() == [100]
    arguments, password = (tmp_path / "call").read_text().strip().split(" / ")
    assert (password, PASSWORD in arguments, "-H ::1 -p 9623" in arguments) == (PASSWORD, False, True)


def test_a_bmc_that_keeps_its_power_for_administrators(in_band, opened):
    refusal = 'case "$*" in *USER*0x2c*) echo Insufficient privilege level >&2; exit 1;; esac'
    in_band(f"{refusal}; echo dc 64 00 {'00 ' * 14} 40")
    assert opened(MeterSpec("dcmi", address="127.0.0.1")).read() == [100]


def living(pids: Path):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, pids.read_text().split()) if lives(pid)]


def test_an_ipmitool_that_never_returns(in_band, opened, tmp_path):
    pids = tmp_path / "pids"
    in_band(f"echo dc 64 00 {'00 ' * 14} 40")
    meter = opened("dcmi")
    in_band(f"trap '' TERM; echo $$ >> {pids}; exec sleep 600")
    pids.touch()
    meter._ipmitool.timeout_s = 0.2
    for _ in range(3):
        assert (meter.read(), living(pids)) == ([None], [])

    meter._ipmitool.timeout_s = 600
    readings = []
    reader = threading.Thread(target=lambda: readings.append(meter.read()))
    reader.start()
    while not living(pids):
        time.sleep(0.01)
    meter.close()
    reader.join()
    assert (readings, living(pids)) == ([[None]], [])


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("sdr-dell-r6625.txt", 104),
        ("sdr-hpe-style.txt", 170),
        ("sdr-duplicate-truncated-names.txt", "Platform Power A#1, Platform Power A#2"),
        ("sdr-intel-s1200rp-two-psu.txt", "PS1 Power In, PS2 Power In"),
        ("sdr-supermicro-no-watts.txt", "has no power sensor"),
    ],
)
def test_real_vendors_listings(shared_data, file, expected):
    text = (shared_data / "tool-output/ipmitool" / file).read_text()
    first_listing = text.split("Timestamp")[1] if "Timestamp" in text else text
    rows = [row for row in ipmi.parse_listing(first_listing) if row[1] is not None]
    names = [name for name, _ in rows]
    try:
        assert [rows[i][1] for i in choose(MeterSpec("ipmi"), "it", names, ipmi.totals(names))] == [expected]
    except (MeterError, AbsentError) as error:
        assert expected in str(error)
