"""SSH through fabric, set up from the user's own OpenSSH files."""

import base64
import glob
import logging
import os
import re
import shlex
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import fabric
import paramiko
from paramiko.pkey import UnknownKeyType

from collector.errors import InputError, WattrigError
from collector.live.agent import Link, LinkError

_CONNECT_TIMEOUT_S = 15
_DEEPEST_NESTING = 16
_LOGINS_AT_ONCE = 8  # to one sshd, such as a jump host: from the tenth on it turns some away
_WINDOW_BYTES = 16 << 20
_KNOWN_HOSTS = {
    "userknownhostsfile": "~/.ssh/known_hosts ~/.ssh/known_hosts2",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
}

_logins: dict[tuple[str, int], threading.Semaphore] = {}

# Without a handler, paramiko prints tracebacks for failures that are reported here as sentences.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _config_lines(path: Path, folder: Path, depth: int = 0) -> Iterator[str]:
    """paramiko passes over `Include`, so put the files in its place."""
    if depth > _DEEPEST_NESTING:
        raise InputError(f"{path} is included in a loop. Mend the SSH configuration.")
    section = "Host *"
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else ():
        keyword, *rest = re.split(r"[\s=]+", line.strip(), maxsplit=1)
        if keyword.lower() in ("host", "match"):
            section = line
        if keyword.lower() != "include":
            yield line
            continue
        for pattern in shlex.split("".join(rest)):
            for name in sorted(glob.glob(str(folder / os.path.expanduser(pattern)))):
                yield from _config_lines(Path(name), folder, depth + 1)
                yield section


def _read_config() -> paramiko.SSHConfig:
    lines = []
    for path in (Path.home() / ".ssh" / "config", Path("/etc/ssh/ssh_config")):
        lines += ["Host *", *_config_lines(path, path.parent)]
    try:
        return paramiko.SSHConfig.from_text("\n".join(lines))
    except (paramiko.SSHException, ValueError) as error:
        raise InputError(f"Cannot read ~/.ssh/config: {error}.") from None


class _UnknownHostKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, destination: str, is_accepted: bool) -> None:
        self._destination, self._is_accepted = destination, is_accepted

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if not self._is_accepted:
            raise WattrigError(
                f"The host key of {self._destination} ({key.fingerprint}) is not in known_hosts. "
                "Log in once with `ssh`, which lets you check it and then remembers it."
            )


class _Connection(fabric.Connection):  # type: ignore[misc]
    def __init__(self, destination: str, **options: object) -> None:
        # The SSH agent signs for every hop from here, so no host is ever lent it.
        super().__init__(destination, forward_agent=False, **options)

    def get_gateway(self) -> Any:
        """fabric walks a list of jump hosts backwards, and takes `none` for a name."""
        jumps, command = (self.ssh_config.get(key) or "none" for key in ("proxyjump", "proxycommand"))
        if jumps.lower() == "none":
            return None if command.lower() == "none" else command
        gateway = None
        for jump in jumps.split(","):
            if self.derive_shorthand(jump)["host"] == self.original_host:
                break  # a pattern that covers the jump host as well
            gateway = _Connection(jump.strip(), config=self.config, gateway=gateway)
        return gateway

    def resolve_connect_kwargs(self, _given: object) -> dict[str, Any]:
        """Like ssh, pass over identity files that are absent."""
        return {"key_filename": list(filter(os.path.isfile, self.ssh_config.get("identityfile", ())))}

    def open(self) -> None:
        if self.is_connected:
            return
        self._trust_known_hosts()
        name = self.original_host
        if isinstance(self.gateway, _Connection):
            self.gateway.open()
        try:
            with _logins.setdefault((self.host, self.port), threading.Semaphore(_LOGINS_AT_ONCE)):
                super().open()
            # Without this, each short exchange waits on an acknowledgement.
            if isinstance(self.transport.sock, socket.socket):
                self.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except paramiko.BadHostKeyException as error:
            raise WattrigError(
                f"The host key of {name} has changed to {error.key.fingerprint}. "
                "If it was reinstalled, remove the old key with `ssh-keygen -R` and log in once with `ssh`."
            ) from None
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            transport = self.client.get_transport()
            if transport and transport.is_active() and transport.initial_kex_done:
                raise WattrigError(
                    f"{name} accepted no key for the user {self.user}. Check that `ssh {name}` needs no "
                    "password; a key with a passphrase must be in ssh-agent (`ssh-add`)."
                ) from None
            cause = str(getattr(error, "strerror", None) or error).rstrip(".") or "the connection was closed"
            raise LinkError(f"Cannot reach {name}: {cause}. Check that `ssh {name}` works.") from None

    def _trust_known_hosts(self) -> None:
        options = self.ssh_config
        paths = " ".join(options.get(option, default) for option, default in _KNOWN_HOSTS.items()).split()
        entry = self.host if int(self.port) == 22 else f"[{self.host}]:{self.port}"
        for key in _known_keys(options.get("hostkeyalias", entry).lower(), map(os.path.expanduser, paths)):
            self.client.get_host_keys().add(entry, key.get_name(), key)
        is_accepted = options.get("stricthostkeychecking", "").lower() in ("no", "off", "false")
        self.client.set_missing_host_key_policy(_UnknownHostKey(self.original_host, is_accepted))

    def close(self) -> None:
        self.client.close()
        if isinstance(self.gateway, _Connection):
            self.gateway.close()


def _is_for(entry: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        return paramiko.HostKeys.hash_host(entry, patterns) == patterns
    matching = [each for each in patterns.split(",") if fnmatch(entry, each.lstrip("!").replace("[", "[[]"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)


def _known_keys(entry: str, paths: Iterable[str]) -> Iterator[paramiko.PKey]:
    """paramiko's own reader gives up at a line with a marker, and knows no wildcards."""
    texts = [Path(path).read_text("utf-8", errors="replace") for path in filter(os.path.isfile, paths)]
    lines = [fields for text in texts for fields in map(str.split, text.splitlines()) if len(fields) > 2]
    revoked = {field for fields in lines if fields[0] == "@revoked" for field in fields[3:4]}
    for patterns, kind, key, *_ in lines:
        with suppress(paramiko.SSHException, UnknownKeyType, AssertionError, ValueError):
            if patterns[0] not in "#@" and key not in revoked and _is_for(entry, patterns):
                yield paramiko.PKey.from_type_string(kind, base64.b64decode(key))


class Ssh:
    """A connection to `[user@]host[:port]` or to an alias of ~/.ssh/config."""

    def __init__(self, destination: str, cleanup: ExitStack) -> None:
        config = fabric.Config(
            overrides={"timeouts": {"connect": _CONNECT_TIMEOUT_S}}, ssh_config=_read_config(), lazy=True
        )
        config.merge()
        try:
            self._connection = _Connection(destination, config=config)
        except (paramiko.SSHException, ValueError, RecursionError) as error:
            raise InputError(
                f"The SSH configuration of {destination} is wrong: {error}. Mend ~/.ssh/config."
            ) from None
        cleanup.callback(self._connection.close)
        self._connection.open()

    @contextmanager
    def start(self, argv: Sequence[str]) -> Iterator[Link]:
        try:
            channel = self._connection.transport.open_session(_WINDOW_BYTES, timeout=_CONNECT_TIMEOUT_S)
            channel.set_combine_stderr(True)
            channel.exec_command("exec " + shlex.join(argv))
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise LinkError(f"{self._connection.original_host} would not run a command: {error}.") from None
        with closing(channel):
            yield channel
