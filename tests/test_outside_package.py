"""Another package adds an importer, a target and a model family by entry point."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CAMPAIGN = """
workloads = "mine"
target = {kind = "loops", joules = 2.5}
suites.mine.programs = {a.command = "loop 4 8 6", b.command = "loop 2 10"}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the package's wheel is installed."""
    folder = tmp_path_factory.mktemp("outside")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=Path(__file__).with_name("outside"), check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


def python(site, folder, *arguments, status=0):
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    return result


def test_its_parts_work_together_with_ours(site, tmp_path, wattrig):
    (tmp_path / "c.wlog").write_text("# wlog\n12 30\n20 50\n")
    (tmp_path / "campaign.toml").write_text(CAMPAIGN)
    python(site, tmp_path, "-m", "collector", "import", "c.wlog", "-o", "data")
    python(site, tmp_path, "-m", "collector", "run", "campaign.toml", "-o", "data", "-j1")
    python(
        site,
        tmp_path,
        "-c",
        "import wattrig; wattrig.train('data', 'ratio', holdout='c.wlog').save('m.json')",
    )

    model = json.loads((tmp_path / "m.json").read_text())
    assert (model["family"], model["predictor"]["weights"]) == ("ratio", [2.5])
    assert model["trained_on"]["workloads"] == ["mine/a", "mine/b"]
    # Here the package is not installed, and the model needs nothing of it.
    errors = wattrig("evaluate", tmp_path / "m.json", tmp_path / "data", "--workload=c.wlog", "--json").json
    assert (errors["holdout"]["mean_w"], errors["holdout"]["rmse_w"]) == (40, 0)


def test_a_broken_part_is_named_and_spoils_nothing_else(site, sample, tmp_path):
    broken = shutil.copytree(site, tmp_path / "site")
    (broken / "wattrig_outside.py").write_text("import absent")
    train = ["-m", "collector", "train", sample.path, "-o", "m.json", "--features=IPC", "--model"]
    assert (
        "'ratio' cannot be loaded from wattrig_outside"
        in python(broken, tmp_path, *train, "ratio", status=1).stderr
    )
    python(broken, tmp_path, *train, "linear")
