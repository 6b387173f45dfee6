"""The tables' codes against two other sources: libpfm4, and the event lists in the kernel's source."""

import json
import os
from pathlib import Path

import pytest

from collector.agent import machine
from collector.events.table import load_table
from collector.facts import Encoding
from collector.live import Host, connect
from tests.rigs.foreign import foreign_python

KERNEL_LISTS = {
    "broadwell-ep": ["x86/broadwellx"],
    "skylake-sp": ["x86/skylakex", "x86/cascadelakex"],
    "icelake-sp": ["x86/icelakex"],
    "sapphire-rapids": ["x86/sapphirerapids", "x86/emeraldrapids"],
    "granite-rapids": ["x86/graniterapids"],
    "sierra-forest": ["x86/sierraforest"],
    "zen": ["x86/amdzen1"],
    **{f"zen{i}": [f"x86/amdzen{i}"] for i in (2, 3, 4, 5)},
    "power8": ["powerpc/power8"],
    "armv8": ["arm64"],
    "thunderx": ["arm64"],
}
# Events of ours that join several of the kernel's, by the start of their names.
UNIONS = {
    "fp_arith_inst_retired.any": tuple(
        f"fp_arith_inst_retired.{width}" for width in ("scalar_", 128, 256, 512)
    ),
    "ls_refills_from_sys.dram": (
        "ls_refills_from_sys.ls_mabresp_lcl_dram",
        "ls_refills_from_sys.ls_mabresp_rmt_dram",
    ),
    "ls_any_fills_from_sys.dram": ("ls_any_fills_from_sys.mem_io",),
}
# Fixed counters are listed under made-up codes; ThunderX's own event and this one of Zen are not listed.
UNLISTED = {"inst_retired.any", "cpu_clk_unhalted.ref_tsc", "thunderx issue", "zen ls_refills_from_sys.dram"}
# How many of each table's events libpfm4 4.13 knows by the same name.
KNOWN_TO_LIBPFM4 = {"broadwell-ep": 13, "skylake-sp": 10, "icelake-sp": 10, "sapphire-rapids": 10}
KNOWN_TO_LIBPFM4 |= {"zen": 4, "zen2": 5, "zen3": 5, "zen4": 5}


def kernel_codes(folder):
    lists = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    codes = {}
    for event in (event for events in lists for event in events if "EventName" in event):
        code, mask, threshold, direction = (
            int(event.get(key, "0").split(",")[0], 0)
            for key in ("EventCode", "UMask", "CounterMask", "RdWrMask")
        )
        if "amdzen" in folder.name:
            code = code & 0xFF | code >> 8 << 32
        codes[event["EventName"].lower()] = code | (mask | direction) << 8 | threshold << 24
    return codes


@pytest.mark.parametrize(("name", "folder"), [(n, f) for n, folders in KERNEL_LISTS.items() for f in folders])
def test_codes_agree_with_the_kernels_lists(name, folder):
    if not os.environ.get("WATTRIG_TEST_PMU_EVENTS"):
        pytest.skip("WATTRIG_TEST_PMU_EVENTS does not name tools/perf/pmu-events/arch of Linux 6.12 or later")
    listed = kernel_codes(Path(os.environ["WATTRIG_TEST_PMU_EVENTS"], folder))
    ours, theirs = {}, {}
    for event, entry in load_table(name).events.items():
        spelling = event if event in listed or event in UNIONS else entry.perf or entry.libpfm4 or event
        if not {spelling, f"{name} {spelling}"} & UNLISTED:
            ours[event], theirs[event] = entry.code, listed.get(spelling.lower(), 0)
            for code in (code for other, code in listed.items() if other.startswith(UNIONS.get(event, ()))):
                theirs[event] |= code
    assert ours == theirs


def libpfm4_names(table):
    return {
        f"{table.libpfm4}::{entry.libpfm4 or event}": entry.code
        for event, entry in table.events.items()
        if not entry.pmu
    }


@pytest.mark.parametrize(("name", "least"), KNOWN_TO_LIBPFM4.items())
def test_codes_agree_with_libpfm4(name, least):
    ours = libpfm4_names(load_table(name))
    answers = machine.libpfm4_codes(list(ours), any_processor=True)
    theirs = {event: answer.config for event, answer in answers.items() if isinstance(answer, Encoding)}
    if not theirs:
        pytest.skip("needs libpfm4 with this processor's table")
    assert theirs == {event: ours[event] for event in theirs}
    assert len(theirs) >= least
    named = {entry.libpfm4 for entry in load_table(name).events.values()} - {None}
    assert named <= {event.partition("::")[2] for event in theirs}


def test_power8_codes_agree_with_its_own_libpfm4():
    ours = libpfm4_names(load_table("power8"))
    with connect(Host(python=foreign_python("ppc64el"))) as agent:
        answers = agent.call(machine.facts, event_names=list(ours)).libpfm4
    assert {event: answer.config for event, answer in answers.items()} == ours
