"""Imports point one way."""

import ast
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "collector"

ABOVE_THE_PACKAGES = {"__main__", "demo", "doctor", "importing"}
FOR_EVERYONE = {path.stem for path in PACKAGE.glob("*.py")} - ABOVE_THE_PACKAGES
FOR_EVERYONE |= {"events", "perf_stat", "execution", "__version__"}
MAY_IMPORT = {
    "events": set(),
    "perf_stat": set(),
    "execution": set(),
    "dataset": set(),
    "importers": {"dataset"},
    "sim": {"dataset"},
    "live": {"dataset", "agent"},
    "campaign": {"dataset", "live", "sim"},
    "modeling": {"dataset"},
    "watching": {"dataset", "live", "modeling"},
    "report": {"dataset", "modeling"},
}


def imports(*paths):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_package_has_a_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*MAY_IMPORT, "cli", "agent"}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_what_lies_below_it(package):
    allowed = MAY_IMPORT[package] | FOR_EVERYONE | {package}
    own = [
        (path, name)
        for path, name in imports(*(PACKAGE / package).rglob("*.py"))
        if name.startswith("collector.")
    ]
    assert own
    assert [(path.name, name) for path, name in own if name.split(".")[1] not in allowed] == []


def test_code_for_other_interpreters_needs_only_the_standard_library():
    found = list(
        imports(
            *(PACKAGE / "agent").rglob("*.py"),
            PACKAGE / "domains.py",
            PACKAGE / "facts.py",
            PACKAGE / "sim/recorder.py",
        )
    )
    foreign = {name for _, name in found if name.split(".")[0] not in {*sys.stdlib_module_names, "sim"}}
    assert {
        name
        for name in foreign
        if not name.startswith(("collector.agent", "collector.domains", "collector.facts"))
    } == set()
