import shutil
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector import perf_stat
from collector.dataset import info
from collector.errors import InputError
from collector.perf_stat.repeats import RepeatReader

# Each says 18.5 J and 1,234,567 cycles in the first second.
FORMS = {
    "csv": "     1.000000000,18.50,Joules,power/energy-pkg/,1000000000,100.00,,\n"
    "     1.000000000,1234567,,cycles,1000000000,100.00,0.001,GHz\n"
    "     1.000000000,,,,,0.42,stalled cycles per insn\n",
    "csv with decimal commas": "1.0,18,50,Joules,power/energy-pkg/,1000000000,100,00,,\n"
    "1.0,1234567,,cycles,1000000000,100,00,,\n",
    "long separator": "1.000000000 | 18,50 | Joules | power/energy-pkg/ | 1000000000 | 100,00 |  | \n"
    "1.000000000 | 1234567 |  | cycles | 1000000000 | 100,00 |  | \n",
    "through a spreadsheet": "1.000000000,1.850E+01,Joules,power/energy-pkg/,1000000000,100.00,,\n"
    '1.000000000,"1,234,567",,cycles,"1,000,000,000",100.00,,\n',
    "colons": "1.000000000:18.50:Joules:power/energy-pkg/:1000000000:100.00::\n"
    "1.000000000:1234567::cycles:1000000000:100.00::\n",
    "before running times": "1.000000000,18.50,Joules,power/energy-pkg/\n1.000000000,1234567,,cycles\n",
    "per socket": "1.000000000,S0,1,18.50,Joules,power/energy-pkg/,1000000000,100.00,,\n"
    "1.000000000,S0,16,1234567,,cycles,16000000000,100.00,,\n",
    "per cache": "1.000000000;S0-D0-L3-ID0;1;18.50;Joules;power/energy-pkg/;1000000000;100.00;;\n"
    "1.000000000;S0-D0-L3-ID0;8;1234000;;cycles;8000000000;100.00;;\n"
    "1.000000000;S0-D0-L3-ID8;8;567;;cycles;8000000000;100.00;;\n",
    "per core": "S0-C0,1,18.50,Joules,power/energy-pkg/,1000000000,100.00,,\n"
    "S0-C0,2,1234500,,cycles,2000000000,100.00,,\nS0-C1,2,67,,cycles,2000000000,100.00,,\n"
    "S0-C1,0,<not counted>,Joules,power/energy-pkg/,0,100.00,,\n",
    "with duration_time": "3,apples\n18.50,Joules,power/energy-pkg/,0.51%,2000000000,100.00,,\n"
    "1234567,,cycles,1.20%,32000000000,100.00,,\n1000000000,ns,duration_time,0.00%,1000000000,100.00,,\n",
    "human": "12 apples\n\n Performance counter stats for 'system wide':\n\n"
    "             18.50 Joules power/energy-pkg/\n"
    "         1,234,567      cycles          #    0.001 GHz        ( +-  0.20% )  (66.67%)\n\n"
    "       1.000000000 seconds time elapsed\n\n       0.003164000 seconds user\n7 pears\n",
    "human in German": " Performance counter stats for 'system wide':\n\n"
    "             18,50 Joules power/energy-pkg/\n         1.234.567 cycles    #    0,001 GHz  [99,98%]\n\n"
    "       1,000000000 seconds time elapsed\n",
    "human in French, by interval": "#           time CPU                counts unit events\n"
    "working...     1.000000000 CPU0                18,50 Joules power/energy-pkg/\n"
    "     1.000000000 CPU0            1\u202f234\u202f567        cycles\n",
    "json": '{"interval" : 1.000000000, "socket" : "S0", "counters" : 1, "counter-value" : "18,500000", '
    '"unit" : "Joules", "event" : "power/energy-pkg/", "event-runtime" : 1000, "pcnt-running" : 100,00}\n'
    '{"timestamp": 1.0, "socket": "S0", "counter-value": "1234567.000000", "unit": "", "event": "cycles", '
    '"runtime": 1000000000, "pcnt-running": 100.00}\n{"interval" : 1.000000000, "metric-value" : "0.4"}\n',
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form(load, text):
    row = load(text).frame(level="machine").squeeze()
    assert (row.power_w, row.cycles, row.end_ns) == (18.5, pytest.approx(1_234_567, rel=1e-12), 10**9)


def lines(*rows):
    return "".join(f"{time:16.9f},{rest},,\n" for time, rest in rows)


def test_what_was_not_counted_is_missing(load):
    cells = ["5,,cycles,9,100.00", "<not counted>,,cycles,0,100.00", "0,,cycles,0,0.00", "0,,cycles,9,100.00"]
    loaded = load(
        lines(*((n, it) for n, cell in enumerate(cells, 1) for it in (cell, "<not supported>,,r99,0,100.00")))
    )
    np.testing.assert_array_equal(loaded.frame().cycles, [5, np.nan, np.nan, 0])
    assert loaded.features == ["cycles_per_s"]


@pytest.mark.parametrize("period", [None, "10ms", "300ms", "1s"])
def test_energy_is_conserved_over_uneven_intervals(load, period):
    text = lines(*((t, f"{j},Joules,power/energy-pkg/,9,100.00") for t, j in ((0.01, "0.01"), (1, "99.00"))))
    assert load(text).joules(period=period) == pytest.approx(99.01)


def test_hybrid_multiplexed_and_repeated_events(load):
    loaded = load(
        lines(
            (1, "CPU0,10,,cpu_core/cycles/,5,50.00"),
            (1, "CPU1,20,,cpu_core/cycles/,9,100.00"),
            (1, "CPU2,7,,cpu_atom/event=0x3c,umask=0/u,9,100.00"),
            (1, "CPU0,11,,cpu_core/cycles/,5,50.00"),
        )
    )
    row = loaded.frame(level="machine").squeeze()
    assert (row["cpu_core/cycles/"], row["cpu_core/cycles/#2"]) == (30, 11)
    assert row["cpu_atom/event=0x3c,umask=0/u"] == 7


def test_multiplexed_counts_are_stored_unscaled(load):
    def interval(time, cycles, percent):
        return (time, f"{cycles},,cycles,9,{percent}"), (time, "7,,page-faults,9,100.00")

    loaded = load(lines(*interval(1, 400, "25.00"), *interval(2, 800, "75.00"), *interval(3, 0, "0.00")))
    stored = pq.read_table(loaded.dataset.counters_file(loaded.runs[0].run_id, "perf-stat")).to_pydict()
    assert stored["cycles"] == pytest.approx([100, 600, None])
    assert (stored["enabled_ns"], stored["running_ns"]) == ([10**9] * 3, [250_000_000, 750_000_000, 0])
    np.testing.assert_allclose(loaded.frame()[["cycles", "page-faults"]], [[400, 7], [800, 7], [np.nan, 7]])
    assert "multiplexing" in [concern.kind for concern in info(loaded.dataset).concerns]


def test_sockets_are_paired_with_their_own_cores_or_not_at_all(load):
    def text(first, second):
        events = ("{0},Joules,power/energy-pkg/", "{0}00,,cycles", "1,Joules,power/energy-ram/")
        return lines(
            *((1, f"{at},{it.format(n)},9,100.00") for it in events for at, n in ((first, 3), (second, 4)))
        )

    by_core = load(text("S0-D0-C0,1", "S1-D0-C0,1")).frame()
    assert by_core[["power_w", "cycles"]].values.tolist() == [[3, 300], [4, 400]]
    assert load(text("CPU0", "CPU8")).frame()[["power_w", "cycles", "dram_w"]].values.tolist() == [
        [7, 700, 2]
    ]
    assert load(text("CPU0", "CPU8"), power="power/energy-ram/").frame().power_w.tolist() == [2]


def test_energy_without_an_elapsed_time_is_refused(load):
    text = "18.50,Joules,power/energy-pkg/,2000000000,100.00,,\n"
    with pytest.raises(InputError, match="`duration="):
        load(text)
    assert load(text, duration="2s").frame().power_w.tolist() == [9.25]


def test_appended_invocations_become_runs(load):
    heading = "# started on Fri Mar 14 15:0{}:00 2025\n\n"
    loaded = load("".join(heading.format(n) + lines((1, f"{n},,cycles,9,100.00")) for n in (1, 2)))
    assert sorted(run.started.minute for run in loaded.runs) == [1, 2]


def test_a_damaged_count_is_counted(load):
    loaded = load(lines((1, "5,,cycles,9,100.00"), (2, "5x,,cycles,9,100.00"), (3, "5,,cycles,9,100.00")))
    assert (loaded.file.rows, sum(loaded.file.left_out.values())) == (3, 1)


@pytest.mark.parametrize(
    "text",
    [
        "time,power,workload\n0.500000000,12.5,idle\n1.000000000,13,cycles\n1.500000000,14,cycles\n",
        "id,suite,app,Run(#),CPU(4) MHz,Power(W)\n1,npb,cg,1,2000,3.5\n2,npb,lu,1,2000,3.5\n",
    ],
)
def test_a_table_that_resembles_perf_is_a_table(load, text):
    assert load(text).runs[0].source == "table"


cells = st.tuples(
    st.sampled_from(["<not counted>", "0", "7.25", str(2**52)]), st.sampled_from(["100.00", "7.50", "0.00"])
)


@given(
    intervals=st.lists(st.lists(cells, min_size=4, max_size=4), min_size=3, max_size=9),
    time_format=st.sampled_from(["16.9f", ".3f"]),
    separator=st.sampled_from(",;\t"),
    noise=st.sampled_from(["", "hello, world\n", "{time},CPU0,,,,,0.4,per insn\n"]),
    lines_per_block=st.integers(1, 40),
)
def test_the_fast_reader_and_any_blocks_give_the_counts_printed(
    intervals, time_format, separator, noise, lines_per_block
):
    text = ""
    for n, interval in enumerate(intervals, 8):
        time = format(n, time_format)
        for k, (value, percent) in enumerate(interval):
            text += f"{time},CPU{k % 2 * 10},{value},,{['cycles', 'r1'][k // 2]},99,{percent},,\n"
        text += noise.format(time=time)
    output = text.replace(",", separator).encode()
    dialect = perf_stat.detect(output)
    assert RepeatReader(dialect).read(output) is not None

    each = output.splitlines(keepends=True)
    blocks = [b"".join(each[n : n + lines_per_block]) for n in range(0, len(each), lines_per_block)]
    expected = [
        [np.nan if "<" in value or share == "0.00" else float(value) for value, share in it]
        for it in intervals
    ]
    for least_lines in (1, 10):
        recordings = list(perf_stat.read(blocks, dialect, least_lines=least_lines))
        found = np.vstack([np.hstack([event.values for event in it.events]) for it in recordings])
        np.testing.assert_array_equal(found, expected)
        assert [end // 10**9 for it in recordings for end in it.edges_ns[1:]] == list(
            range(8, 8 + len(intervals))
        )


def test_the_fast_reader_notices_a_change_of_event():
    rows = [(n, f"{n},,{'r1' if n == 7 else 'r2'},9,100.00") for n in range(1, 9)]
    (recording,) = perf_stat.parse(lines(*rows).encode())
    assert {event.name: np.nansum(event.values) for event in recording.events} == {"r1": 7, "r2": 29}


@pytest.mark.parametrize("interval", [[], ["-I", "20"]], ids=["total", "interval"])
@pytest.mark.parametrize("style", [[], ["-x,"], ["-x", ";"], ["-x", " "], ["-j"]], ids=str)
def test_the_installed_perf(load, style, interval):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    script = "echo 12 apples >&2; sleep 0.07"
    command = ["perf", "stat", *style, *interval, "-e", "task-clock,page-faults", "--", "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        pytest.skip("this perf lacks the option, or may not count here")
    loaded = load(done.stderr)
    assert [name.removesuffix(":u") for name in loaded.runs[0].counters["perf-stat"].columns] == [
        "task-clock",
        "page-faults",
    ]
    assert loaded.file.rows == done.stderr.count(b"task-clock") + done.stderr.count(b"page-faults")
    assert loaded.frame().filter(like="page-faults").sum().item() > 10


def summary(*counts):
    body = "".join(f"{line}\n" for line in counts)
    return f"\n Performance counter stats for 'system wide':\n\n{body}\n  10.000000000 seconds time elapsed\n"


@pytest.mark.parametrize("place", ["S0      ", "S0-D0-C1", "N0"])
@pytest.mark.parametrize(
    "count", ["13,800,000,000,000", "13\u202f800\u202f000\u202f000\u202f000", "13800000000000"]
)
def test_a_count_that_fills_its_column(load, place, count):
    assert load(summary(f"{place} 32 {count}        cycles")).frame().cycles.tolist() == [13_800_000_000_000]


BROKEN_UNITS = {
    "human": summary("    500.00 Joules\n power/energy-pkg/", "     50.00 Joules\n power/energy-ram/"),
    "csv": lines(
        (10, "500.00,Joules\n,power/energy-pkg/,9,100.00"), (10, "50.00,Joules\n,power/energy-ram/,9,100.00")
    ),
    "json": "".join(
        f'{{"interval": 10.0, "counter-value": "{n}", "unit" : "Joules\n", "event" : "power/energy-{it}/"}}\n'
        for n, it in ((500, "pkg"), (50, "ram"))
    ),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("text", BROKEN_UNITS.values(), ids=BROKEN_UNITS)
def test_a_unit_that_ends_its_line(load, text, ending):
    assert load(text.replace("\n", ending)).frame()[["power_w", "dram_w"]].values.tolist() == [[50, 5]]


@pytest.mark.parametrize(
    "line",
    [
        "     1.000000000          1,23{0}      cas_count [uncore_imc_{0}]      (50.00%)\n",
        "     1.000000000,123{0},,cas_count [uncore_imc_{0}],9,100.00,,\n",
        "     1.000000000           1,23{0}.00 MiB  cas_count [uncore_imc_{0}]   # 1.2 MB/s\n",
    ],
)
def test_events_of_each_pmu(load, line):
    row = load(line.format(0) + line.format(1)).frame().squeeze()
    assert [row["cas_count [uncore_imc_0]"], row["cas_count [uncore_imc_1]"]] == pytest.approx([1230, 1231])


def energy(*times, running=2 * 10**9):
    return lines(*((time, f"32.00,Joules,power/energy-pkg/,{running},100.00") for time in times))


@pytest.mark.parametrize(
    ("stamp", "start"),
    [
        ("174195360{}.25", 0.25),
        ("[2025-03-14 12:00:0{}]", 0),
        ("Mar 14 12:00:0{}", None),
        ("00:00:0{}", None),
    ],
)
def test_lines_that_another_program_stamped(load, stamp, start):
    loaded = load("".join(f"{stamp.format(n)} {energy(n)}" for n in (1, 2, 3)))
    started = loaded.runs[0].started
    assert (loaded.frame().power_w.tolist(), started and started.timestamp() - 1741953600) == (
        [32] * 3,
        start,
    )
    total = "".join(f"{stamp.format(9)} {line}\n" for line in BROKEN_UNITS["human"].splitlines())
    assert load(total).frame().power_w.tolist() == [50]


@pytest.mark.parametrize("separator", [",", " | "], ids=["fast reader", "pattern"])
def test_running_times_show_where_intervals_are_missing(load, separator):
    loaded = load(energy(500, 501, 502, 503, 510, 511).replace(",", separator))
    assert loaded.frame().power_w.dropna().tolist() == [32] * 6
    stalled = energy(1, 2, 3, 4) + energy(7, running=6 * 10**9) + energy(8)
    assert load(stalled.replace(",", separator)).frame().power_w.tolist() == pytest.approx(
        [32, 32, 32, 32, 32 / 3, 32]
    )
    with pytest.raises(InputError, match="only 20% of each interval"):
        load(energy(10, 20, 30, 40).replace(",", separator))


def test_a_trimmed_log_without_running_times(load):
    text = "".join(f"{n:16.9f}              32.00 Joules power/energy-pkg/\n" for n in range(500, 504))
    assert load(text).frame().power_w.tolist() == [32] * 4


def test_a_duration_must_fit_the_running_times(load):
    text = "120.00,Joules,power/energy-pkg/,20003876230,100.00,,\n"
    assert load(text, duration="10s").frame().power_w.tolist() == [12]
    with pytest.raises(InputError, match="cannot have lasted"):
        load(text, duration="60s")


def test_a_clock_event_tells_the_elapsed_time(load):
    text = "120.00,Joules,power/energy-pkg/,20000000000,100.00,,\n"
    text += "320000.00,msec,cpu-clock,320000000000,100.00,32.000,CPUs utilized\n"
    assert load(text).frame().power_w.tolist() == [12]


@pytest.mark.parametrize("events", ["Ec Ec E", "cE ciE cE", "cicE cicE"])
def test_no_invocations_energy_is_lost_among_the_others(load, events):
    spelt = {"E": "{}.5,Joules,power/energy-pkg/", "c": "{},,cycles", "i": "{},,instructions"}
    groups = events.split()
    text = "".join(f"{spelt[it].format(n)},9,100.00,,\n" for n, group in enumerate(groups) for it in group)
    loaded = load("$ perf stat -a -e a,b,c,d,e,f -x, true\n" + text, duration="1s")
    assert sorted(loaded.frame().power_w) == [n + 0.5 for n in range(len(groups))]
