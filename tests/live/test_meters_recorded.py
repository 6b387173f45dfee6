"""Each kind of BMC, from the hosts' side through to the dataset."""

import pytest

from collector.errors import InputError, WattrigError
from collector.live import Host, Settings, record
from tests.live.helpers import stored
from tests.rigs import bmc, redfish


def recorded_watts(folder, monkeypatch, **keys):
    monkeypatch.setenv("BMC_WORD", bmc.PASSWORD)
    host = Host(sensors=[{"user": bmc.USER, "password_env": "BMC_WORD", "period": "100ms", **keys}])
    result = record(folder / "data", duration="300ms", settings=Settings(events=["none"]), hosts=[host])
    (run,) = result.dataset.runs()
    for path in filter(lambda path: path.is_file(), (folder / "data").rglob("*")):
        assert bmc.PASSWORD.encode() not in path.read_bytes()
    rows = stored(result.dataset, run.run_id, keys["kind"])
    assert (run.sensors[keys["kind"]].primary, set(rows.domain)) == (True, {"node"})
    return set(rows.power_w.dropna())


def test_ipmi(tmp_path, monkeypatch):
    with bmc.ipmi_sim(tmp_path, [("Sys Power", bmc.WATTS, 332), ("PS1 In", bmc.WATTS, 160)]) as server:
        keys = {"kind": "ipmi", "address": f"127.0.0.1:{server.port}", "cipher": 3}
        assert recorded_watts(tmp_path, monkeypatch, **keys) == {332}


def test_dcmi(tmp_path, monkeypatch):
    with bmc.dcmi_responder(tmp_path, 360) as server:
        keys = {"kind": "dcmi", "address": f"127.0.0.1:{server.port}", "cipher": 3}
        assert recorded_watts(tmp_path, monkeypatch, **keys) == {360}
        server.set_dcmi(360, False)
        with pytest.raises(WattrigError, match="gives no reading"):
            recorded_watts(tmp_path / "deactivated", monkeypatch, **keys)


def test_redfish(tmp_path, monkeypatch):
    with redfish.redfish_service(redfish.make_certificate(tmp_path)) as server:
        server.add_chassis("1", Power={"PowerControl": [{"PowerConsumedWatts": 531}]})
        keys = {"kind": "redfish", "address": f"127.0.0.1:{server.server_port}"}
        assert recorded_watts(tmp_path, monkeypatch, **keys, ca_file=tmp_path / "certificate") == {531}
        assert (server.logins, server.sessions) == ([True], set())
        server.password = "changed"
        with pytest.raises(InputError, match="refused"):  # which a recording that reconnects does not retry
            recorded_watts(tmp_path / "refused", monkeypatch, **keys, fingerprint=server.fingerprint)
