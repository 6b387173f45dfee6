import numpy as np
import pandas as pd
import pytest

from collector.dataset.groups import programs_behind
from collector.modeling import evaluate, load_samples, train
from collector.modeling.splits import make_folds
from tests.modeling import machine

PROGRAMS = ["fft", "lu", "cg", "mg", "bzip2", "x264", "401.gcc", "radix"]
SPELLINGS = [
    "{}_run{}",
    "{}-rep{}",
    "{}.trial{}",
    "{}_r{}",
    "run{1}_{0}",
    "{} ({})",
    "{}_{}",
    "{}-RUN-0{}",
    "{}_2025-03-0{}",
    "{}_20250301_14300{}",
    "2025-03-01T14:30:0{1}Z-{0}",
    "{}.174083940{}",
    "run{1}/{0}",
    "{}_run{}_large",
    "0{1}-{0}",
]


def joined(labels):
    program = programs_behind(labels)
    return sorted(sorted(each for each in labels if program[each] == name) for name in set(program.values()))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_repeats_are_one_workload_however_they_are_spelt(spelling):
    repeats = [[spelling.format(name, number) for number in (1, 2, 3)] for name in PROGRAMS]
    assert joined([label for own in repeats for label in own]) == sorted(repeats)


def test_a_plain_name_with_the_mark_of_a_repeat_is_one_workload():
    labels = ["app_run1", "app_run2", "job-7_run1", "job-7_run2", "job-8_run1", "job-8_run2"]
    assert joined(labels) == [labels[:2], labels[2:4], labels[4:]]


def test_the_first_repeat_may_have_no_mark():
    labels = ["bzip2", "bzip2_1", "fft", "fft (2)", "lu", "lu2", "mg", "mg - Copy"]
    assert joined(labels) == [labels[first : first + 2] for first in (0, 2, 4, 6)]


@pytest.mark.parametrize(
    "labels",
    [
        ["bzip2", "x264", "x265", "400.perlbench", "401.gcc", "stream_copy"],
        ["job-123", "job-124", "job-125", "fft"],
        ["run1", "run2", "run3"],
        ["1001", "1002", "1003"],
        ["crunch_1", "crunch_2", "crunch_3", "idle"],
        ["workload-1", "workload-2", "npb/cg"],
    ],
    ids=" ".join,
)
def test_numbers_that_are_all_there_is_to_a_name_keep_workloads_apart(labels):
    assert programs_behind(labels) == {label: label for label in labels}


def logs(spelling):
    """Each program draws a little more or less than its counters say, and does so in every repeat."""
    tables = {}
    for seed, name in enumerate(PROGRAMS):
        random, first = np.random.default_rng(seed), machine.logged(seed, 40)
        first.power_w *= random.uniform(0.88, 1.12)
        first["c3"] = random.uniform(1e6, 9e6)
        for number in (1, 2, 3):
            tables[spelling.format(name, number)] = first.assign(
                power_w=first.power_w * random.normal(1, 0.003, 40), c3=first.c3 + random.normal(0, 1e4, 40)
            )
    return tables


@pytest.mark.parametrize("spelling", ["{}_run{}", "{}_{}", "run{1}/{0}"])
def test_no_holdout_or_fold_parts_repeats(wattrig, tmp_path, spelling):
    dataset = machine.imported(tmp_path, logs(spelling))
    model = train(dataset, "linear")
    assert sorted([*model.holdout.workloads, *model.trained_on.workloads]) == sorted(PROGRAMS)
    assert (len(model.holdout.workloads), model.holdout.rows) == (2, 2 * 3 * 40)
    samples = load_samples(dataset)
    files = np.array([next(name for name in PROGRAMS if name in run.workload) for run in samples.runs])
    for trained, tested in make_folds(samples):
        assert not {*files[samples.run[trained]]} & {*files[samples.run[tested]]}

    wattrig("export", dataset.path, "--split", "-o", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    held = {
        run.run_id for run, name in zip(samples.runs, files, strict=True) if name in model.holdout.workloads
    }
    assert set(table.run_id[table.split == "holdout"]) == held


def test_repeats_in_a_folder_for_each_program_stay_together(tmp_path):
    dataset = machine.imported(tmp_path, logs("{}/run{}"))
    model = train(dataset, "linear", holdout="fft", pool=True)
    assert (list(model.holdout.workloads), model.holdout.rows) == (["fft"], 3 * 40)


@pytest.mark.parametrize("name", ["fft", "fft_run2", "fft_*"])
def test_a_holdout_takes_every_repeat_of_what_it_names(tmp_path, name):
    model = train(machine.imported(tmp_path, logs("{}_run{}")), "linear", holdout=name)
    assert (list(model.holdout.workloads), model.holdout.rows) == (["fft"], 3 * 40)


def test_evaluating_on_another_repeat_is_no_test_on_a_new_workload(tmp_path):
    model = train(machine.imported(tmp_path / "a", logs("{}_run{}")), "linear", holdout="none")
    later = machine.imported(tmp_path / "b", {"fft_run9": logs("{}{}")["fft1"], "new": logs("{}{}")["lu1"]})
    assert evaluate(model, later).notes == [
        "The model was trained on fft, so it will do worse on new workloads."
    ]
