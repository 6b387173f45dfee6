"""What the user says about the files to import: as keywords, as flags, or as the keys of a TOML file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from collector.options import AnyPath, Options, option, several

Counts = Literal["deltas", "rates", "totals"]
Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]
NONE = "none"  # in place of a column: the table has none, so do not look for one

_column = partial(option, None, metavar="COL")
_name = partial(option, None, metavar="NAME")


@dataclass(frozen=True)
class ImportOptions(Options):
    """Columns are given as `NAME` or `NAME:UNIT`. What is left unsaid is read from the column names."""

    power: str | None = _column(
        "Watts or joules. A column is NAME, NAME:UNIT or none. Joules may add :total or :delta."
    )
    counters: Sequence[str] | str = option(
        (), "The model's inputs; one or several. Default: all that are fit.", metavar="GLOB", kind=list
    )
    counts: Counts | None = option(
        None, "Counts per row, per second, or since the start.", metavar="deltas|rates|totals"
    )
    workload: str | None = _column("The column of workload names. Default: the file's name.")
    time: str | None = _column("When each row ended.")
    frequency: str | None = _column("The processor's frequency.")
    voltage: str | None = _column("The processor's voltage.")
    duration: str | None = _column("How long each row lasted. For perf and turbostat, a time such as 5s.")
    core: str | None = _column("The CPU number, in a table with a row for each.")
    host: str | None = _column("The column of host names, or the host's name itself.")
    device: str | None = _column(
        "The GPU or other part, in a table with a row for each. Their power adds up."
    )

    label: str | None = _name("One workload name for every row.")
    machine: str | None = _name("The machine type.")
    domain: str | None = _name("What the power is of: node, package, core, dram...")
    decimal: Decimal | None = option(
        None, "The decimal mark, where the file leaves a doubt.", metavar="point|comma"
    )
    dates: DateOrder | None = option(
        None, "Day or month first, where dates leave a doubt.", metavar="dmy|mdy"
    )
    columns: Sequence[str] | str = option(
        (), "The names of the columns, for a table with no header.", metavar="A,B,...", kind=tuple
    )
    encoding: str | None = _name("Of a table that is not UTF-8, such as cp1252 or utf-16.")
    sheet: str | None = _name("The sheet to read, of a workbook with several.")
    timezone: str | None = option(None, "Of dates that state none. Default: this machine's.", metavar="ZONE")
    start: str | None = option(None, "When time 0 was, for a file without dates.", metavar="DATE")
    format: str | None = _name("Such as table, perf-stat or turbostat. Default: by the contents.")

    meter: AnyPath | None = option(
        None, "A power log to join by time; `power=` names its column.", metavar="FILE", kind=Path
    )
    meter_time: str | None = _column("The time column of the meter's log.")
    meter_options: Sequence[str] | str = option(
        (),
        "How to read the meter's log, as in columns=time,watts; one or several.",
        metavar="KEY=VALUE",
        kind=list,
    )
    jobs: AnyPath | None = option(
        None, "A job table, such as sacct prints, to label by.", metavar="FILE", kind=Path
    )

    def __post_init__(self) -> None:
        counters: tuple[str, ...] = several(self.counters)
        columns = tuple(name.strip() for names in several(self.columns) for name in names.split(","))
        self._settle(counters=counters, columns=columns, meter_options=several(self.meter_options))
