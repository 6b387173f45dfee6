"""Decoded rows without a dataset: as they are measured, or from a journal."""

import threading
import time
from collections.abc import Iterator, Sequence

from collector.agent.workload import Command
from collector.dataset.rows import Rows
from collector.live.decoding import Decoder
from collector.live.journal import read_journal
from collector.live.session import Session
from collector.options import AnyPath
from collector.units import SECOND_NS

_BYTES_REPLAYED_AT_ONCE = 1 << 20


def stream_blocks(
    session: Session,
    command: Sequence[str] = (),
    *,
    duration_ns: int | None = None,
    every_s: float = 0.1,
    stop: threading.Event | None = None,
) -> Iterator[list[Rows]]:
    """The rows that have come in each `every_s`, until the command or duration ends, or you stop asking."""
    spec = Command(list(command), session.settings.cpu_list) if command else None
    runs = session.runs(command=spec, duration_ns=duration_ns, batch_ns=round(every_s * SECOND_NS), stop=stop)
    start_ns, frames = next(runs)
    decoder = Decoder(session.layout, start_ns)
    due = time.monotonic() + every_s
    for frame in frames:
        decoder.add(frame)
        if time.monotonic() >= due and (blocks := decoder.take()):
            due = time.monotonic() + every_s
            yield blocks
    yield decoder.finish()


def replay_blocks(journal: AnyPath) -> Iterator[list[Rows]]:
    """The rows of frames that a `Journal` saved."""
    with open(journal, "rb") as file:
        heading, frames = read_journal(file)
        decoder = Decoder(heading.layout, heading.start_ns)
        for frame in frames:
            decoder.add(frame)
            if decoder.waiting_bytes >= _BYTES_REPLAYED_AT_ONCE:
                yield decoder.take()
        yield decoder.finish()
