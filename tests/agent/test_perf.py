"""The ring reader, against the kernel."""

import errno
import mmap
import os
import struct

import pytest

from collector.agent import perf
from collector.facts import Encoding
from tests.live.helpers import needs_counting

pytestmark = needs_counting

PAGE_FAULTS = Encoding(1, 2, exclude_kernel=True)


def test_records_come_out_whole_and_in_order_across_the_rings_end():
    """Records of 24 bytes do not divide a page, so some are split."""
    fd = perf.open_event(PAGE_FAULTS, 0, -1, sample_period=1, sample_type=perf.SAMPLE_TIME_AND_READ)
    ring, pieces = perf.Ring(fd, 4 * mmap.PAGESIZE), []
    while sum(map(len, pieces)) < 5 * ring.size:
        with mmap.mmap(-1, 1) as page:
            page[0] = 1
        pieces.append(ring.drain())
    ring.close()
    os.close(fd)
    records = list(struct.iter_unpack("<I2xH8xQ", b"".join(pieces)))
    assert {(kind, size) for kind, size, _ in records} == {(9, 24)}
    totals = [total for *_, total in records]
    assert totals == list(range(totals[0], totals[0] + len(totals)))


def test_an_unknown_event_raises_the_kernels_error():
    with pytest.raises(OSError) as refusal:
        perf.open_event(PAGE_FAULTS._replace(config=9999), 0, -1)
    assert refusal.value.errno == errno.ENOENT
