"""One program of a suite: the inputs and thread counts it takes, and how it becomes a `Workload`."""

import hashlib
import json
import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    FilePath,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from collector.errors import InputError, unknown
from collector.execution.workload import Workload
from collector.validation import TABLE, OneOrMore, as_list

Words = str | list[str]

_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")


def _near_square(count: int) -> bool:
    return any(count % side == 0 and count <= 2 * side * side for side in range(1, math.isqrt(count) + 1))


_THREAD_RULES: dict[str, Callable[[int], bool]] = {
    "any": lambda count: True,
    "power-of-two": lambda count: count.bit_count() == 1,
    "square": lambda count: math.isqrt(count) ** 2 == count,
    "near-square": _near_square,  # a grid whose sides differ by at most a factor of two
    "cube": lambda count: round(math.cbrt(count)) ** 3 == count,
}


def _known_rule(rule: str) -> str:
    if rule not in _THREAD_RULES:
        raise unknown("thread rule", rule, _THREAD_RULES)
    return rule


def _pattern(groups: int) -> AfterValidator:
    def check(pattern: str) -> str:
        try:
            if re.compile(pattern).groups < groups:
                raise ValueError("It needs a group in parentheses around the number")
        except re.error as error:
            raise ValueError(f"It is not a regular expression: {error}") from None
        return pattern

    return AfterValidator(check)


def _by_name(inputs: object) -> object:
    if isinstance(inputs, dict):
        return inputs
    return {str(name): name for name in as_list(inputs)}


Command = Annotated[
    list[str], BeforeValidator(lambda text: shlex.split(text) if isinstance(text, str) else text)
]
Pattern = Annotated[str, _pattern(groups=0)]
NumberPattern = Annotated[str, _pattern(groups=1)]


