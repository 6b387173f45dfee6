"""The decoder, on records made up to the kernel's format."""

import struct
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.agent.channel import END, HEADER, READINGS, SAMPLES
from collector.dataset import Column, Dataset, Run, Sensor, Stream
from collector.errors import WattrigError
from collector.live.agent import Frame, read_frames
from collector.live.decoding import (
    FrameLayout,
    MeterDecoder,
    MeterLayout,
    SeriesDecoder,
    StreamLayout,
    polled_records,
)
from collector.live.sink import RunSink
from tests.live.helpers import assert_gapless, stored

MS = 1_000_000
NAN = float("nan")
THROTTLE, UNTHROTTLE = (struct.pack("<IHH3q", kind, 0, 32, 0, 0, 0) for kind in (5, 6))


def sample(time_ms, total, clock_ms=None):
    clock_ms = time_ms if clock_ms is None else clock_ms
    return struct.pack("<IHH5q", 9, time_ms % 3, 48, time_ms * MS, 3, clock_ms * MS, total, 7)


def lost(count):
    return struct.pack("<IHH2q", 2, 0, 24, 0, count)


def rows_of(*batches, decoder=None):
    decoder, rows = decoder or SeriesDecoder(layout(sampled=True, period_ms=1), 0, 0), []
    for batch in batches:
        new = decoder.decode(b"".join(batch))
        rows += zip(
            new.start // MS, new.end // MS, np.where(new.missing, None, new.values["cycles"]), strict=True
        )
    return rows


def test_a_throttled_span_is_missing():
    records = [sample(0, 0), THROTTLE, sample(1, 10), UNTHROTTLE, sample(90, 12, 2), sample(91, 22, 3)]
    assert rows_of(records) == [(0, 1, 10), (1, 90, None), (90, 91, 10)]


def test_a_run_that_ends_throttled_has_a_missing_last_row():
    assert rows_of([sample(0, 0), THROTTLE, sample(1, 10)], [sample(50, 10)]) == [(0, 1, 10), (1, 50, None)]


def test_lost_samples_become_one_long_interval():
    decoder = SeriesDecoder(layout(sampled=True, period_ms=1), 0, 0)
    assert rows_of([sample(0, 0), lost(499)], [sample(500, 5000)], decoder=decoder) == [(0, 500, 5000)]
    assert decoder.lost_samples == 499


def test_a_throttle_among_lost_records_is_seen_from_the_groups_clock():
    assert rows_of([sample(0, 0), lost(300), sample(500, 3000, clock_ms=300)]) == [(0, 500, None)]


def test_a_cpu_that_stopped_counting_is_missing():
    assert rows_of([sample(0, 0), sample(9000, 5, clock_ms=10)]) == [(0, 9000, None)]


@pytest.mark.parametrize("data", [bytes(48), sample(0, 0)[:40], struct.pack("<IHH", 3, 0, 800)])
def test_damaged_records_are_refused(data):
    with pytest.raises(WattrigError, match="damaged"):
        rows_of([data])


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 2**40), st.sampled_from([b"", b"", lost(1), UNTHROTTLE]))
    ),
    st.sets(st.integers(0, 60)),
)
def test_rows_tile_time_and_conserve_counts_however_records_arrive(steps, cuts):
    steps = [(0, 0, b""), *steps, (1, 0, b"")]
    times, totals = (list(accumulate(step[i] for step in steps)) for i in (0, 1))
    records = [r for step, t, n in zip(steps, times, totals, strict=True) for r in (step[2], sample(t, n))]
    rows = rows_of(records)
    assert rows == rows_of(*(records[a:b] for a, b in pairwise([0, *sorted(cuts), None])))
    assert [start for start, _, _ in rows] == [0, *(end for _, end, _ in rows[:-1])]
    assert all(start < end for start, end, _ in rows)
    was_throttled = any(step[2] == UNTHROTTLE for step in steps)
    assert any(count is None for *_, count in rows) == was_throttled
    assert was_throttled or sum(count for *_, count in rows) == totals[-1]


def meter(cumulative, period_ms=1000):
    sensor = Sensor(primary=True, period_ns=period_ms * MS)
    return MeterLayout(name="meter", sensor=sensor, channels=[("node", 0)], cumulative=cumulative)


