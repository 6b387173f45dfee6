"""A BMC's power sensors, from its sensor data repository."""

import re
import tempfile
from typing import List, Optional, Tuple

from collector.agent.meters import Meter, MeterError, MeterSpec, Reading, choose, parse_watts, total_watts
from collector.agent.meters.child import ChildError
from collector.agent.meters.ipmitool import IPMITOOL_KEYS, Ipmitool

KEYS = (*IPMITOOL_KEYS, "sensor", "domain")
_TOTAL = re.compile(
    r"(sys|system|total|node|server|chassis|platform) ?(power|pwr|level)( consumption)?"
    r"|(power|pwr|pw) (consumption|meter)"
)
_DUMP_PATIENCE = 24  # the repository comes a few bytes at a time

# Offsets in a full sensor record.
_HEADER_BYTES, _TYPE, _LENGTH, _UNIT, _NAME = 5, 3, 4, 21, 48
_FULL_RECORD, _WATTS = 1, 6


def parse_listing(text: str) -> List[Tuple[str, Optional[float]]]:
    """Names and watts from `sdr list`."""
    rows = [line.rsplit("|", 2) for line in text.splitlines() if line.count("|") >= 2]
    return [(name.strip(), parse_watts(value.replace("%", ""))) for name, value, _ in rows]


def totals(names: List[str]) -> List[int]:
    return [i for i, name in enumerate(names) if _TOTAL.fullmatch(re.sub(r"[\s_]+", " ", name.lower()))]


def _power_records(repository: bytes) -> List[bytes]:
    records, start = [], 0
    while start + _HEADER_BYTES <= len(repository):
        end = start + _HEADER_BYTES + repository[start + _LENGTH]
        records.append(repository[start:end])
        start = end
    return [r for r in records if len(r) >= _NAME and r[_TYPE] == _FULL_RECORD and r[_UNIT] == _WATTS]


class SensorMeter(Meter):
    """Gives ipmitool a repository that holds only the chosen sensors, so that one call reads just those.

    Asking by name would not do: names are cut to 16 characters, and collide.
    """

    name = "ipmi"
    slow = True

    def __init__(self, ipmitool: Ipmitool, spec: MeterSpec) -> None:
        self._ipmitool = ipmitool
        self._file = tempfile.NamedTemporaryFile(prefix="wattrig-sdr-", buffering=0)  # noqa: SIM115
        try:
            ipmitool.run("sdr", "dump", self._file.name, patience=_DUMP_PATIENCE)
        except ChildError as error:
            raise MeterError(
                f"Cannot list the sensors of {ipmitool.where}: {error}.", "Try `sensors='dcmi'` or redfish."
            ) from None
        records = _power_records(self._file.read())
        names = [record[_NAME:].partition(b"\0")[0].decode("latin-1").strip() for record in records]
        chosen = choose(spec, ipmitool.where, names, totals(names))
        self._file.seek(0)
        self._file.write(b"".join(records[i] for i in chosen))
        self._file.truncate()
        self._count = len(chosen)
        self.channels = [spec.channel]
        self.source = "IPMI sensor " + " + ".join(names[i] for i in chosen)

    def read(self) -> Reading:
        try:
            rows = parse_listing(self._ipmitool.poll("sdr list", "-S", self._file.name))
        except ChildError:
            rows = []
        if len(rows) != self._count or all(watts is None for _, watts in rows):
            self._ipmitool.hang_up()
            return [None]
        return [total_watts([watts for _, watts in rows])]

    def close(self) -> None:
        self._ipmitool.close()
        self._file.close()


def open_meter(spec: MeterSpec, root: str) -> Meter:
    return SensorMeter(Ipmitool(spec, root), spec)
