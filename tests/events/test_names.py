import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.events import plan_events, type_facts
from collector.events.resolve import split_names
from collector.facts import Encoding
from tests.events.machines import broadwell, columns, machine, pmu, virtual


def only_event(facts, name):
    ((event,),) = (group.events for group in plan_events(facts, [name]).groups)
    return event


@pytest.mark.parametrize(
    ("name", "encoding", "code"),
    [
        ("uops_issued.any", Encoding(4, 0x10E), "r10e"),
        ("UOPS_ISSUED:ANY", Encoding(4, 0x10E), "r10e"),
        ("bdw_ep::FP_ARITH:SCALAR:PACKED", Encoding(4, 0x3FC7), "r3fc7"),
        ("INST_RETIRED.ANY", Encoding(4, 0xC0), "rc0"),
        ("r412e", Encoding(4, 0x412E), "r412e"),
        ("0x412E", Encoding(4, 0x412E), "r412e"),
        ("r412e:k", Encoding(4, 0x412E, exclude_user=True), "r412e:k"),
        ("cpu/event=0xa3,umask=4,cmask=4,edge/u", Encoding(4, 0x40404A3, exclude_kernel=True), "r40404a3:u"),
        ("cpu/r1b7,offcore_rsp=0x10001/", Encoding(4, 0x1B7, 0x10001), "cpu/config=0x1b7,config1=0x10001/"),
        ("mem-stores", Encoding(4, 0x82D0), "r82d0"),
        ("branch-misses", Encoding(0, 5), "branch-misses"),
        ("LLC-store-misses", Encoding(3, 0x10102), "LLC-store-misses"),
        ("Page_Faults", Encoding(1, 2), "page-faults"),
        ("msr/aperf/", Encoding(9, 1), "msr/config=0x1/"),
        ("cbox/event=0x34,umask=0x11,filter_state=1/", Encoding(23, 0x1134, 1 << 17), None),
    ],
)
def test_spellings(name, encoding, code):
    event = only_event(broadwell(), name)
    assert (event.name, *event.encodings.values()) == (name, encoding)
    assert event.code == (code or "uncore_cbox_0/config=0x1134,config1=0x20000/")
    assert only_event(broadwell(), event.code).encodings == event.encodings


def test_a_term_spread_over_two_bit_ranges():
    zen = machine("AuthenticAMD-25-11", {"cpu": pmu(4, format_={"event": "config:0-7,32-35"})})
    assert only_event(zen, "cpu/event=0x1a0/").code == "r1000000a0"


def test_a_list_split_at_every_comma_is_mended_and_a_label_names_the_column():
    pieces = ["cycles", " cpu/event=0xc4", "name=jumps/", "", "cs", "cycles"]
    assert columns(plan_events(broadwell(), pieces)) == ["cycles", "jumps", "cs"]


def test_the_measured_machines_libpfm4_is_believed():
    arm = machine("Arm-0x41-0xd0c", {"armv8_pmuv3_0": pmu(8, cpus=range(4))})
    arm.libpfm4["LD_SPEC"] = Encoding(4, 0x70)
    assert only_event(arm, "LD_SPEC").encodings == {"armv8_pmuv3_0": Encoding(8, 0x70)}


@pytest.mark.parametrize(
    ("facts", "name", "message"),
    [
        (broadwell(), "instrutcions", "Did you mean 'instructions'"),
        (type_facts("power8"), "PM_BM_MPRED_CMPL", "Did you mean 'pm_br_mpred_cmpl'"),
        (broadwell(), "cpu/evnt=1/", "Did you mean 'event'"),
        (broadwell(), "cpu/event=0x100/", "at most 8 bits"),
        (broadwell(), "cpu/event=ten/", "give a number"),
        (broadwell(), "gpu/event=1/", "Unknown PMU"),
        (broadwell(), "power/energy-pkg/", "must not be a model's input"),
        (broadwell(), "cpu/event=1,name=start_ns/", "is taken"),
        (broadwell(), "cpu/event=1,name=a/,cpu/event=2,name=a/", "is taken"),
        (broadwell(), "r" * 300, "at most 256 characters"),
        (broadwell(), ",".join(f"r{i}" for i in range(600)), "at most 512 events"),
        (virtual(), "cycles", "this machine has none"),
        (virtual(), "seven", "this machine has none"),
        (virtual(), "rc0", "this machine has none"),
        (type_facts("generic"), "FLOPS", "No event is known"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(facts, name, message):
    with pytest.raises(InputError, match=message):
        plan_events(facts, [name])


@given(
    st.text() | st.lists(st.sampled_from([*"/,=:ur1 \0", "cpu", "event", "0x", "name", "msr"])).map("".join)
)
def test_any_text_gives_a_plan_or_a_message(text):
    try:
        assert plan_events(broadwell(), [text]).groups
    except InputError as error:
        assert str(error).endswith((".", "?"))
    assert split_names(split_names(text)) == split_names(text)
