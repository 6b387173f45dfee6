"""How a campaign is going. Runs report through files, which works from a cluster's nodes too."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from collector.dataset import Dataset
from collector.log import Progress, log
from collector.units import SECOND_NS, format_time_left

_REFRESH_S = 1


def _folder(dataset: Dataset) -> Path:
    return dataset.path / "work" / "progress"


@contextmanager
def status_file(dataset: Dataset, run_id: str) -> Iterator[Callable[[str], None]]:
    """Gives the function that takes the latest word from a run in progress."""
    path, next_write = _folder(dataset) / run_id, 0.0

    def write(status: str) -> None:
        nonlocal next_write
        if time.monotonic() >= next_write:
            next_write = time.monotonic() + _REFRESH_S
            path.write_text(status, encoding="utf-8")

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("started")
    try:
        yield write
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def following(dataset: Dataset, run_ids: Collection[str]) -> Iterator[Callable[[str], None]]:
    """Logs what is running every second. Gives the function that logs the end of a run."""
    pending, total, started = set(run_ids), len(run_ids), time.monotonic()
    closed = threading.Event()

    def ended(run_id: str) -> None:
        pending.discard(run_id)
        done = total - len(pending)
        left_ns = (time.monotonic() - started) / done * len(pending) * SECOND_NS
        estimate = f", about {format_time_left(left_ns)} left" if pending else ""
        log.info(f"[{done}/{total}] {run_id} {'ok' if run_id in dataset else 'FAILED'}{estimate}")
        show()

    def show() -> None:
        running = [path for path in sorted(_folder(dataset).glob("*")) if path.name in pending]
        latest = ""
        with suppress(FileNotFoundError):
            latest = f"; {running[0].name}: {running[0].read_text('utf-8', 'replace')}" if running else ""
        Progress("runs", total - len(pending), total, f"{len(running)} running{latest}").log()

    def tick() -> None:
        while not closed.wait(_REFRESH_S):
            show()

    show()
    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield ended
    finally:
        closed.set()
        ticker.join()
        show()
