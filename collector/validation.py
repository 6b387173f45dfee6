"""What people write, read and checked, with errors that name the key and the remedy."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from collector.errors import InputError, unknown

MAX_FILE_BYTES = 1_000_000

Checked = TypeVar("Checked", bound=BaseModel)
Value = TypeVar("Value")


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


OneOrMore = Annotated[list[Value], Field(min_length=1), BeforeValidator(as_list)]
TABLE = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


def read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than 1 MB, the limit for a TOML file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        hint = ' Put odd names in quotes: ["node[1-4]"].' if "table declaration" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply. Settings need only a few levels.") from None


def parse_setting(text: str) -> tuple[str, object]:
    """`KEY=VALUE`, where the value is TOML or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{text!r} is not KEY=VALUE. Write it like target.root=/opt/sniper.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), value


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say where any `InputError` of the block arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def validate(model: type[Checked], content: object, context: object = None) -> Checked:
    try:
        return model.model_validate(content, context=context)
    except ValidationError as error:
        raise InputError(explain(model, error)) from None


def explain(model: type[BaseModel], error: ValidationError) -> str:
    """The first thing that is wrong, as sentences."""
    # A misspelt key also makes the right one missing, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    parents, keys = _follow(model, problem["loc"][:-1])
    if problem["type"] == "extra_forbidden":
        place = f"key in [{'.'.join(parents)}]" if parents else "key"
        return str(unknown(place, str(problem["loc"][-1]), keys))
    key = ".".join(_follow(model, problem["loc"])[0])
    if problem["type"] == "missing":
        return f"The key `{key}` is missing."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
    if not key:
        return f"{reason}."
    if model.model_config.get("hide_input_in_errors"):  # it may be a password
        return f"`{key}` is wrong. {reason}."
    return f"`{key}` cannot be {json.dumps(problem['input'], default=str):.200}. {reason}."


def _follow(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The keys along an error's location, without pydantic's own labels, and those allowed at its end."""
    path = []
    for part in location:
        if field := model.model_fields.get(str(part)):
            path.append(str(part))
            model = _table_in(field.annotation) or model
    return path, [field.alias or name for name, field in model.model_fields.items()]


def _table_in(annotation: object) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_table_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
