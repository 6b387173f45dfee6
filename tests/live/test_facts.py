import pytest

from collector.agent import machine
from collector.errors import InputError
from collector.events import plan_events
from collector.facts import Encoding
from collector.live import Host, connect
from collector.live.planning import gather_facts
from tests.rigs.sysfs import processor, write


def test_our_libpfm4_encodes_for_a_processor_that_the_hosts_does_not_know(tmp_path):
    known = "bdw_ep::L2_RQSTS:MISS"
    if not isinstance(machine.libpfm4_codes([known], any_processor=True).get(known), Encoding):
        pytest.skip("needs libpfm4 with its x86 tables")
    processor(tmp_path, "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 79", [0])
    write(tmp_path / "sys/bus/event_source/devices/cpu", {"type": 4})
    host, names = Host(sysroot=str(tmp_path)), [known, "br_inst_exec.taken_conditional:c=1:u"]
    with connect(host) as agent:
        facts = gather_facts(agent, host, [*names, "L2_RQSTS:MUSS"])
    assert [event.code for event in plan_events(facts, names).groups[0].events] == ["r3f24", "r1008188:u"]
    with pytest.raises(InputError, match="libpfm4 says"):
        plan_events(facts, ["L2_RQSTS:MUSS"])
