"""Undoing the simulators' error in the power of cores that run at different clocks.

McPAT is given one cycle count for the whole chip, and each core divides it by its own clock to learn how
long the epoch was. A core at a quarter of that clock so gets a quarter of its activity's power. Its idle
power does not depend on the epoch's length, which makes the correction exact once that is known.
"""

import numpy as np

from collector.arrays import Doubles
from collector.columns import FREQUENCY, VOLTAGE
from collector.sim.config import Config
from collector.sim.epochs import Epochs
from collector.sim.notes import SimNote
from collector.sim.statistics import INSTRUCTIONS


def correct_power(epochs: Epochs, config: Config, counted_mhz: Doubles) -> None:
    """`counted_mhz` is the clock at which each core's cycles were counted. What stays wrong becomes NaN."""
    chip_mhz = counted_mhz.max(axis=1, keepdims=True)
    core_scale = chip_mhz / epochs.gauges[FREQUENCY]
    uncore_scale = chip_mhz / config.nominal_mhz
    wrong = core_scale != 1
    if not epochs.power or not (wrong.any() or (uncore_scale != 1).any()):
        return

    stated = dict(epochs.power)
    for part in ("dynamic", "total"):
        if (watts := stated.get(("core", part))) is not None:
            idle = _idle_watts(epochs, config, watts, part)
            epochs.power["core", part] = np.where(wrong, idle + (watts - idle) * core_scale, watts)
    if ("core", "dynamic") in stated and ("core", "total") in stated:
        # No core need have idled at a voltage for its dynamic power to be known.
        leakage = stated["core", "total"] - stated["core", "dynamic"]
        total = epochs.power["core", "total"]
        epochs.power["core", "total"] = np.where(
            np.isnan(total), epochs.power["core", "dynamic"] + leakage, total
        )
    if ("package", "dynamic") in stated:
        uncore = stated["package", "dynamic"] - stated["core", "dynamic"].sum(axis=1, keepdims=True)
        cores = epochs.power["core", "dynamic"].sum(axis=1, keepdims=True)
        epochs.power["package", "dynamic"] = cores + uncore * uncore_scale
    for part in ("dynamic", "total"):
        if ("l3", part) in stated:
            epochs.power["l3", part] = np.where(uncore_scale == 1, stated["l3", part], np.nan)
    if wrong.any():
        epochs.notes.append(_note(epochs))


def _idle_watts(epochs: Epochs, config: Config, watts: Doubles, part: str) -> Doubles:
    """For each cell, what a core of this run drew at that voltage in epochs when it did nothing."""
    idle_watts = np.full(watts.shape, np.nan)
    if VOLTAGE not in epochs.gauges or INSTRUCTIONS not in epochs.counts or not config.has_like_cores:
        return idle_watts
    volts = epochs.gauges[VOLTAGE]
    idle = (epochs.counts[INSTRUCTIONS] == 0) & ~np.isnan(volts + watts)
    if part == "dynamic" and idle.any():
        return np.asarray(np.median(watts[idle] / volts[idle] ** 2) * volts**2)
    for level in np.unique(volts[idle]):  # leakage follows no such law
        idle_watts[volts == level] = np.median(watts[idle & (volts == level)])
    return idle_watts


def _note(epochs: Epochs) -> str:
    watts = epochs.power.get(("core", "dynamic"), epochs.power.get(("core", "total"), np.zeros(0)))
    if not (lost := np.isnan(watts).sum()):
        return SimNote.DVFS_CORRECTED.text
    lacking = "frequency" if np.isnan(epochs.gauges[FREQUENCY]).any() else "idle power at their voltage"
    return SimNote.DVFS_PARTLY_CORRECTED.text.format(lost=lost, cells=watts.size, lacking=lacking)
