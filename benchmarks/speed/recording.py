"""Recording a busy CPU at 10 kHz, here and over SSH. The cost is CPU time, children included."""

import atexit
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.harness import Comparison, Contender, Measured, Size, Unavailable, python, wattrig

# Like hardware events, these move in every interval. `perf script` prints nothing for one that stays still.
_EVENTS = ["task-clock", "page-faults", "minor-faults"]
_FAULTING = "import mmap\nwhile True:\n with mmap.mmap(-1, 1) as page: page[0] = 1"
_RATE_HZ = 10_000
_PERF_STAT_TO_PARQUET = """
import subprocess, sys, pandas
options = ["-a", "-A", "-I", "10", "-x", ";", "-o", sys.argv[1], "-e", sys.argv[2]]
subprocess.run(["perf", "stat", *options, "true"], check=True)
rows = pandas.read_csv(sys.argv[1], sep=";", comment="#", header=None)
rows = rows.rename(columns={0: "seconds", 1: "cpu", 2: "count", 4: "event"})
rows.pivot(index=["seconds", "cpu"], columns="event", values="count").to_parquet(sys.argv[1] + ".parquet")
"""


def _cpu() -> str:
    return str(os.cpu_count() - 1)


def _seconds(folder: Path) -> int:
    return int((folder / "seconds").read_text())


def prepare(folder: Path, size: Size) -> str:
    from collector.agent.counters import access

    if not (access().cpus and shutil.which("perf")):
        raise Unavailable("it needs perf, and the right to count whole CPUs")
    (folder / "seconds").write_text("10" if size == "small" else "60")
    return f"{len(_EVENTS)} events on one busy CPU for {_seconds(folder)} s"


def _cpu_time() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def on_a_busy_cpu(job: Callable[[], Callable[[], dict[str, float]]]) -> Measured:
    """`job` records, and returns what works out its figures once the clock has stopped."""
    with subprocess.Popen(["taskset", "-c", _cpu(), sys.executable, "-c", _FAULTING]) as spinner:
        try:
            start = _cpu_time()
            figures = job()
            return Measured(_cpu_time() - start, figures())
        finally:
            spinner.kill()


def _figures(dataset: Path) -> dict[str, float]:
    from collector.dataset import Dataset

    (run,) = Dataset(dataset).runs()
    (stream,) = run.counters.values()
    shutil.rmtree(dataset)
    return {
        "intervals_percent": 100 * stream.summary.rows / (run.span.end_ns * 1e-9 * _RATE_HZ),
        "lost": run.details.get("lost_samples", 0) + stream.summary.null_rows,
        "agent_cpu_percent": run.details["agent_cpu_percent"],
    }


def _serve_ssh() -> Path:
    """Start a loopback sshd for the life of this process, which is then `rig`. Returns ssh's folder."""
    from pytest import MonkeyPatch

    from tests.live.sshd import running_sshd

    cleanup = ExitStack()
    atexit.register(cleanup.close)
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "home")
    cleanup.enter_context(running_sshd(home)).configure_ssh(MonkeyPatch())
    return home / ".ssh"


def api(host: str) -> Contender:
    def set_up(folder: Path) -> Callable[[], object]:
        from collector.dataset import Dataset
        from collector.live import Host, Settings, record

        if host != "local":
            _serve_ssh()
        settings, hosts = Settings(f"{_RATE_HZ}Hz", _EVENTS, _cpu()), [Host(name=host, sensors=())]
        record(folder / "warm-up", ["true"], settings=settings, hosts=hosts)

        def job() -> Callable[[], dict[str, float]]:
            asked = time.time()
            record(folder / "d", duration=f"{_seconds(folder)}s", settings=settings, hosts=hosts)
            waited = Dataset(folder / "d").runs()[0].started.timestamp() - asked
            return lambda: _figures(folder / "d") | {"first_sample_s": waited}

        return lambda: on_a_busy_cpu(job)

    return set_up


def cli(host: str) -> Contender:
    def set_up(folder: Path) -> Callable[[], object]:
        if host != "local":
            _serve_ssh()

        def job() -> Callable[[], dict[str, float]]:
            what = f"--rate {_RATE_HZ}Hz --events {','.join(_EVENTS)} --cpus {_cpu()} --sensor none"
            where = f"--host {host} --duration {_seconds(folder)}s"
            wattrig("record", "-o", folder / "d", *what.split(), *where.split())
            return lambda: _figures(folder / "d")

        return lambda: on_a_busy_cpu(job)

    return set_up


def perf(host: str) -> Contender:
    def set_up(folder: Path) -> Callable[[], object]:
        group = "{" + ",".join(["cpu-clock", *_EVENTS]) + "}:S"
        leanest = "-q -B -N --synth=no --no-bpf-event"  # nothing about processes, binaries or symbols
        record = f"perf record {leanest} -e '{group}' -c {10**9 // _RATE_HZ} -C {_cpu()}"
        script = "perf script --ns -F cpu,time,period,event"
        line = f"{record} -o perf.data sleep {_seconds(folder)} && {script} -i perf.data > perf.txt"
        if host != "local":
            own = _serve_ssh()
            ssh = f"ssh -F {own}/config -o UserKnownHostsFile={own}/known_hosts {host}"
            line = f'{ssh} "{record} -o - sleep {_seconds(folder)}" | {script} -i - > perf.txt'

        def figures() -> dict[str, float]:
            samples = (folder / "perf.txt").read_bytes().count(b"cpu-clock")
            return {"intervals_percent": 100 * samples / (_seconds(folder) * _RATE_HZ)}

        def job() -> Callable[[], dict[str, float]]:
            subprocess.run(line, shell=True, check=True, cwd=folder)
            return figures

        return lambda: on_a_busy_cpu(job)

    return set_up


def _shortest_api(folder: Path) -> Callable[[], object]:
    from collector.live import Host, Settings, record

    return lambda: record(folder / "d", ["true"], settings=Settings(events=_EVENTS), hosts=[Host(sensors=())])


COMPARISONS = [
    *(
        Comparison(
            name,
            prepare,
            ours={"api": api(host), "cli": cli(host)},
            peers={"perf record, perf script": perf(host)},
            target=target,
            warmups=0,
            repeats=1,
        )
        for name, host, target in [
            ("record-here", "local", "99 % of intervals, none lost, half perf's CPU time, flat memory"),
            ("record-ssh", "rig", "none lost, agent under 1 %, first sample in 1 s; the driver's time alone"),
        ]
    ),
    Comparison(
        "record-start",
        lambda folder, size: prepare(folder, size) and "wall time to record `true` as Parquet",
        ours={
            "api": _shortest_api,
            "cli": lambda folder: (
                lambda: wattrig("record", "-o", folder / "d", "--sensor", "none", "--", "true")
            ),
        },
        peers={
            "perf stat, pandas": lambda folder: (
                lambda: python(_PERF_STAT_TO_PARQUET, folder / "stat", ",".join(_EVENTS))
            )
        },
        repeats=5,
    ),
]
