"""A run's epochs from the logs of HotSniper or CoMeT, when the database has only whole-run totals."""

import re

import numpy as np

from collector.arrays import Doubles
from collector.columns import CLOCK_CYCLES, FREQUENCY, SECONDS, VOLTAGE
from collector.dataset import Feature
from collector.sim.checks import check_epochs
from collector.sim.config import TECHNOLOGY_NM
from collector.sim.database import Database
from collector.sim.dvfs import correct_power
from collector.sim.epochs import NS_FS, BadResult, Epochs, NoEpochs
from collector.sim.logs import COMET_LOG, Logs, power_log, read_gauges, read_logs
from collector.sim.notes import SimNote
from collector.sim.results import Result
from collector.sim.snapshots import initial_mhz
from collector.sim.statistics import INSTRUCTIONS, WANTED

_USUAL_EPOCHS_NS = (1_000_000, 250_000, 100_000)
_LEAKAGE_AGREEMENT = 1e-3
_MOST_ERROR_GAIN = 30

_WAITING = ("sync", "imbalance", "dvfs-transition")
_PARTS = {
    "depend_int": ("depend-int",),
    "depend_fp": ("depend-fp",),
    "issue": ("issue", "dispatch_width", "rs_full"),
    "branch": ("branch", "depend-branch"),
    "ifetch": ("ifetch", "itlb"),
    "l1d": ("mem-l1d",),
    "l2": ("mem-l2",),
    "l3": ("mem-l3", "mem-l4", "mem-nuca"),
    "dram": ("mem-dram", "mem-dram-cache", "mem-remote"),
}
_BUSY = "stack_busy_fs"

_ORIGINS = {
    INSTRUCTIONS: "CPI stack: cycles / total",
    _BUSY: f"CPI stack: total - {' - '.join(_WAITING)}",
    **{f"stack_{part}_fs": f"CPI stack: {' + '.join(labels)}" for part, labels in _PARTS.items()},
}


def _share_of_time(name: str, *columns: str) -> Feature:
    return Feature(name=name, unit="ratio", terms=dict.fromkeys(columns, 1e-15), per={SECONDS: 1})


# Named apart from the paper's C0 and stall shares: the log rounds small parts to zero.
FEATURES = [
    Feature(name="IPC", unit="1/cycle", terms={INSTRUCTIONS: 1}, per={CLOCK_CYCLES: 1}),
    _share_of_time("busy_share", _BUSY),
    *(_share_of_time(f"{part}_share", f"stack_{part}_fs") for part in _PARTS),
]


def read_stock(result: Result, database: Database) -> Epochs:
    config = result.config
    log = power_log(result)
    if log is None:
        read_gauges(result)  # tells if McPAT was called and never answered
        raise NoEpochs("The run has no per-epoch data.")
    logs = read_logs(result, log)
    whole = Epochs.from_totals(database.totals(WANTED, ["roi-begin", "roi-end"], config.cores))
    rows = len(logs.watts["core"])
    epochs = _place_rows(result, database, whole, rows)
    full = slice(len(epochs))
    epochs.gauges = {FREQUENCY: initial_mhz(config, rows)} | logs.gauges
    epochs.gauges = {name: values[full] for name, values in epochs.gauges.items()}
    part = "dynamic" if log == COMET_LOG else "total"  # CoMeT leaves leakage to its thermal model
    epochs.power = {(domain, part): watts[full] for domain, watts in logs.watts.items()}
    epochs.leakage = "power-gated"
    if part == "total" and (leakage := _leakage(result, logs, epochs, whole)) is not None:
        epochs.power["core", "dynamic"] = epochs.power["core", "total"] - leakage[full]
    elif part == "total":
        epochs.notes.append(SimNote.ONLY_TOTAL_POWER.text)
    check_epochs(epochs)

    counted_mhz = _counted_mhz(result, logs, epochs, whole)
    if logs.cpi:
        epochs.counts, epochs.origins = _stack_counts(logs, epochs, counted_mhz), _ORIGINS
        check_epochs(epochs)
    correct_power(epochs, config, counted_mhz)
    return epochs