class Program(BaseModel):
    """The keys of a suite file. The manual's page on suites describes each."""

    model_config = TABLE

    aliases: OneOrMore[str] = []
    root: str | None = None
    variables: dict[str, Words] = {}

    inputs: Annotated[dict[str, Words], BeforeValidator(_by_name)] = {}
    input_aliases: dict[str, str] = {}
    default_input: str | None = None

    threads: PositiveInt | list[PositiveInt] | Annotated[str, AfterValidator(_known_rule)] = "any"
    max_threads: PositiveInt | dict[str, PositiveInt] | None = None
    cores_per_thread: PositiveInt = 1
    extra_cores: NonNegativeInt = 0
    serial_cores: PositiveInt | None = None

    benchmark: str | None = None
    benchmark_root: str | None = None
    command: Command = []
    binary: str | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    stdin: str | None = None
    files: dict[str, str] = {}
    sources: list[FilePath] = []
    setup: Annotated[list[Command], BeforeValidator(as_list)] = []

    success: Pattern | None = None
    completion: Pattern | None = None
    failure: Pattern | None = None
    figures: dict[str, NumberPattern] = {}
    roi_begin: Pattern | None = None
    roi_end: Pattern | None = None
    roi_seconds: NumberPattern | None = None

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if not self.command and not self.benchmark:
            raise InputError("The key `command` is missing.")
        if self.cwd and (self.files or self.sources):
            raise InputError("`files` and `sources` go in a fresh directory, so they cannot go with `cwd`.")
        if paths := [name for name in self.files if "/" in name]:
            raise InputError(f"`files` takes plain file names, and {paths[0]!r} is a path.")
        return self

    def choose_input(self, name: str | None) -> str | None:
        if not self.inputs:
            return None
        name = name or self.default_input or next(iter(self.inputs))
        spellings = {known.casefold(): known for known in self.inputs} | {
            alias.casefold(): known for alias, known in self.input_aliases.items()
        }
        name = name if name in self.inputs else spellings.get(name.casefold(), name)
        if name not in self.inputs:
            raise InputError(f"It has no input {name!r}. Choose from: {', '.join(self.inputs)}.")
        return name

    def choose_threads(self, threads: int, input_name: str | None) -> int:
        if isinstance(self.threads, int):
            return self.threads
        if not self._takes(threads, input_name):
            valid = [str(count) for count in range(1, 2 * threads + 9) if self._takes(count, input_name)]
            raise InputError(
                f"It cannot run with {threads} threads. It takes {', '.join(valid[-12:])}. "
                "Change `threads`, or give `cores` to use the most threads that fit."
            )
        return threads

    def most_threads(self, cores: int, input_name: str | None) -> int:
        if isinstance(self.threads, int):
            return self.threads
        for threads in range(cores, 0, -1):
            if self._cores(threads) <= cores and self._takes(threads, input_name):
                return threads
        raise InputError(f"It needs more than {cores} cores. Raise `cores`, or leave the program out.")

    def _takes(self, threads: int, input_name: str | None) -> bool:
        most = self.max_threads
        if isinstance(most, dict):
            most = most.get(input_name or "")
        if most and threads > most:
            return False
        if isinstance(self.threads, list):
            return threads in self.threads
        return _THREAD_RULES[str(self.threads)](threads)

    def _cores(self, threads: int) -> int:
        if threads == 1 and self.serial_cores:
            return self.serial_cores
        return self.cores_per_thread * threads + self.extra_cores

    @cached_property
    def _source_files(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.sources}

    @cached_property
    def _sources_digest(self) -> list[str]:
        return [hashlib.sha256(content).hexdigest() for content in self._source_files.values()]

    def workload(self, name: str, input_name: str | None, threads: int) -> Workload:
        values: dict[str, Words] = {"program": name.partition("/")[2], "threads": str(threads)}
        if input_name:
            values["input"] = self.inputs[input_name]
        values |= {
            key: _fill(value, values) if isinstance(value, str) else value
            for key, value in self.variables.items()
        }
        if self.benchmark:
            benchmark = _fill(self.benchmark, values | {"input": input_name or ""})
            start: dict[str, Any] = {"benchmark": benchmark, "fingerprint": benchmark}
            if self.benchmark_root and (binary := self.binary or next(iter(self.command), None)):
                start["binaries"] = (_fill(binary, values | {"root": self.benchmark_root}),)
        else:
            start = self._start(values | {"root": self.root} if self.root else values)
            anywhere = json.dumps([self._start(values | {"root": "/"}), self._sources_digest], sort_keys=True)
            start["fingerprint"] = hashlib.sha256(anywhere.encode()).hexdigest()
            start["files"] = self._source_files | {
                name: text.encode() for name, text in start["files"].items()
            }
        return Workload(
            name=name,
            input=input_name,
            threads=threads,
            cores=self._cores(threads),
            success=self.success,
            completion=self.completion,
            failure=self.failure,
            figures=self.figures,
            roi_begin=self.roi_begin,
            roi_end=self.roi_end,
            roi_seconds=self.roi_seconds,
            **start,
        )

    def _start(self, values: Mapping[str, Words]) -> dict[str, Any]:
        program, *arguments = _fill_words(self.command, values)
        cwd = self.cwd and _fill(self.cwd, values)
        stdin = self.stdin and _fill(self.stdin, values)
        # With nothing put in the fresh directory, a relative path can only mean one under the root.
        home = cwd or (None if self.setup or self.files or self.sources else values.get("root"))
        if "/" in program and home:
            program = _under(home, program)
        binary = _fill(self.binary, values) if self.binary else program
        return {
            "argv": (program, *arguments),
            "env": {key: _fill(value, values) for key, value in self.env.items()},
            "cwd": cwd,
            "stdin": _under(home, stdin) if stdin and home else stdin,
            "files": {name: _fill(text, values) for name, text in self.files.items()},
            "setup": tuple(_fill_words(command, values) for command in self.setup),
            "binaries": () if binary.startswith("./") else (binary,),
        }


def _under(folder: Words, path: str) -> str:
    return path if path.startswith(("/", "~")) else f"{folder}/{path.removeprefix('./')}"


def _fill(template: str, values: Mapping[str, Words]) -> str:
    """`{{name}}` gives `{name}`, and the shell's `${name}` is left alone."""

    def replace(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return escaped
        if name == "root" and name not in values:
            raise InputError('Say where its suite is installed: under [suites.NAME], add root = "PATH".')
        if name not in values:
            raise InputError(
                f"{unknown('placeholder', name, values)} For the braces themselves, double them."
            )
        value = values[name]
        return value if isinstance(value, str) else " ".join(value)

    return _PLACEHOLDER.sub(replace, template) if "{" in template else template


def _fill_words(templates: Iterable[str], values: Mapping[str, Words]) -> tuple[str, ...]:
    """A word that is just the placeholder of a list becomes the list's words."""
    words: list[str] = []
    for template in templates:
        value = values.get(template[1:-1]) if template.startswith("{") and template.endswith("}") else None
        words += value if isinstance(value, list) else [_fill(template, values)]
    return tuple(words)
