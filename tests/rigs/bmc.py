"""BMCs on loopback for the real ipmitool: OpenIPMI's simulator for sensors, and pyghmi's server for DCMI."""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from collector.agent.meters import MeterSpec

USER, PASSWORD = "monitor", "s3cret-word"
WATTS, DEGREES = 6, 1
WATTS_PER_COUNT = 4


@dataclass
class Bmc:
    folder: Path
    port: int

    def spec(self, kind, **more):
        login = {"user": USER, "password": PASSWORD, "cipher": 3}
        return MeterSpec(kind, address=f"127.0.0.1:{self.port}", **login | more)

    def set_dcmi(self, watts, active=True):
        (self.folder / "next").write_text(json.dumps([watts, active]))
        os.replace(self.folder / "next", self.folder / "dcmi")


def _free_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _serving(argv, port):
    if not shutil.which("ipmitool"):
        pytest.skip("ipmitool is not installed")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            while f"0100007F:{port:04X}" not in Path("/proc/net/udp").read_text():
                assert server.poll() is None, "the BMC did not start"
                time.sleep(0.02)
            yield
        finally:
            server.kill()


def _sensor_record(number, name, unit):
    """A full sensor record, as section 43.1 of the IPMI 2.0 specification lays it out."""
    record = bytearray(48) + name.encode()
    record[0], record[2:5] = number, (0x51, 1, len(record) - 5)  # id; version, type, length
    record[5], record[7] = 0x20, number  # owner and sensor number
    record[8:14] = (7, 1, 0x45, 0x40, 0x0B, 1)  # the system board; scanning; a threshold sensor
    record[21], record[24], record[34] = unit, WATTS_PER_COUNT, 0xFF
    record[47] = 0xC0 | len(name)
    return " ".join(map(hex, record))


@contextmanager
def ipmi_sim(folder, sensors, port=None, password=PASSWORD):
    """`sensors` are (name, unit, value); a value of None is a sensor with no reading."""
    if not shutil.which("ipmi_sim"):
        pytest.skip("ipmi_sim, from OpenIPMI, is not installed")
    port = port or _free_port()
    levels = "\n".join(f"allowed_auths_{level} md5" for level in ("callback", "user", "operator", "admin"))
    (folder / "lan.conf").write_text(
        f'name "test"\nset_working_mc 0x20\n'
        f"startlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n{levels}\nguid {'5a' * 16}\nendlan\n"
        f'user 2 true "{USER}" "{password}" user 30 md5\n'
    )
    commands = ["mc_setbmc 0x20", "mc_add 0x20 0 no-device-sdrs 1 1 0 0x9f 1 1", "sel_enable 0x20 16 0x0a"]
    for number, (name, unit, value) in enumerate(sensors, 1):
        scanning = "no-scanning" if value is None else "scanning"
        commands += [
            f"sensor_add 0x20 0 {number} 0x0b 1",
            f"sensor_set_value 0x20 0 {number} {(value or 0) // WATTS_PER_COUNT} 0",
            f"sensor_set_event_support 0x20 0 {number} enable {scanning} none{' 000000000000000' * 4}",
            f"main_sdr_add 0x20 {_sensor_record(number, name, unit)}",
        ]
    (folder / "bmc.emu").write_text("\n".join([*commands, "mc_enable 0x20\n"]))
    files = ["-c", folder / "lan.conf", "-f", folder / "bmc.emu", "-s", folder]
    with _serving(["ipmi_sim", *files, "-n", "-p"], port):
        yield Bmc(folder, port)


@contextmanager
def dcmi_responder(folder, watts):
    pytest.importorskip("pyghmi")
    bmc = Bmc(folder, _free_port())
    bmc.set_dcmi(watts)
    with _serving([sys.executable, "-W", "ignore", __file__, folder / "dcmi", str(bmc.port)], bmc.port):
        yield bmc


def _answer_dcmi(state, port):
    from pyghmi.ipmi import bmc

    class Responder(bmc.Bmc):
        def handle_raw_request(self, request, session):
            if request["netfn"] == 0x2C and request["command"] == 2:
                watts, active = json.loads(state.read_text())
                # The minimum, maximum and mean differ from the reading, so that a mix-up shows.
                reply = struct.pack("<BHHHHIIB", 0xDC, watts, 7, 999, 55, 0, 1000, active << 6)
                session.send_ipmi_response(data=list(reply))
            else:
                super().handle_raw_request(request, session)

    Responder({USER: PASSWORD}, port=port, address="127.0.0.1").listen()


if __name__ == "__main__":
    _answer_dcmi(Path(sys.argv[1]), int(sys.argv[2]))
