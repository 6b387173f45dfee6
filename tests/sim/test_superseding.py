"""Campaigns on a stand-in for the simulator, before and after it is rebuilt."""

import pytest

from collector.campaign import run_campaign
from collector.dataset import Dataset, info, merge
from tests.sim.helpers import write_campaign

ECHO = 'workloads = "mine/echo"\n[suites.mine.programs.echo]\ncommand = "echo"\n'


@pytest.mark.parametrize("records_its_case", [True, False])
def test_a_rebuilt_simulator_supersedes_only_the_same_case(stand_in, tmp_path, records_its_case):
    dataset = Dataset.create(tmp_path / "data")

    def simulate(build, **target):
        (stand_in / "lib/sniper").write_text(build)
        (run_id,) = run_campaign(
            write_campaign(tmp_path, ECHO, root=stand_in, **target), dataset, jobs=1
        ).states
        return run_id

    def current(path):
        return {run.run_id for run in info(path).runs if run.status == "ok"}

    old, other, new = simulate("1"), simulate("1", roi=True), simulate("22")
    for run in () if records_its_case else dataset.runs():
        dataset.update(run.model_copy(update=dict.fromkeys(["case", "build", "chosen"])))
    assert current(dataset) == set(dataset.to_pandas().run_id) == {other, new}
    merge(dataset, tmp_path / "shared", anonymise=True)
    assert len(current(tmp_path / "shared")) == 2
    assert simulate("1") == old
    assert current(dataset) == {old, other}
