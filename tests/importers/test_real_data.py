"""Public measurements and real tools' output, checked against pandas' reading of the same files."""

import numpy as np
import pandas as pd
import pytest


def test_powmon(load, shared_data):
    path = shared_data / "measured/powmon-a15/asrtpm-A15-powmon-data.csv"
    loaded = load(
        path, power="Power A15", counters=["Average A15 *"], frequency="Frequency A15", voltage="Voltage A15"
    )
    source, rows = pd.read_csv(path, sep="\t"), loaded.frame(features="all").sort_values("row")
    assert (len(loaded.runs), len(loaded.features)) == (60, 9)
    np.testing.assert_allclose(
        rows[["power_w", "frequency_mhz", "Average A15 Event 0x19"]],
        source[["Power A15", "Frequency A15", "Average A15 Event 0x19"]],
    )


def test_armpm_needs_no_options(load, shared_data):
    path = shared_data / "measured/armpm-xu3/xu3_cset_perfcpu_cBench_eMMC_big.data"
    loaded, source = load(path), pd.read_csv(path, sep="\t")
    rows = loaded.frame()
    assert (len(rows), rows.workload.nunique(), len(loaded.features)) == (10_623, 30, 15)
    assert rows.CPU_CYCLES.sum() == source.CPU_CYCLES.sum()
    assert (rows.end_ns - rows.start_ns).max() < 0.9e9


def test_armpm_raw_logs_merge_as_their_author_did(load, shared_data):
    raw = shared_data / "measured/armpm-xu3/raw-cbench-2000MHz-run1"
    options = {"meter": raw / "sensors.data", "jobs": raw / "benchmarks.data", "power": "A15 Power(W)"}
    rows = load(raw / "events_raw.data", **options).frame()
    assert rows.cycles.sum() == pytest.approx(
        pd.read_csv(raw / "events.data", sep="\t").CPU_CYCLES.sum(), rel=1e-12
    )
    authors = pd.read_csv(raw / "results.data", sep="\t").groupby("Benchmark")["A15 Power(W)"].mean()
    ours = rows.groupby("workload", observed=True).power_w.mean()
    assert ours.to_dict() == pytest.approx(authors.to_dict(), rel=0.02)


def test_bsc_servers_keep_every_row(load, shared_data):
    folder = shared_data / "measured/bsc-servers"
    loaded = load(folder, counts="rates")
    for machine in ("xeon-e5-2650", "opteron-6140"):
        files = [pd.read_csv(path).dropna(axis=1) for path in (folder / machine).glob("*.csv")]
        source = pd.concat(files, keys=range(len(files)), join="inner")
        # Where one benchmark's file ends with the row that begins the next one's, it counts once.
        source = source[~source.duplicated() | source.reset_index(level=0).duplicated().to_numpy()]
        rows = loaded.frame(machines=[machine], features=["instructions"])
        assert rows.workload.nunique() == 8
        np.testing.assert_allclose(np.sort(rows.power_w), np.sort(source.powerWatts))
        np.testing.assert_allclose(np.sort(rows.instructions), np.sort(source.instructions))


@pytest.mark.parametrize("power", ["package_power", "platform_power"])
def test_kepler(load, shared_data, power):
    loaded = load(shared_data / "measured/kepler-nx12", power=power, counts="rates")
    assert len(loaded.frame()) == 2202
    assert loaded.features[:3] == ["cache_miss", "cpu_cycles", "cpu_instructions"]
    assert not any("power" in name for name in loaded.features)


def test_the_corpus(load, shared_data):
    loaded = load(shared_data / "corpus/debian-bzip2.csv.gz", power="core_dynamic_energy_fj")
    rows = loaded.frame(features="paper")
    assert (len(rows), loaded.runs[0].workload) == (250 * 16, "debian-bzip2")
    assert rows[rows.active][["power_w", "IPC"]].mean().tolist() == pytest.approx([7.268, 1.419], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "summary_watts"),
    {
        "amd-9700x-spaces": 24.3,
        "amd-dell-r6625": 209.18,
        "intel-2socket": 87.38,
        "intel-client": 0.57,
        "intel-s1200rp": 8.58,
    }.items(),
)
def test_turbostat(load, shared_data, name, summary_watts):
    rows = load(shared_data / f"tool-output/turbostat/{name}.txt").frame(level="machine")
    assert rows.power_w.mean() == pytest.approx(summary_watts, rel=0.002)


def test_old_perf_on_arm(load, shared_data):
    rows = load(shared_data / "tool-output/perf/tab-I-arm-a15-raw-events.txt").frame()
    assert (len(rows), rows.cycles[0], rows.r005[1]) == (20, 618_151_953, 18_122)


def test_simulator_results_are_passed_on(shared_data, wattrig, tmp_path):
    folders = [shared_data / "hotsniper/stock4-thermal-radix-small-4", shared_data / "hotsniper-failed"]
    outcome = wattrig("import", *folders, "-o", tmp_path / "d", "--json")
    assert [file["status"] for file in outcome.json["files"]] == ["imported", "crashed"]
    assert "Kept as a failed run" in wattrig("import", folders[1], "-o", tmp_path / "e", status=1).err
