"""Formats from other packages, found by their entry points."""

import re
import sys
from pathlib import Path

import pytest

from collector import plugins
from collector.errors import InputError, WattrigError

MANUAL = (Path(__file__).parents[2] / "docs/importing.md").read_text(encoding="utf-8")
WLOG = re.search(r"(?s)# wlog\.py\n(.*?)```", MANUAL)[1]
LOG = "# wlog watts\n1741964401 100\n1741964402 120\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with a module for each format."""
    names = []

    def package(**modules):
        names.extend(modules)
        about = tmp_path / "site" / "outside-1.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text("Name: outside\nVersion: 1\n")
        entries = "".join(f"{name} = {name}\n" for name in modules)
        (about / "entry_points.txt").write_text(f"[wattrig.importers]\n{entries}")
        for name, code in modules.items():
            (about.parent / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(about.parent)
        plugins.registered.cache_clear()

    yield package
    plugins.registered.cache_clear()
    for name in names:
        sys.modules.pop(name, None)


def test_the_manuals_format_is_asked_before_the_table(install, load):
    install(wlog=WLOG)
    loaded = load(LOG, "fft.log")
    (run,) = loaded.runs
    assert (run.source, run.workload, run.sensors["wall"].period_ns) == ("wlog", "fft", 10**9)
    assert (run.started.isoformat(), loaded.file.rows) == ("2025-03-14T15:00:00+00:00", 2)
    assert loaded.joules() == 220
    assert load(LOG, format="table", time="wlog").runs[0].source == "table"


def test_two_claims_are_refused_until_one_is_chosen(install, save, wattrig, tmp_path):
    install(wlog=WLOG, rival=WLOG)
    arguments = ["import", save(LOG), "-o", tmp_path / "d"]
    assert "could be rival or wlog. Choose one with --format." in wattrig(*arguments, status=2).err
    assert "Added 1 run (2 rows" in wattrig(*arguments, "--format", "rival").out


def test_a_format_need_not_be_text(install, load):
    code = WLOG.replace('head.startswith(b"# wlog")', 'path.suffix == ".bin" and not head')
    install(wlog=code)
    assert load(LOG.replace("watts", "\0"), "fft.bin").joules() == 220


def test_a_module_that_is_no_format_is_named(install, load):
    install(wlog="def read(path, options, ledger): ...")
    with pytest.raises(WattrigError, match="'wlog' lacks `recognises`"):
        load(LOG)


@pytest.mark.parametrize(("name", "cause"), [("perf-stat", "no counts as perf"), ("turbostat", "no rows")])
def test_a_file_that_is_not_in_the_format_named(load, name, cause):
    with pytest.raises(InputError, match=cause):
        load("time,watts\n1,5\n2,6\n", format=name)


def test_a_file_of_which_nothing_is_wanted_makes_no_run(load):
    with pytest.raises(InputError, match="no rows"):
        load("PkgWatt\n4.50\n5.50\n", power="none")
