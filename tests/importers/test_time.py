from datetime import UTC, datetime
from time import tzset
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.importers.cells.dates import NO_TIME, parse_stamps, to_datetime
from collector.importers.ledger import Ledger
from collector.importers.timing.timeline import lay_out

MOMENT = datetime(2025, 3, 14, 15, 9, 26, tzinfo=UTC)


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-14 15:09:26",
        "2025-03-14T16:09:26+01:00",
        "2025-03-14 10:09:26 -0500",
        "2025/03/14 15:09:26,000",
        "14/03/2025 15:09:26",
        "3/14/25 3:09:26 PM",
        "14.03.2025 15:09:26",
        "14-Mar-2025 15:09:26 UTC",
        "Fri Mar 14 15:09:26 2025",
        "Fri Mar 14 16:09:26 CET 2025",
        "Fri Mar 14 08:09:26 AM PDT 2025",
        "March 14, 2025 3:09:26 pm",
        "20250314T150926Z",
        20250314150926,
        1741964966,
        1741964966000.0,
        1741964966000000000,
    ],
)
def test_date_spellings(cell):
    stamps = parse_stamps(pa.array([cell]), "time", None, "UTC")
    assert stamps.dated
    assert to_datetime(int(stamps.ns[0])) == MOMENT


@pytest.mark.parametrize(
    ("time", "hour"), [("12:30 AM", 0), ("1:30 AM", 1), ("11:30 am", 11), ("12:30 PM", 12), ("1:30 pm", 13)]
)
def test_twelve_o_clock_begins_its_half_of_the_day(time, hour):
    stamps = parse_stamps(pa.array([f"3/14/2025 {time}"]), "time", None, "UTC")
    assert to_datetime(int(stamps.ns[0])) == datetime(2025, 3, 14, hour, 30, tzinfo=UTC)


def test_a_date_without_a_zone_is_in_the_one_given():
    stamps = parse_stamps(pa.array(["2025-03-14 16:09:26"]), "time", None, "Europe/Madrid")
    assert to_datetime(int(stamps.ns[0])) == MOMENT


def test_day_and_month_are_never_guessed():
    one_day = parse_stamps(pa.array(["01/02/2025 10:00:00", "01/02/2025 10:00:02"]), "time", None, "UTC")
    assert (one_day.dated, one_day.ns.tolist()) == (False, [0, 2 * 10**9])
    two_days = pa.array(["01/02/2025 23:59:59", "02/02/2025 00:00:01"])
    with pytest.raises(InputError, match=r"ambiguous.*`dates='dmy'`"):
        parse_stamps(two_days, "time", None, "UTC")
    assert np.diff(parse_stamps(two_days, "time", "dmy", "UTC").ns) == 2 * 10**9


def test_times_of_day_run_past_midnight():
    stamps = parse_stamps(pa.array(["23:59:59.5", "00:00:00.5"]), "time", None, None)
    assert np.diff(stamps.ns) == 10**9


def lengths(stamps):
    line = lay_out(np.array(stamps), 1, Ledger(), totals=False)
    return (line.end_ns - line.start_ns).tolist(), len(set(line.stretch))


def test_a_pause_is_a_gap_and_not_a_long_row():
    assert lengths([10, 20, 30, 40, 500, 510, 520]) == ([10] * 7, 1)


def test_recordings_that_overlap_are_kept_apart():
    assert lengths([10, 20, 30, 40, 10, 20, 30]) == ([10] * 7, 2)
    assert lengths([10, 20, 20, 30, 40, 50]) == ([10] * 6, 2)


def test_rows_out_of_order_are_sorted():
    assert lengths([40, 30, 20, 10]) == ([10] * 4, 1)
    assert lengths([10, 20, 40, 30, 50, 60, 70, 80]) == ([10] * 8, 1)


def test_rows_faster_than_their_stamps_are_spread():
    assert lengths([second * 10**9 for second in (7, 8, 8, 9, 9, 10, 10)]) == ([10**9 // 2] * 7, 1)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=40), st.sampled_from([7, 10**9]))
def test_every_row_gets_an_interval_that_overlaps_no_other_in_its_stretch(ticks, tick):
    line = lay_out(np.array(ticks) * tick, tick, Ledger(), totals=False)
    assert sorted(line.rows) == list(range(len(ticks)))
    assert (line.end_ns > line.start_ns).all()
    for stretch in set(line.stretch):
        start, end = line.start_ns[line.stretch == stretch], line.end_ns[line.stretch == stretch]
        assert (start[1:] >= end[:-1]).all()


def test_rows_of_a_slower_rhythm_span_their_steps_if_their_energy_does(load):
    steps = [1] * 15 + [10] * 4 + [1] * 15
    rows = "".join(f"{sum(steps[: n + 1])},{(50 + n % 2) * step}\n" for n, step in enumerate(steps))
    assert set(load("time,joules\n" + rows).frame().power_w.round()) == {50, 51}


def test_a_footer_with_a_colon_has_no_time_of_day():
    assert parse_stamps(pa.array(["14:30:00", "Summary:"]), "time", None, None).ns[1] == NO_TIME


def test_dates_settles_a_tables_day_and_month(load):
    text = "time,watts\n01/02/2025 23:59:59,5\n02/02/2025 00:00:01,5\n"
    assert load(text, dates="dmy").runs[0].started.isoformat() == "2025-02-01T23:59:57+00:00"


AUTUMN, SPRING = 1_761_440_400, 1_743_296_400  # when the clocks changed in Madrid in 2025


def in_madrid(unix_times, form="%Y-%m-%d %H:%M:%S"):
    cells = [f"{datetime.fromtimestamp(it, ZoneInfo('Europe/Madrid')):{form}}" for it in unix_times]
    return (parse_stamps(pa.array(cells), "time", None, "Europe/Madrid").ns // 10**9).tolist()


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"])
@pytest.mark.parametrize(
    "seconds",
    [
        range(-7200, 7200, 60),
        range(7200, -7200, -60),
        range(-7200, 7201, 3600),
        range(-600, 600, 10),
        range(-4000, -100, 60),
        range(100, 4000, 60),
        [*range(-4200, 4200, 600), *range(-4200, 4200, 600)],
        [it + jitter for it in range(-4190, 4200, 60) for jitter in (2, 0)],
    ],
    ids=["through", "newest first", "hourly", "within", "ends", "begins", "host after host", "hosts in turn"],
)
@pytest.mark.parametrize("change", [AUTUMN, SPRING])
def test_times_are_placed_across_a_change_of_the_clocks(change, seconds, form):
    times = [change + it for it in seconds]
    assert in_madrid(times, form) == times


def test_also_in_this_machines_own_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Madrid")
        tzset()
        stamps = parse_stamps(
            pa.array([f"2025-10-26 02:{it}" for it in ("59:59", "00:00", "00:01")]), "time", None, None
        )
    tzset()
    assert (stamps.ns // 10**9).tolist() == [AUTUMN - 1, AUTUMN, AUTUMN + 1]


@pytest.mark.parametrize("seconds", [range(-600, -100, 10), [*range(-4200, 0, 60), *range(3600, 4200, 60)]])
def test_a_repeated_hour_that_order_does_not_place_is_refused(seconds):
    with pytest.raises(InputError, match="came twice in Europe/Madrid"):
        in_madrid([AUTUMN + it for it in seconds])


def test_a_time_that_the_clocks_skipped_is_refused():
    with pytest.raises(InputError, match=r"02:30:00 does not exist.*`timezone="):
        parse_stamps(pa.array(["2025-03-30 02:30:00"]), "time", None, "Europe/Madrid")
