"""A run's epochs from the snapshots that the `periodic-stats` script keeps."""

import re
from collections.abc import Mapping

import numpy as np

from collector.arrays import Doubles
from collector.columns import FREQUENCY
from collector.sim.checks import check_power_is_fresh, check_trace
from collector.sim.config import Config
from collector.sim.database import Database
from collector.sim.dvfs import correct_power
from collector.sim.epochs import BadResult, Epochs
from collector.sim.logs import read_gauges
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
    trace = Epochs.from_totals(database.totals(WANTED, periodic_snapshots(database), config.cores))
    if INSTRUCTIONS not in trace.counts:
        raise BadResult("The statistics have no instruction counts.")
    logged = logged_by_epoch(read_gauges(result), trace)
    trace.gauges = {FREQUENCY: _unlogged_frequency(config, trace)} | logged
    if config.flavour == "sniper" and trace.power and trace.period_ns < _SHORTEST_FRESH_NS:
        trace.power = {}
        trace.notes.append(
            "No power was kept: Sniper prices at most every 10 µs, and these epochs are shorter."
        )
    elif ("core", "dynamic") not in trace.power:
        trace.power = {}
        trace.notes.append("The run has no power, since it was simulated without the `energystats` script.")
    else:
        trace = settle_energy(trace, config)
    check_trace(trace)
    return trace


def settle_energy(trace: Epochs, config: Config) -> Epochs:
    """The trace without the faults of the `energystats` script."""
    trace = trace[_SPOILED_EPOCHS:]
    check_trace(trace)
    check_power_is_fresh(trace)
    # Plain Sniper counts cycles at the clocks that it started with.
    follows_dvfs = config.flavour != "sniper"
    correct_power(trace, config, trace.gauges[FREQUENCY] if follows_dvfs else initial_mhz(config, len(trace)))
    return trace


def initial_mhz(config: Config, epochs: int) -> Doubles:
    return np.tile(np.array(config.core_mhz, float), (epochs, 1))


def logged_by_epoch(logged: Mapping[str, Doubles], trace: Epochs) -> dict[str, Doubles]:
    # A run that starts at time 0 logs nothing for its first epoch. The partial last one may have a row.
    skipped = int(trace.start_fs[0] == 0)
    gauges = {}
    for name, values in logged.items():
        # Where no row speaks for an epoch, only what never changed is known.
        constant = np.where((values == values[0]).all(axis=0), values[0], np.nan)
        gauges[name] = np.tile(constant, (len(trace), 1))
        if len(values) + skipped - len(trace) in (0, 1):
            gauges[name][skipped:] = values[: len(trace) - skipped]
    return gauges


def _unlogged_frequency(config: Config, trace: Epochs) -> Doubles:
    """The configured clocks, until a core stalls to change frequency or leaks as at a new voltage."""
    changed = trace.counts.get(DVFS_STALL, np.zeros_like(trace.counts[INSTRUCTIONS])) > 0
    if (leakage := trace.power.get(("core", "static"))) is not None and len(trace) > _SPOILED_EPOCHS:
        sound = leakage[_SPOILED_EPOCHS:]
        changed[_SPOILED_EPOCHS:] |= ~np.isclose(sound, sound[0], rtol=1e-4)
    return np.where(np.logical_or.accumulate(changed), np.nan, initial_mhz(config, len(trace)))
