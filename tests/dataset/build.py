"""Small made-up runs whose right answers are known."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from collector.dataset import Column, Run, Sensor, Stream

MS = 1_000_000
SECOND = 1000 * MS


def add_counters(writer, edges, values, *, name="cpu", scope="cpu", index=0, columns=None, **stream):
    """`values` maps a column to its rows or, with a list of indexes, to a list of rows for each."""
    edges = np.asarray(edges)
    declared = {each: Column() for each in values if each not in ("enabled_ns", "running_ns")} | (
        columns or {}
    )
    stream.setdefault("period_ns", int(np.diff(edges).min()))
    file = writer.counters(name, Stream(columns=declared, **stream))
    for position, each in enumerate(index) if isinstance(index, list) else [(..., index)]:
        rows = {column: np.asarray(rows)[position] for column, rows in values.items()}
        file.append(rows, start_ns=edges[:-1], end_ns=edges[1:], scope=scope, index=each)


def add_power(writer, edges, watts, *, name="meter", domain="node", index=0, part="total", **sensor):
    edges = np.asarray(edges)
    sensor = {"period_ns": int(np.diff(edges).min()), "primary": True} | sensor
    file = writer.power(name, Sensor(**sensor))
    watts = np.asarray(watts, float)
    file.append(power_w=watts, start_ns=edges[:-1], end_ns=edges[1:], domain=domain, index=index, part=part)
    return file


def add_run(dataset, run_id="a", *, watts=(10, 20, 30, 40), counts=(1, 2, 3, 4), cut_short_by=None, **run):
    edges = np.arange(len(watts) + 1) * 10 * MS
    with dataset.write(Run(run_id=run_id, **{"workload": f"suite/{run_id}"} | run)) as writer:
        add_counters(writer, edges, {"ticks": counts})
        add_power(writer, edges, watts)
        return writer.commit(cut_short_by=cut_short_by)


@contextmanager
def as_released(dataset):
    """Runs written within this are stored as by the first release, which had no screen."""
    with patch("collector.dataset.checks.Screen.find", return_value={}):
        yield
    for run in dataset.runs():
        for stream in (*run.counters.values(), *run.sensors.values()):
            summary = stream.summary
            summary.unchanging = {label: [0] for label in summary.plateaus or {}}
            summary.impossible = summary.load = summary.step_w = summary.plateaus = None
        dataset.update(run)


def joules(frame, column="power_w"):
    return (frame[column] * (frame.end_ns - frame.start_ns)).sum() / 1e9
