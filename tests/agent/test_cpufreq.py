import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from collector.agent import cpufreq
from collector.agent.cpufreq import CpufreqError
from tests.rigs.sysfs import CPUS, cpufreq_policies, error_without_root, snapshot, write

LIMITS = {"cpuinfo_min_freq": 1_200_000, "cpuinfo_max_freq": 3_600_000}
LIMITS |= {"scaling_min_freq": 1_500_000, "scaling_max_freq": 2_000_000}
PSTATE = LIMITS | {
    "scaling_driver": "intel_pstate",
    "scaling_governor": "powersave",
    "scaling_available_governors": "performance powersave",
    "base_frequency": 2_300_000,
}
POWERNV = LIMITS | {
    "scaling_driver": "powernv-cpufreq",
    "scaling_governor": "ondemand",
    "scaling_available_governors": "ondemand userspace performance",
    "scaling_available_frequencies": "3491000 2527500 2061000",
    "scaling_setspeed": "<unsupported>",
}


@pytest.fixture
def intel(tmp_path):
    cpufreq_policies(tmp_path, PSTATE)
    write(tmp_path / CPUS, {"intel_pstate/no_turbo": 0})
    return tmp_path


@pytest.fixture
def strict_kernel(monkeypatch):
    """Older kernels refuse a minimum above the maximum."""
    plain_write = cpufreq._write

    def checked_write(path, value):
        folder, name = os.path.split(path)
        if name in ("scaling_min_freq", "scaling_max_freq"):
            limits = {n: cpufreq.read_int(folder, n) for n in LIMITS} | {name: int(value)}
            if limits["scaling_min_freq"] > limits["scaling_max_freq"]:
                return "Invalid argument"
        return plain_write(path, value)

    monkeypatch.setattr(cpufreq, "_write", checked_write)


def setting(root, name):
    return (root / CPUS / name).read_text().strip()


@pytest.mark.parametrize("mhz", [1200, 2300])
def test_limits_are_pinned_and_restored_in_either_direction(intel, strict_kernel, mhz):
    before = snapshot(intel)
    with pytest.raises(KeyboardInterrupt), cpufreq.pinned(mhz, str(intel)):
        limits = {
            setting(intel, f"cpufreq/policy{p}/scaling_{e}_freq") for p in (0, 1) for e in ("min", "max")
        }
        assert (limits, setting(intel, "intel_pstate/no_turbo")) == ({f"{mhz}000"}, "1")
        raise KeyboardInterrupt
    assert snapshot(intel) == before


def test_the_userspace_governor_gets_the_drivers_own_figure(tmp_path):
    cpufreq_policies(tmp_path, POWERNV)
    with cpufreq.pinned(2528, str(tmp_path)):
        assert setting(tmp_path, "cpufreq/policy1/scaling_governor") == "userspace"
        assert setting(tmp_path, "cpufreq/policy1/scaling_setspeed") == "2527500"
    assert setting(tmp_path, "cpufreq/policy1/scaling_governor") == "ondemand"


@pytest.mark.parametrize(
    ("files", "mhz", "message"),
    [
        (POWERNV, 2500, "Choose from: 2061, 2528, 3491 MHz"),
        (PSTATE, 2250, "does not offer 2250 MHz"),
        (PSTATE, 3000, "2200, 2300 MHz"),
        (PSTATE | {"scaling_driver": "cppc_cpufreq"}, 900, "1200 to 2300 MHz"),
        (POWERNV | {"scaling_available_frequencies": "2201000 2200000"}, 2201, "from: 2200 MHz"),
        ({}, 2000, "no cpufreq driver"),
    ],
)
def test_a_frequency_not_offered_is_refused_before_any_change(tmp_path, files, mhz, message):
    cpufreq_policies(tmp_path, files)
    before = snapshot(tmp_path)
    with pytest.raises(CpufreqError, match=message), cpufreq.pinned(mhz, str(tmp_path)):
        pytest.fail("it ran")
    assert snapshot(tmp_path) == before


def test_broadwells_turbo_range_is_not_offered(tmp_path):
    cpufreq_policies(tmp_path, {name: value for name, value in PSTATE.items() if name != "base_frequency"})
    write(tmp_path, {"proc/cpuinfo": "model name\t: Intel(R) Xeon(R) CPU E5-2698 v4 @ 2.20GHz"})
    assert cpufreq.offered(str(tmp_path)).mhz == list(range(1200, 2201, 100))


def test_a_setting_that_does_not_hold_is_an_error_and_is_undone(intel, monkeypatch):
    before, plain_write = snapshot(intel), cpufreq._write
    monkeypatch.setattr(cpufreq, "_write", lambda p, v: None if "policy1" in p else plain_write(p, v))
    with pytest.raises(CpufreqError, match="reads back as 2000000"), cpufreq.pinned(1800, str(intel)):
        pytest.fail("it ran")
    assert snapshot(intel) == before


def test_a_cpu_that_ignores_its_settings_is_an_error(intel, monkeypatch):
    before = snapshot(intel)
    monkeypatch.setattr(cpufreq, "busy_mhz", lambda _root: 2295.0)
    with pytest.raises(CpufreqError, match="runs at 2295 MHz"), cpufreq.pinned(1800, str(intel)):
        pytest.fail("it ran")
    with cpufreq.pinned(2300, str(intel)):
        pass
    assert snapshot(intel) == before


def test_without_rights(intel):
    (intel / "run").chmod(0o555)
    pin = cpufreq.pinned(1800, ".").__enter__
    assert "needs sudo" in error_without_root(intel, pin)


def test_a_living_pin_is_left_alone(intel):
    with cpufreq.pinned(1800, str(intel)):
        assert not cpufreq.recover(str(intel))
        with pytest.raises(CpufreqError, match="Another recording"), cpufreq.pinned(1200, str(intel)):
            pytest.fail("it ran")
        assert setting(intel, "cpufreq/policy0/scaling_max_freq") == "1800000"


@pytest.mark.parametrize("guardian_too", [False, True])
def test_settings_return_after_a_kill(intel, guardian_too):
    before = snapshot(intel)
    code = "import sys; from collector.agent.cpufreq import pinned\n"
    code += "with pinned(1800, sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, intel], **pipes) as owner:
        owner.stdout.readline()
        assert snapshot(intel) != before
        if guardian_too:
            (guardian,) = psutil.Process(owner.pid).children()
            os.kill(guardian.pid, signal.SIGKILL)
        owner.kill()
    deadline = time.monotonic() + 30
    while cpufreq.offered(str(intel)).left_pinned and time.monotonic() < deadline:
        if not (guardian_too and cpufreq.recover(str(intel))):
            time.sleep(0.01)
    assert snapshot(intel) == before
