import os
import shutil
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


@pytest.fixture
def forgetful_kernel(tmp_path, monkeypatch):
    """What Linux changes besides the file that is written."""
    plain_write, cpus = cpufreq._write, tmp_path / CPUS

    def write_with_effects(path, value):
        cause = plain_write(path, value)
        if path.endswith("no_turbo") and value == "1":
            write(cpus, {"intel_pstate/min_perf_pct": 63})
        if path.endswith("cpufreq/boost"):
            write(cpus, dict.fromkeys(cpus.glob("cpufreq/policy*/boost"), value))
        if path.endswith("scaling_governor"):
            for tunable in cpus.glob("cpufreq/**/ondemand/up_threshold"):
                write(cpus, {tunable: 80})
        return cause

    monkeypatch.setattr(cpufreq, "_write", write_with_effects)


@pytest.mark.parametrize(
    ("policy", "mhz", "others"),
    [
        (PSTATE, 1800, {"intel_pstate/no_turbo": 0, "intel_pstate/min_perf_pct": 100}),
        (POWERNV, 2061, {"cpufreq/ondemand/up_threshold": 35}),
        (POWERNV, 2061, {"cpufreq/policy1/ondemand/up_threshold": 35}),
        (POWERNV, 2061, {"cpufreq/boost": 1, "cpufreq/policy0/boost": 0, "cpufreq/policy1/boost": 1}),
    ],
)
def test_what_the_kernel_changes_in_passing_is_restored(tmp_path, forgetful_kernel, policy, mhz, others):
    cpufreq_policies(tmp_path, policy)
    write(tmp_path / CPUS, others)
    before = {name: str(value) for name, value in others.items()}
    with cpufreq.pinned(mhz, str(tmp_path)):
        assert {name: setting(tmp_path, name) for name in others} != before
    assert {name: setting(tmp_path, name) for name in others} == before


@pytest.mark.parametrize("nominal_mhz", [3000, 0])
def test_amd_pstates_turbo_range_is_not_offered(tmp_path, nominal_mhz):
    files = {"scaling_driver": "amd-pstate-epp", "scaling_governor": "performance"}
    files |= {"cpuinfo_min_freq": 1_200_500, "cpuinfo_max_freq": 4_500_000}
    cpufreq_policies(tmp_path, files | {"amd_pstate_max_freq": 4_500_000, "amd_pstate_highest_perf": 255})
    for cpu in (0, 1):
        write(tmp_path / CPUS / f"cpu{cpu}/acpi_cppc", {"nominal_freq": nominal_mhz, "nominal_perf": 170})
    assert "Choose from: 1201 to 3000 MHz" in cpufreq.refusal(cpufreq.offered(str(tmp_path)), 3500)


def test_turbo_is_not_offered_on_an_intel_whose_name_gives_no_frequency(tmp_path):
    cpufreq_policies(tmp_path, {name: value for name, value in PSTATE.items() if name != "base_frequency"})
    write(tmp_path / CPUS / "intel_pstate", {"num_pstates": 25, "turbo_pct": 49})
    assert cpufreq.offered(str(tmp_path)).mhz == list(range(1200, 2401, 100))


def test_a_restore_that_cannot_finish_does_the_rest_and_blocks_nothing(intel):
    fault = r"but 2, which cannot be set: .*policy0/scaling_max_freq to 2000000"
    with pytest.raises(CpufreqError, match=fault), cpufreq.pinned(1800, str(intel)):
        shutil.rmtree(intel / CPUS / "cpufreq/policy0")
    assert setting(intel, "cpufreq/policy1/scaling_max_freq") == "2000000"
    assert "policy0/scaling_min_freq to 1500000" in cpufreq.recover(str(intel))
    assert cpufreq.recover(str(intel)) is None
    with cpufreq.pinned(1200, str(intel)):
        assert setting(intel, "cpufreq/policy1/scaling_max_freq") == "1200000"


def test_settings_that_were_saved_only_in_part_block_nothing(intel):
    before = snapshot(intel)
    write(intel, {"run/wattrig-cpufreq.json": '[["intel_pstate/no_t'})
    with cpufreq.pinned(1200, str(intel)):
        assert setting(intel, "intel_pstate/no_turbo") == "1"
    assert snapshot(intel) == before
