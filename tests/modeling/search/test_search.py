import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from collector.modeling import Model, evaluate
from collector.modeling.search import Search, archive, driver, search
from tests.campaign.slurm_cluster import start_cluster
from tests.execution.processes import wait_until
from tests.modeling import machine

HOLDOUT = ["npb/a", "parsec/a"]
SIZES = {"population": 6, "generations": 3, "holdout": HOLDOUT}
ARGUMENTS = ["--population=6", "--generations=3", "--holdout=npb/a,parsec/a"]


def files(folder):
    paths = [folder / "search.json", *folder.glob("models/*")]
    return {path.name: path.read_text() for path in paths}


def command(dataset, output, *arguments):
    return [sys.executable, "-m", "collector", "search", str(dataset.path), "-o", str(output), *arguments]


@pytest.fixture(scope="module")
def finished(lawful, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    assert search(lawful, folder, jobs=2, **SIZES) == Search.load(folder)
    return folder


def test_each_point_has_a_model_with_the_holdout_error_reported(lawful, finished):
    found = Search.load(finished)
    assert (found.evaluated, found.holdout_workloads) == (18, HOLDOUT)
    assert [each.evaluated for each in found.convergence] == [6, 12, 18]
    for trained in (*found.front, found.baselines["linear"], found.baselines["poly"]):
        model = Model.load(trained.model)
        assert model.macs == trained.macs
        assert not set(HOLDOUT) & set(model.trained_on.workloads)
        assert evaluate(model, lawful, workloads=HOLDOUT).rmse_w == pytest.approx(trained.holdout.rmse_w)
        assert trained.holdout.mape_percent < 2
    assert all(Model.load(point.model).predictor.hidden == point.hidden for point in found.front)


def test_the_command_gives_the_same_files_with_one_worker(wattrig, lawful, finished, tmp_path):
    outcome = wattrig("search", lawful.path, "-o", tmp_path, *ARGUMENTS, "-j", 1, "--json")
    assert files(tmp_path) == files(finished)
    assert outcome.json["evaluated"] == 18
    point = outcome.json["front"][0]
    assert Model.load(point["model"]).predictor.hidden == tuple(point["hidden"])
    assert {"rows", "rmse_w", "relative_error_percent", "mape_percent"} <= point["holdout"].keys()
    assert point["estimated_cost"]["cortex_m0_instructions"] > point["macs"]
    assert "18 of 18 architectures" in outcome.err


def test_the_holdout_has_no_say(finished, tmp_path):
    other = machine.make(tmp_path / "data", workloads=[])
    for number, workload in enumerate(machine.WORKLOADS):
        counters = machine.rates(number + 100 * (workload in HOLDOUT))
        machine.add(
            other,
            f"run{number}",
            counters,
            machine.watts(counters) + 9 * (workload in HOLDOUT),
            workload=workload,
        )
    found, before = search(other, tmp_path / "search", jobs=1, **SIZES), Search.load(finished)
    assert found.trials == before.trials
    for point, earlier in zip(found.front, before.front, strict=True):
        assert Model.load(point.model).predictor == Model.load(earlier.model).predictor
        assert point.holdout.rmse_w > 8


def test_it_resumes_after_a_kill(wattrig, lawful, finished, tmp_path):
    log = tmp_path / "progress/scores.jsonl"
    with subprocess.Popen(command(lawful, tmp_path, *ARGUMENTS, "-j1")) as driver:
        wait_until(lambda: log.exists() and len(log.read_text().split()) > 7)
        driver.kill()
    log.write_text(log.read_text()[:-9])  # as if the kill had come in the middle of a line
    outcome = wattrig("search", lawful.path, "-o", tmp_path, *ARGUMENTS, "-j1")
    assert "Resuming after" in outcome.err
    assert files(tmp_path) == files(finished)
    assert len(log.read_text().split()) == len((finished / "progress/scores.jsonl").read_text().split()) + 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--population=7", "population 6"),
        ("--seed=1", "seed 0"),
        ("--features=misses", "other training rows"),
        ("--holdout=npb/b", "other training rows"),
    ],
)
def test_it_refuses_to_resume_another_search(wattrig, lawful, finished, change, cause):
    before = files(finished)
    others = [each for each in ARGUMENTS if not each.startswith(change[:5])]
    assert cause in wattrig("search", lawful.path, "-o", finished, *others, change, status=2).err
    assert files(finished) == before


def test_it_leaves_other_peoples_models_alone(wattrig, lawful, tmp_path):
    (tmp_path / "models").mkdir()
    assert "would be overwritten" in wattrig("search", lawful.path, "-o", tmp_path, status=2).err


def test_a_moved_search_still_finds_its_models(finished, tmp_path):
    shutil.copytree(finished, tmp_path / "moved")
    model = Search.load(tmp_path / "moved").front[0].model
    assert model.is_file()
    assert model.is_relative_to(tmp_path)


def test_the_grid_gives_the_best_of_each_depth(wattrig, lawful, tmp_path, monkeypatch):
    grid = archive.grid()[::420]
    monkeypatch.setattr(driver, "grid", lambda: grid)
    options = ("--method=grid", "--holdout=none", "-j1")
    assert "best of 5 layers" in wattrig("search", lawful.path, "-o", tmp_path, *options).out
    found = Search.load(tmp_path)
    assert [trial.hidden for trial in found.trials] == grid
    assert [len(point.hidden) for point in found.best_by_depth] == [2, 3, 5]
    assert all(point.model.is_file() and point.holdout is None for point in found.best_by_depth)


def test_the_papers_protocol_scores_all_in_full_and_says_what_it_assumed(wattrig, lawful, tmp_path):
    options = ("--protocol=paper", "--population=2", "--generations=2", "-j1", "--json")
    outcome = wattrig("search", lawful.path, "-o", tmp_path, *options)
    assert "Assumed: 'an MSE below 1 %'" in outcome.err
    assert all(Path(point["model"]).is_file() for point in outcome.json["front"])
    assert [(each.screen_rmse_w, each.rmse_w > 0) for each in Search.load(tmp_path).trials] == [
        (None, True)
    ] * 4


def test_slurm_gives_the_same_files(lawful, tmp_path):
    search(lawful, tmp_path / "local", population=3, generations=1, jobs=1)
    options = ("--population=3", "--generations=1", "--slurm=time=10min,memory=1GB", "-j1")
    with start_cluster() as cluster:
        cluster(*command(lawful, tmp_path / "cluster", *options))
    assert files(tmp_path / "cluster") == files(tmp_path / "local")
    assert list(tmp_path.glob("cluster/progress/slurm/*log.out"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--population=1"], "population of 2"),
        (["--generations=0"], "1 or more generations"),
        (["--generations=99999999"], "at most 100,000"),
        (["--method=grid", "--population=9"], "no population"),
        (["--seed=-1"], "0 or more"),
        (["-j0"], "number of jobs"),
        (["--slurm=partition=short"], "--slurm: The key `time` is missing"),
        (["--slurm=time=1h,queue=short"], "--slurm: Unknown key 'queue'"),
        (["--holdout=npb/z"], "Unknown workload"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(wattrig, lawful, tmp_path, arguments, cause):
    assert cause in wattrig("search", lawful.path, "-o", tmp_path / "out", *arguments, status=2).err
    assert not (tmp_path / "out").exists()
