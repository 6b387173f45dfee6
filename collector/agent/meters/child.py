"""The helper program behind a meter: at most one at a time, never waited on for ever, none left behind."""

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from typing import IO, Dict, List, Optional, Sequence

from collector.agent import login

_MOST_BYTES = 1 << 20
_REAPING_S = 1.0
_LEAVING_S = 0.5


class ChildError(Exception):
    """The program could not start, failed, or took too long."""


class Child:
    def __init__(self, variables: Optional[Dict[str, str]] = None, as_login_user: bool = False) -> None:
        inherited = login.describe().env if as_login_user else os.environ
        self._environment = {**inherited, "LC_ALL": "C", "PYTHONUNBUFFERED": "1", **(variables or {})}
        self._prepare = login.become if as_login_user else None
        self._process: Optional[subprocess.Popen[bytes]] = None
        self._pipes: Dict[IO[bytes], bytearray] = {}  # those still open
        self._lock = threading.RLock()
        self._closed = False
        self.output, self._errors = bytearray(), bytearray()

    @property
    def has_ended(self) -> bool:
        return not self._pipes or self._process is None

    def start(self, argv: Sequence[str], listens: bool = False) -> None:
        """A program that `listens` to `tell` writes to a terminal, where C flushes every line."""
        with self._lock:
            if self._closed or not self.stop():
                raise ChildError("its last call is stuck in the kernel")
            for pipe in self._pipes:
                pipe.close()
            try:
                self._spawn(argv, listens)
            except OSError as error:
                raise ChildError(error.strerror) from None

    def _spawn(self, argv: Sequence[str], listens: bool) -> None:
        ours, theirs = os.openpty() if listens else os.pipe()
        self.output, self._errors = bytearray(), bytearray()
        self._pipes = {open(ours, "rb", 0): self.output}  # noqa: SIM115
        with open(theirs, "wb") as stdout:
            self._process = subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE if listens else subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,
                preexec_fn=self._prepare,
            )
        assert self._process.stderr
        self._pipes[self._process.stderr] = self._errors

    def tell(self, text: str) -> None:
        with self._lock, contextlib.suppress(OSError):  # if it has gone, its output ends
            if self._process and self._process.stdin:
                self._process.stdin.write(text.encode())

    def receive(self, deadline: float) -> None:
        """Wait until `deadline` for more output, or for its end."""
        for pipe in _readable(list(self._pipes), deadline):
            try:
                data = os.read(pipe.fileno(), _MOST_BYTES)
            except OSError:  # how a terminal ends
                data = b""
            self._pipes[pipe] += data
            del self._pipes[pipe][:-_MOST_BYTES]
            if not data:
                del self._pipes[pipe]
                pipe.close()

    def finish(self, deadline: float) -> str:
        """What it printed, if it succeeds in time."""
        process = self._process
        while not self.has_ended and time.monotonic() < deadline:
            self.receive(deadline)
        status = _wait(process, deadline - time.monotonic()) if process else None
        self.stop()
        if status is None:
            raise ChildError("it did not answer in time")
        if status != 0:
            complaint = " ".join(self._errors.decode(errors="replace").split())[-300:].rstrip(".")
            raise ChildError(complaint or f"it ended with status {status}")
        return self.output.decode("utf-8-sig", errors="replace")

    def run(self, argv: Sequence[str], timeout_s: float) -> str:
        self.start(argv)
        return self.finish(time.monotonic() + timeout_s)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.stop()

    def stop(self) -> bool:
        """End the program and all that it started. False if it will not die."""
        with self._lock:
            process = self._process
            if process is None:
                return True
            if process.stdin and not process.stdin.closed:
                process.stdin.close()
                _wait(process, _LEAVING_S)  # to log out: a BMC has few sessions
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            if _wait(process, _REAPING_S) is None:
                return False
            self._process = None
            return True


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> Optional[int]:
    try:
        return process.wait(max(seconds, 0))
    except subprocess.TimeoutExpired:
        return None


def _readable(pipes: Sequence[IO[bytes]], deadline: float) -> List[IO[bytes]]:
    """By poll: with a counter open on every CPU, descriptors outgrow select."""
    poll = select.poll()
    for pipe in pipes:
        poll.register(pipe, select.POLLIN)
    ready = dict(poll.poll(max(deadline - time.monotonic(), 0) * 1000))
    return [pipe for pipe in pipes if pipe.fileno() in ready]
