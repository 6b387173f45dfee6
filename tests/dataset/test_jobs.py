"""Each job's rows hold its own energy."""

from itertools import pairwise

import numpy as np
import pytest

from collector.dataset import Job, Run
from tests.dataset.build import MS, SECOND, add_counters, add_power, joules


def test_jobs_of_one_name_and_the_time_between_have_a_row_each(dataset):
    spans = [(1, 3, "a"), (3, 4, "a"), (5, 9, "b")]
    jobs = [Job(start_ns=start * SECOND, end_ns=end * SECOND, workload=name) for start, end, name in spans]
    with dataset.write(Run(run_id="a", jobs=jobs)) as writer:
        add_power(writer, np.arange(7) * SECOND, [10, 20, 30, 40, 50, 60])
        writer.commit()
    rows = dataset.to_arrow(period="run").to_pydict()
    assert (rows["workload"], rows["power_w"]) == ([None, "a", "a", None, "b"], [10, 25, 40, 50, 60])
    assert joules(dataset.to_pandas(period="run", workloads="a")) == 90


@pytest.mark.parametrize("period", [None, "run", "250ms", "7s"])
@pytest.mark.parametrize("seed", range(8))
def test_each_job_gets_its_energy_and_counts_at_any_period(dataset, monkeypatch, seed, period):
    monkeypatch.setattr("collector.dataset.run_reader._VALUES_PER_PIECE", 500)
    random = np.random.default_rng(seed)
    edges = np.cumsum(random.integers(90 * MS, 110 * MS, 301))
    watts, counts = random.uniform(20, 300, 300), random.integers(0, 10**8, 300)
    times = np.sort(random.integers(0, edges[-1] + SECOND, 12)).tolist()
    jobs = [
        Job(start_ns=start, end_ns=end, workload=f"job{number}")
        for number, (start, end) in enumerate(pairwise(times))
        if random.random() < 0.7
    ]
    with dataset.write(Run(run_id="a", jobs=jobs)) as writer:
        add_counters(writer, edges, {"ticks": counts})
        add_power(writer, edges, watts)
        writer.commit()

    def during(job, amounts):
        return np.diff(np.interp([job.start_ns, job.end_ns], edges, np.cumsum([0, *amounts])))[0]

    rows, energy = dataset.to_pandas(period=period), watts * np.diff(edges) / SECOND
    assert (joules(rows), rows.ticks.sum()) == pytest.approx((energy.sum(), counts.sum()))
    for job in jobs:
        own = rows[rows.workload == job.workload]
        assert (joules(own), own.ticks.sum()) == pytest.approx((during(job, energy), during(job, counts)))
        assert period != "run" or len(own) <= 1
