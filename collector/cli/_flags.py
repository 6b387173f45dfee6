"""The arguments that commands share, and the library's options as flags."""

from collections.abc import Callable, Iterable
from dataclasses import Field
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from collector.cli._output import in_flags
from collector.errors import InputError
from collector.options import spread

DatasetArgument = Annotated[Path, typer.Argument(metavar="DATASET", help="A dataset folder.")]
AnonymiseOption = Annotated[
    bool, typer.Option("--anonymise", "--anonymize", help="Strip host names, user names and paths.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that wattrig did not write.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
HoldoutOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="W1,W2",
        help="Workloads to test on: names, globs, suite:NAME or none. [default: a quarter of each suite]",
    ),
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's JSON file.")]


def comma_list(values: Iterable[str] | str | None) -> list[str]:
    """Options that take lists accept both `--x a,b` and `--x a --x b`."""
    joined = values if isinstance(values, str) else ",".join(values or ())
    return [item.strip() for item in joined.split(",") if item.strip()]


def assignments(pairs: Iterable[tuple[str, object]], flag: str) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} two values. Give one.")
    return values


def _flag(option: Field[Any]) -> Parameter:
    about, kind = option.metadata, option.metadata["kind"]
    is_list = kind in (list, tuple)
    flag = typer.Option(
        *about["flags"] or [in_flags(f"`{option.name}=`")],
        metavar=about["metavar"],
        help=in_flags(about["help"]),
        show_default=bool(option.default) or (option.default == 0 and kind is int),
        callback=(lambda values: comma_list(values)) if kind is tuple else None,
    )
    value, default = (list[str], None) if is_list else (kind, option.default)
    annotation = Annotated[value | None, flag]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_flags(*, without: Iterable[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Each parameter of a type of `Options` becomes a flag for each of its fields, but those `without`."""
    return spread(without=set(without), as_flag=_flag)
