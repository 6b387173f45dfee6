import json
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.dataset import Column, Dataset, Run, Stream, info, make_run_id
from collector.dataset.merging import refile
from collector.errors import InputError
from tests.dataset.build import MS, add_counters, add_run


def test_files_follow_the_documented_layout(dataset):
    add_run(dataset)
    folder = dataset.path / "runs" / "a"
    assert json.loads((dataset.path / "dataset.json").read_text()) == {"format": 1}
    assert (folder / "log.txt").is_file()
    counters, power = (
        pq.read_schema(folder / name).names for name in ("counters/cpu.parquet", "power/meter.parquet")
    )
    assert counters == ["run_id", "start_ns", "end_ns", "scope", "index", "ticks"]
    assert power == ["run_id", "start_ns", "end_ns", "domain", "index", "part", "power_w"]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    )
)
def test_storage_is_lossless(tmp_path_factory, rows):
    dataset = Dataset.create(tmp_path_factory.mktemp("lossless"))
    index, whole, real = zip(*rows, strict=True)
    start = np.arange(len(rows))
    with dataset.write(Run(run_id="a")) as writer:
        gauges = dict.fromkeys(["whole", "real"], Column(kind="gauge"))  # which may have any value
        file = writer.counters("cpu", Stream(columns=gauges, period_ns=1))
        values = {"whole": pa.array(whole, pa.int64()), "real": real}
        file.append(values, start_ns=start, end_ns=start + 1, scope="cpu", index=index)
        writer.commit()
    stored = pq.read_table(dataset.counters_file("a", "cpu")).sort_by("start_ns").to_pydict()
    assert list(zip(stored["index"], stored["whole"], stored["real"], strict=True)) == rows


def test_a_long_stream_is_written_in_bounded_memory(dataset):
    rows = 50_000
    tracemalloc.start()
    with dataset.write(Run(run_id="a")) as writer:
        file = writer.counters("cpu", Stream(columns={"ticks": Column()}, period_ns=1))
        for first in range(0, 100 * rows, rows):
            start = np.arange(first, first + rows)
            file.append({"ticks": start % 7}, start_ns=start, end_ns=start + 1, scope="cpu")
        writer.commit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.run("a").counters["cpu"].summary.rows == 100 * rows
    assert peak < 100 * rows * 28 / 4


def test_the_first_of_many_writers_wins(dataset):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: add_run(dataset), range(8))) == [False] * 7 + [True]
    assert dataset.run_ids() == ["a"]
    assert not list((dataset.path / "staging").iterdir())


def test_failed_attempts_are_kept_until_a_success_hides_them(dataset):
    for cause in ("first", "second"):
        with dataset.write(Run(run_id="a")) as writer:
            add_counters(writer, [0, MS], {"ticks": [1]})
            writer.log(f"log of {cause}")
            writer.fail(cause)
    assert [(run.status, run.cause) for run in dataset.failures()] == [("failed", "second")]
    assert (dataset.path / "failed/a/1/log.txt").read_text() == "log of first\n"
    with pytest.raises(InputError, match="no successful runs"):
        dataset.table()
    add_run(dataset)
    assert dataset.failures() == []


def test_a_killed_writer_leaves_no_trace_once_another_has_written(dataset):
    script = """
import os, sys
from collector.dataset import Dataset, Run
from tests.dataset.build import add_counters, add_run
dataset = Dataset(sys.argv[1])
add_run(dataset, "whole")
add_counters(dataset.write(Run(run_id="killed")), [0, 5], {"ticks": [1]})
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, dataset.path]).returncode == -signal.SIGKILL
    assert list(dataset.to_pandas().run_id.unique()) == ["whole"]
    add_run(dataset, "later")
    assert not list((dataset.path / "staging").iterdir())


def test_a_newer_format_is_refused_by_name(dataset, wattrig):
    (dataset.path / "dataset.json").write_text('{"format": 7}')
    assert "format 7" in wattrig("info", dataset.path, status=2).err


def test_a_folder_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other files"):
        Dataset.create(tmp_path)


@given(st.text())
def test_run_ids_are_safe_on_windows(label):
    run_id = make_run_id(label, [label])
    assert len(run_id) <= 45
    assert set(run_id) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")
    assert run_id != make_run_id(label, [label, "other"])


def test_other_tools_read_runs_with_different_columns_by_name(dataset):
    add_run(dataset, "a")
    with dataset.write(Run(run_id="b")) as writer:
        add_counters(writer, [0, MS], {"misses": [7], "ticks": [0.5]})
        writer.commit()
    files = sorted(dataset.path.glob("runs/*/counters/*.parquet"))
    pattern = f"{dataset.path}/runs/*/counters/*.parquet"
    frames = [
        duckdb.sql(f"SELECT * FROM read_parquet('{pattern}', union_by_name = true)").df(),
        pl.concat(map(pl.scan_parquet, files), how="diagonal_relaxed").collect().to_pandas(),
        pd.concat(map(pd.read_parquet, files)),
    ]
    for frame in frames:
        assert frame.groupby("run_id").ticks.sum().to_dict() == {"a": 10, "b": 0.5}
        assert frame.misses.isna().sum() == 4


def test_refiling_a_run_frees_its_id(dataset):
    add_run(dataset, "a")
    run = dataset.run("a")
    refile(dataset, run, run.model_copy(update={"run_id": "b"}))
    assert pq.read_table(dataset.counters_file("b", "cpu"))["run_id"].to_pylist() == ["b"] * 4
    assert add_run(dataset, "a")
    assert info(dataset, verify=True).damaged == []
