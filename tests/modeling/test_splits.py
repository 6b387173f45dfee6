import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.dataset import Dataset, Job, Query
from collector.dataset.groups import Group
from collector.dataset.holdout import SIDES, choose_sides, training_split
from collector.errors import InputError
from collector.modeling import Samples, load_samples, train
from collector.modeling.loading import load_split
from collector.modeling.splits import make_folds
from tests.modeling import machine


def sides_of(groups, holdout=(), seed=0):
    groups = [each if isinstance(each, Group) else Group.single(each) for each in groups]
    return {
        each.name: SIDES[side] for each, side in zip(groups, choose_sides(groups, holdout, seed), strict=True)
    }


def held(*arguments):
    return [name for name, side in sides_of(*arguments).items() if side == "holdout"]


def mix(*programs):
    return Group("+".join(programs), frozenset(programs))


@pytest.mark.parametrize("seed", range(5))
def test_a_quarter_of_every_suite_is_held_out_but_no_microbenchmark(seed):
    names = [
        f"{suite}/{i}" for suite, count in {"npb": 8, "parsec": 3, "micro": 4}.items() for i in range(count)
    ]
    assert [name.split("/")[0] for name in held(names, (), seed)] == ["npb", "npb", "parsec"]


def test_the_seed_decides_the_draw():
    assert len({tuple(held(machine.WORKLOADS, (), seed)) for seed in range(8)}) > 3


@pytest.mark.parametrize(
    ("holdout", "expected"),
    [
        ("npb/a", ["npb/a"]),
        ("A", ["npb/a", "parsec/a"]),
        ("suite:npb", machine.WORKLOADS[:4]),
        ("npb/[ab], parsec/d", ["npb/a", "npb/b", "parsec/d"]),
        ("none", []),
    ],
)
def test_a_holdout_is_named_by_workload_glob_or_suite(holdout, expected):
    assert held(machine.WORKLOADS, holdout) == expected


def test_a_bad_holdout_is_explained(lawful):
    with pytest.raises(InputError, match="Did you mean 'parsec/a'"):
        held(["parsec/a", "npb/b"], "parsek/a")
    with pytest.raises(InputError, match="no rows to train on"):
        train(lawful, "linear", holdout="*")


def test_a_mix_with_a_held_out_program_is_not_trained_on():
    sides = sides_of(["a", "b", "c", "d", mix("a", "b"), mix("a", "c"), mix("c", "d")], "a,b")
    assert [sides[name] for name in ("a+b", "a+c", "c+d")] == ["holdout", "unused", "train"]


def test_holding_out_a_mix_holds_out_its_programs():
    assert held(["a", "b", "c", mix("a", "b")], ["a+b"]) == ["a", "b", "a+b"]


@given(
    st.lists(st.frozensets(st.sampled_from("abcdef"), min_size=2, max_size=3), max_size=5, unique=True),
    st.integers(2, 8),
    st.integers(0, 9),
)
def test_no_fold_trains_on_a_program_that_it_validates(mixes, count, seed):
    groups = [*map(Group.single, "abcdef"), *(mix(*sorted(each)) for each in mixes)]
    labels = np.repeat(np.arange(len(groups)), 3)
    samples = Samples.from_arrays(labels[:, None], labels, labels)
    samples.groups[:] = groups
    validated = np.zeros(len(samples))
    for masks in make_folds(samples, count, seed):
        trained, tested = ({name for i in labels[mask] for name in groups[i].programs} for mask in masks)
        assert trained and tested and not trained & tested
        validated += masks[1]
    assert (validated[:18] == 1).all()


def test_folds_of_one_workload_are_blocks_of_consecutive_rows():
    samples = Samples.from_arrays(np.arange(120)[:, None], np.arange(120))
    for _, validation in make_folds(samples, 4):
        assert set(validation.reshape(12, 10).sum(axis=1)) == {0, 10}


@pytest.mark.parametrize("workloads", [[None] * 3, ["only"] * 3])
def test_data_without_several_workloads_splits_by_blocks_of_time(tmp_path, workloads):
    training, holdout = load_split(machine.make(tmp_path, workloads), Query())
    assert (len(training), len(holdout)) == (108, 36)
    place = holdout.run * machine.ROWS + holdout.position // 10_000_000
    assert set(np.bincount(place // 12)) == {0, 12}


def test_an_unlabelled_fleet_splits_by_host_and_the_model_names_none(tmp_path):
    dataset = Dataset.create(tmp_path)
    for number in range(8):
        rates = machine.rates(number)
        machine.add(dataset, f"r{number}", rates, machine.watts(rates), host=f"secret{number % 4}")
    training, holdout = load_split(dataset, Query())
    hosts = [{part.runs[run].host for run in part.run} for part in (training, holdout)]
    assert [len(each) for each in hosts] == [3, 1] and not hosts[0] & hosts[1]
    assert "secret" not in train(dataset, "linear").model_dump_json()


def test_jobs_label_the_rows_of_a_recording(tmp_path):
    labels = ["a", "b", "a+b", "c"]
    jobs = [Job(start_ns=i * 10**8, end_ns=(i + 1) * 10**8, workload=name) for i, name in enumerate(labels)]
    training, holdout = load_split(machine.make(tmp_path, [None], jobs=jobs), Query(), holdout="a")
    assert [group.name for group in holdout.present_groups] == ["a"]
    assert [group.name for group in training.present_groups if group.labelled] == ["b", "c"]


@pytest.mark.parametrize("workloads", [machine.WORKLOADS, [None] * 2])
def test_the_exported_split_is_the_one_that_train_uses(tmp_path, workloads):
    dataset = machine.make(tmp_path, workloads)
    machine.add(dataset, "unpowered", machine.rates(99), None, workload="npb/a")
    split = training_split(dataset.table(features="all"), (), seed=3)
    sides = np.array(pa.chunked_array(map(split, dataset.table())).to_pylist())
    power = dataset.to_arrow()["power_w"].to_numpy().astype(np.float32)
    training, holdout = load_split(dataset, Query(), seed=3)
    assert np.array_equal(power[sides == "train"], training.y)
    assert np.array_equal(power[sides == "holdout"], holdout.y)
    assert (sides == "unused").sum() == machine.ROWS
    assert len(load_samples(dataset)) == len(training) + len(holdout)
