"""A BMC's node power by whichever works: DCMI, which is finer and unambiguous, or else its sensors."""

from collector.agent.meters import AbsentError, Meter, MeterSpec
from collector.agent.meters.child import ChildError
from collector.agent.meters.dcmi import DcmiMeter
from collector.agent.meters.ipmi import SensorMeter
from collector.agent.meters.ipmitool import IPMITOOL_KEYS, Ipmitool

KEYS = (*IPMITOOL_KEYS, "sensor", "domain")


def open_meter(spec: MeterSpec, root: str) -> Meter:
    ipmitool = Ipmitool(spec, root)
    if spec.sensor:
        return SensorMeter(ipmitool, spec)
    dcmi = DcmiMeter(ipmitool)
    try:
        return dcmi if dcmi.try_out() else SensorMeter(ipmitool, spec)
    except ChildError:
        return SensorMeter(ipmitool, spec)
    except AbsentError:  # the BMC has a meter all the same, which is turned off
        return dcmi
