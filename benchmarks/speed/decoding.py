"""Decoding and storing the rings of an 80-thread machine sampled at 10 kHz. The counts are made up."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.harness import Comparison, Measured, Size
from benchmarks.speed.inputs import SAMPLES_PER_FRAME, record_width, write_frames

_CPUS = 80
_EVENTS = ["cycles", "instructions", "dispatched", "stalls", "branches", "flops"]
_WIDTH = record_width(_EVENTS)


def prepare(folder: Path, size: Size) -> str:
    drains, shape = 25 if size == "small" else 250, (SAMPLES_PER_FRAME, _WIDTH)
    write_frames(folder / "frames", _EVENTS, _CPUS, drains, lambda random: random.integers(0, 300_000, shape))
    return f"{drains * _CPUS * SAMPLES_PER_FRAME:,} samples of {len(_EVENTS)} events from {_CPUS} CPUs"


def ours(folder: Path) -> Callable[[], object]:
    from collector.dataset import Dataset
    from collector.live.sink import Journal, RunSink, read_journal

    def store() -> Measured:
        """All that a live recording does with a frame, its journal included."""
        shutil.rmtree(folder / "dataset", ignore_errors=True)
        start = time.process_time()
        with (folder / "frames").open("rb") as file:
            heading, frames = read_journal(file)
            journal = Journal(folder / "journal", heading)
            with RunSink(Dataset.create(folder / "dataset"), heading.run, heading.layout, 0) as sink:
                for frame in frames:
                    journal.add(frame)
                    sink.add(frame)
                samples = sink.commit().counters["core"].summary.rows
        journal.close()
        journal.path.unlink()
        seconds = time.process_time() - start
        return Measured(seconds, {"million_samples_per_s": samples / seconds / 1e6})

    return store


def with_pandas(folder: Path) -> Callable[[], object]:
    import numpy as np
    import pandas as pd

    from collector.live.sink import read_journal

    def store() -> Measured:
        start = time.process_time()
        with (folder / "frames").open("rb") as file:
            frames = list(read_journal(file)[1])
        words = np.frombuffer(b"".join(frame.payload for frame in frames), np.int64).reshape(-1, _WIDTH)
        totals = pd.DataFrame(words[:, [1, *range(4, _WIDTH - 1)]], columns=["length_ns", *_EVENTS])
        cpus = np.repeat([frame.tag for frame in frames], SAMPLES_PER_FRAME)
        rows = totals.groupby(cpus).diff().assign(end_ns=totals.length_ns, cpu=cpus).dropna().astype(np.int64)
        rows.to_parquet(folder / "peer.parquet", compression="zstd", index=False)
        return Measured(time.process_time() - start)

    return store


COMPARISONS = [
    Comparison(
        "decode",
        prepare,
        ours={"api": ours},
        peers={"NumPy and pandas": with_pandas},
        target="2 million samples a second of CPU time",
        one_core=True,
    )
]
