"""Several series in one table."""

import pytest

from collector.errors import InputError
from tests.importers.spelling import MARCH_14
from tests.importers.test_table import table


def two_gpus(header="timestamp, index, power.draw [W], utilization.gpu [%]", late=3):
    def row(n):
        stamp = f"2025/03/14 15:00:{n // 2 + 1:02}.{late * (n % 2):03}"
        return stamp, f" {n % 2}", f" {(250, 50)[n % 2]}.00 W", f" {(99, 0)[n % 2]} %"

    return table(header, row)


@pytest.mark.parametrize("late", [0, 3, 500])
@pytest.mark.parametrize("power", [None, "power.draw"])
def test_each_gpu_is_a_series_and_they_add_up(load, late, power):
    loaded = load(two_gpus(late=late), power=power)
    assert loaded.runs[0].sensors["table"].summary.series == {"gpu:total": [0, 1]}
    assert loaded.frame().power_w.tolist() == [300] * 10
    assert loaded.features == ["gpu0 utilization.gpu [%]", "gpu1 utilization.gpu [%]"]


def test_one_of_them_can_be_chosen(load):
    assert set(load(two_gpus(), power="gpu1 power.draw").frame().power_w) == {50}


def test_as_a_meter_they_are_added_up(load, save):
    counters = table("time,cycles", lambda n: (MARCH_14 + n + 1, n % 3), 10)
    assert load(counters, meter=save(two_gpus(), "gpus.csv")).stored_joules() == 3000


def test_a_device_that_misses_a_reading_leaves_the_sum_missing(load):
    lines = two_gpus().splitlines()
    rows = load("\n".join(lines[:8] + lines[9:])).frame()
    assert rows.power_w.dropna().tolist() == [300] * 9


def test_a_column_of_another_name_must_be_declared(load):
    text = two_gpus("timestamp,slot_id,watts,load %")
    with pytest.raises(InputError, match="`device='slot_id'`"):
        load(text)
    assert set(load(text, device="slot_id").frame().power_w) == {300}


def test_devices_that_no_column_tells_apart_are_refused(load):
    text = table("time,watts", lambda n: (MARCH_14 + n // 2 + n % 2 * 0.003, (250, 50)[n % 2]))
    with pytest.raises(InputError, match="2 at a time"):
        load(text)
    assert load(text, device="none").file.rows == 20


@pytest.mark.parametrize(("column", "cell"), [("gpu", lambda n: n * n % 7), ("name", lambda n: "xyz"[n % 3])])
def test_a_load_or_a_label_is_no_series(load, column, cell):
    assert load(table(f"time,{column},watts", lambda n: (MARCH_14 + n, cell(n), 9))).stored_joules() == 180


def by_name(key, readings):
    names = list(readings)
    return table(
        f"time,{key},watts",
        lambda n: (MARCH_14 + n // len(names), (it := names[n % len(names)]), readings[it]),
        6 * len(names),
    )


def test_domains_may_contain_each_other_so_one_is_chosen(load):
    text = by_name("domain", {"package-0": 40, "core": 30, "package-1": 45})
    with pytest.raises(InputError, match=r"`power='package-\* watts'`"):
        load(text)
    assert set(load(text, power="core watts").frame().power_w) == {30}
    assert set(load(text, power="package-*").frame(level="machine").power_w) == {85}


def test_a_total_among_devices_is_not_added_to_them(load):
    assert set(load(by_name("device", {"psu1": 40, "psu2": 45, "total": 85})).frame().power_w) == {85}


def test_names_of_nodes_are_hosts(load):
    rows = load(by_name("name", {"node01": 40, "node02": 45})).frame()
    assert rows.groupby("host").power_w.mean().to_dict() == {"node01": 40, "node02": 45}


def test_a_long_table_with_hosts_and_units(load):
    def row(n):
        time, host, metric = n // 4, n // 2 % 2, n % 2
        return (
            MARCH_14 + time,
            "pq"[host],
            *[("draw", 1500 + 1000 * host, "mW"), ("cycles", 7 + host, "")][metric],
        )

    rows = load(table("time,host,metric,value,unit", row, 24)).frame()
    assert rows.groupby(rows.host.astype(str))[["power_w", "cycles"]].sum().values.tolist() == [
        [9, 42],
        [15, 48],
    ]


def test_a_series_of_another_rhythm_is_not_put_in_the_powers_rows(load):
    text = table("time,metric,value", lambda n: (MARCH_14 + n, "watts", 9))
    loaded = load(text + "".join(f"{MARCH_14 + n},cycles,500\n" for n in range(0, 20, 5)))
    assert (loaded.stored_joules(), sum(loaded.file.left_out.values())) == (180, 4)
    assert not loaded.runs[0].counters


def test_numbered_gpus_in_columns_add_up(load):
    assert set(load(table("time,gpu0_w,gpu1_w", lambda n: (n, 250, 50))).frame().power_w) == {300}


@pytest.mark.parametrize("others", [0, "", None])
@pytest.mark.parametrize("has_sockets", [False, True])
def test_package_power_on_one_cpu_of_each_socket_or_on_all(load, others, has_sockets):
    def row(n):
        cpu = n % 4
        return 1 + n // 4, cpu, cpu // 2, 5, (60, 45)[cpu // 2] if others is None or cpu % 2 == 0 else others

    loaded = load(table(f"time,cpu,{'socket' if has_sockets else 'run'},instructions,Power PKG [W]", row))
    assert loaded.frame(level="machine")[["instructions", "power_w"]].values.tolist() == [[20, 105]] * 5
    if has_sockets:
        assert loaded.frame().groupby("index").power_w.mean().tolist() == [60, 45]


def test_so_are_meters_with_names_of_their_own(load):
    assert {run.host for run in load(by_name("meter", {"alpha": 40, "beta": 45})).runs} == {"alpha", "beta"}


def test_and_a_column_for_each_node(load):
    rows = load(table("Time,node01 power,node02 power", lambda n: (MARCH_14 + n, "950 W", "1100 W"))).frame()
    assert rows.groupby("host").power_w.mean().to_dict() == {"node01": 950, "node02": 1100}


def test_cpus_numbered_with_a_point_and_a_reading_that_is_lost(load):
    text = table("time,cpu,pkg_w", lambda n: (1 + n // 4, float(n % 4), 0 if n % 4 else "" if n == 8 else 60))
    loaded = load(text)
    assert (loaded.stored_joules(), loaded.frame().power_w.dropna().tolist()) == (240, [60] * 4)


def test_busy_cpus_that_draw_nothing_show_that_the_power_is_the_packages(load):
    loaded = load(
        table("time,cpu,instructions,power_w", lambda n: (1 + n // 4, n % 4, 5, 0 if n % 4 else 60))
    )
    assert loaded.runs[0].sensors["table"].summary.series == {"package:total": [0]}
    assert loaded.stored_joules() == 300
