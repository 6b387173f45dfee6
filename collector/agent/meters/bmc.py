"""A BMC's node power by whichever works: DCMI, which is finer and unambiguous, or else its sensors."""

import contextlib

from collector.agent.meters import Meter, MeterSpec
from collector.agent.meters.child import ChildError
from collector.agent.meters.dcmi import DcmiMeter
from collector.agent.meters.ipmi import SensorMeter
from collector.agent.meters.ipmitool import IPMITOOL_KEYS, Ipmitool

KEYS = (*IPMITOOL_KEYS, "sensor", "domain")


def open_meter(spec: MeterSpec, root: str) -> Meter:
    ipmitool = Ipmitool(spec, root)
    dcmi = DcmiMeter(ipmitool)
    with contextlib.suppress(ChildError):
        if not spec.sensor and dcmi.try_out() is not None:
            return dcmi
    return SensorMeter(ipmitool, spec)
