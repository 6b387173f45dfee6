"""The login user, as whom workloads run even when the agent is root."""

import os
import sys
from typing import Dict, List, NamedTuple, Optional

if sys.platform != "win32":  # a host of any kind imports this module, to name its functions
    import resource

    _FILE_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)


class LoginUser(NamedTuple):
    uid: int
    gid: int
    groups: List[int]
    env: Dict[str, str]
    python: str


_before_sudo: Optional[LoginUser] = None


def describe() -> LoginUser:
    if _before_sudo:
        return _before_sudo
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to `os.environ`
        pairs = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    env = {name: value for name, _, value in pairs if name}
    return LoginUser(os.geteuid(), os.getegid(), os.getgroups(), env, sys.executable)


def allow_many_files() -> None:
    """Each event takes a descriptor on each CPU."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (_FILE_LIMITS[1], _FILE_LIMITS[1]))


def remember(user: LoginUser) -> None:
    """Take over what `describe` said before sudo reset the environment."""
    global _before_sudo
    _before_sudo = user


def become() -> None:
    """Give up root, in a child that is about to exec."""
    resource.setrlimit(resource.RLIMIT_NOFILE, _FILE_LIMITS)
    if _before_sudo:
        os.setgroups(_before_sudo.groups)
        os.setgid(_before_sudo.gid)
        os.setuid(_before_sudo.uid)


def give(path: str) -> None:
    if _before_sudo:
        os.chown(path, _before_sudo.uid, _before_sudo.gid)


def native(word: str) -> str:
    """Text that reaches the system as UTF-8, even where Python 3.6 finds an ASCII locale."""
    return os.fsdecode(word.encode("utf-8", "surrogateescape"))


def expand(word: str) -> str:
    """`~/` as the login user's shell would read it."""
    return native(describe().env.get("HOME", "~") + word[1:] if word.startswith("~/") else word)
