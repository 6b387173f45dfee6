"""A run's epochs from the snapshots that the `periodic-stats` script keeps."""

import re
from collections.abc import Mapping

import numpy as np

from collector.arrays import Doubles
from collector.columns import FREQUENCY
from collector.sim.checks import check_epochs, check_power_is_fresh
from collector.sim.config import Config
from collector.sim.database import Database
from collector.sim.dvfs import correct_power
from collector.sim.epochs import BadResult, Epochs
from collector.sim.logs import read_gauges
from collector.sim.notes import SimNote
from collector.sim.results import Result
from collector.sim.statistics import DVFS_STALL, INSTRUCTIONS, WANTED

# `energystats` books nothing to the first epoch, and all the time since 0 to the first that it prices.
_SPOILED_EPOCHS = 2
_SHORTEST_FRESH_NS = 10_000  # plain Sniper reuses McPAT's last answer for this long


def periodic_snapshots(database: Database) -> list[str]:
    return [name for name in database.snapshots if re.fullmatch(r"periodic-\d+", name)]


def read_snapshots(result: Result, database: Database) -> Epochs:
    """The partial epoch between the last snapshot and the end is left out."""
    config = result.config
    epochs = Epochs.from_totals(database.totals(WANTED, periodic_snapshots(database), config.cores))
    if INSTRUCTIONS not in epochs.counts:
        raise BadResult("The statistics have no instruction counts.")
    logged = logged_by_epoch(read_gauges(result), epochs)
    epochs.gauges = {FREQUENCY: _unlogged_frequency(config, epochs)} | logged
    if config.flavour == "sniper" and epochs.power and epochs.period_ns < _SHORTEST_FRESH_NS:
        epochs.power = {}
        epochs.notes.append(SimNote.EPOCHS_TOO_SHORT.text)
    elif ("core", "dynamic") not in epochs.power:
        epochs.power = {}
        epochs.notes.append(SimNote.NO_ENERGY_SCRIPT.text)
    else:
        epochs = settle_energy(epochs, config)
    check_epochs(epochs)
    return epochs


def settle_energy(epochs: Epochs, config: Config) -> Epochs:
    """The epochs without the faults of the `energystats` script."""
    epochs = epochs[_SPOILED_EPOCHS:]
    check_epochs(epochs)
    check_power_is_fresh(epochs)
    # Plain Sniper counts cycles at the clocks that it started with.
    follows_dvfs = config.flavour != "sniper"
    correct_power(
        epochs, config, epochs.gauges[FREQUENCY] if follows_dvfs else initial_mhz(config, len(epochs))
    )
    return epochs


def initial_mhz(config: Config, rows: int) -> Doubles:
    return np.tile(np.array(config.core_mhz, float), (rows, 1))


def logged_by_epoch(logged: Mapping[str, Doubles], epochs: Epochs) -> dict[str, Doubles]:
    # A run that starts at time 0 logs nothing for its first epoch. The partial last one may have a row.
    skipped = int(epochs.start_fs[0] == 0)
    gauges = {}
    for name, values in logged.items():
        # Where no row speaks for an epoch, only what never changed is known.
        constant = np.where((values == values[0]).all(axis=0), values[0], np.nan)
        gauges[name] = np.tile(constant, (len(epochs), 1))
        if len(values) + skipped - len(epochs) in (0, 1):
            gauges[name][skipped:] = values[: len(epochs) - skipped]
    return gauges


def _unlogged_frequency(config: Config, epochs: Epochs) -> Doubles:
    """The configured clocks, until a core stalls to change frequency or leaks as at a new voltage."""
    changed = epochs.counts.get(DVFS_STALL, np.zeros_like(epochs.counts[INSTRUCTIONS])) > 0
    if (leakage := epochs.power.get(("core", "static"))) is not None and len(epochs) > _SPOILED_EPOCHS:
        sound = leakage[_SPOILED_EPOCHS:]
        changed[_SPOILED_EPOCHS:] |= ~np.isclose(sound, sound[0], rtol=1e-4)
    return np.where(np.logical_or.accumulate(changed), np.nan, initial_mhz(config, len(epochs)))
