"""SSH with the settings of `ssh -G`: through fabric where it can follow them all, else through `ssh`."""

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack

from collector.live.child import Starter
from collector.live.openssh import OVERRIDES, Hop, SystemSsh, at_home, built_in_settings, find_route

_KEY_FILES = ("userknownhostsfile", "globalknownhostsfile")
_FOLLOWED = {
    "host",
    "hostname",
    "port",
    "user",
    "identityfile",
    "identitiesonly",
    "connecttimeout",
    "proxyjump",
}
_ALGORITHMS = {"ciphers", "macs", "kexalgorithms"}
_HOST_KEYS = {"hostkeyalias", "hostkeyalgorithms", *_KEY_FILES}
# These make no difference once a known host has accepted a plain key.
_IDLE = {
    "addkeystoagent",
    "batchmode",
    "controlpersist",
    "forwardx11trusted",
    "gssapiauthentication",
    "hashknownhosts",
    "loglevel",
    "passwordauthentication",
    "sendenv",
    "serveralivecountmax",
    "serveraliveinterval",
    "stricthostkeychecking",
    "updatehostkeys",
}
_UNDERSTOOD = {*_FOLLOWED, *_HOST_KEYS, *_ALGORITHMS, *_IDLE, *OVERRIDES}


def _fits_fabric(hop: Hop) -> bool:
    """Any setting not known here must be at ssh's default, so that none to come can be passed over."""
    usual = built_in_settings()
    others = hop.settings.keys() - _UNDERSTOOD
    return (
        all(hop.settings[key] == usual.get(key) for key in others)
        and hop.get("checkhostip") == "no"  # its default was once yes
        and "%" not in hop.get("proxyjump")
    )


def _plain_host_keys(hop: Hop) -> dict[str, str]:
    """Its known keys and their kinds, or none if it takes ssh to judge them."""
    files = [at_home(file) for key in _KEY_FILES for file in hop.get(key).split()]
    if not all(re.fullmatch(r"/[^%$]*", file) for file in files):  # a token, or part of a name with a space
        return {}
    lines = hop.known_keys(list(filter(os.path.exists, files)))
    if any(fields[0].startswith("@") for fields in lines):  # an authority, or a revoked key
        return {}
    return {fields[2]: fields[1] for fields in lines if len(fields) > 2}


def open_ssh(destination: str, env: Mapping[str, str], cleanup: ExitStack) -> Starter:
    """A way to start programs on `[user@]host[:port]`, or on an alias of ssh's."""
    route = find_route(destination, env)
    keys = [_plain_host_keys(hop) for hop in route]
    strangers = [hop for hop, known in zip(route, keys, strict=True) if not known]
    if not strangers and all(map(_fits_fabric, route)):
        from collector.live.fabric_ssh import log_in

        # If it fails, ssh has more ways to log in, and knows better why it cannot.
        if session := log_in(route, keys, cleanup):
            return session
    return SystemSsh(route, env, suspect=strangers[0] if strangers else route[-1])
