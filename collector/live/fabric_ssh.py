"""SSH through fabric, to hosts whose settings ask for nothing that it lacks."""

import logging
import os
import re
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import fabric
import paramiko

from collector.live.agent import Link, LinkError
from collector.live.openssh import Hop, at_home, unreachable

_WINDOW_BYTES = 16 << 20
_ALGORITHMS = {"ciphers": "ciphers", "macs": "digests", "kexalgorithms": "kex"}  # with paramiko's names

# Without a handler, paramiko prints tracebacks for failures that are reported here as sentences.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _KnownKeysOnly(paramiko.MissingHostKeyPolicy):
    def __init__(self, hop: Hop, keys: Mapping[str, str]) -> None:
        self._keys, self._fewest_rsa_bits = keys, int(hop.get("requiredrsasize") or 1024)

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        is_short = isinstance(key, paramiko.RSAKey) and key.get_bits() < self._fewest_rsa_bits
        if is_short or key.get_base64() not in self._keys:
            raise paramiko.SSHException("not a known key")


class _Transport(paramiko.Transport):
    """Offers only algorithms that ssh would, and never asks the user."""

    def __init__(self, hop: Hop, keys: Mapping[str, str], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        offer = self.get_security_options()
        for setting, name in _ALGORITHMS.items():
            setattr(
                offer, name, [each for each in hop.get(setting).split(",") if each in getattr(offer, name)]
            )
        offer.key_types = [
            kind
            for kind in hop.get("hostkeyalgorithms").split(",")
            if kind in offer.key_types and re.sub(r"rsa-sha2-\d+", "ssh-rsa", kind) in keys.values()
        ]

    @property
    def preferred_keys(self) -> Sequence[str]:
        """paramiko would add certificates, which it does not check."""
        return self.get_security_options().key_types

    def auth_interactive_dumb(self, *_: object, **__: object) -> NoReturn:
        raise paramiko.AuthenticationException("a second factor is wanted")


def _dial(hop: Hop, gateway: paramiko.Transport | None) -> socket.socket | paramiko.Channel:
    address = hop.get("hostname"), int(hop.get("port"))
    try:
        if gateway:
            return gateway.open_channel("direct-tcpip", address, ("", 0), timeout=hop.timeout_s)
        line = socket.create_connection(address, hop.timeout_s)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each short exchange waits
        return line
    except (paramiko.SSHException, OSError, EOFError, UnicodeError) as error:
        raise unreachable(hop.name, str(getattr(error, "strerror", None) or error).rstrip(".")) from None


def _log_in_to(
    hop: Hop, keys: Mapping[str, str], gateway: paramiko.Transport | None, cleanup: ExitStack
) -> paramiko.Transport | None:
    config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
    config.merge()
    with hop.login_turn:
        options = {
            "sock": cleanup.enter_context(closing(_dial(hop, gateway))),
            "transport_factory": partial(_Transport, hop, keys),
            "key_filename": list(filter(os.path.isfile, map(at_home, hop.settings.get("identityfile", ())))),
            "look_for_keys": False,
            "allow_agent": hop.get("identitiesonly") != "yes",
        }
        connection = fabric.Connection(
            hop.get("hostname"),
            user=hop.get("user"),
            port=int(hop.get("port")),
            config=config,
            connect_timeout=hop.timeout_s,
            connect_kwargs=options,
        )
        connection.client.set_missing_host_key_policy(_KnownKeysOnly(hop, keys))
        cleanup.callback(connection.client.close)
        with suppress(Exception):  # a key of a kind that paramiko lacks raises errors of any class
            connection.open()
    transport: paramiko.Transport | None = connection.transport
    return transport if transport and transport.is_authenticated() else None


class FabricSsh:
    """One login, which every program shares."""

    def __init__(self, target: Hop, transport: paramiko.Transport) -> None:
        self._target, self._transport = target, transport

    def check_host_key(self) -> None:
        """Only known keys were accepted."""

    @contextmanager
    def start(self, argv: Sequence[str]) -> Iterator[Link]:
        try:
            channel = self._transport.open_session(_WINDOW_BYTES, timeout=self._target.timeout_s)
            channel.set_combine_stderr(True)
            channel.exec_command("exec " + shlex.join(argv))
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise LinkError(f"{self._target.name} would not run a command: {error}.") from None
        with closing(channel):
            yield channel


def log_in(route: Sequence[Hop], keys: Sequence[Mapping[str, str]], cleanup: ExitStack) -> FabricSsh | None:
    """`keys` has each hop's known keys, with their kinds. None if a login fails."""
    with ExitStack() as logins:
        transport = None
        for hop, known in zip(route, keys, strict=True):
            if not (transport := _log_in_to(hop, known, transport, logins)):
                return None
        assert transport
        cleanup.push(logins.pop_all())
        return FabricSsh(route[-1], transport)