def readings(*pairs):
    return b"".join(struct.pack("<qd", time_ms * MS, value) for time_ms, value in pairs)


@pytest.mark.parametrize(
    ("cumulative", "pairs", "expected"),
    [
        (False, [(300, 50), (1300, 80), (2300, 90)], [(0, 300, 50), (300, 1300, 80), (1300, 2000, 90)]),
        (False, [(-700, 10), (300, 50), (1300, 80)], [(0, 300, 50), (300, 1300, 80), (1300, 2000, 80)]),
        (False, [(100, 50), (900, NAN), (1900, 80)],
         [(0, 100, 50), (100, 900, NAN), (900, 1900, NAN), (1900, 2000, 80)]),
        (False, [(-500, 50)], [(0, 2000, NAN)]),
        (False, [], [(0, 2000, NAN)]),
        (True, [(-1000, 0), (1000, 40), (3000, 100)], [(0, 1000, 20), (1000, 2000, 30)]),
        (True, [(500, 7), (1500, 9)], [(0, 500, NAN), (500, 1500, 2), (1500, 2000, NAN)]),
        (True, [(0, 0), (500, NAN), (900, 5), (2000, 8)], [(0, 500, NAN), (500, 900, NAN), (900, 2000, 3)]),
    ],
)  # fmt: skip
def test_readings_are_cut_to_the_run(cumulative, pairs, expected):
    decoder = MeterDecoder(meter(cumulative), 0)
    spans = [*(decoder.decode(readings(pair), 2000 * MS) for pair in pairs), decoder.remainder(2000 * MS)]
    rows = [
        row
        for (each,) in spans
        for row in zip(
            each.start / MS, each.end / MS, each.values["energy_j" if cumulative else "power_w"], strict=True
        )
    ]
    np.testing.assert_allclose(rows, expected)


def store(folder, stream, meters, frames):
    dataset = Dataset.create(folder)
    with RunSink(dataset, Run(run_id="run"), FrameLayout(streams=[stream], meters=meters), 0) as sink:
        for frame in frames:
            sink.add(frame)
        sink.commit()
    assert_gapless(dataset, "run")
    return dataset


def layout(*, indexes=(0,), sampled, period_ms):
    stream = Stream(columns={"cycles": Column()}, period_ns=period_ms * MS)
    return StreamLayout(
        name="core", stream=stream, scope="cpu", indexes=indexes, sampled=sampled, timed=not sampled
    )


def test_multiplexed_counts_are_stored_unscaled_and_scaled_in_tables(tmp_path):
    totals = np.array([[0, 0, 0], [100 * MS, 25 * MS, 1000], [200 * MS, 25 * MS, 1000]])
    frames = [
        Frame(SAMPLES, 0, polled_records(np.array([0, 100, 200]) * MS, totals)),
        Frame(END, 200 * MS, b""),
    ]
    dataset = store(tmp_path, layout(sampled=False, period_ms=100), [], frames)
    rows = stored(dataset, "run")
    assert list(rows.running_ns) == [25 * MS, 0]
    np.testing.assert_array_equal(rows.cycles, [1000, NAN])
    assert dataset.to_arrow()["cycles"].to_pylist() == [4000, None]


def test_streams_cut_off_unevenly_still_end_together(tmp_path):
    frames = [
        Frame(SAMPLES, 0, sample(0, 0) + sample(10, 5) + sample(20, 9)),
        Frame(SAMPLES, 1, sample(0, 0) + sample(10, 3)),
        Frame(READINGS, 0, readings((0, 0), (10, 1), (30, 2))),
    ]
    dataset = store(tmp_path, layout(indexes=(0, 4), sampled=True, period_ms=10), [meter(True, 10)], frames)
    assert stored(dataset, "run").groupby("index").cycles.sum().to_dict() == {0: 9, 4: 3}
    assert dataset.run("run").span.end_ns == 30 * MS


@given(
    st.lists(st.builds(Frame, st.integers(1, END), st.integers(-5, 2**62), st.binary())), st.integers(1, 40)
)
def test_frames_survive_any_cutting(frames, size):
    data = b"".join(HEADER.pack(kind, tag, len(payload)) + payload for kind, tag, payload in frames)
    assert list(read_frames(data[i : i + size] for i in range(0, len(data), size))) == frames
