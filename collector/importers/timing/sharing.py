"""The power of a socket or machine, in a table that has a row for each CPU."""

from dataclasses import replace

import numpy as np

from collector.arrays import Array
from collector.dataset.rows import Rows
from collector.dataset.schema import Scope
from collector.domains import domain_named
from collector.errors import InputError


def on_its_domain(
    rows: Rows, scope: Scope, sockets: Array | None, name: str, domain: str, is_stated: bool
) -> tuple[Rows, str]:
    """Each reading once, and the domain. `sockets` has each row's socket, if the table says."""
    if scope == "cpu" and domain in ("core", "cores"):
        return rows, "core"
    if not (scope == "cpu" or (scope == "socket" and domain in ("node", "platform"))):
        return rows, domain
    (readings,) = rows.values.values()
    if domain != "node" and (readings > 0).any():
        # A CPU that never has a reading carries none: its 0 must not stand in for one that is lost.
        carries = np.bincount(rows.index, readings > 0) > 0
        readings = np.where(carries[rows.index], readings, np.nan)
        rows = replace(rows, values=dict.fromkeys(rows.values, readings))
    is_of_socket = scope == "cpu" and domain_named(domain).level == "socket"
    if is_of_socket and sockets is not None and (shared := _once(rows, sockets, readings)):
        return shared, domain
    if shared := _once(rows, np.zeros(len(rows), np.int32), readings, zero_is_empty=domain != "node"):
        return shared, domain
    own_domain = "core" if scope == "cpu" else "package"
    if domain == "node" and not is_stated:
        return rows, own_domain
    if is_of_socket and (summed := _sockets_added_up(rows, readings, is_stated)):
        return summed, domain
    raise InputError(
        f"{name!r} looks like {domain} power, but differs between rows of one time. If each row is of "
        f"another socket, add `domain={domain if is_of_socket else 'package'!r}`; if each {own_domain} has "
        f"its own power, `domain={own_domain!r}`."
    )


def _once(rows: Rows, places: Array, readings: Array, *, zero_is_empty: bool = True) -> Rows | None:
    """A row for each time and place, if all its CPUs' rows repeat one reading or leave it empty."""
    order = np.lexsort([np.isnan(readings), readings == 0 if zero_is_empty else places, places, rows.stop])
    is_first = np.append(True, (np.diff(rows.stop[order]) != 0) | (np.diff(places[order]) != 0))
    firsts = np.flatnonzero(is_first)
    given = (np.where(readings == 0, np.nan, readings) if zero_is_empty else readings)[order]
    if (np.fmin.reduceat(given, firsts) < np.fmax.reduceat(given, firsts)).any():
        return None
    return replace(rows.take(order[firsts]), index=places[order[firsts]])


def _sockets_added_up(rows: Rows, readings: Array, may_all_differ: bool) -> Rows | None:
    """A socket's power is on one of its CPUs or repeated on all. Nothing says which CPUs each has."""
    _, firsts, time = np.unique(rows.stop, return_index=True, return_inverse=True)
    cpus, cpu = np.unique(rows.index, return_inverse=True)
    if len(cpus) * len(firsts) > 2 * len(rows):  # the CPUs have times of their own
        return None
    grid = np.full((len(cpus), len(firsts)), np.nan)
    grid[cpu, time] = readings
    distinct = {np.nan_to_num(row).tobytes(): row for row in grid if (row > 0).any()}
    if 2 * len(distinct) > len(cpus) and not may_all_differ:
        return None
    (quantity,) = rows.values
    total = np.sum(list(distinct.values()), axis=0)
    return replace(rows.take(firsts), index=np.zeros(len(firsts), np.int32), values={quantity: total})
