import pytest

from collector.errors import InputError

BLOCK = """Time_Of_Day_Seconds\tPackage\tCore\tCPU\tAvg_MHz\tBzy_MHz\tIRQ\tCoreTmp\tPkgWatt\tRAMWatt
{0}.000400\t-\t-\t-\t250\t2500\t100\t50\t70.50\t9.00
{0}.000100\t0\t0\t0\t100\t2000\t10\t50\t30.25\t4.00
{0}.000200\t0\t0\t2\t200\t2000\t20
{0}.000300\t1\t0\t1\t300\t3000\t30\t45\t40.25\t5.00
{0}.000400\t1\t0\t3\t400\t3000\t40
"""
TEXT = "turbostat version 2024.12.03\nRAPL: 9362 sec. Joule Counter Range\n" + "".join(
    BLOCK.format(1_700_000_000 + 2 * n) for n in range(3)
)


@pytest.mark.parametrize(
    "text", [TEXT, TEXT.replace("\t", "   "), TEXT.replace("\t", ","), TEXT.replace(".", ",")]
)
def test_each_package_has_its_own_cpus_and_the_summary_is_not_added(load, text):
    loaded = load(text)
    rows = loaded.frame()[["power_w", "dram_w", "IRQ", "frequency_mhz"]]
    assert rows.drop_duplicates().values.tolist() == [[30.25, 4, 30, 2000], [40.25, 5, 70, 3000]]
    assert loaded.joules() == pytest.approx(70.5 * 6)
    assert (loaded.file.rows, sum(loaded.file.left_out.values())) == (15, 3)
    assert "CoreTmp" not in loaded.features


def test_summaries_alone(load):
    loaded = load("Avg_MHz\tBusy%\tPkgWatt\n10\t1.00\t5.00\n20\t2.00\t7.00\n", duration="1s")
    assert (loaded.frame().power_w.tolist(), loaded.joules()) == ([5, 7], 12)


def test_joules_need_their_interval(load):
    text = "Avg_MHz\tBusy%\tPkg_J\n10\t1.00\t50.00\n"
    with pytest.raises(InputError, match="`duration="):
        load(text)
    assert load("2.000000 sec\n" + text).frame().power_w.tolist() == [25]


def test_a_table_that_borrows_its_names_is_a_table(load):
    assert load("time,PkgWatt,cycles\n1,5,6\n2,5,6\n").runs[0].source == "table"


def per_interval(header, *rows, count=6):
    return "".join(
        "\n".join([header, *rows, ""]).format(n=n, total=100 + n, rest=40 + n) for n in range(count)
    )


def seconds_and_joules(loaded):
    (run,) = loaded.runs
    return (run.span.end_ns - run.span.start_ns) / 1e9, pytest.approx(loaded.joules(level="machine"))


PACKAGES = ("PkgWatt\tRAMWatt", "{total}.00\t10.00", "60.00\t6.00", "{rest}.00\t4.00")
CPUS = ("Busy%\tPkgWatt", "9.00\t{total}.00", "8.00\t60.00", "10.00", "8.00\t{rest}.00", "10.00")
NUMBERED = ("CPU\tSYS%LPI\tPkgWatt", "-\t(neg)\t{total}.00", "0\t(neg)\t60.00", "1\t0.00\t{rest}.00")
SAME_POWER = {
    "packages": per_interval(*PACKAGES),
    "one package": per_interval("PkgWatt", "{total}.00", "{total}.02"),
    "CPUs without numbers": per_interval(*CPUS),
    "package numbers": per_interval("Package\tPkgWatt", "-\t{total}.00", "0\t60.00", "1\t{rest}.00"),
    "cells that are no numbers": per_interval(*NUMBERED),
    "some CPUs": per_interval("Package\tCPU\tPkgWatt", "-\t-\t{total}.00", "1\t8\t60.00", "1\t9"),
    "CPUs without power": per_interval("CPU\tIRQ\tPkgWatt", "-\t9\t{total}.00", "3\t1"),
    "summaries": "PkgWatt\n" + "".join(f"{100 + n}.00\n" for n in range(6)),
    "summaries with headers": "".join(f"PkgWatt\n{n}.00\n{n + 1}.00\n{n + 2}.00\n" for n in (100, 103)),
    "no summaries": per_interval(NUMBERED[0], *NUMBERED[2:]),
    **{
        f"one header, {name}": f"{rows[0]}\n" + per_interval(*rows).replace(f"{rows[0]}\n", "")
        for name, rows in {"packages": PACKAGES, "CPUs": CPUS, "numbered": NUMBERED}.items()
    },
}


@pytest.mark.parametrize("text", SAME_POWER.values(), ids=SAME_POWER)
def test_intervals_are_told_from_the_rows_that_they_sum_up(load, text):
    assert seconds_and_joules(load(text, duration="1s")) == (6, 615)


def test_the_platforms_power_is_in_the_summary_alone(load):
    text = per_interval("CPU\tIRQ\tPkgWatt\tSysWatt", "-\t9\t20.00\t{rest}.00", "0\t4\t20.00", "1\t5")
    assert load(text, duration="1s").frame(level="machine").platform_w.mean() == 42.5
    assert load(text, duration="1s", power="SysWatt").joules() == 255


def test_rows_that_exceed_their_summary(load):
    with pytest.raises(InputError, match="add up to a PkgWatt of 100, and their summary row says 50"):
        load(per_interval(*NUMBERED).replace("\t10", "\t5"))
    loaded = load(per_interval(*NUMBERED).replace("\t43.00", "\t4300.00"), duration="1s")
    assert loaded.frame().power_w.isna().tolist() == [False, False, False, True, False, False]


def test_an_unfinished_interval_is_left_out(load):
    loaded = load(per_interval(*NUMBERED).removesuffix("1\t0.00\t45.00\n"), duration="1s")
    assert seconds_and_joules(loaded) == (5, 510)
    assert loaded.file.left_out["being of an unfinished interval"] == 2


def test_a_duration_must_agree_with_the_stated_one(load):
    with pytest.raises(InputError, match=r"covers 2 ?s"):
        load("2.000000 sec\nPkgWatt\n5.00\n5.00\n", duration="10s")
    assert load("2.000000 sec\nPkgWatt\n5.00\n5.00\n").joules() == 10


@pytest.mark.parametrize("stamp", ["Mar 14 12:00:{:02}", "[2025-03-14 12:00:{:02}]", "17419536{:02}.25"])
def test_stamps_before_the_lines_give_the_interval(load, stamp):
    lines = per_interval(*PACKAGES).splitlines(keepends=True)
    loaded = load("".join(f"{stamp.format(10 + n // 4 * 2)} {line}" for n, line in enumerate(lines)))
    assert seconds_and_joules(loaded) == (12, 1230)
