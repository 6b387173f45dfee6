"""Importing a `periodic-stats` database, beside reading it as the simulator's own tools do."""

import gzip
import inspect
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benchmarks.speed.harness import Comparison, Size, python, wattrig

_RECORDED = Path(__file__).parents[2] / "tests/sim/data/ocean"
_EPOCH_FS = 10**11


def prepare(inputs: Path, size: Size) -> str:
    """The recorded four-core run, played over and over with its totals carried on."""
    folder = inputs / "result"
    folder.mkdir()
    for name in ("sim.cfg", "sim.info", "sim.out", "console.log", "sim.stats.sqlite3"):
        (folder / name).write_bytes(gzip.decompress((_RECORDED / f"{name}.gz").read_bytes()))
    rounds = 120 if size == "small" else 1200
    with closing(sqlite3.connect(folder / "sim.stats.sqlite3")) as database, database:
        snapshots = [
            read_snapshot(database, prefix)
            for (prefix,) in database.execute(
                "SELECT prefixid FROM prefixes WHERE prefixname LIKE 'periodic-%'"
            )
        ]
        database.executescript(
            'DELETE FROM "values"; DELETE FROM prefixes WHERE prefixname LIKE "periodic-%"'
        )
        epochs = len(snapshots) - 1
        for number in range(rounds * epochs):
            done, now = divmod(number, epochs)
            database.execute(
                "INSERT INTO prefixes VALUES (?, ?)", (100 + number, f"periodic-{number * _EPOCH_FS}")
            )
            rows = (
                (100 + number, name, core, done * total + snapshots[now].get(name, {}).get(core, 0))
                for name, totals in snapshots[-1].items()
                for core, total in totals.items()
            )
            database.executemany('INSERT INTO "values" VALUES (?, ?, ?, ?)', rows)
    megabytes = (folder / "sim.stats.sqlite3").stat().st_size / 1e6
    return f"{rounds * epochs:,} snapshots of 4 cores, {megabytes:.0f} MB"


def read_snapshot(database: sqlite3.Connection, prefix: int) -> dict[int, dict[int, int]]:
    values: dict[int, dict[int, int]] = {}
    query = 'SELECT nameid, core, value FROM "values" WHERE prefixid = ?'
    for name, core, value in database.execute(query, (prefix,)):
        if name not in values:
            values[name] = {}
        values[name][core] = value
    return values


def read_whole(path: str) -> int:
    database = sqlite3.connect(path)
    return len(
        [read_snapshot(database, prefix) for (prefix,) in database.execute("SELECT prefixid FROM prefixes")]
    )


def _into_new_dataset(inputs: Path, store: Callable[[Path], object]) -> Callable[[], object]:
    return lambda: store(Path(tempfile.mkdtemp(dir=inputs)))


def ours_api(inputs: Path) -> Callable[[], object]:
    from collector.sim import import_result

    def store(output: Path) -> None:
        run, _ = import_result(inputs / "result", output)
        assert run.status == "ok", run.cause

    return _into_new_dataset(inputs, store)


def ours_cli(inputs: Path) -> Callable[[], object]:
    return _into_new_dataset(inputs, lambda output: wattrig("import", inputs / "result", "-o", output))


def peer_api(inputs: Path) -> Callable[[], object]:
    return lambda: read_whole(str(inputs / "result/sim.stats.sqlite3"))


def peer_cli(inputs: Path) -> Callable[[], object]:
    functions = "".join(map(inspect.getsource, (read_snapshot, read_whole)))
    script = f"import sqlite3, sys\n{functions}read_whole(sys.argv[1])"
    return lambda: python(script, inputs / "result/sim.stats.sqlite3")


COMPARISONS = [
    Comparison(
        "import-periodic-stats",
        prepare,
        ours={"api": ours_api, "cli": ours_cli},
        peers={"api": peer_api, "cli": peer_cli},
        target="3× a query per snapshot, which only reads",
    )
]
