"""What a table says twice must agree, and running totals."""

import pytest

from collector.errors import InputError
from tests.importers.spelling import MARCH_14, RAPL_RANGE_UJ
from tests.importers.test_table import table


def watts(loaded):
    return loaded.frame().dropna(subset="power_w").power_w.tolist()


def wrapping(name, seconds, span, per_joule, rows=40):
    return table(
        f"time,{name}", lambda n: (MARCH_14 + seconds * n, (777 + 200 * seconds * n * per_joule) % span), rows
    )


@pytest.mark.parametrize("seconds", [60, 300, 600, 1000])
@pytest.mark.parametrize(
    ("name", "span", "per_joule"), [("energy_uj", RAPL_RANGE_UJ, 10**6), ("pkg_joules", 2**18, 1)]
)
def test_a_total_is_followed_however_often_it_wraps(load, seconds, name, span, per_joule):
    assert watts(load(wrapping(name, seconds, span, per_joule))) == pytest.approx([200] * 39)


def test_also_in_a_meters_log(load, save):
    meter = save(wrapping("energy_uj", 300, RAPL_RANGE_UJ, 10**6), "meter.csv")
    counters = table("time,cycles", lambda n: (MARCH_14 + 300 * (n + 1), n % 3), 39)
    assert watts(load(counters, meter=meter)) == pytest.approx([200] * 39)


def test_across_a_range_that_is_not_known_the_energy_is_missing(load):
    loaded = load(wrapping("joules", 60, 100_777, 1))
    assert watts(loaded) == pytest.approx([200] * 35)


def test_a_pause_that_could_hide_a_wrap_is_missing(load):
    def row(n):
        time = 10 * n + 2000 * (n > 10)
        return MARCH_14 + time, 200 * 10**6 * time % RAPL_RANGE_UJ

    assert watts(load(table("time,energy_uj", row))) == pytest.approx([200] * 18)


def test_a_failed_read_of_a_total_gives_no_spike(load):
    text = table("time,joules", lambda n: (MARCH_14 + n, 0 if n == 20 else 5000 + 30 * n), 40)
    assert watts(load(text)) == pytest.approx([30] * 37)


