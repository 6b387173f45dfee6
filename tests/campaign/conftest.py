import subprocess
import sys
import textwrap
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from collector.plugins import registered

COMMAND_TARGET = EntryPoint("command", "tests.campaign.command_target:CommandTarget", "wattrig.targets")
DRIVER = (
    "from importlib.metadata import EntryPoint; from collector.plugins import registered;"
    f"from collector.cli import main; registered('targets')['command'] = {COMMAND_TARGET!r}; main()"
)


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    """Writes a campaign file. Unless the text has a target, it gets one that runs plain commands."""
    monkeypatch.setitem(registered("targets"), "command", COMMAND_TARGET)

    def write(text):
        path = tmp_path / "campaign.toml"
        target = "" if "[target]" in text else '\n[target]\nkind = "command"\n'
        path.write_text(textwrap.dedent(text) + target)
        return path

    return write


@pytest.fixture
def start_driver():
    """Starts `wattrig` as a process of its own, which a test can signal."""
    started = []

    def start(*arguments, prefix=(), env=None):
        argv = [*prefix, sys.executable, "-c", DRIVER, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(argv, cwd=Path(__file__).parents[2], env=env, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
