"""Facts about this machine, from which the host plans events and `doctor` gives advice."""

import os
import re
import sys
from typing import Dict, List, Optional, Sequence, Tuple

from collector.agent import cpufreq, libpfm
from collector.agent.sysfs import find, read_cpus, read_int, read_text
from collector.facts import Facts, Pmu

_CPUS = "sys/devices/system/cpu"
_SIBLINGS = "topology/thread_siblings_list"
_CAP_IPC_LOCK, _CAP_SYS_ADMIN, _CAP_PERFMON = 1 << 14, 1 << 21, 1 << 38
_PMUS_WITHOUT_COUNTS = ("breakpoint", "kprobe", "uprobe", "tracepoint")


def facts(root: str = "/", event_names: Sequence[str] = ()) -> Facts:
    """With `event_names`, also what this machine's libpfm4 makes of them."""
    system = os.uname()
    cpu_id, cpu_model = identify(root)
    online = cpu_sockets(root)
    kernel = os.path.join(root, "proc/sys/kernel")
    return Facts(
        hostname=system.nodename,
        architecture=system.machine,
        kernel=system.release,
        python="{}.{}.{}".format(*sys.version_info),
        cpu_id=cpu_id,
        cpu_model=cpu_model,
        cpus=[cpu for cpu, _ in online],
        sockets=[socket for _, socket in online],
        cores=[(read_cpus(root, _CPUS, f"cpu{cpu}", _SIBLINGS) or [cpu])[0] for cpu, _ in online],
        smt=read_int(root, _CPUS, "smt/active") != 0,
        pmus=pmus(root),
        privileged=_has_any(_CAP_SYS_ADMIN | _CAP_PERFMON, root),
        paranoid=read_int(kernel, "perf_event_paranoid"),
        max_sample_rate=read_int(kernel, "perf_event_max_sample_rate"),
        nmi_watchdog=bool(read_int(kernel, "nmi_watchdog")),
        cpufreq=cpufreq.offered(root),
        libpfm4=libpfm.encode(event_names) if event_names else {},
    )


def cpu_sockets(root: str) -> List[Tuple[int, int]]:
    """(CPU, socket) for each online CPU."""
    return [
        (cpu, max(read_int(root, _CPUS, f"cpu{cpu}/topology/physical_package_id") or 0, 0))
        for cpu in read_cpus(root, _CPUS, "online")
    ]


def pmus(root: str, pattern: str = "*") -> Dict[str, Pmu]:
    return {
        os.path.basename(folder): Pmu(
            type=read_int(folder, "type") or 0,
            cpus=read_cpus(folder, "cpus"),
            cpumask=read_cpus(folder, "cpumask"),
            format=_read_folder(folder, "format"),
            events=_read_folder(folder, "events"),
            turn_ms=read_int(folder, "perf_event_mux_interval_ms"),
        )
        for folder in find(os.path.join(root, "sys/bus/event_source/devices"), pattern)
        if os.path.basename(folder) not in _PMUS_WITHOUT_COUNTS
    }


def _read_folder(pmu: str, name: str) -> Dict[str, str]:
    return {os.path.basename(path): read_text(path) or "" for path in find(pmu, name + "/*")}


def identify(root: str) -> Tuple[str, str]:
    """The identity that event tables match on, and the name people know."""
    cpuinfo = read_text(root, "proc/cpuinfo") or ""

    def field(name: str) -> Optional[str]:
        match = re.search(rf"^{name}[ \t]*:[ \t]*(.+)$", cpuinfo, re.MULTILINE)
        return match.group(1).strip() if match else None

    if field("cpu family"):
        family, model = int(field("cpu family") or 0), int(field("model") or 0)
        cpu_id = "{}-{}-{:02X}".format(field("vendor_id"), family, model)
    elif field("CPU implementer"):
        cpu_id = "Arm-{}-{}".format(field("CPU implementer"), field("CPU part"))
    else:
        cpu_id = re.split("[ ,]", field("cpu") or "unknown")[0]
    return cpu_id, field("model name") or cpu_id


def may_lock_memory() -> bool:
    return _has_any(_CAP_IPC_LOCK, "/")


def _has_any(capabilities: int, root: str) -> bool:
    match = re.search(r"^CapEff:\s*(\w+)", read_text(root, "proc/self/status") or "", re.MULTILINE)
    return bool(match and int(match.group(1), 16) & capabilities)
