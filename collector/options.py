"""Options that are declared once, and appear as a function's keywords and as a command's flags.

A message names an option as Python spells it, in backticks: `period=`, `counts='rates'` or `sudo=True`. The
command line shows those as its flags.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import Field, dataclass, field, fields, replace
from functools import wraps
from inspect import Parameter
from textwrap import fill
from typing import Any, ParamSpec, Self, TypeVar

from collector.errors import InputError, unknown

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

AnyPath = str | os.PathLike[str]
Names = str | Iterable[str]


class UnknownOptionError(InputError, TypeError):
    """A keyword that the function does not take."""


def _check_names(given: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in given:
        if name not in known:
            raise UnknownOptionError(str(unknown(f"option of {owner}", name, known)))


def several(given: Any) -> tuple[Any, ...]:
    """One name, path or object stands for a list of one, and None for an empty one."""
    if given is None:
        return ()
    # Records can be iterated over, but are not lists.
    is_list = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "model_dump")
    return tuple(given) if is_list else (given,)


def option(default: Any, help: str, *flags: str, metavar: str | None = None, kind: Any = str) -> Any:
    """A field of `Options`. `kind` is how the command line reads it; `tuple` takes `A,B` and may repeat."""
    return field(default=default, metadata={"help": help, "flags": flags, "metavar": metavar, "kind": kind})


@dataclass(frozen=True)
class Options:
    """A group of options, each made by `option`."""

    def __new__(cls, *_: object, **given: object) -> Self:
        _check_names(given, cls.__dataclass_fields__, cls.__name__)
        return super().__new__(cls)

    def _settle(self, **values: object) -> None:
        """For `__post_init__` to put values in their usual form."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A misspelt keyword gets a suggestion."""
    known = inspect.signature(function).parameters.keys() - {"self"}

    @wraps(function)
    def call(*arguments: Arguments.args, **given: Arguments.kwargs) -> Result:
        _check_names(given, known, function.__name__)
        return function(*arguments, **given)

    return call


def _keyword(option: Field[Any]) -> Parameter:
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type)


def spread(
    *, without: Collection[str] = (), as_flag: Callable[[Field[Any]], Parameter] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Each parameter of a type of `Options` becomes a keyword for each of its fields, but those `without`.

    A caller may also give the whole group, whose fields the keywords then override.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        groups: dict[str, tuple[type[Options], list[Field[Any]]]] = {}
        parameters: list[Parameter] = []
        wholes = []
        for name, parameter in signature.parameters.items():
            if isinstance(group := parameter.annotation, type) and issubclass(group, Options):
                groups[name] = group, [each for each in fields(group) if each.name not in without]
                parameters += map(as_flag or _keyword, groups[name][1])
                wholes.append(parameter.replace(default=None, annotation=group | None))
            else:
                parameters.append(parameter)

        @wraps(function)
        def call(*arguments: object, **given: Any) -> Result:
            for name, (group, options) in groups.items():
                own = {each.name: given.pop(each.name) for each in options if each.name in given}
                if as_flag:  # some versions of typer give a list that was left out as an empty one
                    own = {key: value for key, value in own.items() if value != []}
                given[name] = replace(given[name], **own) if given.get(name) else group(**own)
            return function(*arguments, **given)

        parameters += [] if as_flag else wholes
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        if not as_flag:
            call.__doc__ = "\n\n".join([inspect.getdoc(function) or "", *map(_described, groups.items())])
        return checked(call)

    return decorate


def _described(group: tuple[str, tuple[type[Options], list[Field[Any]]]]) -> str:
    name, (kind, options) = group
    lines = (
        fill(f"{each.name}: {each.metadata['help']}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for each in options
    )
    return "\n".join([f"These may also come together, as `{name}`, of type `{kind.__name__}`:", *lines])
