"""Any outside meter, as a command that prints watts: once for each call, or a line for each reading."""

import os
import time
from typing import List

from collector.agent import login
from collector.agent.meters import Meter, MeterError, MeterSpec, Reading, parse_watts, plausible_watts
from collector.agent.meters.child import Child, ChildError

KEYS = ("command", "domain", "timeout", "on_gateway")
_TIME_TO_EXIT_S = 0.5


class _CommandMeter(Meter):
    name = "command"
    slow = True

    def __init__(self, spec: MeterSpec) -> None:
        self._argv: List[str] = [login.expand(word) for word in spec.command]
        self._timeout_s = spec.timeout_s
        self._child = Child(as_login_user=True)
        self._streams = False
        self.source = os.path.basename(self._argv[0])  # its arguments may hold a secret
        self.channels = [spec.channel]

    def try_out(self) -> None:
        """A command streams if it is still there a little after its second reading, or after the time-out."""
        self._child.start(self._argv)
        deadline = time.monotonic() + self._timeout_s
        values = self._await_lines(deadline)
        if len(values) == 1:
            values += self._await_lines(deadline)
        leaving = time.monotonic() + _TIME_TO_EXIT_S
        while values and not self._child.has_ended and time.monotonic() < leaving:
            self._child.receive(leaving)
        self._streams = bool(values) and not self._child.has_ended
        if not self._streams:
            values += _numbers(self._child.finish(max(deadline, leaving)))
            if len(values) != 1:
                raise ChildError(f"it printed {len(values)} lines that are just a number of watts, not one")

    def read(self) -> Reading:
        try:
            if self._streams:
                values = self._read_stream()
            else:
                values = _numbers(self._child.run(self._argv, self._timeout_s))
        except ChildError:
            return [None]
        known = [value for value in values if plausible_watts(value)]
        # Several numbers from one call could be outlets or a minimum and maximum: there is no telling.
        return [sum(known) / len(known) if known and (self._streams or len(values) == 1) else None]

    def moment(self, asked_ns: int, answered_ns: int) -> int:
        return answered_ns if self._streams else super().moment(asked_ns, answered_ns)

    def _read_stream(self) -> List[float]:
        """All since the last read, up to a fresh line: only of that one is the time known."""
        if self._child.has_ended:
            self._child.start(self._argv)
        self._child.receive(0)
        backlog = self._take_lines()
        fresh = self._await_lines(time.monotonic() + self._timeout_s)
        if not fresh:
            self._child.start(self._argv)
        return backlog + fresh if fresh else []

    def _await_lines(self, deadline: float) -> List[float]:
        values: List[float] = []
        while not values and not self._child.has_ended and time.monotonic() < deadline:
            self._child.receive(deadline)
            values = self._take_lines()
        return values

    def _take_lines(self) -> List[float]:
        whole = self._child.output.rfind(b"\n") + 1
        text = self._child.output[:whole].decode("utf-8-sig", errors="replace")
        del self._child.output[:whole]
        return _numbers(text)

    def close(self) -> None:
        self._child.close()


def _numbers(text: str) -> List[float]:
    return [watts for watts in map(parse_watts, text.splitlines()) if watts is not None]


def open_meter(spec: MeterSpec, root: str) -> Meter:
    meter = _CommandMeter(spec)
    try:
        meter.try_out()
    except ChildError as error:
        meter.close()
        raise MeterError(
            f"The meter command {meter.source} failed: {error}.",
            "It must print watts, such as 212.5, on a line of their own, and flush its output.",
        ) from None
    return meter
