"""Steady-state preprocessing: while power is still settling, it says little about the counters."""

from dataclasses import replace

import numpy as np

from collector.arrays import Floats
from collector.errors import InputError
from collector.findings import Note
from collector.modeling.samples import Samples

_MOST_CUT = 0.25  # of a stretch, at each end: a longer change is a phase of the program
_FEWEST_ROWS = 8
_GAP_PERIODS = 2.5


def _transient_rows(watts: Floats, most: int) -> int:
    """White's MSER rule: cut as many leading rows as leaves the mean with the least standard error."""
    backwards = watts[::-1] - np.float64(watts[len(watts) // 2])
    left = np.arange(1, len(watts) + 1)
    squares = np.cumsum(backwards**2) - np.cumsum(backwards) ** 2 / left
    return int((squares / left**2)[::-1][: 1 + most].argmin())


def _steady(watts: Floats) -> slice:
    # The far end has a transient of its own, which must not pass for noise.
    most = int(len(watts) * _MOST_CUT)
    return slice(_transient_rows(watts[:-most], most), len(watts) - _transient_rows(watts[most:][::-1], most))


def steady_state(samples: Samples) -> Samples:
    """Without the ramp at each end of every stretch in which one workload keeps a core or machine active."""
    if not samples.spec.period_ns:
        raise InputError(
            "Steady state is found in a trace of power, and these rows have no time axis or are whole runs. "
            "Leave out `steady_state=True`, or give a shorter `period=`."
        )
    rows = np.flatnonzero(samples.active)
    rows = rows[np.lexsort((samples.position[rows], samples.index[rows], samples.run[rows]))]
    breaks = np.diff(samples.position[rows]) > _GAP_PERIODS * samples.spec.period_ns
    for key in (samples.run, samples.index, samples.group):
        breaks |= np.diff(key[rows]) != 0
    keep = np.ones(len(samples), np.bool_)
    for stretch in np.split(rows, np.flatnonzero(breaks) + 1):
        if len(stretch) >= _FEWEST_ROWS:
            keep[stretch] = False
            keep[stretch[_steady(samples.y[stretch])]] = True
    note = f"Steady state: left out {np.count_nonzero(~keep):,} of {len(rows):,} active rows as ramps."
    return replace(samples.take(keep), notes=[*samples.notes, Note(note)])
