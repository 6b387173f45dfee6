"""What the user says about the files to import: the command's options, or the same in a TOML file."""

import tomllib
from pathlib import Path
from typing import Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from collector.errors import InputError, unknown

Counts = Literal["deltas", "rates", "totals"]
NONE = "none"  # in place of a column: the table has none, so do not look for one


class MappingOptions(TypedDict, total=False):
    """The keywords of `import_paths`; `ImportOptions` explains them."""

    power: str | None
    counters: list[str] | None
    counts: str | None
    workload: str | None
    time: str | None
    frequency: str | None
    voltage: str | None
    duration: str | None
    core: str | None
    host: str | None
    label: str | None
    machine: str | None
    domain: str | None
    decimal: str | None
    timezone: str | None
    start: str | None
    meter: str | Path | None
    meter_time: str | None
    jobs: str | Path | None


class ImportOptions(BaseModel):
    """Columns are given as `NAME` or `NAME:UNIT`. What is left unsaid is read from the column names."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    power: str | None = None  # the column of watts or joules; for perf and turbostat, a domain or event
    counters: list[str] = []  # names or globs of the model's inputs
    counts: Counts | None = None
    workload: str | None = None  # a column; for sources that have no columns, the name itself
    time: str | None = None  # the column that says when each row ended
    frequency: str | None = None
    voltage: str | None = None
    duration: str | None = None  # the column that says how long each row lasted
    core: str | None = None  # the column that numbers CPUs, in a table with a row for each
    host: str | None = None  # the column that names hosts, in a table of several

    label: str | None = None  # the workload of every row, in place of the file's name
    machine: str | None = None  # the machine type
    domain: str | None = None  # what `power` measures: node, package, dram...
    decimal: Literal["point", "comma"] | None = None
    timezone: str | None = None  # of dates that state none; by default this machine's
    start: str | None = None  # the date of time 0, for a file that counts from its own start
    meter: Path | None = None  # a table of power logged separately, which then has the columns named
    meter_time: str | None = None  # the meter's time column, if not called as in `time`
    jobs: Path | None = None  # a table of what ran when

    @field_validator("counters", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("counts", "decimal", "domain", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @classmethod
    def of(cls, file: Path | None, options: MappingOptions) -> Self:
        """The mapping in `file`, if there is one, overridden by the options given."""
        given = {key: value for key, value in options.items() if value}
        try:
            return cls.model_validate((_read(file) if file else {}) | given)
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                raise unknown("mapping key", key, cls.model_fields) from None
            raise InputError(f"{problem['input']!r} will not do for {key}. {problem['msg']}.") from None


def _read(file: Path) -> dict[str, object]:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(
            f'{file} is not TOML in UTF-8 ({error}). Write lines like power = "Watts".'
        ) from None
    paths = {
        key: file.parent / settings[key] for key in ("meter", "jobs") if isinstance(settings.get(key), str)
    }
    return settings | paths
