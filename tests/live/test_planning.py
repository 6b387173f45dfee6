"""What the agent is asked to open on machines that are not here, and with rights that this user has not."""

import pytest

from collector.agent.channel import BEGIN, END, PERF_TEXT
from collector.agent.counters import Access
from collector.errors import InputError, WattrigError
from collector.live import Host, Settings
from collector.live.agent import Frame
from collector.live.decoding import Decoder, FrameLayout
from collector.live.perf_text import PerfText, rapl_through_perf
from collector.live.planning import choose_mode, plan_counters
from tests.events.machines import broadwell, hybrid

MS = 1_000_000
ALL = Access(cpus=True, kernel=True, processes=True)
NOTHING = Access(cpus=False, kernel=False, processes=False)


def planned(facts, mode="cpus", period_ns=100_000, access=ALL, **settings):
    return plan_counters(facts, access, mode, Settings(**settings), period_ns)


def test_uncore_boxes_are_polled_and_summed_for_each_socket():
    plan = planned(broadwell(), events=["cycles", "uncore_imc/cas_count_read/"], cpus="2")
    core, uncore = plan.streams
    assert (core.scope, core.indexes, core.sampled) == ("cpu", [2], True)
    assert (uncore.scope, uncore.indexes, uncore.sampled) == ("socket", [0, 1], False)
    assert uncore.stream.period_ns == MS
    opened = [[(g.cpu, g.events[0][1].type) for g in s.groups] for s in plan.series[1:]]
    assert opened == [[(0, 20), (0, 21)], [(1, 20), (1, 21)]]


def test_groups_that_take_turns_are_read_over_whole_windows():
    plan = planned(broadwell(), events=[f"r{code:x}" for code in range(0x101, 0x10A)])
    assert len(plan.streams) > 1
    for each in plan.streams:
        assert (each.sampled, each.timed) == (False, True)
        assert each.stream.period_ns == each.stream.resolution_ns == plan.events.window_ns > 40 * MS


def test_each_kind_of_hybrid_core_gets_its_own_event():
    plan = planned(hybrid(), events=["instructions"])
    assert plan.streams[0].indexes == [0, 1, 2, 3]
    attrs = [series.groups[0].events[0][1] for series in plan.series]
    assert attrs[0] == attrs[1] != attrs[2] == attrs[3]
    (followed,) = planned(hybrid(), "pid", events=["instructions"], pid=1).series
    assert {str(group.events[0][1]) for group in followed.groups} == set(map(str, attrs))


def test_a_process_on_the_other_kind_of_core_is_not_scaled_as_if_multiplexed():
    def is_scaled(*events):
        return planned(hybrid(), "command", events=events).streams[0].timed

    assert is_scaled("instructions")
    assert not is_scaled("cpu_atom/event=0xc0/")
    with pytest.raises(InputError, match="run_per_group"):
        is_scaled(*(f"cpu_atom/event={code}/" for code in range(1, 9)))


@pytest.mark.parametrize(("limit_hz", "sampled"), [(100_000, True), (1000, False)])
def test_the_default_rate_is_polled_where_the_kernel_would_throttle_it(limit_hz, sampled):
    (stream,) = planned(broadwell(max_sample_rate=limit_hz), period_ns=10 * MS).streams
    assert (stream.sampled, stream.scope, stream.stream.period_ns) == (sampled, "cpu", 10 * MS)


def test_events_that_would_read_zero_in_user_mode_are_left_out():
    plan = planned(
        broadwell(), "command", access=ALL._replace(kernel=False), events=["cycles", "cs", "msr/tsc/"]
    )
    columns = plan.streams[0].stream.columns
    assert {name: column.event for name, column in columns.items()} == {"cycles": "r3c:u"}
    assert plan.series[0].groups[0].events[0][1].exclude_kernel


@pytest.mark.parametrize(
    ("paranoid", "privileged", "fix"),
    [(3, False, "perf_event_paranoid=0"), (2, False, "--cap-add SYS_ADMIN"), (None, True, "events='none'")],
)
def test_where_nothing_can_be_counted_the_fix_is_given(paranoid, privileged, fix):
    facts = broadwell(paranoid=paranoid, privileged=privileged)
    with pytest.raises(WattrigError, match=fix):
        choose_mode(Host(), facts, NOTHING, Settings(), has_command=True)


def test_perf_serves_where_only_it_has_the_rights():
    assert (
        choose_mode(Host(), broadwell(), NOTHING._replace(through_perf=True), Settings(), has_command=False)
        == "perf"
    )


def perf_lines(seconds, cycles, joules):
    lines = [f"CPU{cpu};{count};;cycles;1000;100.00;;" for cpu, count in enumerate(cycles)]
    lines += [
        f"CPU{cpu};{round(each * 2**32)};;power/event=0x02/;1000;100.00;;" for cpu, each in enumerate(joules)
    ]
    return "".join(f"     {seconds:.9f};{line}\n" for line in lines).encode()


def test_perf_text_becomes_counts_and_energy_that_end_with_the_run():
    facts = broadwell()
    plan = planned(facts, "perf", 10 * MS, events=["cycles"], cpus="0-1")
    rapl = rapl_through_perf(facts, 10 * MS)
    layout = FrameLayout(streams=plan.streams, meters=[rapl])
    frames = [
        Frame(BEGIN, 5 * MS, b""),
        Frame(PERF_TEXT, 0, perf_lines(0.01, [100, "<not counted>"], [18.5, 2])),
        Frame(END, 24 * MS, b""),
        Frame(
            PERF_TEXT,
            0,
            perf_lines(0.02, [10, 20], [1, 1]) + perf_lines(0.021, [1, 2], [0.25] * 2),
        ),
    ]
    decoder = Decoder(layout, 5 * MS)
    for frame in PerfText(facts, plan.events, layout, rapl).translate(iter(frames)):
        decoder.add(frame)
    counts, power = decoder.finish()
    assert list(counts.end) == [10 * MS, 19 * MS] * 2
    assert list(counts.missing) == [False, False, True, False]
    assert list(counts.values["cycles"][~counts.missing]) == [100, 11, 22]
    assert (list(power.index), list(power.values["energy_j"])) == ([0, 0, 1, 1], [18.5, 1.25, 2, 1.25])


def test_the_perf_back_end_refuses_what_it_cannot_place():
    plan = planned(hybrid(), "perf", events=["instructions"])
    with pytest.raises(InputError, match="hybrid"):
        PerfText(hybrid(), plan.events, FrameLayout(streams=plan.streams, meters=[]), None)
