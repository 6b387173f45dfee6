"""An open run's frames as they came, kept on disk so that a killed driver loses none of them."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from collector.agent.channel import HEADER, STDERR, STDOUT
from collector.dataset import Dataset, Run
from collector.dataset.rows import Rows
from collector.dataset.schema import Record
from collector.errors import InputError, WattrigError
from collector.live.agent import Frame, read_frames
from collector.live.decoding import Decoder, FrameLayout
from collector.live.sink import RunSink
from collector.options import AnyPath

_SYNC_EVERY_S = 10.0
_BYTES_REPLAYED_AT_ONCE = 1 << 20
_RECOVER = "import sys; from collector.live.journal import recover; recover(sys.argv[1])"


class Heading(Record):
    """A journal's first line, in JSON. The frames follow."""

    run: Run
    layout: FrameLayout
    start_ns: int


def _lock(file: BinaryIO) -> bool:
    """The lock lasts as long as the process, so a journal that can be locked has lost its writer."""
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Journal:
    def __init__(self, path: Path, heading: Heading) -> None:
        self.path = path
        unlocked = path.with_suffix(".new")
        self._file = unlocked.open("wb", buffering=0)
        with suppress(OSError):  # on a file system without locks, no journal is ever recovered either
            _lock(self._file)
        self._file.write(heading.model_dump_json().encode() + b"\n")
        unlocked.replace(path)
        self._synced = time.monotonic()

    def add(self, frame: Frame) -> None:
        self._file.write(HEADER.pack(frame.kind, frame.tag, len(frame.payload)) + frame.payload)
        if time.monotonic() - self._synced > _SYNC_EVERY_S:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        self._file.close()


class JournaledSink(RunSink):
    """Unless its run is stored, it leaves a journal for `recover`."""

    def __init__(self, dataset: Dataset, heading: Heading) -> None:
        super().__init__(dataset, heading.run.model_copy(deep=True), heading.layout, heading.start_ns)
        self._journal = Journal(dataset.path / "staging" / f"{heading.run.run_id}.journal", heading)

    def add(self, frame: Frame) -> None:
        if frame.kind not in (STDOUT, STDERR) or not self.log.is_full:
            self._journal.add(frame)
        super().add(frame)

    def __exit__(self, *_: object) -> None:
        with closing(self._journal), self._cleanup:
            if self.is_stored:
                self._journal.path.unlink()


def read_journal(file: BinaryIO) -> tuple[Heading, Iterator[Frame]]:
    try:
        heading = Heading.model_validate_json(file.readline())
    except ValueError:
        raise InputError(f"{file.name} is not a recording's journal.") from None

    def whole_frames() -> Iterator[Frame]:
        with suppress(ValueError):  # a power cut can leave zeros at the end
            yield from read_frames(iter(lambda: file.read(1 << 20), b""))

    return heading, whole_frames()


def recover(path: AnyPath) -> list[Run]:
    """Store, as partial runs, what killed recordings left in a dataset."""
    dataset, runs = Dataset(path), []
    for journal in sorted(dataset.path.glob("staging/*.journal")):
        with suppress(OSError, WattrigError), journal.open("rb+") as file:
            if _lock(file) and journal.exists():
                heading, frames = read_journal(file)
                if heading.run.run_id not in dataset and not dataset.attempts(heading.run.run_id):
                    with RunSink(dataset, heading.run, heading.layout, heading.start_ns) as sink:
                        for frame in frames:
                            sink.add(frame)
                        runs.append(sink.commit(cut_short_by="The recording was killed."))
                journal.unlink()
    return runs


@contextmanager
def recovery_if_killed(dataset: Dataset) -> Iterator[None]:
    """Keep a shell waiting on a pipe. If this process dies without a word, the shell runs `recover`."""
    recovery = [sys.executable, "-P", "-c", _RECOVER, str(dataset.path.resolve())]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read ended || exec "$@"', "sh", *recovery],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guardian:
        try:
            yield
        finally:
            guardian.communicate(b"\n")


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
