"""What this machine and user can do, and checks that every recorded run must pass."""

import os
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from collector.agent.counters import Access, access
from collector.live import Host

ACCESS = access() if sys.platform == "linux" else Access(False, False, False)
needs_cpus = pytest.mark.skipif(not ACCESS.cpus, reason="this user may not count whole CPUs")
needs_counting = pytest.mark.skipif(not ACCESS.processes, reason="this user may count nothing")

HERE = Host(sensors=())
NOBODY = 65534


def touching(pages):
    """A command that causes at least this many page faults."""
    return [
        sys.executable,
        "-S",
        "-c",
        f"import mmap\nfor _ in range({pages}): m = mmap.mmap(-1, 1); m[0] = 1; m.close()",
    ]


def unprivileged(**keys):
    """A host whose agent runs as a user with no right to count whole CPUs."""
    if os.geteuid() != 0:
        if ACCESS.cpus or not ACCESS.processes:
            pytest.skip("this user's rights are not those of perf_event_paranoid 1 or 2")
        return Host(**keys)
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() not in ("1", "2"):
        pytest.skip("perf_event_paranoid is not 1 or 2")
    if not (shutil.which("setpriv") and os.path.exists("/usr/bin/python3") and ACCESS.cpus):
        pytest.skip("needs setpriv, /usr/bin/python3 and perf events")
    return Host(python=f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups /usr/bin/python3", **keys)


def stored(dataset, run_id, name=None):
    """A counter stream, or with `name` a sensor, as a data frame."""
    run = dataset.run(run_id)
    path = (
        dataset.power_file(run_id, name) if name else dataset.counters_file(run_id, next(iter(run.counters)))
    )
    return pq.read_table(path).to_pandas()


def assert_gapless(dataset, run_id):
    """Every series of every stream tiles the run from 0 to one common end."""
    run = dataset.run(run_id)
    files = [dataset.counters_file(run_id, name) for name in run.counters]
    files += [dataset.power_file(run_id, name) for name in run.sensors]
    assert files
    for path in files:
        frame = pq.read_table(path).to_pandas()
        for _, rows in frame.groupby(["index", "domain" if "domain" in frame else "scope"], observed=True):
            assert [*rows.start_ns, run.span.end_ns] == [0, *rows.end_ns]


def rapl_tree(root, range_uj=262143328850):
    """This machine, with a stand-in RAPL package. Returns the file of its energy."""
    zone = root / "sys/class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    for name, text in {"name": "package-0", "max_energy_range_uj": range_uj, "energy_uj": f"{1:012}"}.items():
        (zone / name).write_text(f"{text}\n")
    for real in ("proc", "sys/devices", "sys/bus/event_source/devices/software"):
        (root / real).parent.mkdir(parents=True, exist_ok=True)
        (root / real).symlink_to(f"/{real}")
    return zone / "energy_uj"


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True
