"""Passwords and paths, which must not travel with a dataset or a model."""

import hashlib
import re
from collections.abc import Sequence

HIDDEN = "***"
PATH = re.compile(r"(?<![\w)])(?:[A-Za-z]:\\|\\\\|~[\w.-]*/|\.{0,2}/)(?:[^\s'\"/\\]+[/\\])*([^\s'\"/\\]*)")

_SECRET_NAME = (
    r"(?:(?<!\bno-)pass(?:word|wd|phrase|code)|secret|credentials?|(?:api|access|auth|secret|private)[-_]?key"
    # These also name an encoder's pass, a language model's token and the working folder.
    r"|(?:(?<![a-z])(?:pass|pwd?|auth)|(?-i:(?<=[a-z])P(?:ass|wd))|token)"
    r"(?![=\0 ]\d{1,3}(?![^\0 ]))(?!(?<=pwd)=/))"
)
# What comes just before a password, in a command whose words are joined by NULs.
_BEFORE_A_SECRET = "|".join(
    [
        rf"{_SECRET_NAME}\"?[=:] ?",
        rf"(?<![^\0 ])--?[\w.-]*{_SECRET_NAME}[\0 ]+(?!--)",
        r"authorization: *(?:\w+ +)?",
        r"(?:\bcurl\b[^;|]*?[\0 ]-u|(?<![^\0 ])--user)[\0 =]+[^\0 :]+:(?=[^\0 ]*[^\d\0 ])",  # not uid:gid
        r"(?-i:\b(?:sshpass[\0 ]+-p[\0 ]*|ipmitool\b[^;|&]*?[\0 ]-P[\0 ]*))",
        r"(?-i:\b(?:redis-(?:cli|benchmark)\b[^;|&]*?[\0 ]-a|mongo\w*\b[^;|&]*?[\0 ]-p)[\0 ]+)",
        r"(?-i:\b(?:mysql|mariadb)\w*\b[^;|&]*?[\0 ]-p)",
    ]
)
_SECRET = rf"(?:{_BEFORE_A_SECRET})(?P<value>'[^'\0]+'|\"[^\"\0]+\"|[^\0 ]+)"
_IN_A_URL = r"://[^\0\s/:@]*:(?P<value>[^\0\s]+)@"


def _spans(text: str) -> list[tuple[int, int]]:
    if not text:  # imports have no command, and need not wait for the patterns to compile
        return []
    spans = [match.span("value") for match in re.finditer(_IN_A_URL, text)]
    for match in re.finditer(_SECRET, text, re.IGNORECASE):
        start, end = match.span("value")
        word = text.rfind("\0", 0, start) + 1
        if " " not in text[word:start]:  # then it is no script, and the password is the rest of the word
            end = (text + "\0").index("\0", end)
        spans.append((start, end))
    return spans


def secrets_in(command: Sequence[str]) -> set[str]:
    """The values of options and variables that are named as passwords are, and those in URLs."""
    text = "\0".join(command)
    return {text[start:end].strip("'\"") for start, end in _spans(text)}


def without_secrets(command: Sequence[str]) -> list[str]:
    text, pieces, done = "\0".join(command), [], 0
    for start, end in sorted(_spans(text)):
        if start >= done:
            pieces += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*pieces, text[done:]]).split("\0") if command else []


def without_paths(label: str) -> str:
    """`/home/bob/x.sh` becomes `x.sh~` and a short hash, which keeps it apart from any other `x.sh`."""

    def shortened(path: re.Match[str]) -> str:
        return f"{path[1]}~{hashlib.sha256(path[0].encode()).hexdigest()[:6]}"

    return "+".join(PATH.sub(shortened, part) for part in label.split("+"))
