"""What `doctor` reports, and what there is to say about data."""

from dataclasses import dataclass, field
from typing import Literal

from collector.units import listed


@dataclass(frozen=True)
class Finding:
    """A `warning` limits what can be measured; a `problem` stops measurement or makes it wrong."""

    topic: str
    level: Literal["ok", "warning", "problem"]
    found: str
    fix: str | None = None


@dataclass(frozen=True)
class Note:
    """The text names no run, since a run's id may name a host, and a model's notes are shared widely."""

    text: str
    kind: str = "note"
    run_ids: list[str] = field(default_factory=list)  # none for a note about the data as a whole

    def sentence(self, of_runs: int = 0) -> str:
        """With the runs that it is about, unless they are all `of_runs`."""
        return self.text if len(self.run_ids) in (0, of_runs) else f"{self.text} ({listed(self.run_ids, 1)})"
