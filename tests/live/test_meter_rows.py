"""What tables make of sensors that step or average, from made-up readings of a known load."""

import struct

import numpy as np
import pyarrow.parquet as pq
import pytest

from collector.agent.channel import END, READINGS
from collector.dataset import Dataset, Run
from collector.facts import Facts, Pmu
from collector.live import Host, Settings, open_session
from collector.live.agent import Frame
from collector.live.perf_text import _places, rapl_through_perf
from collector.live.sink import RunSink
from tests.live.helpers import needs_cpus, rapl_tree
from tests.rigs.sysfs import drawing, rapl_zone, write

pytestmark = needs_cpus

START_NS = 10**12


def layout_of(root):
    with open_session(Host(sysroot=str(root)), Settings(events=["cpu-clock"], cpus="0")) as session:
        return session.layout


def stored_run(folder, layout, times_ns, values):
    """Decodes after each reading, as if the run's end were not known before it comes."""
    dataset = Dataset.create(folder)
    with RunSink(dataset, Run(run_id="load", workload="load"), layout, START_NS) as sink:
        sink._batch_bytes = 16 * max(1, len(times_ns) // 10)
        for time_ns, value in zip(times_ns, values, strict=True):
            sink.add(Frame(READINGS, 0, struct.pack("<qd", START_NS + int(time_ns), value)))
        sink.add(Frame(END, START_NS + int(times_ns[-1]), b""))
        return dataset, sink.commit()


@pytest.mark.parametrize("step_ns", [976_562.5, 1_000_000])
def test_default_rows_of_a_counter_that_steps_are_within_half_a_percent(tmp_path, step_ns):
    rapl_tree(tmp_path / "root")
    with drawing(rapl_zone(tmp_path / "root", "intel-rapl:0", "package-0")):
        layout = layout_of(tmp_path / "root")
    times_ns = np.arange(0, 20e9 + 1, layout.meters[0].sensor.period_ns)
    times_ns[1:-1] += np.random.default_rng(0).uniform(0, 1e6, len(times_ns) - 2)  # the agent wakes late
    dataset, _ = stored_run(tmp_path / "data", layout, times_ns, 100 * (times_ns // step_ns) * step_ns / 1e9)
    usual, short = (
        np.abs(dataset.to_arrow(period=period)["power_w"].to_numpy() / 100 - 1) for period in (None, "10ms")
    )
    assert (len(usual), len(short)) == (80, 2000)
    assert usual.max() < 0.005 < short.mean()


@pytest.mark.parametrize(
    ("times_s", "watts"), [([-0.1, 3], np.nan), ([-0.1, 100, 200], np.nan), ([-0.1, 299.9, 400], 200)]
)
def test_an_average_over_more_than_the_run_is_not_its_power(tmp_path, times_s, watts):
    root = tmp_path / "root"
    rapl_tree(root).with_name("name").unlink()
    files = {"name": "power_meter", "power1_average": 200_000_000, "power1_average_interval": 300_000}
    write(root / "sys/class/hwmon/hwmon0", files)
    times_ns = np.array(times_s) * 1e9
    dataset, run = stored_run(tmp_path / "data", layout_of(root), times_ns, np.full_like(times_ns, 200))
    stored = pq.read_table(dataset.power_file("load", "hwmon")).to_pandas()
    assert list(stored.power_w.unique()) == [pytest.approx(watts, nan_ok=True)]
    assert (stored.start_ns.min(), stored.end_ns.max()) == (0, times_ns[-1])
    assert any("longer than the run" in note for note in run.notes) == np.isnan(watts)


@pytest.mark.parametrize(
    ("cpu_id", "first_socket"), [("AuthenticAMD-25-11", ["CPU0"]), ("GenuineIntel-6-55", ["CPU0", "CPU1"])]
)
def test_perfs_text_counts_each_energy_counter_once(cpu_id, first_socket):
    cpus = [0, 1, 2, 3]
    power = Pmu(9, [], cpus, {}, {"energy-pkg": "event=0x02"})
    facts = Facts(cpu_id, "", cpus, [0, 0, 1, 1], cpus, {"power": power}, {}, smt=False, nmi_watchdog=False)
    rapl = rapl_through_perf(facts, 10_000_000)
    assert list(rapl.channels) == [("package", 0), ("package", 1)]
    assert _places(facts, "package")["package", 0] == first_socket
    assert rapl.sensor.usual_period_ns == 250_000_000
