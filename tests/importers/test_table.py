import numpy as np
import pytest

from collector.errors import InputError
from collector.importers.cells import delimited


def table(header, row, rows=20):
    return "\n".join([header, *(",".join(map(str, row(n))) for n in range(rows))]) + "\n"


WIDE = table(
    "Timestamp,Benchmark,Run(#),Freq (GHz),Vcore (mV),Temp,Current(A),Power(mW),dram_energy,cycles,misses",
    lambda n: (1_700_000_000 + 2 * n, "ab"[n // 10], 1, 2.4, 950, 50, 2, 2000 + n % 3, 7, 4000, n % 4),
)


def test_names_settle_roles_and_units(load):
    rows = load(WIDE, power="Power").frame(features="all")
    first = rows.iloc[0]
    assert (first.power_w, first.frequency_mhz, first.cycles_per_s) == (2, 2400, 2000)
    assert first.voltage_v == pytest.approx(0.95)
    assert rows.workload.value_counts().to_dict() == {"a": 10, "b": 10}


@pytest.mark.parametrize("counters", [[], ["*"], ["c*", "m*", "*energy", "Current*"]])
def test_nothing_that_gives_the_power_away_is_a_feature(load, counters):
    loaded = load(WIDE, power="Power(mW)", counters=counters)
    assert loaded.features == ["cycles_per_s", "misses_per_s", "frequency_mhz", "voltage_v"]
    assert {"Current(A)", "dram_energy", "Temp"} < set(loaded.frame())


def test_unless_it_is_asked_for_by_name(load):
    assert "Current(A)" in load(WIDE, counters=["Current(A)"]).features


def test_the_mains_are_not_the_processor(load):
    text = table("time,Voltage (V),Frequency (Hz),Power (W)", lambda n: (n, 230, 50, 100))
    assert not {"voltage_v", "frequency_mhz"} & set(load(text).frame())


@pytest.mark.parametrize(
    ("counts", "cell", "rows"),
    [("deltas", lambda n: 500, 20), ("rates", lambda n: 1000, 20), ("totals", lambda n: 2**60 + 500 * n, 19)],
)
def test_deltas_rates_and_totals_agree(load, counts, cell, rows):
    loaded = load(table("t,watts,cycles", lambda n: (500 * n, 9, cell(n))), time="t:ms", counts=counts)
    assert loaded.frame(features="all")[loaded.features[0]].tolist() == [1000] * rows
    assert sum(loaded.file.left_out.values()) == 20 - rows


def test_a_total_that_is_reset_is_missing(load):
    rows = load(table("time,watts,cycles", lambda n: (n, 9, n % 15 * 10)), counts="totals").frame()
    assert (rows.cycles.isna().sum(), rows.cycles.sum()) == (1, 180)


def test_an_energy_counter_is_differenced(load):
    text = table("time_s,energy_uj,cycles", lambda n: (n, 10**9 + 30_000_000 * n, n % 2))
    assert load(text).frame().power_w.tolist() == pytest.approx([30] * 19)


@pytest.mark.parametrize("period", [None, "10ms", "70ms", "1s"])
@pytest.mark.parametrize("rows", ["0.01,1,5\n1.0,100,5\n", "0,1,5\n0.01,1,5\n1,100,5\n"])
def test_energy_is_conserved_over_uneven_rows(load, rows, period):
    assert load("time,power,cycles\n" + rows).joules(period=period) == pytest.approx(99.01, abs=0.011)


def test_no_time_axis_makes_a_run_per_workload(load):
    text = table(
        "app,time,MHz,power,ipc", lambda n: ("xyz"[n % 3], 30 + n * 7 % 5, 200 * (1 + n % 4), n + 1, 1)
    )
    loaded = load(text)
    assert [run.time for run in loaded.runs] == ["none"] * 3
    assert loaded.frame().sort_values("row").power_w.tolist() == list(range(1, 21))


def test_energy_over_a_duration(load):
    rows = load("app,seconds,joules,cycles\nfft,4,100,80\nlu,2,10,8\n", duration="seconds").frame()
    assert (rows.power_w.tolist(), rows.cycles.tolist()) == ([25, 5], [20, 4])


PER_CORE = table(
    "core,global_time_fs,instructions,core_dynamic_energy_fj,processor_energy_fj",
    lambda n: (n % 4, (n // 4 + 3) * 10**11, 7 * (n % 4 == 0), (n % 4 + 1) * 10**11, 20 * 10**11),
)


def test_a_row_per_core(load):
    rows = load(PER_CORE, power="core_dynamic_energy_fj").frame()
    assert rows.groupby("index").power_w.mean().tolist() == pytest.approx([1, 2, 3, 4])
    assert (len(rows), rows.active.sum()) == (20, 5)


def test_power_repeated_on_every_core_counts_once(load):
    assert load(PER_CORE, power="processor_energy_fj").frame().power_w.tolist() == pytest.approx([20] * 5)


def test_hosts_that_share_a_file(load):
    rows = load(table("time,host,watts,cycles", lambda n: (n // 2, "pq"[n % 2], 1 + n % 2, 5))).frame()
    assert rows.groupby("host").power_w.sum().to_dict() == {"p": 10, "q": 20}


def test_separate_date_and_time_columns(load):
    loaded = load(table("Date,Time,Watts", lambda n: ("14/03/2025", f"15:09:{n + 1:02}", 9)))
    assert loaded.runs[0].started.isoformat() == "2025-03-14T15:09:00+00:00"


def test_a_row_without_a_time_is_counted(load):
    loaded = load(table("time,watts", lambda n: ("" if n == 5 else n, 9)))
    assert (loaded.file.rows, loaded.file.left_out) == (20, {"having no readable time": 1})
    assert "no readable time: 1" in " ".join(loaded.runs[0].notes)


@pytest.mark.parametrize("counts", ["deltas", "totals"])
def test_a_large_file_becomes_a_series_of_runs_with_the_same_rows(load, monkeypatch, counts):
    text = table("time,cpu,core_w,cycles", lambda n: (n // 3 + n % 9 // 3 / 10, n % 3, n, n * n), rows=300)
    whole = load(text, counts=counts)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1000)
    pieces = load(text, counts=counts)
    assert len(pieces.runs) > len(whole.runs) == 1
    assert pieces.file.left_out == whole.file.left_out

    def rows(loaded):
        frame = loaded.frame(level="machine").sort_values("power_w")
        return np.stack([frame.power_w, frame.cycles, frame.end_ns - frame.start_ns])

    np.testing.assert_allclose(rows(pieces), rows(whole))


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("cpu_power,dram_power,x\n1,2,3\n", {}, "Choose one with `power=`"),
        ("a,b\n1,2\n", {}, "`power='none'`"),
        (WIDE, {"power": "Powr(mW)"}, r"Did you mean 'Power\(mW\)'"),
        (WIDE, {"power": "Current(A)"}, "not a unit of power"),
        (WIDE, {"power": "Power:horses"}, "Unknown unit"),
        (WIDE, {"counters": ["cycels"]}, "Did you mean 'cycles'"),
        (WIDE, {"workload": "Benchmrk"}, "Did you mean 'Benchmark'"),
        (WIDE, {"counts": "sums"}, "'deltas', 'rates' or 'totals'"),
        ("power,x\n2500000,3\n", {}, "power:uW"),
        ("energy_j,x\n5,3\n", {}, "`time=` or `duration=`"),
        (table("time,watts", lambda n: (100 * n, 9)), {}, "time:ms"),
        (table("time,watts,cycles", lambda n: (n, 9, n * n)), {}, "`counts='totals'`"),
        (table("time,watts,cycles", lambda n: (n, 9, n % 2)), {"counts": "totals"}, "not totals"),
        (table("time,rack_id,watts", lambda n: (n // 2, n % 2, 9)), {}, "`host='rack_id'`"),
    ],
)
def test_what_is_unclear_is_refused_with_the_remedy(load, text, options, remedy):
    with pytest.raises(InputError, match=remedy):
        load(text, **options)


@pytest.mark.parametrize("power", ["watts", "pkg_watts"])
def test_a_row_per_socket(load, power):
    text = table(f"time,socket,cycles,{power}", lambda n: (1 + n // 2, n % 2, 7, 10 + n % 2))
    loaded = load(text)
    assert loaded.dataset.table().spec.level == "socket"
    assert loaded.frame(level="machine")[["cycles", "power_w"]].values.tolist() == [[14, 21]] * 10


@pytest.mark.parametrize("name", ["time", "runtime"])
def test_the_time_of_a_whole_benchmark_is_its_length(load, name):
    text = f"workload,cycles,{name},joules\na,10,2,50\nb,30,1.5,60\nc,12,3,90\n"
    rows = load(text, time=name).frame(features="all").sort_values("row")
    assert rows[["cycles", "power_w"]].values.tolist() == [[5, 25], [20, 40], [4, 30]]


@pytest.mark.parametrize("time", [None, "start_s", "end_s"])
@pytest.mark.parametrize("period", [None, "10ms", "1s"])
def test_rows_that_state_both_ends(load, time, period):
    loaded = load("start_s,end_s,watts,cycles\n0,0.01,1,5\n0.01,1,100,500\n", time=time)
    assert loaded.joules(period=period) == pytest.approx(99.01)
    assert loaded.features == ["cycles_per_s"]


@pytest.mark.parametrize(("joules", "seconds"), [(500, 60), (10, 11)])
def test_a_long_step_is_a_pause_only_if_counting_stopped(load, joules, seconds):
    text = table("time,joules", lambda n: (1 + n + 49 * (n >= 5), joules if n == 5 else 10), rows=11)
    rows = load(text, counts="deltas").frame().dropna(subset="power_w")
    assert set(rows.power_w) == {10}
    assert (rows.end_ns - rows.start_ns).sum() == seconds * 10**9


def test_terse_names_of_current_and_power(load):
    text = table("time,watts,vdd_i,cur,P2,pkg,I-cache misses", lambda n: (n, 9, 1, 2, 3, 4, n % 3))
    assert load(text, power="watts").features == ["I-cache misses_per_s"]


@pytest.mark.parametrize("length", [0.99, 1.03])
def test_lengths_that_disagree_a_little_with_the_stamps_lose_nothing(load, length):
    text = table("time,took,watts,cycles", lambda n: (1 + n, length, 10, 100))
    assert load(text, duration="took").frame(period="3s").cycles.sum() == pytest.approx(2000)


def test_rows_that_overlap_are_refused(load):
    with pytest.raises(InputError, match="last longer"):
        load(table("time,took,watts", lambda n: (1 + n, 5, 10)), duration="took")


def test_letters_are_not_units(load):
    text = table("time,watts,a,b,c", lambda n: (n, 9, n % 2, n % 3, n % 4))
    assert load(text).features == ["a_per_s", "b_per_s", "c_per_s"]
