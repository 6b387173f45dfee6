"""A BMC's node power through DCMI."""

import struct
from typing import Optional

from collector.agent.meters import Meter, MeterError, MeterSpec, Reading, plausible_watts
from collector.agent.meters.child import ChildError
from collector.agent.meters.ipmitool import IPMITOOL_KEYS, Ipmitool

KEYS = IPMITOOL_KEYS
# Get Power Reading, raw, since ipmitool's text for it varies between versions.
_REQUEST = "raw 0x2c 2 0xdc 1 0 0"
_REPLY = struct.Struct("<xH14xB")  # watts now, and the state
_MEASURING = 0x40


def _watts(reply: str) -> Optional[float]:
    try:
        watts, state = _REPLY.unpack_from(bytes.fromhex("".join(reply.split())))
    except (ValueError, struct.error):
        raise ChildError("its answer is not a power reading") from None
    return plausible_watts(watts) if state & _MEASURING else None


class DcmiMeter(Meter):
    name = "dcmi"
    source = "DCMI power reading"
    slow = True

    def __init__(self, ipmitool: Ipmitool) -> None:
        self._ipmitool = ipmitool

    def try_out(self) -> Optional[float]:
        """A call of its own, which says why it fails."""
        return _watts(self._ipmitool.run(*_REQUEST.split()))

    def read(self) -> Reading:
        try:
            return [_watts(self._ipmitool.poll(_REQUEST))]
        except ChildError:
            self._ipmitool.hang_up()
            return [None]

    def close(self) -> None:
        self._ipmitool.close()


def open_meter(spec: MeterSpec, root: str) -> Meter:
    ipmitool = Ipmitool(spec, root)
    meter = DcmiMeter(ipmitool)
    try:
        meter.try_out()
    except ChildError as error:
        raise MeterError(
            f"DCMI failed on {ipmitool.where}: {error}.", "Try its sensors with `sensors='ipmi'`, or redfish."
        ) from None
    return meter
