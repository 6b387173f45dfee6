"""Writing the generated inputs that several benchmarks need."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collector.dataset import Dataset

HOLDOUT = ("debian/sort", "npb/mg", "npb/ua", "parsec/blackscholes", "splash2/ocean.cont", "splash2/radix")
PERIOD_NS = 100_000
SAMPLES_PER_FRAME = 1000


def write_run(dataset: "Dataset", number: int, workload: str, counters: Sequence[Any], watts: Any) -> None:
    """A row a second, with an array of rates for each counter."""
    import numpy as np

    from collector.dataset import Column, Run, Sensor, Stream
    from collector.units import SECOND_NS

    edges = np.arange(len(watts) + 1) * SECOND_NS
    span = {"start_ns": edges[:-1], "end_ns": edges[1:]}
    columns = {f"counter{index}": values for index, values in enumerate(counters)}
    with dataset.write(Run(run_id=f"run{number}", workload=workload)) as writer:
        stream = Stream(columns=dict.fromkeys(columns, Column(kind="rate")), period_ns=SECOND_NS)
        writer.counters("all", stream).append(columns, scope="machine", **span)
        sensor = Sensor(period_ns=SECOND_NS, primary=True)
        writer.power("meter", sensor).append(energy_j=watts, domain="node", **span)
        writer.commit()


def record_width(events: Sequence[str]) -> int:
    """In words. A record also has a header, a time, a count, a clock and a timer."""
    return len(events) + 5


def write_frames(
    path: Path, events: Sequence[str], cpus: int, drains: int, draw: Callable[[Any], Any]
) -> None:
    """A journal of rings at 10 kHz. `draw` takes a generator and gives a frame's gains, a row a record."""
    import numpy as np

    from collector.agent.channel import SAMPLES
    from collector.dataset import Column, Run, Stream
    from collector.live.agent import Frame
    from collector.live.decoding import FrameLayout, StreamLayout
    from collector.live.sink import Heading, Journal

    stream = Stream(columns={name: Column() for name in events}, period_ns=PERIOD_NS)
    core = StreamLayout(
        name="core", stream=stream, scope="cpu", indexes=range(cpus), sampled=True, timed=False
    )
    heading = Heading(run=Run(run_id="run"), layout=FrameLayout(streams=[core], meters=[]), start_ns=0)
    journal, random, width = Journal(path, heading), np.random.default_rng(0), record_width(events)
    totals = np.zeros((cpus, width), np.int64)
    for _ in range(drains):
        for cpu in range(cpus):
            gains = draw(random)
            gains[:, [1, 3, -1]] = PERIOD_NS + random.integers(-3000, 3000, (SAMPLES_PER_FRAME, 1))
            records = totals[cpu] + gains.cumsum(axis=0)
            totals[cpu] = records[-1]
            records[:, 0] = 9 | (8 * width) << 48
            journal.add(Frame(SAMPLES, cpu, records.tobytes()))
    journal.close()
