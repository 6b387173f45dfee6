"""Pinning every CPU to one frequency, and putting the settings back whatever happens."""

import contextlib
import json
import math
import os
import re
import signal
import struct
import sys
import time
from typing import IO, Dict, Iterator, List, Optional, Tuple

from collector.agent import perf
from collector.agent.sysfs import find, read_int, read_text
from collector.facts import Encoding, FrequencyOffer

if sys.platform != "win32":  # a host of any kind imports this module, to name its functions
    import fcntl

Settings = List[Tuple[str, str]]  # files, relative to the CPU folder, and what they hold

_CPUS = "sys/devices/system/cpu"
_SAVED = "run/wattrig-cpufreq.json"  # like the settings themselves, it does not outlast a reboot
_TURBO_OFF = {"intel_pstate/no_turbo": "1", "cpufreq/boost": "0"}
_INTEL_STEP_KHZ = 100000
_ATTEMPTS, _SETTLING_S = 20, 0.01
_TOLERANCE = 0.05
_MOST_LISTED = 8
_CYCLES = Encoding(0, 0)


class CpufreqError(Exception):
    """The frequency could not be set or restored."""


def offered(root: str = "/") -> Optional[FrequencyOffer]:
    """What every CPU can hold without turbo."""
    policies = _policies(root)
    if not policies:
        return None
    driver = read_text(policies[0], "scaling_driver") or ""
    lowest = max(read_int(policy, "cpuinfo_min_freq") or 0 for policy in policies)
    rated = _rated_khz(root) or _last_step_before_turbo_khz(root, lowest)
    highest = min(_highest_khz(root, policy, rated) for policy in policies)
    listed = set.intersection(*(set(_listed(policy)) for policy in policies))
    steps = {mhz for mhz in listed if mhz - 1 not in listed}  # ACPI lists turbo as 1 MHz above the highest
    if not steps and driver.startswith("intel_"):
        steps = {khz // 1000 for khz in range(0, highest + 1, _INTEL_STEP_KHZ) if khz >= lowest}
    governor = read_text(policies[0], "scaling_governor")
    is_pinned = os.path.exists(os.path.join(root, _SAVED))
    return FrequencyOffer(
        driver, governor, sorted(steps), math.ceil(lowest / 1000), highest // 1000, is_pinned
    )


def refusal(offer: Optional[FrequencyOffer], mhz: float) -> Optional[str]:
    """Why a machine that makes this offer cannot run at `mhz`, if it cannot."""
    if offer is None:
        return "This machine has no cpufreq driver, as virtual ones seldom do. Leave the frequency out."
    if round(mhz) in offer.mhz if offer.mhz else offer.lowest_mhz <= mhz <= offer.highest_mhz:
        return None
    return f"This machine does not offer {mhz:g} MHz. Choose from: {offer.choices} MHz."


@contextlib.contextmanager
def pinned(mhz: float, root: str = "/") -> Iterator[None]:
    recover(root)
    reason = refusal(offered(root), mhz)
    if reason:
        raise CpufreqError(reason)
    wanted = _pinning(root, round(mhz))
    with _save(root, _affected(root, wanted)) as saved, _guardian(root, saved):
        try:
            faults = _apply(root, wanted)
            if faults:
                raise CpufreqError(
                    f"Cannot set {faults[0]}. "
                    "Use sudo, and check that no firmware or tuning daemon controls the frequency."
                )
            _check_speed(root, mhz)
            yield
        finally:
            _restore(root, saved)


def recover(root: str = "/") -> Optional[str]:
    """Undo a pinning that its owner and its guardian did not, and say what came of it, if there was one.

    This is the last try: what can never be restored must not stand in the way of every later recording.
    """
    path = os.path.join(root, _SAVED)
    try:
        with open(path) as saved:
            fcntl.flock(saved, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                return (
                    "restored the CPU frequency that a campaign had set." if _restore(root, saved) else None
                )
            except CpufreqError as error:
                os.unlink(path)
                return f"a campaign had left the CPU frequency set. {error}"
    except OSError:  # nothing is saved, it is not ours to read, or its owner lives
        return None


def _policies(root: str) -> List[str]:
    """Those of CPUs that are online."""
    folders = find(os.path.join(root, _CPUS), "cpufreq/policy*")
    return [folder for folder in folders if read_text(folder, "scaling_governor")]


def _highest_khz(root: str, policy: str, rated: Optional[int]) -> int:
    """Without turbo, which `cpuinfo_max_freq` may include."""
    most = read_int(policy, "cpuinfo_max_freq") or 0
    cppc = os.path.join(root, _CPUS, os.path.basename(policy).replace("policy", "cpu"), "acpi_cppc")
    nominal = 1000 * (read_int(cppc, "nominal_freq") or 0)
    turbo, top_level = read_int(policy, "amd_pstate_max_freq"), read_int(policy, "amd_pstate_highest_perf")
    if not nominal and turbo and top_level:  # older firmware gives levels of performance, but no frequencies
        nominal = turbo * (read_int(cppc, "nominal_perf") or 0) // top_level
    return min(read_int(policy, "base_frequency") or rated or nominal or most, most)


def _last_step_before_turbo_khz(root: str, lowest: int) -> Optional[int]:
    """intel_pstate counts its steps, and gives turbo's share of them rounded up."""
    steps, turbo_pct = (read_int(root, _CPUS, "intel_pstate", name) for name in ("num_pstates", "turbo_pct"))
    if not steps or turbo_pct is None:
        return None
    return lowest + (math.ceil(steps * (100 - turbo_pct) / 100) - 1) * _INTEL_STEP_KHZ


def _rated_khz(root: str) -> Optional[int]:
    """Before Skylake, only an Intel processor's name says where turbo begins."""
    rating = re.search(r"^model name.*Intel.*@ (\d+\.\d+)GHz", read_text(root, "proc/cpuinfo") or "", re.M)
    return round(float(rating.group(1)) * 1e6) if rating else None


def _listed(policy: str) -> Dict[int, str]:
    """MHz -> the policy's own figure in kHz."""
    figures = (read_text(policy, "scaling_available_frequencies") or "").split()
    return {round(int(khz) / 1000): khz for khz in figures}


def _pinning(root: str, mhz: int) -> Settings:
    folder = os.path.join(root, _CPUS)
    settings = [(name, off) for name, off in _TURBO_OFF.items() if read_text(folder, name)]
    for policy in _policies(root):
        listed = _listed(policy)
        khz = listed.get(mhz, str(mhz * 1000))
        files = [("scaling_max_freq", khz), ("scaling_min_freq", khz)]
        if listed and "userspace" in (read_text(policy, "scaling_available_governors") or ""):
            files += [("scaling_governor", "userspace"), ("scaling_setspeed", khz)]
        settings += [(os.path.join(os.path.relpath(policy, folder), name), value) for name, value in files]
    return settings


def _affected(root: str, wanted: Settings) -> List[str]:
    """The files that pinning writes, each followed by those that the kernel changes with it."""
    folder, names = os.path.join(root, _CPUS), []
    for name, _ in wanted:
        names += [name, *(os.path.relpath(path, folder) for path in _changed_with(folder, name))]
    return list(dict.fromkeys(names))


def _changed_with(folder: str, name: str) -> List[str]:
    if name == "intel_pstate/no_turbo":  # it lowers a minimum that lies in the turbo range
        return find(folder, "intel_pstate/min_perf_pct")
    if name == "cpufreq/boost":  # it sets each policy's own switch
        return find(folder, "cpufreq/policy*/boost")
    if name.endswith("/scaling_governor"):  # a governor that is left forgets its tunables
        owners, governor = ("cpufreq", os.path.dirname(name)), read_text(folder, name)
        return [path for owner in owners for path in find(folder, f"{owner}/{governor}/*")]
    return []


def _save(root: str, names: List[str]) -> IO[str]:
    """The file stays locked while its settings are owed."""
    path = os.path.join(root, _SAVED)
    values = [(name, read_text(root, _CPUS, name)) for name in names]
    try:
        saved = open(path, "x+")  # noqa: SIM115
    except FileExistsError:
        raise CpufreqError("Another recording has pinned this machine's frequency. Wait for it.") from None
    except OSError as error:
        raise CpufreqError(f"Cannot write {path}: {error.strerror}. Pinning needs sudo.") from None
    fcntl.flock(saved, fcntl.LOCK_EX)
    json.dump([(name, value) for name, value in values if value and value != "<unsupported>"], saved)
    saved.flush()
    return saved


def _restore(root: str, saved: IO[str]) -> bool:
    if os.fstat(saved.fileno()).st_nlink == 0:
        return False
    saved.seek(0)
    try:
        settings = json.load(saved)
    except ValueError:  # its writer died before changing anything
        settings = []
    faults = _apply(root, settings)
    if faults:
        listed = "; ".join(faults[:_MOST_LISTED]) + ("; and others" if faults[_MOST_LISTED:] else "")
        raise CpufreqError(f"All settings were restored but {len(faults)}, which cannot be set: {listed}.")
    os.unlink(saved.name)
    return True


def _apply(root: str, settings: Settings) -> List[str]:
    """Write until all reads back, and tell of each file that will not.

    Limits constrain each other and take effect late, so it takes rounds.
    """
    causes: Dict[str, Optional[str]] = {}
    for _ in range(_ATTEMPTS):
        pending = [(name, value) for name, value in settings if read_text(root, _CPUS, name) != value]
        if not pending:
            break
        for name, value in pending:
            causes[name] = _write(os.path.join(root, _CPUS, name), value)
        time.sleep(_SETTLING_S)
    faults = []
    for name, value in pending:
        cause = causes[name] or f"it reads back as {read_text(root, _CPUS, name)}"
        faults.append(f"/{_CPUS}/{name} to {value} ({cause})")
    return faults


def busy_mhz(root: str = "/") -> Optional[float]:
    """Cycles in a busy moment; None where they cannot be counted."""
    try:
        with open(perf.open_event(_CYCLES, 0, -1, read_format=perf.FORMAT_TIMES), "rb", 0) as counter:
            until = time.monotonic() + _SETTLING_S
            while time.monotonic() < until:
                pass
            cycles, _, running_ns = struct.unpack("=QQQ", counter.read(24))
    except OSError:
        return None
    is_this_machine = os.path.samefile(root, "/")
    return cycles / running_ns * 1000 if cycles and is_this_machine else None


def _check_speed(root: str, mhz: float) -> None:
    """The files show what was asked for. Firmware, heat or a power cap can still overrule it."""
    for _ in range(_ATTEMPTS):
        actual = busy_mhz(root)
        if actual is None or abs(actual - mhz) <= _TOLERANCE * mhz:
            return
    raise CpufreqError(
        f"The CPU was set to {mhz:g} MHz but runs at {actual:.0f} MHz. "
        "Give the system control of the frequency in the firmware, and check for power caps and heat."
    )


def _write(path: str, value: str) -> Optional[str]:
    try:
        with open(path, "w") as file:
            file.write(value)
    except OSError as error:
        return error.strerror
    return None


@contextlib.contextmanager
def _guardian(root: str, saved: IO[str]) -> Iterator[None]:
    """A process that restores the settings at once if this one is killed."""
    watched, held = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {watched, saved.fileno()}:
                os.closerange(descriptor, descriptor + 1)
            os.read(watched, 1)
            _restore(root, saved)
        finally:
            os._exit(0)
    os.close(watched)
    try:
        yield
    finally:
        os.close(held)
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
