"""`sim.stats.sqlite3`: snapshots of every statistic's running total."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from collector.arrays import Integers
from collector.dataset.schema import Record
from collector.execution.threads import THREADS, map_ahead
from collector.sim.epochs import BadResult
from collector.sim.statistics import CLOCK

DATABASE = "sim.stats.sqlite3"

_MOST_TOTALS = 1_000_000_000  # 8 GB, or about 100 simulated seconds of 16 cores at 100 µs
_ROWS_PER_SCAN = 1 << 19
_FEW_SNAPSHOTS = 4
_TABLES = """
CREATE TABLE names (nameid INTEGER, objectname TEXT, metricname TEXT);
CREATE TABLE prefixes (prefixid INTEGER, prefixname TEXT);
CREATE TABLE "values" (prefixid INTEGER, nameid INTEGER, core INTEGER, value INTEGER);
CREATE TABLE topology (componentname TEXT, coreid INTEGER, masterid INTEGER);
CREATE INDEX by_snapshot ON "values" (prefixid);
"""


class Catalogue(Record):
    """What a simulated machine has, which the simulator's McPAT wrapper wants to find in a database."""

    names: list[tuple[str, str]]  # object, metric
    topology: list[tuple[str, int, int]]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._connect() as connection:
            names = _select(connection, "names", nameid="integer", objectname="text", metricname="text")
            snapshots = _select(connection, "prefixes", prefixid="integer", prefixname="text")
        self.snapshots: dict[str, int] = {name: number for number, name in sorted(snapshots)}
        self._names: list[tuple[str, str]] = [(owner, metric) for _, owner, metric in names]
        self.name_ids: dict[str, int] = {f"{owner}.{metric}": number for number, owner, metric in names}

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # Immutable, since a reader's lock would stall a simulator that is still running.
        address = f"{self.path.absolute().as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as connection:
                yield connection
        except sqlite3.Error as error:
            raise BadResult(f"{DATABASE} is damaged or cut short ({error}).") from None

    def catalogue(self) -> Catalogue:
        with self._connect() as connection:
            topology = _select(
                connection, "topology", componentname="text", coreid="integer", masterid="integer"
            )
        return Catalogue(names=self._names, topology=topology)

    def totals(self, names: Collection[str], snapshots: Sequence[str], cores: int) -> dict[str, Integers]:
        """Those of `names` that the simulator had, by snapshot and core. It stores no zeros."""
        if CLOCK not in self.name_ids:
            raise BadResult(f"{DATABASE} lacks {CLOCK}, so its snapshots cannot be placed in time.")
        ids = {name: self.name_ids[name] for name in names if name in self.name_ids}
        if len(ids) * len(snapshots) * cores > _MOST_TOTALS:
            raise BadResult(f"{len(snapshots):,} snapshots of {cores} cores are more than can be imported.")
        prefixes = [self.snapshots[snapshot] for snapshot in snapshots]
        totals = np.zeros((len(ids), len(snapshots), cores), np.int64)
        name_at, snapshot_at = _Positions(list(ids.values())), _Positions(prefixes)
        wanted = f"nameid IN ({_listed(ids.values())}) AND core BETWEEN 0 AND {cores - 1}"

        def fill(rows: str) -> None:
            keys, values = self._scan(f"{rows} AND {wanted}")
            snapshot = snapshot_at[keys >> 32]
            kept = snapshot >= 0
            totals[name_at[keys[kept] >> 12 & 0xFFFFF], snapshot[kept], keys[kept] & 0xFFF] = values[kept]

        if len(prefixes) <= _FEW_SNAPSHOTS:
            fill(f"prefixid IN ({_listed(prefixes)})")
        else:
            list(map_ahead(fill, self._row_ranges()))
        return dict(zip(ids, totals, strict=True))

    def _row_ranges(self) -> list[str]:
        with self._connect() as connection:
            rows = (connection.execute('SELECT max(rowid) FROM "values"').fetchone()[0] or 0) + 1
        step = max(min(_ROWS_PER_SCAN, -(-rows // THREADS)), rows // 100_000)
        return [f"rowid >= {first} AND rowid < {first + step}" for first in range(0, rows, step)]

    def _scan(self, condition: str) -> list[Integers]:
        """Keys and values, joined into text by SQLite: a Python tuple per row costs more than the scan."""
        columns = "group_concat(prefixid << 32 | (nameid << 12) | core), group_concat(coalesce(value | 0, 0))"
        with self._connect() as connection:
            texts = connection.execute(f'SELECT {columns} FROM "values" WHERE {condition}').fetchone()
        return [np.fromstring(text or "", np.int64, sep=",") for text in texts]


def _select(connection: sqlite3.Connection, table: str, **types: str) -> list[Any]:
    """The rows whose columns have the types they should, which SQLite does not enforce."""
    typed = " AND ".join(f"typeof({column}) = '{kind}'" for column, kind in types.items())
    return connection.execute(f"SELECT {', '.join(types)} FROM {table} WHERE {typed}").fetchall()


class _Positions:
    """Where numbers stand in a list, or -1."""

    def __init__(self, numbers: list[int]) -> None:
        self._order = np.argsort(numbers)
        self._sorted = np.array(numbers, np.int64)[self._order]

    def __getitem__(self, numbers: Integers) -> Integers:
        nearest = np.searchsorted(self._sorted[:-1], numbers)
        return np.where(self._sorted[nearest] == numbers, self._order[nearest], -1)


def _listed(numbers: Collection[Any]) -> str:
    return ",".join(str(int(number)) for number in numbers)


def write_database(path: Path, catalogue: Catalogue, totals: Mapping[str, Integers]) -> None:
    """A database whose snapshots are named 0, 1, 2... Statistics not in `totals` stay at zero."""
    names = [(number, owner, metric) for number, (owner, metric) in enumerate(catalogue.names)]
    ids = {f"{owner}.{metric}": number for number, owner, metric in names}
    snapshots = [(number, str(number)) for number in range(len(totals[CLOCK]))]
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("PRAGMA synchronous = OFF;" + _TABLES)
        connection.executemany("INSERT INTO names VALUES (?, ?, ?)", names)
        connection.executemany("INSERT INTO topology VALUES (?, ?, ?)", catalogue.topology)
        connection.executemany("INSERT INTO prefixes VALUES (?, ?)", snapshots)
        for name, values in totals.items():
            rows = (
                (row, ids[name], core, int(value)) for (row, core), value in np.ndenumerate(values) if value
            )
            connection.executemany('INSERT INTO "values" VALUES (?, ?, ?, ?)', rows)