def _epoch_ns(result: Result, run_ns: int, rows: int) -> int:
    if result.config.flavour == "comet":
        return int(result.config.number("hotspot/sampling_interval"))
    scripts = result.small_text("sim.scripts.py") if result.path("sim.scripts.py") else ""
    if match := re.search(r'energystats(?:\.py)?(?::|", ")([1-9]\d{0,12})', f"{result.command} {scripts}"):
        return int(match[1])
    if fitting := [epoch for epoch in _USUAL_EPOCHS_NS if run_ns // epoch == rows]:
        return fitting[0]
    raise BadResult(
        "The epoch's length is unknown. It is recorded only in sim.info, which is missing or damaged."
    )


def _place_rows(result: Result, database: Database, whole: Epochs, rows: int) -> Epochs:
    """Epochs with nothing but the times of the rows that cover a whole epoch."""
    begin, end = int(whole.start_fs[0]), int(whole.end_fs[0])
    epoch = max(_epoch_ns(result, (end - begin) // NS_FS, rows), 1) * NS_FS
    # A row needs a snapshot before it, and `energystats` takes none at time 0 unless it does so on loading.
    early_snapshot = database.snapshots.get("start", 1) > 1
    first = begin if begin or early_snapshot else epoch
    full = max((end - first) // epoch, 0)
    # Deleted snapshots leave a gap in the numbering, which tells how often McPAT was called during the run.
    calls = database.snapshots["roi-end"] - database.snapshots["roi-begin"] - (1 if first == begin else 2)
    notes = []
    if rows < full and rows == calls:
        full = rows - 1
        notes.append(SimNote.APPROXIMATE_TIMES.text)
    elif rows < full:
        raise BadResult(f"The logs were cut short: they have {rows} rows for {full} epochs.")
    elif rows > full + 1 and calls not in (full, full + 1):
        raise BadResult(
            f"The logs have {rows} rows for {full} epochs, so the rows cannot be placed in time. "
            "A script read energy or wrote statistics between epochs."
        )
    starts = first + epoch * np.arange(full)
    return Epochs(starts, starts + epoch, notes=notes)


def _leakage(result: Result, logs: Logs, epochs: Epochs, whole: Epochs) -> Doubles | None:
    """The leakage in each row of the log, or NaN at a voltage of which the run tells too little.

    McPAT's leakage follows aV² + bV³. Each core gives one equation for a and b, as its dynamic energy is
    known. The spare equations must agree, or the logs and the totals do not cover the same time.
    """
    config, watts, volts = result.config, logs.watts["core"], logs.gauges.get(VOLTAGE)
    if (
        ("core", "dynamic") not in whole.power
        or len(watts) != len(epochs) + 1
        or len(watts) < 2
        or volts is None
        or config.cores <= (2 if np.ptp(volts) else 1)
        or config.number(TECHNOLOGY_NM) < 22  # below it, the log is scaled and the totals are not
    ):
        return None
    # The first row's power is booked for all the time since 0.
    shares = np.diff(epochs.end_fs, prepend=0, append=whole.end_fs[0]) / whole.end_fs[0]
    mean_dynamic = whole.power["core", "dynamic"][0] * whole.length_fs[0] / whole.end_fs[0]
    mean_leakage = shares @ watts - mean_dynamic
    terms = _leakage_terms(volts)
    mean_terms = np.tensordot(shares, terms, axes=1)
    # With the two faint extra rows, whatever the cores leave open shows as a huge gain.
    solver = np.linalg.pinv(np.vstack([mean_terms, 1e-6 * np.eye(2)]))
    law = solver[:, : config.cores] @ mean_leakage
    levels, level_of = np.unique(volts, return_inverse=True)
    gains = np.linalg.norm(_leakage_terms(levels) @ solver, axis=-1)
    is_known = (gains < _MOST_ERROR_GAIN)[level_of].reshape(volts.shape)
    agrees = np.abs(mean_terms @ law - mean_leakage) < _LEAKAGE_AGREEMENT * mean_leakage
    return np.where(is_known, terms @ law, np.nan) if agrees.all() and is_known.any() else None


def _leakage_terms(volts: Doubles) -> Doubles:
    return np.stack([volts**2, volts**3], axis=-1)


def _stack_counts(logs: Logs, epochs: Epochs, clock_mhz: Doubles) -> dict[str, Doubles]:
    """Instructions and times, which add up over epochs as cycles per instruction do not."""
    stack = {label: values[: len(epochs)] for label, values in logs.cpi.items()}
    total, length_fs = stack["total"], epochs.length_fs.astype(float)
    zeros = np.zeros_like(total)

    def added(labels: tuple[str, ...]) -> Doubles:
        return sum((stack.get(label, zeros) for label in labels), start=zeros)

    cycle_fs = 1e9 / clock_mhz
    busy = np.maximum(total - added(_WAITING), 0)
    # A core that ran nothing is divided by one instruction.
    idle = (total <= 0) | ((added(("base",)) == 0) & (total * cycle_fs > length_fs / 2))
    # The stack reaches to the core whose clock is furthest ahead. An idle core's total shows how far.
    idle_fs = np.where(idle, total * cycle_fs, 0).max(axis=1, keepdims=True)
    span_fs = np.where(idle_fs > 0, idle_fs, length_fs)
    instructions = np.divide(span_fs / cycle_fs, total, out=zeros.copy(), where=~idle).round()
    return {
        INSTRUCTIONS: instructions,
        _BUSY: busy * instructions * cycle_fs,
        **{f"stack_{part}_fs": added(labels) * instructions * cycle_fs for part, labels in _PARTS.items()},
    }


def _counted_mhz(result: Result, logs: Logs, epochs: Epochs, whole: Epochs) -> Doubles:
    """The clocks at which cycles were counted: the present ones, or in some CoMeT forks the first."""
    present, initial = epochs.gauges[FREQUENCY], initial_mhz(result.config, len(epochs))
    if result.config.flavour != "comet":
        return present
    if not logs.cpi or INSTRUCTIONS not in whole.counts:
        return np.where(present == initial, present, np.nan)

    def miscount(clock_mhz: Doubles) -> float:
        instructions = _stack_counts(logs, epochs, clock_mhz)[INSTRUCTIONS].sum(axis=0)
        return float(np.abs(instructions - whole.counts[INSTRUCTIONS][0]).sum())

    return min(present, initial, key=miscount)
