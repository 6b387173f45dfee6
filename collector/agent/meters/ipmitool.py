"""Calls to a BMC through ipmitool, in band or over the LAN."""

import os
import re
import shutil
import time
from typing import List

from collector.agent.meters import AbsentError, LoginError, MeterError, MeterSpec
from collector.agent.meters.child import Child, ChildError

IPMITOOL_KEYS = ("address", "user", "password_env", "timeout", "cipher")

_DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")
_CIPHERS = (17, 3)  # strongest first; left to itself, ipmitool can probe for ten seconds on every call
_AS_USER = ("-L", "USER")  # all that a monitoring account may have, and on most BMCs enough
_GREETING = ("-v", "raw", "6", "1")  # Get Device ID. Only with -v does ipmitool say why a login fails.
_REFUSED = re.compile("RAKP 2 HMAC is invalid|unauthorized name")
_END = "end-of-answer"
_LONGEST_IDLE_S = 30  # BMCs drop a session after about a minute


class Ipmitool:
    def __init__(self, spec: MeterSpec, root: str) -> None:
        self.timeout_s = spec.timeout_s
        self.where = "the BMC at " + spec.address if spec.address else "the BMC"
        if not spec.address:
            _check_device(root)
        program = shutil.which("ipmitool", path=os.environ.get("PATH", "") + ":/usr/sbin:/usr/bin")
        if program is None:
            raise MeterError("ipmitool is not installed.", "Install it, as with: sudo apt install ipmitool")
        self._argv = [program]
        self._last_answer = 0.0
        self._may_escalate = self._logs_in = bool(spec.address)
        self._has_hung_up = self._is_refused = False
        self._child = Child({"IPMITOOL_PASSWORD": spec.password})
        if spec.address:
            self._connect(spec)

    def _connect(self, spec: MeterSpec) -> None:
        lan = [*self._argv, "-I", "lanplus", *_host_options(spec.address), "-E", "-N", "1", "-R", "2"]
        lan += ["-U", spec.user] if spec.user else []
        is_refused = False
        for cipher in [spec.cipher] if spec.cipher else _CIPHERS:
            self._argv = [*lan, "-C", str(cipher), *_AS_USER]
            try:
                self.run(*_GREETING)
                return
            except ChildError as error:
                cause = error
                is_refused |= bool(_REFUSED.search(str(error)))
        if is_refused:
            raise LoginError(f"Cannot log in to {self.where}: it refused.", "Check its user and password.")
        raise MeterError(f"Cannot log in to {self.where}: {cause}.", "Check its address and cipher.")

    def run(self, *arguments: str, patience: float = 1) -> str:
        try:
            return self._child.run([*self._argv, *arguments], self.timeout_s * patience)
        except ChildError as error:
            if not self._may_escalate or "Insufficient privilege" not in str(error):
                raise
            self._may_escalate = False  # once only: refused logins can lock the account
            as_administrator = self._argv[: -len(_AS_USER)]
            try:
                output = self._child.run([*as_administrator, *arguments], self.timeout_s * patience)
            except ChildError:
                raise error from None
            self._argv = as_administrator
            return output

    def poll(self, command: str, *options: str) -> str:
        """Run `command` in a session that stays open: a login for each reading would fill the BMC's log."""
        if self._has_hung_up and self._logs_in:
            self._try_login()
        child, asked = self._child, time.monotonic()
        if child.has_ended or asked - self._last_answer > _LONGEST_IDLE_S:
            child.start([*self._argv, *options, "exec", "/dev/stdin"], listens=True)
        del child.output[:]
        child.tell(f"{command}\necho {_END}\n")
        deadline = time.monotonic() + self.timeout_s
        while _END.encode() not in child.output:
            if child.has_ended or time.monotonic() >= deadline:
                return child.finish(deadline)
            child.receive(deadline)
        self._last_answer = time.monotonic()
        return child.output.decode(errors="replace").partition(_END)[0]

    def _try_login(self) -> None:
        """One that is refused is never repeated, since that locks the account."""
        if self._is_refused:
            raise ChildError("the login was refused")
        try:
            self._child.run([*self._argv, *_GREETING], self.timeout_s)
        except ChildError as error:
            self._is_refused = bool(_REFUSED.search(str(error)))
            raise
        self._has_hung_up = False

    def hang_up(self) -> None:
        """After a poll that gave nothing, since the BMC may have dropped the session."""
        self._has_hung_up = True
        self._child.stop()

    def close(self) -> None:
        self._child.close()


def _host_options(address: str) -> List[str]:
    match = re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", address)
    host, port = match.groups() if match else (address, "623")
    return ["-H", host.strip("[]"), "-p", port]


def _check_device(root: str) -> None:
    devices = [path for path in (os.path.join(root, name) for name in _DEVICES) if os.path.exists(path)]
    if not devices:
        raise AbsentError(
            "There is no /dev/ipmi0.",
            "If the machine has a BMC: sudo modprobe -a ipmi_si ipmi_devintf, or give the BMC's address.",
        )
    if not os.access(devices[0], os.R_OK | os.W_OK):
        raise MeterError(f"Cannot open {devices[0]}.", "Record with `sudo=True`, or give the BMC's address.")
