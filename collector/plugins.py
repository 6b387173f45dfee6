"""Importers, targets and model families, which any installed package can add by an entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from collector.errors import WattrigError, unknown

PluginGroup = Literal["importers", "targets", "families"]


@cache
def registered(group: PluginGroup) -> dict[str, EntryPoint]:
    """The entry points of `wattrig.<group>`, by name."""
    found: dict[str, EntryPoint] = {}
    for entry in entry_points(group=f"wattrig.{group}"):
        if (first := found.setdefault(entry.name, entry)).value != entry.value:
            raise WattrigError(
                f"{first.value} and {entry.value} are both registered as {entry.name!r} in {entry.group}. "
                "Uninstall one."
            )
    if not found:
        raise WattrigError(
            "wattrig is not installed, so its own parts are not registered. Install it with pip."
        )
    return found


def load(group: PluginGroup, name: str, what: str) -> Any:
    """What is registered under `name`. `what` is the user's word for it."""
    if (entry := registered(group).get(name)) is None:
        raise unknown(what, name, registered(group))
    try:
        return entry.load()
    except Exception as error:
        raise WattrigError(
            f"The {what} {name!r} cannot be loaded from {entry.value}: {error!r}. Mend its package."
        ) from error
