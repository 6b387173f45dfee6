"""Campaigns on HotSniper or Sniper."""

import glob
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from collector.campaign.target import Attempt, CampaignPath, Case, PreparedTarget, Target, Variant, locate
from collector.dataset import Run
from collector.errors import InputError
from collector.execution.workload import Workload
from collector.sim.installation import Installation, as_words, digest, require_plain, working_folder
from collector.sim.simulation import (
    PAPER_MACHINE,
    Machine,
    SimEnd,
    Simulation,
    as_settings,
    check_names,
    expand_home,
)
from collector.units import parse_duration_ns

_NO_ROOT = Path("SNIPER_ROOT")  # stands in for it in a dry run


def _script(text: str, info: ValidationInfo) -> str:
    """`name[:arguments]`, where a name that is a file becomes its whole path."""
    name, colon, arguments = text.partition(":")
    file = locate(Path(name), info)
    return f"{require_plain(file)}{colon}{arguments}" if file.is_file() else text


def _root_from_environment() -> Path | None:
    return Path(root).resolve() if (root := os.environ.get("SNIPER_ROOT")) else None


Nanoseconds = Annotated[int, BeforeValidator(lambda value: parse_duration_ns(str(value)))]
MachineFile = Annotated[
    Machine, PlainValidator(lambda name, info: Machine.load(str(name), info.context or Path()))
]
_SPLIT = BeforeValidator(as_words)


class SniperTarget(Target):
    suite_layer = "simulated"
    default_stall_s = 1800
    shuffled = False

    root: CampaignPath | None = Field(default_factory=_root_from_environment)
    benchmarks: CampaignPath | None = None
    machine: Annotated[MachineFile, Field(default=PAPER_MACHINE, validate_default=True)]
    own_settings: Annotated[Sequence[str], _SPLIT] = ()
    epoch: Nanoseconds = 100_000
    roi: bool = False
    max_time: Nanoseconds | None = None
    end: SimEnd = "last"
    mcpat: Literal["once", "per-epoch"] = "once"
    scripts: Annotated[Sequence[Annotated[str, AfterValidator(_script)]], _SPLIT] = ()
    env: dict[str, str] = Field(default_factory=dict)
    prefix: Annotated[Sequence[str], _SPLIT] = ()
    image: str | None = None
    mounts: Sequence[CampaignPath] = ()

    def prepare(self, cases: Sequence[Case], *, offline: bool) -> PreparedTarget:
        scripts = [script.partition(":")[::2] for script in self.scripts]
        own_scripts = [Path(name) for name, _ in scripts if os.path.isabs(name) and os.path.isfile(name)]
        root, mounts = self.root or _NO_ROOT, [*self.mounts, *own_scripts]
        installation = Installation(root, self.benchmarks, self.env, self.prefix, self.image, mounts)
        installed = installation if (root / "config/base.cfg").is_file() else None
        overridden = sorted({name for case in cases for name in case.overrides})
        check_names([*self.machine.settings.names, *overridden], installed, self.own_settings)
        common = Simulation(
            installation,
            (),
            self.machine,
            self.machine.resolve(installed),
            epoch_ns=self.epoch,
            roi=self.roi,
            limit_ns=self.max_time,
            end=self.end,
            per_epoch_mcpat=self.mcpat == "per-epoch",
            scripts=tuple(self.scripts),
        )
        for case in cases:
            _simulation(common, case).check()
        for name, _ in scripts:
            if Path(name) not in own_scripts and not installation.has_script(name):
                raise InputError(f"The script {name!r} is neither a file nor one of the simulator's scripts.")
        if not offline:
            if self.root is None:
                raise InputError(
                    "There is no simulator. Set `root` in [target], or the variable SNIPER_ROOT."
                )
            installation.check(benchmarks=any(each.benchmark for case in cases for each in case.workloads))

        folder = root / "scripts"
        contents = [
            [digest([folder / name, folder / f"{name}.py"]), arguments] for name, arguments in scripts
        ]
        method = [self.epoch, self.roi, self.max_time, self.end, self.mcpat, contents]
        workloads = {workload.binaries: workload for case in cases for workload in case.workloads}
        programs = {binaries: _digest(installation, workload) for binaries, workload in workloads.items()}
        return _PreparedSimulator(common, installation.digest, f"{common.config.digest} {method}", programs)


@dataclass(frozen=True)
class _PreparedSimulator(PreparedTarget):
    common: Simulation  # before any case's workloads and settings
    simulator_digest: str
    common_choices: str
    program_digests: Mapping[tuple[str, ...], str]  # by a workload's binaries

    def identity(self, case: Case, variant: Variant) -> object:
        programs = (self.program_digests[each.binaries] for each in case.workloads)
        return [f"{self.simulator_digest} {self.common_choices}", *programs]

    def choices(self, case: Case, variant: Variant) -> object:
        return self.common_choices

    def command(self, case: Case, variant: Variant, run_folder: Path) -> list[str]:
        return _simulation(self.common, case).command(working_folder(run_folder))

    def check_programs(self, cases: Sequence[Case]) -> None:
        installation = self.common.installation
        workloads = {(each.name, each.input): each for case in cases for each in case.workloads}.values()
        unbuilt = [
            (workload.name, pattern)
            for workload in workloads
            for pattern in _patterns(installation, workload)
            if _can_see(installation, workload) and not _files(pattern)
        ]
        if unbuilt:
            (name, pattern), others = unbuilt[0], ", ".join(dict(unbuilt[1:]))
            also = f" Not built either: {others}." if others else ""
            raise InputError(f"{name} needs {pattern}, which does not exist. Build it first.{also}")

    def execute(self, attempt: Attempt) -> Run:
        from collector.sim.driver import simulate  # planning need not wait for it

        # A copy looks at the installation afresh: a cluster's node may keep its Python 2 elsewhere.
        common = replace(self.common, installation=replace(self.common.installation))
        simulation = _simulation(common, attempt.case)
        return simulate(simulation, attempt.run, attempt.dataset, attempt.limits, attempt.progress)


def _simulation(common: Simulation, case: Case) -> Simulation:
    changes = as_settings(case.frequency_mhz, case.overrides)
    machine, config = common.machine | changes, common.config | changes
    return replace(common, workloads=case.workloads, machine=machine, config=config)


def _patterns(installation: Installation, workload: Workload) -> list[str]:
    folder = installation.benchmarks_root if workload.benchmark else ""
    return [os.path.join(folder, pattern) for pattern in workload.binaries]


def _files(pattern: str) -> list[Path]:
    return [Path(name) for name in sorted(glob.glob(shutil.which(pattern) or expand_home(pattern)))]


def _digest(installation: Installation, workload: Workload) -> str:
    return digest(file for pattern in _patterns(installation, workload) for file in _files(pattern))


def _can_see(installation: Installation, workload: Workload) -> bool:
    """A container has programs of its own, and another launcher may keep a suite elsewhere."""
    if not workload.benchmark:
        return not (installation.image or installation.prefix)
    suite_folder = Path(*Path(workload.binaries[0]).parts[:2])
    return (installation.benchmarks_root / suite_folder).is_dir()
