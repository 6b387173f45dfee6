"""Showing how a campaign is going. Runs report through files, which works from a cluster's nodes too."""

import contextlib
import sys
import threading
import time
from pathlib import Path
from typing import Self

from tqdm import tqdm

from collector.dataset import Dataset
from collector.units import SECOND_NS, format_time_left

_REFRESH_S = 1


def _folder(dataset: Dataset) -> Path:
    return dataset.path / "work" / "progress"


def announce(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


class StatusFile:
    """The latest word from a run in progress."""

    def __init__(self, dataset: Dataset, run_id: str) -> None:
        self._path = _folder(dataset) / run_id
        self._next_write = 0.0

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text("started")
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)

    def write(self, status: str) -> None:
        if time.monotonic() >= self._next_write:
            self._next_write = time.monotonic() + _REFRESH_S
            self._path.write_text(status, encoding="utf-8")


class Progress:
    """A line on standard error as each run ends, and on a terminal a bar with what is running."""

    def __init__(self, dataset: Dataset, run_ids: set[str]) -> None:
        self._folder = _folder(dataset)
        self._pending, self._total = set(run_ids), len(run_ids)
        self._started = time.monotonic()
        self._bar = tqdm(total=self._total, unit="run", smoothing=0, leave=False, disable=None)
        self._closed = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._ticker.join()
        self._bar.close()

    def ended(self, run_id: str, *, failed: bool) -> None:
        self._pending.discard(run_id)
        left = len(self._pending)
        done = self._total - left
        left_ns = (time.monotonic() - self._started) / done * left * SECOND_NS
        estimate = f", about {format_time_left(left_ns)} left" if left else ""
        announce(f"[{done}/{self._total}] {run_id} {'FAILED' if failed else 'ok'}{estimate}")
        self._bar.update()

    def _tick(self) -> None:
        while not self._bar.disable and not self._closed.wait(_REFRESH_S):
            running = [path for path in sorted(self._folder.glob("*")) if path.name in self._pending]
            with contextlib.suppress(FileNotFoundError):
                latest = f"; {running[0].name}: {running[0].read_text('utf-8', 'replace')}" if running else ""
                self._bar.set_postfix_str(f"{len(running)} running{latest}")
