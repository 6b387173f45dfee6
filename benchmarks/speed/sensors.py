"""What one reading of a power sensor costs the machine that takes it."""

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed.harness import Comparison, Contender, Size, Unavailable
from collector.agent.meters import MeterSpec, open_meter

_RAPL_READS = 5000
_IPMI_READS = 40

_until_exit = ExitStack()


def _prepare_rapl(folder: Path, size: Size) -> str:
    from tests.rigs.sysfs import rapl_zone

    sockets = 2 if size == "small" else 8
    for socket in range(sockets):
        rapl_zone(folder, f"intel-rapl:{socket}", f"package-{socket}")
        rapl_zone(folder, f"intel-rapl:{socket}:0", "dram")
    return f"{_RAPL_READS} readings of {2 * sockets} stand-in RAPL zones"


def _our_rapl(folder: Path) -> Callable[[], object]:
    meter = open_meter(MeterSpec("powercap"), str(folder))
    return lambda: [meter.read() for _ in range(_RAPL_READS)]


def _rewinding(folder: Path) -> Callable[[], object]:
    """As pyRAPL does: files kept open, with no care for wraps."""
    files = [path.open() for path in folder.rglob("energy_uj")]
    return lambda: [[(file.seek(0), float(file.readline())) for file in files] for _ in range(_RAPL_READS)]


def _reopening(folder: Path) -> Callable[[], object]:
    """As CodeCarbon does."""
    paths = list(folder.rglob("energy_uj"))
    return lambda: [[float(path.read_text()) for path in paths] for _ in range(_RAPL_READS)]


def _prepare_ipmi(folder: Path, size: Size) -> str:
    if not (shutil.which("ipmi_sim") and shutil.which("ipmitool")):
        raise Unavailable("needs ipmi_sim and ipmitool")
    count = 40 if size == "small" else 240
    (folder / "count").write_text(str(count))
    return f"{_IPMI_READS} readings of the total among {count} sensors of ipmi_sim"


def _on_a_bmc(peer: list[str] | None, *, cached: bool = False) -> Contender:
    def contender(folder: Path) -> Callable[[], object]:
        import atexit
        import tempfile

        from tests.rigs import bmc

        atexit.register(_until_exit.close)
        own = Path(tempfile.mkdtemp(dir=folder))
        others = [(f"Temp {i}", bmc.DEGREES, 40) for i in range(int((folder / "count").read_text()) - 1)]
        server = _until_exit.enter_context(bmc.ipmi_sim(own, [*others, ("Sys Power", bmc.WATTS, 332)]))
        if peer is None:
            meter = _until_exit.enter_context(closing(open_meter(server.spec("ipmi"))))
            return lambda: [meter.read() for _ in range(_IPMI_READS)]
        login = f"ipmitool -I lanplus -H 127.0.0.1 -p {server.port} -U {bmc.USER} -L USER -C 3 -E".split()

        def call(*arguments: str) -> None:
            variables = os.environ | {"IPMITOOL_PASSWORD": bmc.PASSWORD}
            subprocess.run([*login, *arguments], env=variables, check=True, capture_output=True)

        call("sdr", "dump", str(own / "sdr"))
        if peer == ["exec"]:
            (own / "script").write_text('sensor reading "Sys Power"\n' * _IPMI_READS)
            return lambda: call("-S", str(own / "sdr"), "exec", str(own / "script"))
        return lambda: [call(*["-S", str(own / "sdr")] * cached, *peer) for _ in range(_IPMI_READS)]

    return contender


COMPARISONS = [
    Comparison(
        "sensor-rapl",
        _prepare_rapl,
        ours={"api": _our_rapl},
        peers={"rewinding open files": _rewinding, "reopening files": _reopening},
    ),
    Comparison(
        "sensor-ipmi",
        _prepare_ipmi,
        ours={"api": _on_a_bmc(None)},
        peers={
            "ipmitool sdr": _on_a_bmc(["sdr"]),
            "ipmitool -S cache sensor reading": _on_a_bmc(["sensor", "reading", "Sys Power"], cached=True),
            "ipmitool -S cache exec": _on_a_bmc(["exec"]),
        },
    ),
]
