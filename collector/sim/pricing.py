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
from collector.sim.statistics import STATISTICS

RELATIVE_TOLERANCE, TOLERANCE_W = 1e-4, 2e-4

# So many events that their power dwarfs idle power, since McPAT prints only six digits.
_PROBE_FS, _PROBE_EVENTS = 10**12, 10**9
_EPOCHS_PER_BATCH = 100
_SHARED = 2  # owners after the cores: the rest of the chip, and DRAM


@dataclass(frozen=True)
class SampledEpochs:
    """Epochs, and a database that holds the statistics of each between two named snapshots."""

    trace: Epochs
    database: Path
    snapshots: list[tuple[str, str]]


@dataclass(frozen=True)
class Pricer:
    mcpat: Mcpat
    catalogue: Catalogue

    def price(self, trace: Epochs, samples: SampledEpochs) -> dict[str, object]:
        """Set the trace's power, checked against McPAT itself on the samples. Returns how it was done."""
        expected, linear = _as_power(self._exact(samples)), _as_power(self._linear(samples.trace))
        if _agree(linear, expected):
            trace.power = _as_power(self._linear(trace))
            return _report("coefficients", linear, expected)
        from_counts = _as_power(self._exact(self.samples(samples.trace)))
        if not _agree(from_counts, expected):
            raise BadResult(
                'McPAT is given statistics that wattrig does not record. Set `mcpat = "per-epoch"`.'
            )
        batches = (
            trace[first : first + _EPOCHS_PER_BATCH] for first in range(0, len(trace), _EPOCHS_PER_BATCH)
        )
        trace.power = _as_power(np.concatenate([self._exact(self.samples(batch)) for batch in batches]))
        trace.notes.append("This McPAT is not linear in its statistics, so it was called for every epoch.")
        return _report("call per epoch", from_counts, expected)

    def samples(self, trace: Epochs) -> SampledEpochs:
        """From the trace's own counts."""
        database = self.mcpat.database_for(trace, self.catalogue)
        return SampledEpochs(trace, database, [(str(epoch), str(epoch + 1)) for epoch in range(len(trace))])

    def _points(self, trace: Epochs) -> Iterator[tuple[OperatingPoint, Flags]]:
        """Each operating point, and where it holds by epoch and owner. Shared parts never change clock."""
        nominal_mhz = np.full((len(trace), _SHARED), float(self.mcpat.config.nominal_mhz))
        mhz = np.hstack([trace.gauges[FREQUENCY], nominal_mhz])
        # The cores' voltage does not reach the shared parts, so any point at that clock prices them.
        at_nominal = trace.gauges[VOLTAGE][trace.gauges[FREQUENCY] == nominal_mhz[0, 0]]
        shared_volts = at_nominal[0] if at_nominal.size else self.mcpat.volts(nominal_mhz[0])[0]
        volts = np.hstack([trace.gauges[VOLTAGE], np.full_like(nominal_mhz, shared_volts)])
        for clock in np.unique(mhz):
            for voltage in np.unique(volts[mhz == clock]):
                yield OperatingPoint(float(clock), float(voltage)), (mhz == clock) & (volts == voltage)

    def _exact(self, samples: SampledEpochs) -> Doubles:
        """McPAT's own answers. A call per operating point gives each core its own cycle count."""
        asked = [
            (row, owners, Question(*samples.snapshots[row], point))
            for point, where in self._points(samples.trace)
            for row, owners in enumerate(where)
            if owners.any()
        ]
        answers = self.mcpat.ask(samples.database, [question for *_, question in asked])
        watts = np.zeros((len(samples.trace), *answers.shape[1:]))
        for (row, owners, _), answer in zip(asked, answers, strict=True):
            watts[row][:, owners] = answer[:, owners]
        return watts

    def _linear(self, trace: Epochs) -> Doubles:
        cores = self.mcpat.config.cores
        priced = [each.column for each in STATISTICS if each.priced and each.column in trace.counts]
        watts = np.zeros((len(trace), 2, cores + _SHARED))
        for point, where in self._points(trace):
            idle, joules = self._coefficients(point, priced, trace.origins)
            epochs = np.flatnonzero(where.any(axis=1))
            energy = np.zeros((len(epochs), cores + _SHARED))
            for column, each in zip(priced, joules, strict=True):
                counts = trace.counts[column][epochs]
                energy[:, :cores] += counts * each[:cores]
                energy[:, cores:] += counts.sum(axis=1, keepdims=True) * each[cores:]
            parts = np.tile(idle, (len(epochs), 1, 1))
            parts[:, 0] += energy * 1e15 / trace.length_fs[epochs]
            watts[epochs] += parts * where[epochs, None]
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
        trace = Epochs(starts, starts + _PROBE_FS, origins=origins)
        for row, column in enumerate(columns, 1):
            trace.counts[column] = np.zeros((probes, cores), np.int64)
            trace.counts[column][row, : reach[column]] = _PROBE_EVENTS
        samples = self.samples(trace)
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
