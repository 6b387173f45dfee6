"""How an object shows itself in a notebook."""

from collections.abc import Mapping
from html import escape


def as_html(title: str, facts: Mapping[str, object]) -> str:
    """A table of the facts that there are."""
    lines = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(str(fact))}</td></tr>'
        for name, fact in facts.items()
        if fact
    )
    return f"<table><caption>{escape(title)}</caption>{lines}</table>"
