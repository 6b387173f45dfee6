"""Planning a campaign of simulations, and finding that a finished one has nothing left to do.

The peers are the general tools that such sweeps are usually scripted with. They are timed when installed.
"""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.harness import Comparison, Size, Unavailable, wattrig

PROGRAMS = [
    "barnes",
    "cholesky",
    "fft",
    "fmm",
    "lu.cont",
    "ocean.cont",
    "radiosity",
    "radix",
    "raytrace",
    "water.sp",
]
THREADS = [1, 2, 4, 8, 16]
FREQUENCIES = [1000, 2000, 3000, 4000]

CAMPAIGN = """\
workloads = {workloads}
inputs = "small"
threads = {threads}
frequencies = {frequencies}
config."perf_model/dram/latency" = {latencies}
target.kind = "sniper"
"""
SNAKEFILE = """\
rule all:
    input: expand("out/{{p}}-{{t}}-{{f}}-{{l}}", p={programs}, t={threads}, f={frequencies}, l={latencies})
rule simulate:
    output: "out/{{p}}-{{t}}-{{f}}-{{l}}"
    shell: "run-sniper -d {{output}} --benchmarks=splash2-{{wildcards.p}}-small-{{wildcards.t}}"
"""


def write_campaign(folder: Path, size: Size) -> str:
    latencies = list(range(40, 45 if size == "small" else 90))
    sweep = {"threads": THREADS, "latencies": latencies}
    (folder / "campaign.toml").write_text(
        CAMPAIGN.format(
            workloads=[f"splash2/{name}" for name in PROGRAMS],
            frequencies=[f"{value}MHz" for value in FREQUENCIES],
            **sweep,
        )
    )
    (folder / "Snakefile").write_text(SNAKEFILE.format(programs=PROGRAMS, frequencies=FREQUENCIES, **sweep))
    points = [f"{p}-{t}-{f}-{ns}" for p in PROGRAMS for t in THREADS for f in FREQUENCIES for ns in latencies]
    (folder / "points").write_text("\n".join(points) + "\n")
    return f"{len(points):,} runs, all different"


def write_finished_campaign(folder: Path, size: Size) -> str:
    """Resuming looks only at which runs exist, so empty folders stand in for them."""
    from collector.campaign import plan_campaign
    from collector.dataset import Dataset

    if "SNIPER_ROOT" not in os.environ:
        raise Unavailable("resuming checks the simulator, so set SNIPER_ROOT")
    description = write_campaign(folder, size)
    dataset = Dataset.create(folder / "data")
    for run in plan_campaign(folder / "campaign.toml").runs:
        dataset.folder(run.run_id).mkdir(parents=True)
    (folder / "out").mkdir()
    for point in (folder / "points").read_text().split():
        (folder / "out" / point).touch()
    return description


def plan_api(folder: Path) -> Callable[[], object]:
    from collector.campaign import plan_campaign

    return lambda: plan_campaign(folder / "campaign.toml").states(folder / "data")


def plan_cli(folder: Path) -> Callable[[], object]:
    return lambda: wattrig("run", folder / "campaign.toml", "-o", folder / "data", "--dry-run")


def resume_api(folder: Path) -> Callable[[], object]:
    from collector.campaign import run_campaign

    return lambda: run_campaign(folder / "campaign.toml", folder / "data")


def resume_cli(folder: Path) -> Callable[[], object]:
    return lambda: wattrig("run", folder / "campaign.toml", "-o", folder / "data")


def tools(**commands: list[str]) -> dict[str, Callable[[Path], Callable[[], object]]]:
    def contender(argv: list[str]) -> Callable[[Path], Callable[[], object]]:
        return lambda folder: lambda: subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    return {name: contender([name, *options]) for name, options in commands.items() if shutil.which(name)}


SNAKEMAKE = ["--dry-run", "--printshellcmds", "--cores=1"]
COMPARISONS = [
    Comparison(
        "planning",
        prepare=write_campaign,
        ours={"api": plan_api, "cli": plan_cli},
        peers=tools(snakemake=SNAKEMAKE, parallel=["--dry-run", "--arg-file=points", "run-sniper -d out/{}"]),
        target="10,000 runs (large) in 2 s",
        warmups=0,
    ),
    Comparison(
        "planning-resume",
        prepare=write_finished_campaign,
        ours={"api": resume_api, "cli": resume_cli},
        peers=tools(snakemake=SNAKEMAKE),
        target="10,000 runs (large) in 2 s",
        warmups=0,
    ),
]
