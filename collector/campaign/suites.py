"""Finding a workload's program among the shipped suites and the campaign's own."""

import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collector.campaign.program import Program
from collector.errors import InputError, unknown
from collector.files import shipped
from collector.validation import about, as_list, read_toml, validate

_NAME = re.compile(r"\w[\w.-]*")
_MERGED_KEYS = ("variables", "env", "files", "figures")  # others replace what they inherit
_SUITE_KEYS = ("programs", "simulated", "file")


@dataclass(frozen=True)
class _Layer:
    """A suite file, or a campaign's `[suites.NAME]` table."""

    table: Mapping[str, Any]
    folder: Path


class Suites:
    def __init__(self, own: Mapping[str, Mapping[str, Any]], folder: Path, extra: str | None = None) -> None:
        """`own` are the `[suites]` of the campaign in `folder`. Subtables named `extra` apply too."""
        self._shipped = {path.stem: path for path in shipped("benchmarks/suites").glob("*.toml")}
        self._own, self._folder, self._extra = own, folder, extra
        self._loaded: dict[str, dict[str, Program]] = {}
        for suite in own:
            self._suite(suite)

    def find(self, pattern: str) -> dict[str, Program]:
        """The programs that `suite/program` names. `*` matches, and `suite` alone is `suite/*`."""
        suite, _, wanted = pattern.partition("/")
        if suite not in self._own and suite not in self._shipped:
            suites = [*self._shipped, *self._own]
            if wanted:
                raise unknown("suite", suite, suites)
            homes = [f"{name}/{suite}" for name in suites if suite in self._suite(name)]
            raise unknown("workload", pattern, homes or suites)
        programs = self._suite(suite)
        found = {
            f"{suite}/{name}": program
            for name, program in programs.items()
            if fnmatch.fnmatchcase(name, wanted or "*") or wanted in program.aliases
        }
        if not found:
            raise unknown(f"{suite} program", wanted, programs)
        return found

    def _suite(self, suite: str) -> dict[str, Program]:
        if suite not in self._loaded:
            with about(f"[suites.{suite}]"):
                layers = self._layers(suite)
                names = dict.fromkeys(name for layer in layers for name in _subtable(layer.table, "programs"))
                if not names:
                    raise InputError(f"It has no programs. {unknown('suite', suite, self._shipped)}")
                if odd := [name for name in (suite, *names) if not _NAME.fullmatch(name)]:
                    raise InputError(f"{odd[0]!r} cannot be a name. Use letters, digits, '.', '_' and '-'.")
                self._loaded[suite] = {name: self._program(suite, name, layers) for name in names}
        return self._loaded[suite]

    def _layers(self, suite: str) -> list[_Layer]:
        own = self._own.get(suite, {})
        files = [self._shipped[suite]] if suite in self._shipped else []
        if "file" in own:
            files.append(self._folder / os.path.expanduser(str(own["file"])))
            if not files[-1].is_file():
                raise InputError(
                    f"There is no suite file {files[-1]}. Paths start from the campaign's folder."
                )
        layers = [*(_Layer(read_toml(file), file.parent) for file in files), _Layer(own, self._folder)]
        for key in (key for layer in layers for key in layer.table):
            if key not in Program.model_fields and key not in _SUITE_KEYS:
                raise unknown("key", key, [*Program.model_fields, *_SUITE_KEYS])
        return layers

    def _program(self, suite: str, name: str, layers: list[_Layer]) -> Program:
        is_shipped = suite in self._shipped
        levels = [(layer.table, _subtable(_subtable(layer.table, "programs"), name)) for layer in layers]
        # Given the user's own build of a shipped suite, a simulator runs that instead of its launcher's.
        own_build = is_shipped and any(
            {"root", "command"} & set(table) for own in levels[1:] for table in own
        )
        keys: dict[str, Any] = {} if is_shipped else {"root": str(layers[0].folder)}
        for layer, tables in zip(layers, levels, strict=True):
            extras = [_subtable(table, self._extra) for table in tables if self._extra and not own_build]
            for table in (*tables, *extras):
                _apply(table, layer.folder, keys)
        with about(name):
            return validate(Program, keys)


def _subtable(table: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = table.get(key, {})
    if not isinstance(value, dict):
        raise InputError(f"`{key}` should be a table of keys.")
    return value


def _apply(table: Mapping[str, Any], folder: Path, keys: dict[str, Any]) -> None:
    """Lay `table`, from a file in `folder`, over `keys`."""
    for key, value in table.items():
        if key in _MERGED_KEYS:
            keys[key] = {**keys.get(key, {}), **_subtable(table, key)}
        elif key == "root":
            keys[key] = value if str(value).startswith("~") else str(folder / str(value))
        elif key == "sources":
            keys[key] = [folder / str(path) for path in as_list(value)]
        elif key not in _SUITE_KEYS:
            keys[key] = value
