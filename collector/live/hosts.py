"""Hosts as users name them, and the file that says how each is reached and measured."""

import os
import re
import socket
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from collector.errors import InputError, unknown
from collector.files import config_directory
from collector.live.sensors import SensorSpec
from collector.options import AnyPath, Names, several
from collector.units import HOST_RANGE, expand_hosts
from collector.validation import about, read_toml, validate

LOCAL = "local"
MOST_HOSTS = 4096

_DESTINATION = re.compile(
    r"(\w[\w.@-]*@)?(\w[\w.-]*(:(?P<port>\d{1,5}))?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)"
)
_HIGHEST_PORT = 65_535
_NOT_KEYS = {"name", "sudo_password"}


class Host(BaseModel):
    """A machine to measure. The fields other than `name` and `sudo_password` are the hosts file's keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    name: str = LOCAL  # or what `ssh` would take: an alias or `[user@]host[:port]`
    sudo: bool = False
    sudo_password_env: str = "WATTRIG_SUDO_PASSWORD"
    sudo_password: SecretStr | None = None
    python: str | None = None
    machine: str | None = None  # the type, in place of the one that the processor gives
    backend: Literal["auto", "direct", "perf"] = "auto"
    sensors: tuple[SensorSpec, ...] | None = None  # None: whatever is found
    gateway: str = LOCAL  # where out-of-band sensors are read
    sysroot: str = Field(default_factory=lambda: os.environ.get("WATTRIG_SYSROOT", "/"))

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL

    @property
    def label(self) -> str:
        """The name without a user or port."""
        return socket.gethostname() if self.is_local else _bare(self.name)

    @property
    def secret_variables(self) -> set[str]:
        return {self.sudo_password_env, *filter(None, (each.password_env for each in self.sensors or ()))}


def _bare(name: str) -> str:
    host = name.rpartition("@")[2]
    return host.partition(":")[0] if host.count(":") == 1 else host


def default_hosts_file() -> Path | None:
    if named := os.environ.get("WATTRIG_HOSTS"):
        return Path(named)
    path = config_directory() / "hosts.toml"
    return path if path.is_file() else None


def _validated(keys: dict[str, Any], where: str) -> Host:
    with about(where):
        return validate(Host, keys)


def _for_member(sensor: Any, position: int, count: int, folder: Path) -> Any:
    """A sensor's table as it applies to one host of a range."""
    if not isinstance(sensor, dict):
        return sensor
    own = dict(sensor)
    if isinstance(own.get("ca_file"), str):
        own["ca_file"] = folder / Path(own["ca_file"]).expanduser()
    if isinstance(address := own.get("address"), str) and HOST_RANGE.search(address):
        if len(addresses := expand_hosts(address, MOST_HOSTS)) != count:
            raise InputError(f"{address} gives {len(addresses)} addresses for {count} hosts. Give one each.")
        own["address"] = addresses[position]
    return own


def _read_sections(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """A name or glob, and its keys, in the file's order."""
    sections = []
    for pattern, keys in read_toml(path).items():
        if not isinstance(keys, dict):
            raise InputError(f'{path}: {pattern} is outside any table. Put it under a host, or under ["*"].')
        known = Host.model_fields.keys() - _NOT_KEYS
        if stray := [key for key in keys if key not in known]:
            if "password" in stray[0] and not stray[0].endswith("env"):
                raise InputError(f"{path}: keep passwords in variables, and name those in sudo_password_env.")
            hint = " A name with dots needs quotes." if isinstance(keys[stray[0]], dict) else ""
            raise InputError(f"{path}, [{pattern}]: {unknown('key', stray[0], known)}{hint}")
        names = expand_hosts(pattern, MOST_HOSTS)
        for position, name in enumerate(names):
            own = dict(keys)
            if isinstance(own.get("sensors"), list):
                own["sensors"] = [_for_member(s, position, len(names), path.parent) for s in own["sensors"]]
            if position == 0:
                _validated(own, f"{path}, [{pattern}]")
            sections.append((name.lower(), own))
    return sections


def resolve_hosts(names: Names = (), hosts_file: AnyPath | None = None, **overrides: object) -> list[Host]:
    """The hosts that names and ranges stand for; this machine if there are none.

    Each has the keys of every table of the hosts file that covers it, later tables winning, then `overrides`.
    """
    path = Path(hosts_file) if hosts_file else default_hosts_file()
    sections = _read_sections(path) if path else []
    given: tuple[str, ...] = several(names)
    hosts = []
    for name in dict.fromkeys(expand_hosts(",".join(given), MOST_HOSTS) if given else [LOCAL]):
        if not (parts := _DESTINATION.fullmatch(name)) or int(parts["port"] or 0) > _HIGHEST_PORT:
            raise InputError(f"{name!r} is not a host. Write an alias, [user@]host[:port] or node[01-40].")
        spellings = {name.lower(), _bare(name).lower()}
        keys: dict[str, Any] = {}
        for pattern, own in sections:
            if pattern in spellings or ("*" in pattern and any(fnmatchcase(s, pattern) for s in spellings)):
                keys |= own
        hosts.append(_validated(keys | overrides | {"name": name}, name))
    if not hosts:
        raise InputError("The list of hosts is empty. Name one, or give no `hosts=` to measure this machine.")
    return hosts
