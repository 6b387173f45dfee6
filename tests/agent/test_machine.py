import os

import pytest

from collector.agent.channel import pack, unpack
from collector.agent.machine import facts, identify
from collector.events import plan_events
from tests.rigs.sysfs import CPUS, processor, write


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        (
            "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 79\nmodel name\t: Xeon E5-2698 v4",
            ("GenuineIntel-6-4F", "Xeon E5-2698 v4"),
        ),
        ("processor\t: 0\ncpu\t\t: POWER8E (raw), altivec supported\nmodel\t\t: 8335-GCA", ("POWER8E",) * 2),
        ("CPU implementer\t: 0x43\nCPU variant\t: 0x1\nCPU part\t: 0x0a1", ("Arm-0x43-0x0a1",) * 2),
        ("", ("unknown", "unknown")),
    ],
)
def test_processors(tmp_path, cpuinfo, expected):
    write(tmp_path, {"proc/cpuinfo": cpuinfo})
    assert identify(str(tmp_path)) == expected


def test_a_power8_tree_with_cpus_offline_gives_a_plan(tmp_path):
    processor(tmp_path, "cpu : POWER8 (raw)", [0] * 8 + [8] * 8)
    write(tmp_path / CPUS, {"online": "0-1,8-9", "cpu9/topology/thread_siblings_list": "8-9"})
    write(tmp_path / "sys/bus/event_source/devices/cpu", {"type": 4, "format/event": "config:0-49"})
    found = unpack(pack({"result": facts(str(tmp_path))}))["result"]
    assert (found.cpus, found.sockets, found.cores) == ([0, 1, 8, 9], [0, 0, 8, 8], [0, 1, 8, 8])
    plan = plan_events(found, ["cpu/event=0x100f4/"])
    assert (plan.machine, plan.groups[0].placements[0].cpus) == ("power8", (0, 1, 8, 9))


def test_this_machine():
    assert os.sched_getaffinity(0) <= set(facts().cpus)