def test_a_meter_that_seldom_ticks(load):
    text = table("time,Energy (kWh)", lambda n: (MARCH_14 + n, 12 + n // 10 / 1000), 61)
    assert load(text).stored_joules() == pytest.approx(6 * 3600)


def test_a_few_rising_joules_could_be_either(load):
    text = table("time,joules", lambda n: (MARCH_14 + n, 100 + n), 7)
    with pytest.raises(InputError, match="`power='joules:total'` or `power='joules:delta'`"):
        load(text)
    assert watts(load(text, power="joules:total")) == [1] * 6
    assert watts(load(text, power="joules:J:delta")) == list(range(100, 107))


@pytest.mark.parametrize(
    ("power", "expected"), [(lambda n: 1, [1] * 19), (lambda n: 100 + n, range(100, 120))]
)
def test_unless_the_power_beside_them_tells(load, power, expected):
    text = table("time,joules,watts", lambda n: (MARCH_14 + n, 100 + n, power(n)))
    assert watts(load(text, power="joules")) == list(expected)


def test_counters_that_wrap_often_are_still_totals(load):
    text = table("time,watts,cycles", lambda n: (MARCH_14 + n, 9, 1_700_000_001 * n % 2**32), 40)
    with pytest.raises(InputError, match="`counts='totals'`"):
        load(text)
    assert load(text, counts="totals").frame().cycles.tolist() == [1_700_000_001] * 39


SECONDS = [10, 20, 5, 40, 12, 30]


@pytest.mark.parametrize("length", ["duration_s", "Runtime (s)", "elapsed"])
@pytest.mark.parametrize(("name", "amount"), [("energy_j", lambda it: 50 * it), ("watts", lambda it: 50)])
def test_a_duration_shorter_than_the_steps_is_the_rows_length(load, length, name, amount):
    text = table(
        f"timestamp,benchmark,{length},{name}",
        lambda n: (MARCH_14 + 60 * n, f"b{n}", SECONDS[n], amount(SECONDS[n])),
        6,
    )
    loaded = load(text)
    assert (watts(loaded), loaded.stored_joules()) == ([50] * 6, 50 * sum(SECONDS))


def test_durations_show_that_stamps_are_starts(load):
    text = table(
        "timestamp,duration_ms,joules",
        lambda n: (MARCH_14 + sum(SECONDS[:n]), 1000 * SECONDS[n], 50 * SECONDS[n]),
        6,
    )
    loaded = load(text)
    assert (watts(loaded), loaded.runs[0].started.timestamp()) == ([50] * 6, MARCH_14)


def test_the_time_that_a_reading_took_is_not_its_rows_length(load):
    text = table("time,duration,watts", lambda n: (MARCH_14 + n, 0.03, 50))
    assert load(text).stored_joules() == 1000


@pytest.mark.parametrize("power", [None, "Energy[J]"])
def test_energy_and_power_give_numbered_rows_their_length(load, power):
    rows = load(table("Timestamp,Power[W],Energy[J]", lambda n: (n + 1, 2.5, 0.025), 10), power=power).frame()
    assert (rows.power_w.tolist(), rows.end_ns.max()) == ([2.5] * 10, 10**8)


def test_energy_gives_power_its_unit(load):
    assert (
        watts(load(table("time,power,energy_j", lambda n: (MARCH_14 + n, 2500 + n % 2, 2.5 + n % 2 / 1000))))[
            0
        ]
        == 2.5
    )


def test_the_column_that_others_add_up_to_is_the_power(load):
    assert watts(load(table("time,a_w,b_w,wall_w", lambda n: (n, 1 + n, 20, 21 + n), 3))) == [21, 22, 23]


BENCHMARKS = "benchmark,time_s,energy_j\nfft,10,500\nlu,20,1200\ncg,5,200\n"


@pytest.mark.parametrize(
    "footer",
    ["Total,35,1900\nAverage,11.67,633\n", ",35,1900\n", "Min,5,200\nMax,20,1200\n", "Run by Ann,,\n"],
)
@pytest.mark.parametrize("time", [None, "time_s"])
def test_a_footer_is_no_workload(load, footer, time):
    rows = load(BENCHMARKS + footer, time=time).frame()
    assert dict(zip(rows.workload, rows.power_w, strict=True)) == {"fft": 50, "lu": 60, "cg": 40}


def test_but_a_benchmark_may_be_called_max(load):
    assert len(load(BENCHMARKS + "max,7,70\n").runs) == 4


CONTRADICTORY = table("time,power_w,energy_j", lambda n: (MARCH_14 + n, 50 + n % 3, 150 + n % 4))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONTRADICTORY, r"disagrees with itself.*`power='power_w:W'`"),
        (BENCHMARKS + "Total,45,2400\n", "add up to 1900, and the row of totals says 2400"),
        ("benchmark,time_s,energy_j\ncg,5,200\nfft,12,500\nlu,40,1200\n", "`duration='time_s'`"),
        (table("time,duration_s,joules", lambda n: (MARCH_14 + n, 30, 9)), "`time='none'`"),
    ],
)
def test_what_disagrees_is_refused(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_unless_a_column_is_vouched_for(load):
    loaded = load(CONTRADICTORY, power="power_w:W")
    assert watts(loaded)[:3] == [50, 51, 52]
    assert "disagrees" in " ".join(loaded.file.notes)


@pytest.mark.parametrize(
    ("name", "cell"), [("kernel_time_s", str), ("secs", str), ("duration", "00:00:{:02}".format)]
)
def test_durations_that_rise_are_no_clock_and_their_energy_no_total(load, name, cell):
    text = table(
        f"timestamp,app,{name},energy_j",
        lambda n: (MARCH_14 + 100 * n, f"b{n}", cell(5 + 4 * n), 50 * (5 + 4 * n)),
        12,
    )
    assert watts(load(text)) == [50] * 12


@pytest.mark.parametrize("rest", ["Summe,35,1900\n", "Summe,35,1900\nMittel,11.67,633\n"])
def test_a_row_of_sums_is_known_in_any_language(load, rest):
    assert len(load(BENCHMARKS + rest).runs) == 3


def test_subtotals_are_no_workloads(load):
    assert len(load(BENCHMARKS + "Total,35,1900\nep,4,80\nTotal,4,80\n").runs) == 4


def test_nor_is_a_row_of_sums_a_row_where_none_has_a_name(load):
    assert watts(load("time_s,energy_j\n10,500\n20,1200\n5,200\n35,1900\n")) == [50, 60, 40]


def test_a_last_reading_that_repeats_its_stamp_is_not_lost(load):
    text = table("time,energy_uj", lambda n: (MARCH_14 + min(n, 18) * 2, 10**9 + n * 10**6))
    assert load(text).stored_joules() == pytest.approx(19)


def test_a_range_that_the_table_states(load):
    text = table(
        "time,energy_uj,max_energy_range_uj",
        lambda n: (MARCH_14 + n, 2 * 10**8 * n % 1_777_000_000, 1_777_000_000),
    )
    assert watts(load(text)) == pytest.approx([200] * 19)


def test_a_duration_that_energy_bears_out_makes_counts_amounts(load):
    text = table(
        "app,power_w,energy_j,time_s,cycles",
        lambda n: (f"b{n}", 50, 50 * SECONDS[n], SECONDS[n], 7 * SECONDS[n]),
        6,
    )
    assert load(text).frame().cycles.tolist() == [7] * 6


def test_quartiles_are_a_footer_and_loads_are_not(load):
    assert load("time,watts\n1,50\n2,50\nmean,50\nmin,50\n25%,50\nmax,50\n").stored_joules() == 100
    assert watts(load("load,watts\n0%,10\n25%,20\n50%,30\n75%,40\n")) == [10, 20, 30, 40]


@pytest.mark.parametrize("label", ["benchmark", "name"])
@pytest.mark.parametrize(
    "times",
    [{"fft": [10], "lu": [20]}, {"fft": [10], "lu": [20], "cg": [30]}, {"fft": [10, 11], "lu": [20, 21]}],
)
def test_benchmarks_whose_times_happen_to_rise_are_no_log(load, label, times):
    rows = [f"{name},{seconds},{50 * seconds},1e10\n" for name in times for seconds in times[name]]
    text = f"{label},time_s,energy_j,instructions\n" + "".join(rows)
    with pytest.raises(InputError, match="`duration='time_s'` or `duration='none'`"):
        load(text)
    assert load(text, duration="time_s").frame().power_w.tolist() == pytest.approx([50] * len(rows))
    assert load(text, duration="none", power="energy_j:delta").runs[0].time == "measured"
