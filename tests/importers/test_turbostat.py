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
