"""A tool's output with a time put before each line, as `ts` does."""

import re
from collections.abc import Iterable, Iterator

_TIME = rb"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATED = rb"\d{10}(?:\.\d+)?|\d{4}-\d\d-\d\d[T ]" + _TIME + rb"(?:Z|[-+]\d\d:?\d\d)?"
# The default of `ts` has a month and a day, but no year.
_STAMP = re.compile(
    rb"(?m)^\[?(?:(" + _DATED + rb")|(?:[A-Z][a-z]{2} [ \d]\d )?(" + _TIME + rb"))\]?:?(?:[ \t]|\r?$)"
)


def is_stamped(head: bytes) -> bool:
    """Every line has a stamp, but perhaps the first and last, which may have been cut."""
    lines = [line for line in head.splitlines() if line.strip()]
    return bool(lines) and all(map(_STAMP.match, lines[1:-1] or lines))


def without_stamps(text: bytes) -> bytes:
    return _STAMP.sub(b"", text)


def stamped_lines(blocks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each line, after its date or time of day. That is empty if it has none."""
    for block in blocks:
        for line in block.splitlines():
            match = _STAMP.match(line)
            yield ((match[1] or match[2]).decode(), line[match.end() :]) if match else ("", line)
