"""Power for every epoch, without calling McPAT for every epoch.

At one operating point McPAT's dynamic power is linear in event rates and its leakage is constant. So it is
asked once about an idle chip and once about each kind of event, and the rest is a matrix product.
"""

import ast
import hashlib
import json
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from collector.arrays import Doubles, Flags
from collector.columns import FREQUENCY, VOLTAGE
from collector.errors import InputError
from collector.execution.supervise import supervise
from collector.execution.workload import last_line, quote
from collector.files import cache_directory, write_text
from collector.sim.config import FREQUENCY_GHZ, TECHNOLOGY_NM, Config
from collector.sim.database import DATABASE, Catalogue, write_database
from collector.sim.epochs import BadResult, Epochs, Power
from collector.sim.installation import ENERGY_SCRIPT, MCPAT_SCRIPT, Installation
from collector.sim.notes import SimNote
from collector.sim.simulation import THERMAL
from collector.sim.statistics import CLOCK, ELAPSED, STATISTICS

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

RELATIVE_TOLERANCE, TOLERANCE_W = 1e-4, 2e-4

# So many events that their power dwarfs idle power, since McPAT prints only six digits.
_PROBE_FS, _PROBE_EVENTS = 10**12, 10**9
_EPOCHS_PER_BATCH = 100
_SHARED = 2  # owners after the cores: the rest of the chip, and DRAM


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
    """The user's own McPAT tool chain, which is treated as a black box."""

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


@dataclass(frozen=True)
class SampledEpochs:
    """Epochs, and a database that holds the statistics of each between two named snapshots."""

    epochs: Epochs
    database: Path
    snapshots: list[tuple[str, str]]


