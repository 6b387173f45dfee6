"""Counting through `perf stat`, on machines where that program has rights that the user lacks."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import Optional, Sequence

from collector.agent.channel import PERF_TEXT, Refusal, Source

if sys.platform != "win32":  # a host of any kind imports this module, to name its functions
    import fcntl

_PERF_STAT = ("perf", "stat", "-a", "-x", ";")
_VISIT_NS = 100_000_000
_PROBE_S = 10
_SET_PIPE_SIZE, _PIPE_BYTES = 1031, 1 << 20


def has_the_rights() -> bool:
    probe = [*_PERF_STAT, "-e", "cpu-clock", "--", "true"]
    try:
        done = subprocess.run(probe, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, timeout=_PROBE_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0 and b";cpu-clock;" in done.stderr and b"<not" not in done.stderr


class PerfStat(Source):
    """perf's own workload is `cat`, whose echo says that counting has begun and whose end stops it."""

    def __init__(self, options: Sequence[str], cleanup: ExitStack) -> None:
        super().__init__(PERF_TEXT, 0, _VISIT_NS)
        self._argv = [*_PERF_STAT, "-A", *options]
        self._perf: "Optional[subprocess.Popen[bytes]]" = None
        self._input, self._output = -1, -1
        self._text = b""
        cleanup.callback(self.pause)

    def prepare(self) -> None:
        (stdin, self._input), (echo, stdout), (self._output, stderr) = os.pipe(), os.pipe(), os.pipe()
        os.write(self._input, b"\n")
        with suppress(OSError):  # on a large machine, perf would fill the usual pipe between visits, and wait
            fcntl.fcntl(stderr, _SET_PIPE_SIZE, _PIPE_BYTES)
        argv, env = [*self._argv, "--", "cat"], dict(os.environ, LC_ALL="C")
        try:
            self._perf = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, env=env)
        except OSError as error:
            raise Refusal(f"Cannot start perf: {error.strerror}. Install it, or use `sudo=True`.") from None
        for fd in (stdin, stdout, stderr):
            os.close(fd)
        is_counting = os.read(echo, 1)
        os.close(echo)
        os.set_blocking(self._output, False)
        if not is_counting:
            self.pause()
            said = " ".join(self._text.decode(errors="replace").split())[:300]
            raise Refusal(f"perf stat would not count: {said}")

    def _collect(self) -> None:
        pieces = [self._text]
        with suppress(BlockingIOError):
            for piece in iter(lambda: os.read(self._output, 1 << 16), b""):
                pieces.append(piece)
        self._text = b"".join(pieces)

    def visit(self, _time_ns: int) -> bytes:
        """Whole intervals only: the newest may still be coming."""
        self._collect()
        last_line = self._text.rpartition(b"\n")[0].rpartition(b"\n")[2]
        cut = self._text.find(last_line.partition(b";")[0])
        whole, self._text = self._text[:cut], self._text[cut:]
        return whole

    def pause(self) -> None:
        perf, self._perf = self._perf, None
        if perf:
            os.close(self._input)
            os.set_blocking(self._output, True)
            self._collect()
            os.close(self._output)
            perf.wait()

    def end(self, _time_ns: int) -> bytes:
        rest, self._text = self._text, b""
        return rest
