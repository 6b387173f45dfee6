"""Small files under /sys and /proc, and the process tree. In tests, a `root` stands in for hardware."""

import glob
import os
import re
from typing import Dict, List, Optional, Set


def read_text(*path: str) -> Optional[str]:
    """None if the file is absent or unreadable."""
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


def read_int(*path: str) -> Optional[int]:
    try:
        return int(read_text(*path) or "")
    except ValueError:
        return None


def read_cpus(*path: str) -> List[int]:
    """A list such as `0-3,8` or `0 1 2`; empty if the file is absent."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_text(*path) or "")
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]


def find(folder: str, pattern: str) -> List[str]:
    """Paths in natural order: `cpu2` before `cpu10`."""
    paths = glob.glob(os.path.join(glob.escape(folder), pattern))
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number.group().zfill(9), path))


def _status(pid: int) -> Optional[List[bytes]]:
    """The fields after the name in a living process's stat file: state, parent, group, session..."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    has_ended = not fields or (fields[0] == b"Z" and fields[17] == b"1")
    return None if has_ended else fields


def is_alive(pid: int) -> bool:
    return _status(pid) is not None


def cpu_ticks(pid: int) -> int:
    """The CPU time of a process and of the children it has waited for."""
    return sum(map(int, (_status(pid) or [])[11:15]))


def descendants(root: int) -> Set[int]:
    """`root`, the session it leads, and all that those have started."""
    children: Dict[int, List[int]] = {}
    unvisited = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = _status(pid)
        if fields:
            children.setdefault(int(fields[1]), []).append(pid)
            if root in (pid, int(fields[3])):
                unvisited.append(pid)
    found: Set[int] = set()
    while unvisited:
        pid = unvisited.pop()
        found.add(pid)
        unvisited += [child for child in children.pop(pid, ()) if child not in found]
    return found
