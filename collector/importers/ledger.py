"""The account of one file: how many rows it had, which were left out and why."""

from collections import Counter
from dataclasses import dataclass, field

from collector.units import listed


@dataclass
class Ledger:
    rows: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> rows
    caveats: Counter[str] = field(default_factory=Counter)  # what happened -> how often; 0 if not countable

    def leave_out(self, rows: int, reason: str) -> None:
        if rows:
            self.left_out[reason] += int(rows)

    def count(self, times: int, what: str) -> None:
        if times:
            self.caveats[what] += int(times)

    def note(self, sentence: str) -> None:
        self.caveats[sentence] += 0

    @property
    def notes(self) -> list[str]:
        return [
            *(f"Rows left out for {reason}: {rows:,}." for reason, rows in self.left_out.items()),
            *(f"{what}: {times:,}." if times else what for what, times in self.caveats.items()),
        ]


def quoted(names: list[str], most: int = 6) -> str:
    """Columns' names may hold commas and spaces."""
    return listed(list(map(repr, names)), most)
