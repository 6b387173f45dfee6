"""What a row of a table may cover."""

from typing import Literal, get_args

Level = Literal["core", "socket", "machine"]
LEVELS: tuple[Level, ...] = get_args(Level)  # from fine to coarse

_SCOPE_LEVELS: dict[str, Level] = {"cpu": "core", "socket": "socket"}


def within(level: Level, outer: Level) -> bool:
    return LEVELS.index(level) <= LEVELS.index(outer)


def scope_level(scope: str) -> Level:
    return _SCOPE_LEVELS.get(scope, "machine")
