"""Asking the user's own McPAT tool chain, which is treated as a black box."""

import ast
import hashlib
import json
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from collector.arrays import Doubles
from collector.errors import InputError
from collector.execution.supervise import supervise
from collector.execution.verdict import last_line, quote
from collector.files import cache_directory, write_text
from collector.sim.config import FREQUENCY_GHZ, TECHNOLOGY_NM, Config
from collector.sim.database import DATABASE, Catalogue, write_database
from collector.sim.epochs import BadResult, Epochs
from collector.sim.installation import ENERGY_SCRIPT, MCPAT_SCRIPT, Installation
from collector.sim.machine import THERMAL
from collector.sim.statistics import CLOCK, ELAPSED

_LONGEST_CALL_S = 1800
_LOGS = ("Power", "Thermal", "Frequency", "Vdd", "CPIStack", "Rvalue")
_NOT_HARDWARE = (
    "general/output_dir",
    "general/magic",
    "hooks/",
    "traceinput/",
    "scheduler/",
    "periodic_thermal/",
)
# The script is loaded without a simulator, and its own function is asked, since users edit that table.
_VOLTAGE_QUESTION = """
import json, sys
class Anything(object):
    def __getattr__(self, name): return self
    def __call__(self, *arguments, **keywords): return self
sys.modules["sim"] = Anything()
script = {}
exec(compile(open(sys.argv[1]).read(), sys.argv[1], "exec"), script)
print(json.dumps(list(script["build_dvfs_table"](int(sys.argv[2])))))
"""


class OperatingPoint(NamedTuple):
    mhz: float
    volts: float


class Question(NamedTuple):
    """The power between two snapshots, were every core at one operating point."""

    begin: str
    end: str
    point: OperatingPoint


@dataclass(frozen=True)
class Mcpat:
    installation: Installation
    environment: Mapping[str, str]
    folder: Path  # to work in
    config: Config

    def cache_file(self, *key: object) -> Path:
        """Where to keep something that this tool chain says about this hardware."""
        lists = {name: values for name, values in self.config.lists.items() if name != FREQUENCY_GHZ}
        settings = [*self.config.defaults.items(), *lists.items()]
        hardware = sorted(f"{name}={value}" for name, value in settings if not name.startswith(_NOT_HARDWARE))
        identity = json.dumps([self.installation.mcpat_digest, hardware, key])
        return cache_directory("mcpat") / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.json"

    def volts(self, mhz: Doubles) -> Doubles:
        """The voltage that the simulator pairs with each frequency."""
        node = self.config.get(TECHNOLOGY_NM)
        cached = cache_directory("mcpat") / f"{self.installation.mcpat_digest}-{int(float(node))}nm.json"
        if not cached.exists():
            script = str(self.installation.root / ENERGY_SCRIPT)
            question = [*self.installation.interpreter, "-c", _VOLTAGE_QUESTION, script, node]
            status, answer = self._run(question)
            if status or not answer.startswith("[["):
                raise InputError(f"The simulator gives no voltages for {node} nm: {quote(answer)}")
            write_text(cached, answer)
        floors, volts = np.array(sorted(json.loads(cached.read_bytes()))).T
        return np.asarray(volts[np.maximum(np.searchsorted(floors, mhz, side="right") - 1, 0)].round(6))

    def database_for(self, epochs: Epochs, catalogue: Catalogue) -> Path:
        """A database in which epoch i lies between the snapshots named i and i + 1."""
        length_fs = np.broadcast_to(epochs.length_fs, (len(epochs), self.config.cores))
        steps = {CLOCK: length_fs} | {epochs.origins[name]: counts for name, counts in epochs.counts.items()}
        steps.setdefault(epochs.origins[ELAPSED], length_fs)
        totals = {name: np.pad(step.cumsum(axis=0), [(1, 0), (0, 0)]) for name, step in steps.items()}
        write_database(self.folder / "questions.sqlite3", catalogue, totals)
        return self.folder / "questions.sqlite3"

    def ask(self, database: Path, questions: Sequence[Question]) -> Doubles:
        """Watts by question, part (dynamic, static) and owner (each core, the rest of the chip, DRAM)."""
        scratch = self.folder / "mcpat"
        shutil.rmtree(scratch, ignore_errors=True)
        points = dict.fromkeys(question.point for question in questions)
        folders = {
            point: self._prepare(scratch / f"point-{i}", database, point) for i, point in enumerate(points)
        }
        tool, calls = self.installation.root / MCPAT_SCRIPT, []
        for number, (begin, end, point) in enumerate(questions):
            words = [tool, "-d", folders[point], "-o", scratch / str(number), f"--partial={begin}:{end}"]
            calls.append(f"{shlex.join(map(str, words))} --no-graph --no-text; echo\n")
        (scratch / "ask.sh").write_text("set -e\n" + "".join(calls), encoding="utf-8")
        status, answer = self._run(["sh", str(scratch / "ask.sh")])
        if status:
            raise BadResult(f"McPAT failed: {quote(answer)}")
        return np.array([_read_answer(scratch / f"{number}.py") for number in range(len(questions))])

    def _prepare(self, folder: Path, database: Path, point: OperatingPoint) -> Path:
        """HotSniper's wrapper appends to logs in the directory that `sim.cfg` names, and they must exist."""
        folder.mkdir(parents=True)
        (folder / DATABASE).symlink_to(database)
        for log in _LOGS:
            (folder / f"Periodic{log}.log").touch()
        cores = max(self.config.cores, 2)  # it takes a single value for a default, and needs a list
        settings = {"general/output_dir": str(folder), THERMAL: "false", "reliability/enabled": "false"}
        uniform = {FREQUENCY_GHZ: [str(point.mhz / 1000)] * cores, "power/vdd": [str(point.volts)] * cores}
        config = Config({"power/vdd": "0"}) | self.config | Config(settings, uniform)
        (folder / "sim.cfg").write_text(config.dump(), encoding="utf-8")
        return folder

    def _run(self, argv: list[str]) -> tuple[int, str]:
        """The exit status and the last line printed."""
        log = self.folder / "mcpat.log"
        log.unlink(missing_ok=True)
        command = self.installation.wrap(argv, self.folder)
        ending = supervise(command, log=log, cwd=self.folder, env=self.environment, stall_s=_LONGEST_CALL_S)
        if ending.status is None:
            return 1, "It stopped answering."
        return ending.status, last_line(log)


def _read_answer(path: Path) -> Doubles:
    def parts(unit: Mapping[str, Any]) -> list[float]:
        return [unit["Runtime Dynamic"], unit["Subthreshold Leakage"] + unit["Gate Leakage"]]

    try:
        power = ast.literal_eval(path.read_text(encoding="utf-8").removeprefix("power = "))
        cores = np.array([parts(core) for core in power["Core"]])
        return np.vstack([cores, parts(power["Processor"]) - cores.sum(axis=0), parts(power["DRAM"])]).T
    except (OSError, SyntaxError, ValueError, KeyError) as error:
        raise BadResult(f"McPAT's answer is missing or incomplete ({error!r}).") from None
