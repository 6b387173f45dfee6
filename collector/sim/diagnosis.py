"""Trying an installation out, for `wattrig doctor`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from collector.dataset import Dataset, Run
from collector.errors import WattrigError
from collector.execution.supervise import Limits
from collector.execution.workload import Workload
from collector.findings import Finding
from collector.options import AnyPath, checked
from collector.sim.driver import simulate
from collector.sim.installation import Installation, private_directory
from collector.sim.machine import PAPER_MACHINE, Machine
from collector.sim.simulation import Simulation

_LIMIT_NS = 300_000
_TIMEOUT_S = 300
_SUITES = ("parsec", "splash2", "npb")


@checked
def diagnose(root: AnyPath, *, image: str | None = None, prefix: str | Sequence[str] = ()) -> list[Finding]:
    """Check the files, then simulate three epochs on the paper's machine and price them."""
    installation = Installation.at(root, image, prefix)
    try:
        installation.check()
    except WattrigError as error:
        return [Finding("simulator", "problem", str(error))]
    findings = [
        Finding("simulator", "ok", f"{installation.root} is built and has McPAT."),
        _suites(installation),
    ]
    try:
        run = _short_simulation(installation)
    except WattrigError as error:
        return [*findings, Finding("simulation", "problem", str(error))]
    if run.status == "failed":
        fix = "Fix that, then check that the simulator's own `run-sniper --sift -- /bin/ls` works."
        return [*findings, Finding("simulation", "problem", run.cause or "", fix)]
    seconds, pricing = run.details["simulation_seconds"], run.details["pricing"]
    findings.append(Finding("simulation", "ok", f"Three epochs on {run.machine} took {seconds:.0f} s."))
    if pricing["method"] != "coefficients":
        slow = "It is not linear, so it will be called for every epoch."
        return [*findings, Finding("mcpat", "warning", slow)]
    agreement = f"Probed coefficients match McPAT to {1000 * pricing['largest_error_w']:.2g} mW."
    return [*findings, Finding("mcpat", "ok", agreement)]


def _suites(installation: Installation) -> Finding:
    folder = installation.benchmarks_root
    if suites := [name for name in _SUITES if (folder / "run-sniper").exists() and (folder / name).is_dir()]:
        return Finding("benchmarks", "ok", f"The launcher knows {', '.join(suites)}.")
    fix = "In a campaign, set `benchmarks` to the launcher's folder, or a suite's `root` to your own build."
    return Finding("benchmarks", "warning", f"There is no benchmark launcher in {folder}.", fix)


def _short_simulation(installation: Installation) -> Run:
    program = Workload("doctor/checksum", argv=("sha256sum", str(installation.root / "lib/sniper")))
    with TemporaryDirectory(dir=private_directory()) as scratch:
        machine = Machine.load(PAPER_MACHINE, Path(scratch))
        simulation = Simulation(
            installation, (program,), machine, machine.resolve(installation), limit_ns=_LIMIT_NS
        )
        return simulate(simulation, Run(run_id="doctor"), Dataset.create(scratch), Limits(_TIMEOUT_S))
