"""What to simulate, and the command that does it."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from collector.errors import InputError
from collector.execution.workload import Workload
from collector.sim.config import Config
from collector.sim.installation import Installation
from collector.sim.machine import DEFAULTS_FILE, MACHINE_FILE, Machine, check_settings, reads_power

SimEnd = Literal["first", "last", "last-restart"]

RECORDER = "recorder.py"

# PARSEC's `parsecmgmt` logs into its own tree if `create_log` is TRUE, and has no option against it.
# Bash reads this file first, and then turns whatever is assigned to that variable into lower case.
BASH_START_FILE, BASH_START = "bash-start.sh", "declare -l create_log\n"


@dataclass(frozen=True)
class Simulation:
    installation: Installation
    workloads: tuple[Workload, ...]
    machine: Machine
    config: Config  # the machine, resolved
    epoch_ns: int = 100_000
    roi: bool = False
    limit_ns: int | None = None
    end: SimEnd = "last"
    per_epoch_mcpat: bool = False  # store the power that the simulator's own script computes
    scripts: tuple[str, ...] = ()  # the user's, as `name[:arguments]`

    @property
    def uses_benchmark_launcher(self) -> bool:
        return self.workloads[0].benchmark is not None

    def check(self) -> None:
        check_settings(self.config, self.epoch_ns)
        names = " + ".join(workload.name for workload in self.workloads)
        if len(self.workloads) > 1 and not all(workload.benchmark for workload in self.workloads):
            raise InputError(
                f"{names}: only programs that the simulator's benchmark launcher starts can be mixed."
            )
        # `open` queues a mix's programs until cores are free. `pinned` would share cores without a word.
        is_open = self.config.get("scheduler/type") == "open"
        needed = (max if is_open else sum)(workload.cores for workload in self.workloads)
        if needed > self.config.cores:
            raise InputError(
                f"{names} starts {needed} threads, and the machine has {self.config.cores} cores. "
                "Use fewer threads or raise general/total_cores."
            )
        if is_open and not self.uses_benchmark_launcher:
            raise InputError(f"{names}: the `open` scheduler runs only the benchmark launcher's programs.")
        if self.limit_ns is not None and self.limit_ns < self.epoch_ns:
            raise InputError("`max_time` is shorter than one epoch.")

    def command(self, folder: Path) -> list[str]:
        options = ["-n", str(self.config.cores), "-d", str(folder)]
        options += ["-c", str(folder / DEFAULTS_FILE), "-c", str(folder / MACHINE_FILE)]
        # The order matters: power, then the recorder, then whatever may change a frequency.
        for script in (*self._power_scripts(), str(folder / RECORDER), *self.scripts):
            options += ["-s", script]
        if self.uses_benchmark_launcher:
            argv, env = self._benchmark_command(options, folder), {"BASH_ENV": str(folder / BASH_START_FILE)}
        else:
            argv, env = self._own_command(options), dict(self.workloads[0].env)
        return self.installation.wrap(argv, folder, env)

    def _power_scripts(self) -> list[str]:
        if not (self.per_epoch_mcpat or reads_power(self.config)):
            return []
        # HotSniper's `energystats` fails without the empty logs that `periodic-power` makes.
        names = ["energystats", *filter(self.installation.has_script, ["periodic-power"])]
        return [f"{name}:{self.epoch_ns}" for name in names]

    def _benchmark_command(self, options: list[str], folder: Path) -> list[str]:
        entries = [workload.benchmark or "" for workload in self.workloads]
        argv = [str(self.installation.benchmarks_root / "run-sniper"), *options]
        argv += [f"--benchmarks={','.join(entries)}", f"--sim-end={self.end}"]
        if not self.roi:
            argv.append("--no-roi")
        elif len(entries) == 1:
            # The launcher leaves the region to the front end, which can start it early.
            argv += ["-g", "general/magic=true"]
        has_parsec = any(entry.startswith("parsec-") for entry in entries)
        if has_parsec and self.installation.has_script("magic_timestamp"):
            # HotSniper's patched PARSEC cannot start without these. A rate of 0 skips no iterations.
            argv += ["-B", "enable_heartbeats", "-B", f"hb_results_dir={folder}"]
            argv += ["-s", "magic_timestamp", "-s", "magic_perforation_rate:0"]
        return argv

    def _own_command(self, options: list[str]) -> list[str]:
        workload = self.workloads[0]
        # The launcher joins the program's words and gives them to a shell.
        program = [_quoted(word) for word in workload.argv]
        launcher, region = str(self.installation.root / "run-sniper"), ["--roi"] if self.roi else []
        argv = [launcher, *options, "--sift", *region, "--", *program]
        if not (workload.cwd or workload.stdin):
            return argv
        script = f'cd {_quoted(workload.cwd or ".")} && exec "$@" < {_quoted(workload.stdin or os.devnull)}'
        return ["sh", "-c", script, "sh", *argv]


def expand_home(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _quoted(word: str) -> str:
    return shlex.quote(expand_home(word))