@dataclass(frozen=True)
class Pricer:
    mcpat: Mcpat
    catalogue: Catalogue

    def price(self, epochs: Epochs, samples: SampledEpochs) -> dict[str, object]:
        """Set the epochs' power, checked against McPAT itself on the samples. Returns how it was done."""
        expected, linear = _as_power(self._exact(samples)), _as_power(self._linear(samples.epochs))
        if _agree(linear, expected):
            epochs.power = _as_power(self._linear(epochs))
            return _report("coefficients", linear, expected)
        from_counts = _as_power(self._exact(self.samples(samples.epochs)))
        if not _agree(from_counts, expected):
            raise BadResult(
                'McPAT is given statistics that wattrig does not record. Set `mcpat = "per-epoch"`.'
            )
        batches = epochs.batches(_EPOCHS_PER_BATCH)
        epochs.power = _as_power(np.concatenate([self._exact(self.samples(batch)) for batch in batches]))
        epochs.notes.append(SimNote.NOT_LINEAR.text)
        return _report("call per epoch", from_counts, expected)

    def samples(self, epochs: Epochs) -> SampledEpochs:
        """From the epochs' own counts."""
        database = self.mcpat.database_for(epochs, self.catalogue)
        return SampledEpochs(epochs, database, [(str(epoch), str(epoch + 1)) for epoch in range(len(epochs))])

    def _points(self, epochs: Epochs) -> Iterator[tuple[OperatingPoint, Flags]]:
        """Each operating point, and where it holds by epoch and owner. Shared parts never change clock."""
        nominal_mhz = np.full((len(epochs), _SHARED), float(self.mcpat.config.nominal_mhz))
        mhz = np.hstack([epochs.gauges[FREQUENCY], nominal_mhz])
        # The cores' voltage does not reach the shared parts, so any point at that clock prices them.
        at_nominal = epochs.gauges[VOLTAGE][epochs.gauges[FREQUENCY] == nominal_mhz[0, 0]]
        shared_volts = at_nominal[0] if at_nominal.size else self.mcpat.volts(nominal_mhz[0])[0]
        volts = np.hstack([epochs.gauges[VOLTAGE], np.full_like(nominal_mhz, shared_volts)])
        for clock in np.unique(mhz):
            for voltage in np.unique(volts[mhz == clock]):
                yield OperatingPoint(float(clock), float(voltage)), (mhz == clock) & (volts == voltage)

    def _exact(self, samples: SampledEpochs) -> Doubles:
        """McPAT's own answers. A call per operating point gives each core its own cycle count."""
        asked = [
            (row, owners, Question(*samples.snapshots[row], point))
            for point, where in self._points(samples.epochs)
            for row, owners in enumerate(where)
            if owners.any()
        ]
        answers = self.mcpat.ask(samples.database, [question for *_, question in asked])
        watts = np.zeros((len(samples.epochs), *answers.shape[1:]))
        for (row, owners, _), answer in zip(asked, answers, strict=True):
            watts[row][:, owners] = answer[:, owners]
        return watts

    def _linear(self, epochs: Epochs) -> Doubles:
        cores = self.mcpat.config.cores
        priced = [each.column for each in STATISTICS if each.priced and each.column in epochs.counts]
        watts = np.zeros((len(epochs), 2, cores + _SHARED))
        for point, where in self._points(epochs):
            idle, joules = self._coefficients(point, priced, epochs.origins)
            rows = np.flatnonzero(where.any(axis=1))
            energy = np.zeros((len(rows), cores + _SHARED))
            for column, each in zip(priced, joules, strict=True):
                counts = epochs.counts[column][rows]
                energy[:, :cores] += counts * each[:cores]
                energy[:, cores:] += counts.sum(axis=1, keepdims=True) * each[cores:]
            parts = np.tile(idle, (len(rows), 1, 1))
            parts[:, 0] += energy * 1e15 / epochs.length_fs[rows]
            watts[rows] += parts * where[rows, None]
        return watts

    def _coefficients(
        self, point: OperatingPoint, columns: list[str], origins: dict[str, str]
    ) -> tuple[Doubles, Doubles]:
        """Idle watts by part and owner, and the joules that one event costs by column and owner."""
        cached = self.mcpat.cache_file(point, [origins[column] for column in columns])
        if not cached.exists():
            write_text(cached, json.dumps([each.tolist() for each in self._probe(point, columns, origins)]))
        idle, joules = json.loads(cached.read_bytes())
        return np.array(idle), np.array(joules)

    def _probe(
        self, point: OperatingPoint, columns: list[str], origins: dict[str, str]
    ) -> tuple[Doubles, Doubles]:
        cores, probes = self.mcpat.config.cores, len(columns) + 1
        # Shared parts may be read at index 0 alone, so their events go there.
        reach = {each.column: cores if each.priced == "core" else 1 for each in STATISTICS}
        starts = _PROBE_FS * np.arange(probes)
        epochs = Epochs(starts, starts + _PROBE_FS, origins=origins)
        for row, column in enumerate(columns, 1):
            epochs.counts[column] = np.zeros((probes, cores), np.int64)
            epochs.counts[column][row, : reach[column]] = _PROBE_EVENTS
        samples = self.samples(epochs)
        answers = self.mcpat.ask(samples.database, [Question(*pair, point) for pair in samples.snapshots])
        joules = (answers[1:, 0] - answers[0, 0]) * (_PROBE_FS / 1e15) / _PROBE_EVENTS
        joules[:, cores:] /= np.array([[reach[column]] for column in columns])
        return answers[0], joules


def _as_power(watts: Doubles) -> Power:
    power = {}
    for index, part in enumerate(("dynamic", "static")):
        power["core", part] = watts[:, index, :-_SHARED]
        power["package", part] = watts[:, index, :-1].sum(axis=1, keepdims=True)
        power["dram", part] = watts[:, index, -1:]
    return power


def _report(method: str, power: Power, expected: Power) -> dict[str, object]:
    error_w = max(float(np.abs(power[key] - watts).max()) for key, watts in expected.items())
    return {"method": method, "checks": len(expected["core", "dynamic"]), "largest_error_w": error_w}


def _agree(power: Power, expected: Power) -> bool:
    return all(
        (np.abs(power[key] - watts) <= np.maximum(RELATIVE_TOLERANCE * watts, TOLERANCE_W)).all()
        for key, watts in expected.items()
    )
