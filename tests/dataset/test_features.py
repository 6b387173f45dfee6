import numpy as np
import pandas as pd
import pytest

from collector.dataset import Column, Feature, Job, Run
from collector.errors import InputError
from tests.dataset.build import MS, add_counters, add_power, add_run


def test_the_papers_features_match_the_simulators_output(sample, shared_data):
    raw = pd.read_csv(shared_data / "corpus/npb-mg.csv.gz")
    frame = sample.to_pandas(features="paper", workloads=["npb/mg"])
    epoch = raw.epoch_length_fs
    beyond_l3 = raw.filter(regex="stall_(dram|cache_remote)").sum(axis=1)
    expected = {
        "IPC": raw.instructions_count / (epoch * raw.frequency_mhz / 1e9),
        "FP": (raw.uop_fp_addsub_count + raw.uop_fp_muldiv_count) / epoch * 1e15,
        "C0": (raw.elapsed_time_fs - raw.idle_elapsed_time_fs) / epoch,
        "L2SM": raw.l2_store_misses_count / epoch * 1e15,
        "L3CLK": beyond_l3 / epoch,
        "L2CLK": (beyond_l3 + raw.stall_l3_fs + raw.stall_l3_s_fs) / epoch,
        "power_w": raw.core_dynamic_energy_fj / epoch,
        "active": raw.instructions_count > 0,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(frame[name], values, rtol=1e-12, err_msg=name)


def papers_features(raw):
    """From a stream's stored rows, by the definitions in the manual."""
    seconds = (raw.end_ns - raw.start_ns) / 1e9
    beyond_l3 = raw.stall_dram_fs + raw.stall_dram_local_fs + raw.stall_dram_remote_fs
    beyond_l3 += raw.stall_cache_remote_fs
    return {
        "IPC": raw.instructions_count / (raw.frequency_mhz * 1e6 * seconds),
        "BPU": raw.uop_branch_count / seconds,
        "FP": (raw.uop_fp_addsub_count + raw.uop_fp_muldiv_count) / seconds,
        "C0": (raw.elapsed_time_fs - raw.idle_elapsed_time_fs) / 1e15 / seconds,
        "L2LI": raw.l2_loads_count / seconds,
        "L2SI": raw.l2_stores_count / seconds,
        "L2LM": raw.l2_load_misses_count / seconds,
        "L2SM": raw.l2_store_misses_count / seconds,
        "L2CLK": (raw.stall_l3_fs + raw.stall_l3_s_fs + beyond_l3) / 1e15 / seconds,
        "L3LI": raw.l3_loads_count / seconds,
        "L3SI": raw.l3_stores_count / seconds,
        "L3LM": raw.l3_load_misses_count / seconds,
        "L3SM": raw.l3_store_misses_count / seconds,
        "L3CLK": beyond_l3 / 1e15 / seconds,
    }


def assert_has_the_papers_features(dataset, stream):
    files = [dataset.counters_file(run_id, stream) for run_id in dataset.run_ids()]
    raw = pd.concat(pd.read_parquet(file).sort_values(["start_ns", "index"]) for file in files)
    expected, frame = papers_features(raw), dataset.to_pandas(features="paper")
    assert [feature.name for feature in dataset.table(features="paper").features] == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(frame[name], values, rtol=1e-12, atol=1e-14, err_msg=name)


def test_the_sample_gives_the_papers_fourteen_features(sample):
    assert_has_the_papers_features(sample, "cores")


def test_every_term_of_the_papers_features_counts(sample, dataset):
    """Some stalls never occur on the sample's one socket, so here each statistic has a value of its own."""
    stream = sample.runs()[0].counters["cores"]
    values = dict(
        zip(stream.columns, np.random.default_rng(0).integers(10**9, 10**10, (99, 1)), strict=False)
    )
    with dataset.write(Run(run_id="made-up")) as writer:
        writer.counters("cores", stream).append(values, start_ns=[0], end_ns=[100_000], scope="cpu")
        writer.commit()
    assert_has_the_papers_features(dataset, "cores")


def test_an_extra_column_is_a_feature_only_by_name(dataset):
    with dataset.write(Run(run_id="a")) as writer:
        current = {"current": Column(kind="gauge", unit="A", feature=False)}
        add_counters(writer, [0, MS], {"cycles": [1], "current": [2]}, columns=current)
        writer.commit()
    for asked, expected in (("all", "cycles_per_s"), ("c*", "cycles_per_s"), ("current", "current")):
        assert [feature.name for feature in dataset.table(features=asked).features] == [expected]


def test_a_missing_counter_is_named(dataset):
    add_run(dataset)
    with pytest.raises(InputError, match="lacks the counter 'instructions_count'"):
        dataset.table(features="paper")
    with pytest.raises(InputError, match="Did you mean 'ticks'"):
        dataset.table(features="tics")


def test_each_machine_uses_its_own_formula(dataset):
    for machine, event in (("x86", "uops"), ("arm", "issued")):
        fetch = Feature(name="IFETCH", unit="1/cycle", terms={event: 1}, per={"cycles": 1})
        with dataset.write(Run(run_id=machine, machine=machine, feature_sets={"seven": [fetch]})) as writer:
            add_counters(writer, [0, MS, 2 * MS], {event: [len(event), 0], "cycles": [2, 0]})
            writer.commit()
    assert list(dataset.to_pandas(features="seven").IFETCH) == [3, 0, 2, 0]


def test_totals_with_another_leakage_definition_are_not_mixed_in(dataset):
    for run_id, leakage in (("a", "ungated"), ("b", "ungated"), ("c", "gated")):
        with dataset.write(Run(run_id=run_id)) as writer:
            add_counters(writer, [0, MS], {"ticks": [1]})
            add_power(writer, [0, MS], [5], domain="core", leakage=leakage)
            writer.commit()
    table = dataset.table()
    assert table.to_arrow()["power_w"].to_pylist() == [5, 5, None]
    assert table.notes[0].run_ids == ["c"]


def test_filters_and_swept_columns(dataset):
    add_run(dataset, "fft", machine="xeon", sweep={"frequency_mhz": 2000, "l2/size": 256})
    add_run(dataset, "lu", machine="power8", sweep={"frequency_mhz": 3000}, workload="npb/lu")
    for query in (
        {"workloads": ["suite:npb"]},
        {"workloads": ["LU"]},
        {"machines": ["power*"]},
        {"frequencies_mhz": [3000]},
    ):
        frame = dataset.to_pandas(**query)
        assert (set(frame.run_id), set(frame.frequency_mhz)) == ({"lu"}, {3000})
    assert dataset.to_arrow()["l2/size"].to_pylist() == [256] * 4 + [None] * 4
    with pytest.raises(InputError, match="Did you mean 'npb/lu'"):
        dataset.table(workloads=["npb/lo"])


def test_jobs_label_rows_by_time(dataset):
    add_run(dataset, workload=None, jobs=[Job(start_ns=10 * MS, end_ns=30 * MS, workload="slurm/lammps")])
    assert dataset.to_arrow()["workload"].to_pylist() == [None, "slurm/lammps", "slurm/lammps", None]
    assert list(dataset.to_pandas(workloads=["lammps"]).ticks) == [2, 3]


def test_a_counter_cannot_take_the_place_of_a_tables_own_column(dataset):
    with dataset.write(Run(run_id="a", threads=4)) as writer:
        add_counters(writer, [0, MS], {"threads": [900]})
        writer.commit()
    (row,) = dataset.to_pandas().itertuples()
    assert (row.threads, row.threads_counter) == (4, 900)


def test_a_formula_may_spell_out_a_power_column(dataset):
    add_run(dataset)
    doubled = Feature(name="doubled", unit="W", terms={"node_w": 2})
    assert list(dataset.to_pandas(features=[doubled]).doubled) == [20, 40, 60, 80]
    with pytest.raises(InputError, match="Unknown feature"):
        dataset.table(features="node*")
