"""perf_event_open(2) and its ring buffer."""

import ctypes
import errno
import mmap
import os
import struct
import sys
import time
from typing import Sequence

from collector.facts import Encoding

CPU_CLOCK = Encoding(1, 0)
SAMPLE_TIME_AND_READ = 0x4 | 0x10
FORMAT_TIMES = 0x1 | 0x2
FORMAT_GROUP = 0x8
PID_IS_CGROUP = 0x4

_CLOSE_ON_EXEC = 0x8
_ATTR = struct.Struct("<IIQQQQQ8xQQ20xi")
_ATTR_BITS = {
    "disabled": 0,
    "inherit": 1,
    "pinned": 2,
    "exclude_user": 4,
    "exclude_kernel": 5,
    "exclude_hv": 6,
    "enable_on_exec": 12,
}
_USE_CLOCKID = 1 << 25
_HEAD_WORD, _TAIL_WORD = 128, 129
_FUTEX_WAKE_PRIVATE = 129

# The numbers of perf_event_open and futex, and how the architecture spells an ioctl without data.
_ARCHITECTURES = {
    "x86_64": (298, 202, 0x2400),
    "aarch64": (241, 98, 0x2400),
    "ppc64le": (319, 221, 0x20002400),
}
ENABLE, DISABLE, SET_OUTPUT = 0, 1, 5

if sys.platform != "win32":  # a host of any kind imports this module, to name its functions
    libc = ctypes.CDLL(None, use_errno=True)
_unwatched_word = ctypes.c_uint32()


def _numbers() -> Sequence[int]:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"wattrig counts on {', '.join(_ARCHITECTURES)}, and this is {machine}")
    return _ARCHITECTURES[machine]


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _syscall(*arguments: int) -> int:
    return _checked(libc.syscall(*map(ctypes.c_long, arguments)))


def control(fd: int, request: int, argument: int = 0) -> None:
    _checked(libc.ioctl(fd, ctypes.c_ulong(_numbers()[2] + request), ctypes.c_long(argument)))


def open_event(event: Encoding, pid: int, cpu: int, leader: int = -1, flags: int = 0, **more: int) -> int:
    """Open an event. `more` has the other fields of `perf_event_attr` that are not 0."""
    attr = dict(event._asdict(), **more)
    words = [attr.get(name, 0) for name in ("config", "sample_period", "sample_type", "read_format")]
    bits = sum(1 << bit for name, bit in _ATTR_BITS.items() if attr.get(name)) | _USE_CLOCKID
    packed = _ATTR.pack(
        event.type, _ATTR.size, *words, bits, event.config1, event.config2, time.CLOCK_MONOTONIC
    )
    buffer = ctypes.create_string_buffer(packed)
    return _syscall(_numbers()[0], ctypes.addressof(buffer), pid, cpu, leader, flags | _CLOSE_ON_EXEC)


def barrier() -> None:
    """A full memory barrier, which POWER and Arm need around a ring's data and Python does not offer.

    A futex wake must order the caller's accesses before its look at the waiters, or wake-ups would be
    lost, so the kernel always runs `smp_mb()` in it: "barrier (B)" in kernel/futex/waitwake.c.
    membarrier(2) will not do, since its quick form skips the barrier in a process of one thread.
    """
    _syscall(_numbers()[1], ctypes.addressof(_unwatched_word), _FUTEX_WAKE_PRIVATE, 1, 0, 0, 0)


class Ring:
    def __init__(self, fd: int, wanted_bytes: int) -> None:
        """Map a ring of at least `wanted_bytes`, or the largest that the locked-memory limit allows."""
        self.size = max(mmap.PAGESIZE, 1 << (wanted_bytes - 1).bit_length())
        while True:
            try:
                self._map = mmap.mmap(fd, mmap.PAGESIZE + self.size)
                break
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOMEM) or self.size == mmap.PAGESIZE:
                    raise
                self.size //= 2
        # Whole words: `struct` may go byte by byte, and could see half of an update.
        self._words = memoryview(self._map).cast("Q")
        self._tail = 0

    def drain(self) -> bytes:
        """The whole records written since the last call."""
        head = self._words[_HEAD_WORD]
        if head == self._tail:
            return b""
        barrier()  # the records are read after the head that announces them...
        start = self._tail % self.size
        end = start + head - self._tail
        data = self._map[mmap.PAGESIZE + start : mmap.PAGESIZE + min(end, self.size)]
        if end > self.size:
            data += self._map[mmap.PAGESIZE : mmap.PAGESIZE + end - self.size]
        barrier()  # ...and before the tail lets the kernel overwrite them
        self._words[_TAIL_WORD] = self._tail = head
        return data

    def close(self) -> None:
        self._words.release()
        self._map.close()
