"""Power for every epoch, without calling McPAT for every epoch.

At one operating point McPAT's dynamic power is linear in event rates and its leakage is constant. So it is
asked once about an idle chip and once about each kind of event, and the rest is a matrix product.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from collector.arrays import Doubles, Flags
from collector.columns import FREQUENCY, VOLTAGE
from collector.files import write_text
from collector.sim.database import Catalogue
from collector.sim.epochs import BadResult, Epochs, Power
from collector.sim.mcpat import Mcpat, OperatingPoint, Question
from collector.sim.notes import SimNote
from collector.sim.statistics import STATISTICS

RELATIVE_TOLERANCE, TOLERANCE_W = 1e-4, 2e-4

# So many events that their power dwarfs idle power, since McPAT prints only six digits.
_PROBE_FS, _PROBE_EVENTS = 10**12, 10**9
_EPOCHS_PER_BATCH = 100
_SHARED = 2  # owners after the cores: the rest of the chip, and DRAM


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
