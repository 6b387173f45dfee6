"""The output of turbostat: a table for each interval, with a summary row and a row per CPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import isnan
from pathlib import Path

import numpy as np
import pyarrow as pa

from collector.arrays import Array
from collector.columns import FREQUENCY
from collector.dataset.schema import Column, Run
from collector.domains import spellings
from collector.errors import InputError
from collector.importers.cells import text
from collector.importers.cells.dates import NO_TIME, parse_stamps
from collector.importers.ledger import Ledger
from collector.importers.meaning.columns import GIVEAWAY, NOT_ACTIVITY
from collector.importers.options import ImportOptions
from collector.importers.timing.grid import Grid, GridColumn, Times, add_counters, add_rapl
from collector.importers.timing.timeline import lay_out
from collector.importers.timing.trace import Trace
from collector.units import MAX_CPUS, SECOND_NS, parse_duration_ns

_DEFAULT_INTERVAL_NS = 5 * SECOND_NS
_CELLS_PER_RUN = 2_000_000
_CLOCK = "Time_Of_Day_Seconds"
_DOMAINS = spellings("turbostat")
_TOPOLOGY = {"Package", "Node", "Die", "L3", "Module", "Core", "CPU", "APIC", "X2APIC", "usec", _CLOCK}
_TELLTALE = re.compile(r"Avg_MHz|Bzy_MHz|TSC_MHz|(Pkg|Cor|RAM)(Watt|_J)")
_NAME = re.compile(r"[A-Za-z%][\w%.+/-]*")
_FOREIGN = re.compile(r"time|date|workload|instr|cycles", re.IGNORECASE)  # a table of someone's own
_GROUPING = re.compile(r"[.,\s](?=\d{3}\b)")  # turbostat never prints three decimals
_NUMBER = re.compile(r"-?\d{1,20}(\.\d*)?([eE][-+]?\d\d?)?")
_COUNT = re.compile(r"IRQ|SMI|NMI|POLL[-+]?|C\d\w*[-+]?|CoreThr")


def recognises(path: Path, head: bytes) -> bool:
    lines = [line.decode(errors="replace").rstrip() for line in head.splitlines() if line.strip()]
    return any(_is_header(line) and _numbers(below) for line, below in pairwise(lines))


def _cells(line: str) -> list[str]:
    """turbostat prints tabs, which a terminal turns into spaces and a spreadsheet into its separator."""
    separator = next((it for it in "\t;" if it in line), "," if " " not in line.strip() else None)
    return [cell.strip(' "') for cell in line.rstrip(" \t;,").split(separator)]


def _is_header(line: str) -> bool:
    names = _cells(line)
    is_own = any(_FOREIGN.search(name) for name in names if name != _CLOCK)
    return any(map(_TELLTALE.fullmatch, names)) and all(map(_NAME.fullmatch, names)) and not is_own


def _number(cell: str) -> float:
    plain = _GROUPING.sub("", cell).replace(",", ".")
    return float(plain) if _NUMBER.fullmatch(plain) else np.nan


def _numbers(line: str) -> list[float] | None:
    """A row, or None for a line of text."""
    cells = _cells(line)
    numbers = [_number(cell) for cell in cells]
    words = sum(isnan(it) and cell not in ("-", "") for cell, it in zip(cells, numbers, strict=True))
    return numbers if 4 * words < len(cells) and any(cells) else None


@dataclass
class _Section:
    """Intervals that have the same columns. Each is a list of rows, the summary first."""

    names: list[str]
    interval_ns: int | None
    intervals: list[list[list[float]]] = field(default_factory=list)
    cells: int = 0


def read(path: Path, options: ImportOptions, ledger: Ledger) -> Iterator[Trace]:
    if options.power:
        domain = _domain(options.power.partition(":")[0])
        options = replace(options, power=domain or options.power)
    elapsed_ns = 0
    for table in _tables(path, ledger):
        step_ns = parse_duration_ns(options.duration) if options.duration else table.interval_ns
        dated = _CLOCK in table.names
        if dated:
            stamps = _stamps(table)
        else:
            stamps = elapsed_ns + np.arange(1, len(table.intervals) + 1) * (step_ns or _DEFAULT_INTERVAL_NS)
            elapsed_ns = int(stamps[-1])
        if step_ns is None and (not dated or len(stamps) == 1):
            if any(name.endswith("_J") for name in table.names):
                raise InputError(
                    "The output has joules but not their interval. Give it as in `duration='5s'`."
                )
            ledger.note("The interval is not stated, and was taken as the usual 5 s. `duration=` sets it.")
        line = lay_out(stamps, step_ns or _DEFAULT_INTERVAL_NS, ledger)
        for stretch in np.unique(line.stretch):
            rows = line.stretch == stretch
            origin = int(line.start_ns[rows][0]) // 1000 * 1000
            run = Run(run_id="", source="turbostat", time="measured" if dated else "nominal")
            trace = Trace(run, origin, dated=dated)
            times = line.start_ns[rows] - origin, line.end_ns[rows] - origin
            grids = _grids(table.names, [table.intervals[row] for row in line.rows[rows]], ledger)
            _fill(trace, times, grids, options, ledger)
            yield trace


def _stamps(table: _Section) -> Array:
    column = table.names.index(_CLOCK)
    stamps = parse_stamps(pa.array([rows[0][column] for rows in table.intervals]), _CLOCK, "s", None).ns
    if (stamps == NO_TIME).any():
        raise InputError(f"An interval has no {_CLOCK} in its first row. Restore it, or remove the interval.")
    return stamps


def _tables(path: Path, ledger: Ledger) -> Iterator[_Section]:
    table = _Section([], None)
    for names, rows, interval_ns in _blocks(path, ledger):
        # With --Summary the header is printed once and every row is an interval. Else it precedes each.
        has_dash = [any(np.isnan(row[: len(names)])) and not np.isnan(row[-1]) for row in rows[:2]]
        only_summaries = all(has_dash) or (not any(has_dash) and all(len(row) == len(names) for row in rows))
        for interval in [[row] for row in rows] if only_summaries else [rows]:
            if (names, interval_ns) != (table.names, table.interval_ns) or table.cells > _CELLS_PER_RUN:
                if table.intervals:
                    yield table
                table = _Section(names, interval_ns)
            table.intervals.append([row + [np.nan] * (len(names) - len(row)) for row in interval])
            table.cells += len(interval) * len(names)
    if table.intervals:
        yield table


def _blocks(path: Path, ledger: Ledger) -> Iterator[tuple[list[str], list[list[float]], int | None]]:
    """Each header, the rows under it, and the interval last stated above it."""
    names: list[str] = []
    rows: list[list[float]] = []
    interval_ns, shortest = None, 0
    for line in (line for block in text.blocks(path) for line in block.decode(errors="replace").splitlines()):
        if names and (cells := _numbers(line)):
            ledger.rows += 1
            if shortest <= len(cells) <= len(names):
                rows.append(cells)
            else:
                ledger.leave_out(1, "having too few or too many fields")
            continue
        stated = re.fullmatch(r"(?:Measurement interval: )?(\d+\.\d+) sec(?:onds)?\s*", line)
        if rows and (stated or _is_header(line)):
            yield names, rows, interval_ns
            rows = []
        if stated:
            interval_ns = round(float(stated[1]) * SECOND_NS)
        elif _is_header(line):
            names = _cells(line)
            past_topology = max((n + 2 for n, name in enumerate(names) if name in _TOPOLOGY), default=1)
            shortest = min(past_topology, len(names))
    if rows:
        yield names, rows, interval_ns


def _grids(names: list[str], intervals: list[list[list[float]]], ledger: Ledger) -> dict[str, Grid]:
    """Each column on the CPUs that have it: those of a core or package are printed on its first CPU."""
    rows = np.array([row for rows in intervals for row in rows])
    interval = np.repeat(np.arange(len(intervals)), [len(rows) for rows in intervals])
    cpus = rows[:, names.index("CPU")] if "CPU" in names else np.full(len(rows), np.nan)
    is_cpu = (cpus >= 0) & (cpus < MAX_CPUS)
    if not is_cpu.any():
        ledger.leave_out(len(rows) - len(intervals), "naming no CPU; the summary row has their figures")
        summaries = np.array([rows[0] for rows in intervals])
        return {name: Grid("machine", (0,), summaries[:, [n]]) for n, name in enumerate(names)}
    ledger.leave_out((~is_cpu).sum(), "summing up the CPUs' rows")
    indexes, position = np.unique(cpus[is_cpu].astype(int), return_inverse=True)
    cube = np.full((len(intervals), len(indexes), len(names)), np.nan)
    cube[interval[is_cpu], position] = rows[is_cpu]
    present = ~np.isnan(cube).all(axis=0)
    return {
        name: Grid("cpu", tuple(indexes[present[:, n]].tolist()), cube[:, present[:, n], n])
        for n, name in enumerate(names)
        if present[:, n].any()
    }


def _domain(name: str) -> str | None:
    return _DOMAINS.get(name[:3]) if name[3:] in ("Watt", "_J") else None


def _reading(name: str, grid: Grid) -> GridColumn:
    if _COUNT.fullmatch(name):
        return GridColumn(grid, Column(event=name))
    unit = "%" if "%" in name else "MHz" if "MHz" in name else "°C" if "Tmp" in name else ""
    unfit = NOT_ACTIVITY if "Tmp" in name else GIVEAWAY if re.search("Watt|_J$|^(PKG|RAM)_%", name) else None
    return GridColumn(grid, Column(kind="ratio" if name == "IPC" else "gauge", unit=unit, event=name), unfit)


def _fill(trace: Trace, times: Times, grids: dict[str, Grid], options: ImportOptions, ledger: Ledger) -> None:
    if (packages := grids.get("Package")) and packages.scope == "cpu":
        sockets = np.fmax.reduce(packages.values, axis=0)
        pairs = zip(packages.indexes, sockets, strict=True)
        trace.run.sockets = {cpu: int(socket) for cpu, socket in pairs if 0 < socket < MAX_CPUS}
    readings, domains = {}, {}
    for name, grid in grids.items():
        if domain := _domain(name):
            domains[domain] = grid.summed("socket", [trace.run.sockets.get(cpu, 0) for cpu in grid.indexes])
        elif name not in _TOPOLOGY:
            readings[FREQUENCY if name == "Bzy_MHz" else name] = _reading(name, grid)
    add_counters(trace, times, readings, options, ledger)
    in_joules = any(name.endswith("_J") for name in grids)
    add_rapl(trace, times, domains, "energy_j" if in_joules else "power_w", options)
