"""What a run keeps of the file that it came from. The file's folder and the options stay private."""

import hashlib
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

from collector.importers.options import ImportOptions

_CLOCK_OPTIONS = ("timezone", "start", "time", "duration", "dates")
_LABEL_OPTIONS = ("label", "machine", "counters", "host", "jobs")
_END_BYTES = 1 << 14


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:12]


def fingerprint(path: Path, length: int) -> str | None:
    """Of both ends of the file's first `length` bytes, which stay as they are while a log grows."""
    if not length or not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(min(length, _END_BYTES))
        file.seek(length - len(head))
        return _digest(head + file.read(len(head)))


def provenance(path: Path, options: ImportOptions) -> dict[str, Any]:
    given = {each.name: str(value) for each in fields(options) if (value := getattr(options, each.name))}
    given.setdefault("timezone", str(time.tzname))
    status = path.stat()
    return {
        "file": path.name,
        "place": _digest(str(path.resolve() / (options.sheet or ""))),
        "bytes": status.st_size,
        "fingerprint": fingerprint(path, status.st_size),
        "modified": status.st_mtime_ns,
        "clock": _digest([given.get(name) for name in _CLOCK_OPTIONS]),
        "reading": _digest(sorted(item for item in given.items() if item[0] not in _LABEL_OPTIONS)),
    }
