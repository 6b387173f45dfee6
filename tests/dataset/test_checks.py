"""What cannot be true becomes missing, and all else stays."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from collector.dataset import Column, Rows, Run, Sensor, Stream, info
from collector.dataset.doubts import losses, wrong_unit
from tests.dataset.build import MS, SECOND, add_counters, add_power, add_run, as_released, joules


def metered(dataset, values, *, name="power_w", domain="node", lengths=SECOND, **sensor):
    edges = np.cumsum([0, *np.broadcast_to(lengths, len(values))])
    with dataset.write(Run(run_id="a")) as writer:
        file = writer.power("meter", Sensor(primary=True, period_ns=int(np.diff(edges).max()), **sensor))
        file.append(**{name: values}, start_ns=edges[:-1], end_ns=edges[1:], domain=domain)
        writer.commit()
    return pq.read_table(dataset.power_file("a", "meter"))[name].to_pylist()


def counted(dataset, values, *, scope="machine", length=SECOND, **column):
    edges = np.arange(len(values) + 1) * length
    with dataset.write(Run(run_id="a")) as writer:
        add_counters(writer, edges, {"n": values}, scope=scope, columns={"n": Column(**column)})
        writer.commit()
    return pq.read_table(dataset.counters_file("a", "cpu"))["n"].to_pylist()


@pytest.mark.parametrize("name", ["power_w", "energy_j"])
@pytest.mark.parametrize(
    ("domain", "bad"),
    [
        *(("node", bad) for bad in (-1, np.inf, -np.inf, 262100.3, 4294967.295, 65490.2, 4255)),
        ("package", 3500),
        ("cores", 52420),
        ("core", 600),
    ],
)
@pytest.mark.parametrize("place", [0, 2, 4])
def test_impossible_power_is_missing_and_counted(dataset, name, domain, bad, place):
    watts = [40, 41, 42, 41, 40]
    watts[place] = bad
    assert metered(dataset, watts, name=name, domain=domain) == [None if w == bad else w for w in watts]
    run = dataset.run("a")
    assert losses(run.sensors["meter"]) == {f"{domain}:total": (1, 5)}
    assert wrong_unit(run) is None
    overview = info(dataset)
    assert 40 < overview.runs[0].mean_w < 42
    assert [each.text for each in overview.concerns] == [
        f"power/meter {domain}:total had 1 impossible value, now missing."
    ]


def test_a_sentinel_is_missing_however_long_it_lasts(dataset):
    assert metered(dataset, [9000, 65535, 65535, 9000]) == [9000, None, None, 9000]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([2, 2, 450, 2], {}),
        ([900, 11_000, 900], {}),
        ([20, 20, 5000, 5100, 20], {}),
        ([0, 0, 36_000, 0], {"name": "energy_j"}),
        ([2e7, 3e7], {"name": "energy_j", "domain": "package", "lengths": 86_400 * SECOND}),
        ([0.2, 0.2, 0.2], {"name": "energy_j", "domain": "package", "lengths": [MS, MS, 900]}),
        ([0, 0.4, 0], {"name": "energy_j", "domain": "package", "lengths": MS // 10, "resolution_ns": MS}),
    ],
    ids=["burst", "large node", "switched on", "coarse counter", "days", "last row", "read too often"],
)
def test_real_power_stays(dataset, values, options):
    assert metered(dataset, values, **options) == values
    assert dataset.run("a").sensors["meter"].summary.impossible == {}


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.array([5, -3, 7]), {}),
        (np.array([5, 2**64 - 9, 7], np.uint64), {}),
        (np.array([5, 2**63 - 9, 7]), {"length": 10**6 * SECOND}),
        (np.array([5, 2**48 - 9, 7]), {}),
        ([5, 2.81e14, 7], {"kind": "rate"}),
        ([5, 1.844674e19, 7], {}),
        ([5, 1.844674e19, 7], {"unit": "fs"}),
        ([5, np.inf, 7], {"kind": "gauge"}),
        ([5, 1e12, 7], {"scope": "cpu", "length": MS}),
    ],
)
def test_impossible_counts_are_missing_and_counted(dataset, values, options):
    assert counted(dataset, values, **options) == [5, None, 7]
    assert info(dataset).streams[0].impossible_values == 1


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([0, 13_800_000_000_000, 0], {}),
        ([2**48, 2**53 + 1], {"length": 86_400 * SECOND}),
        ([10**15, -40, 9 * 10**18], {"scope": "cpu", "unit": "fs"}),
        ([3e20, 1e17], {"scope": "cpu", "unit": "fJ"}),
        ([-40.0, 1e30], {"kind": "gauge"}),
    ],
)
def test_real_counts_stay(dataset, values, options):
    assert counted(dataset, values, **options) == values


def test_a_wrong_unit_is_known_before_the_commit(dataset):
    with dataset.write(Run(run_id="a")) as writer:
        add_power(writer, np.arange(5) * SECOND, [41e6, 42e6, 0, 43e6])
        writer.close()
        assert "Is the unit right?" in wrong_unit(writer.run)
        writer.commit()
    assert wrong_unit(dataset.run("a")) in [each.text for each in info(dataset).concerns]
    assert not dataset.to_pandas().trusted.any()


@pytest.mark.parametrize(("bad", "trusted"), [("a", True), ("ab", False)])
def test_counts_are_distrusted_if_most_counters_are_impossible(dataset, bad, trusted):
    with dataset.write(Run(run_id="a")) as writer:
        add_counters(
            writer, [0, MS, 2 * MS], {name: [1e18, 2e18] if name in bad else [1, 2] for name in "abc"}
        )
        add_power(writer, [0, MS, 2 * MS], [5, 6])
        writer.commit()
    assert set(dataset.to_pandas().trusted) == {trusted}
    assert (wrong_unit(dataset.run("a")) is None) == trusted
    assert any("Is the unit right?" in each.text for each in info(dataset).concerns)


def test_a_group_that_never_ran_keeps_its_times(dataset):
    values = {"n": np.array([4, 0]), "enabled_ns": np.array([9, 9]), "running_ns": np.array([3, 0])}
    start = np.array([0, 9])
    with dataset.write(Run(run_id="a", counters={"g": Stream(columns={"n": Column()})})) as writer:
        writer.add(Rows("g", "cpu", np.zeros(2), start, start + 9, values, np.array([False, True])))
        writer.commit()
    stored = pq.read_table(dataset.counters_file("a", "g"), columns=list(values)).to_pydict()
    assert stored == {"n": [4, None], "enabled_ns": [9, 9], "running_ns": [3, 0]}


def test_values_that_were_stored_unscreened_are_screened_on_reading(dataset):
    with as_released(dataset):
        add_run(dataset, watts=[40, 262100.3, 42, 41], counts=[1, 2, 1.8e19, -4])
    assert pq.read_table(dataset.power_file("a", "meter"))["power_w"].null_count == 0
    before = (dataset.folder("a") / "run.json").read_text()
    assert "impossible" not in json.loads(before)["sensors"]["meter"]["summary"]
    rows = dataset.to_pandas()[["power_w", "ticks"]].fillna(0)
    assert (list(rows.power_w), list(rows.ticks)) == ([40, 0, 42, 41], [1, 2, 0, 0])
    overview = info(dataset, verify=True)
    assert (overview.runs[0].mean_w, overview.damaged) == (pytest.approx(41), [])
    assert [stream.impossible_values for stream in overview.streams] == [2, 1]
    assert (dataset.folder("a") / "run.json").read_text() == before


@pytest.mark.parametrize("seed", range(10))
def test_the_screen_takes_the_bad_values_and_no_others(dataset, monkeypatch, seed):
    monkeypatch.setattr("collector.dataset.stream_file._CELLS_PER_ROW_GROUP", 300)
    random = np.random.default_rng(seed)
    watts, counts = random.uniform(1, 2500, 400), random.integers(0, 10**9, 400).astype(float)
    spoilt_w, spoilt_counts = random.random((2, 400)) < 0.05
    add_run(
        dataset,
        watts=np.where(spoilt_w, random.choice([-5, np.inf, 65535, 2**32 / 1e3], 400), watts),
        counts=np.where(spoilt_counts, random.choice([-5, 2.0**48, 2.0**64], 400), counts),
    )
    rows = dataset.to_pandas()
    assert joules(rows) == pytest.approx(watts[~spoilt_w].sum() / 100)
    assert rows.ticks.sum() == pytest.approx(counts[~spoilt_counts].sum())
    assert [each.impossible_values for each in info(dataset).streams] == [spoilt_counts.sum(), spoilt_w.sum()]
