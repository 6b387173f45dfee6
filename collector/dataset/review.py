"""The parts of a summary that take a second look at a run's files."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from collector.dataset.align import distinct
from collector.dataset.checks import Screen
from collector.dataset.levels import Level
from collector.dataset.power import PowerTarget
from collector.dataset.reader import FileReader
from collector.dataset.run_reader import RunReader
from collector.dataset.schema import Plateau, Run
from collector.dataset.selection import TableSpec, columns_at
from collector.dataset.summarise import LoadSummariser, ReadingsSummariser
from collector.units import SECOND_NS

_WINDOWS_OF_A_PLATEAU = 30


def add_loads(folder: Path, run: Run) -> None:
    """Note how busy the machine was on each plateau of its meters."""
    if not (load := run.load):
        return
    by_level: dict[Level, list[Plateau]] = defaultdict(list)
    for sensor in run.sensors.values():
        for label, plateaus in (sensor.summary.plateaus or {}).items():
            level = PowerTarget(label.rpartition(":")[0]).level
            by_level[level if load[0] in columns_at([run], level) else "machine"] += plateaus
    for level, plateaus in by_level.items():
        _measure(folder, run, load[0], level, plateaus)


def _measure(folder: Path, run: Run, counter: str, level: Level, plateaus: list[Plateau]) -> None:
    grids = [
        distinct(np.linspace(each.start_ns, each.end_ns, _WINDOWS_OF_A_PLATEAU + 1).astype(np.int64))
        for each in plateaus
    ]
    edges = distinct(np.concatenate(grids))
    streams = {name: stream for name, stream in run.counters.items() if counter in stream.columns}
    alone = run.model_copy(update={"counters": streams, "sensors": {}})
    reader = RunReader(alone, TableSpec(level=level, target=None), [counter], partial(FileReader, folder))
    amounts = reader.read(edges).counters[counter]
    if columns_at([alone], level)[counter].kind == "rate":
        amounts = amounts * np.diff(edges)
    elif run.time != "none":
        amounts = amounts * SECOND_NS
    for plateau, grid in zip(plateaus, grids, strict=True):
        unit = 0 if level == "machine" else plateau.index
        if unit in reader.units:
            places = edges.searchsorted(grid)
            rates = np.add.reduceat(amounts[reader.units.index(unit), : places[-1]], places[:-1])
            rates *= len(reader.units) / np.diff(grid)
            if len(known := rates[~np.isnan(rates)]):
                low, high = np.quantile(known, [0.1, 0.9]).tolist()  # a meter may miss a brief burst
                plateau.load = low, high


def summarised_again(folder: Path, run: Run) -> Run:
    """A copy of a run that was stored unscreened, with the summary of its power brought up to date."""
    run = run.model_copy(deep=True)
    for name, sensor in run.sensors.items():
        sensor.summary.impossible = {}  # so that the reader leaves the screen to us
        reader = FileReader(folder, name, sensor.model_copy(update={"lag_ns": 0}))
        screen, readings = Screen(sensor), ReadingsSummariser(sensor)
        for rows in reader.blocks(reader.names[-1:], *reader.span):
            readings.add(screen.cleared(rows))
        readings.finish()
        sensor.summary.impossible = screen.tally
    for name, stream in run.counters.items():
        load = LoadSummariser(stream)
        if load.counter:
            reader = FileReader(folder, name, stream)
            for rows in reader.blocks([load.counter], *reader.span):
                load.add(rows)
            load.finish()
    add_loads(folder, run)
    return run
