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
from collector.sim.statistics import INSTRUCTIONS


def correct_power(trace: Epochs, config: Config, counted_mhz: Doubles) -> None:
    """`counted_mhz` is the clock at which each core's cycles were counted. What stays wrong becomes NaN."""
    chip_mhz = counted_mhz.max(axis=1, keepdims=True)
    core_scale = chip_mhz / trace.gauges[FREQUENCY]
    uncore_scale = chip_mhz / config.nominal_mhz
    wrong = core_scale != 1
    if not trace.power or not (wrong.any() or (uncore_scale != 1).any()):
        return

    stated = dict(trace.power)
    for part in ("dynamic", "total"):
        if (watts := stated.get(("core", part))) is not None:
            idle = _idle_watts(trace, config, watts, part)
            trace.power["core", part] = np.where(wrong, idle + (watts - idle) * core_scale, watts)
    if ("core", "dynamic") in stated and ("core", "total") in stated:
        # No core need have idled at a voltage for its dynamic power to be known.
        leakage = stated["core", "total"] - stated["core", "dynamic"]
        total = trace.power["core", "total"]
        trace.power["core", "total"] = np.where(
            np.isnan(total), trace.power["core", "dynamic"] + leakage, total
        )
    if ("package", "dynamic") in stated:
        uncore = stated["package", "dynamic"] - stated["core", "dynamic"].sum(axis=1, keepdims=True)
        cores = trace.power["core", "dynamic"].sum(axis=1, keepdims=True)
        trace.power["package", "dynamic"] = cores + uncore * uncore_scale
    for part in ("dynamic", "total"):
        if ("l3", part) in stated:
            trace.power["l3", part] = np.where(uncore_scale == 1, stated["l3", part], np.nan)
    if wrong.any():
        trace.notes.append(_note(trace))


def _idle_watts(trace: Epochs, config: Config, watts: Doubles, part: str) -> Doubles:
    """For each cell, what a core of this run drew at that voltage in epochs when it did nothing."""
    idle_watts = np.full(watts.shape, np.nan)
    if VOLTAGE not in trace.gauges or INSTRUCTIONS not in trace.counts or not config.has_like_cores:
        return idle_watts
    volts = trace.gauges[VOLTAGE]
    idle = (trace.counts[INSTRUCTIONS] == 0) & ~np.isnan(volts + watts)
    if part == "dynamic" and idle.any():
        return np.asarray(np.median(watts[idle] / volts[idle] ** 2) * volts**2)
    for level in np.unique(volts[idle]):  # leakage follows no such law
        idle_watts[volts == level] = np.median(watts[idle & (volts == level)])
    return idle_watts


def _note(trace: Epochs) -> str:
    note = "Under DVFS the simulator understates the power of slow cores. It was corrected"
    watts = trace.power.get(("core", "dynamic"), trace.power.get(("core", "total"), np.zeros(0)))
    if not (lost := np.isnan(watts).sum()):
        return note + "."
    lacking = "frequency" if np.isnan(trace.gauges[FREQUENCY]).any() else "idle power at their voltage"
    return (
        f"{note}, but is null in {lost:,} of {watts.size:,} core epochs: the run does not show the {lacking}."
    )
