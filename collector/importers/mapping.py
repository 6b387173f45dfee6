"""The import options checked, and laid over those of a TOML file."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, create_model

from collector.importers.options import ImportOptions
from collector.validation import about, read_toml, validate

_IN_ANY_CASE = ("counts", "dates", "decimal", "domain")
_FIELDS: dict[str, Any] = {each.name: (each.type, each.default) for each in fields(ImportOptions)}
_Keys = create_model("ImportKeys", __config__=ConfigDict(extra="forbid"), **_FIELDS)


def settled(options: ImportOptions, file: Path | None) -> ImportOptions:
    """The options in `file`, whose paths start from its own folder, overridden by those given."""
    keys = read_toml(file) if file else {}
    if file:
        with about(file):
            _checked(keys)
        keys |= {key: file.parent / keys[key] for key in ("meter", "jobs") if key in keys}
    return _checked(keys | {key: it for key, it in vars(options).items() if it not in (None, "", ())})


def _checked(keys: dict[str, Any]) -> ImportOptions:
    lower = {key: it.lower() for key, it in keys.items() if key in _IN_ANY_CASE and isinstance(it, str)}
    return ImportOptions(**vars(validate(_Keys, keys | lower)))
