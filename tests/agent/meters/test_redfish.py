import json

import pytest

from collector.agent.meters import MeterError
from tests.rigs.redfish import CHASSIS, PASSWORD, ROOT, SESSIONS, make_certificate, redfish_service

POWER = f"{CHASSIS}/1/Power"


def control(*watts):
    return {"PowerControl": [{"PowerConsumedWatts": w, "PowerCapacityWatts": 0} for w in watts]}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def service(certificates):
    with redfish_service(certificates) as service:
        yield service


@pytest.mark.parametrize(
    ("file", "part", "watts"),
    [
        ("power-dell.json", "Power", 614),
        ("power-hpe.json", "Power", 531),
        ("power-lenovo.json", "Power", 708),
        ("envmetrics-lenovo.json", "EnvironmentMetrics", 700),
    ],
)
def test_real_vendors_resources(service, opened, shared_data, file, part, watts):
    service.add_chassis("backplane", "Enclosure")
    service.add_chassis("1", **{part: json.loads((shared_data / "tool-output/redfish" / file).read_text())})
    assert opened(service.spec()).read() == [watts]


def test_a_processors_energy_is_not_taken_for_the_nodes(service, opened, shared_data):
    file = shared_data / "tool-output/redfish/envmetrics-gb200-cpu-energy-only.json"
    metrics = json.loads(file.read_text())
    service.add_chassis("HGX_CPU_0", "Component", EnvironmentMetrics=metrics)
    with pytest.raises(MeterError, match=r"not clear.*HGX_CPU_0/EnergyJoules"):
        opened(service.spec())
    meter = opened(service.spec(sensor=["HGX_CPU_0/EnergyJoules"], domain="package"))
    (before,) = meter.read()
    metrics["EnergyJoules"]["Reading"] += 90
    assert (meter.cumulative, meter.channels, meter.read()) == (True, [("package", 0)], [before + 90])
    metrics["EnergyJoules"]["Reading"] = 4
    assert meter.read() == [None]


def test_entries_are_never_summed(service, opened):
    service.add_chassis("1", Power=control(700, 99, 14), EnvironmentMetrics={"PowerWatts": {"Reading": 704}})
    assert opened(service.spec()).read() == [704]
    service.add_chassis("2", "Blade", Power=control(300))
    with pytest.raises(MeterError, match=r"not clear.*1/PowerControl#3, 2/PowerControl"):
        opened(service.spec())


def test_single_sensors(service, opened):
    sensors = {"total_power": ("Power", 410), "psu0": ("Power", 200), "inlet": ("Temperature", 21)}
    paths = {name: f"{CHASSIS}/1/Sensors/{name}" for name in sensors}
    service.add_chassis("1", Sensors={"Members": [{"@odata.id": path} for path in paths.values()]})
    service.resources |= {
        paths[n]: {"Id": n, "ReadingType": t, "Reading": r} for n, (t, r) in sensors.items()
    }
    assert opened(service.spec()).read() == [410]
    assert opened(service.spec(sensor=["1/psu0"])).read() == [200]


@pytest.mark.parametrize(
    "answer",
    [control(0), control(None), control("12"), control(), [], b"<html>", b"[" * 10**5, 503, 404, 403, 302],
    ids=lambda answer: str(answer)[:40],
)
def test_a_bad_answer_is_a_gap(service, opened, answer):
    service.add_chassis("1", Power=control(500))
    meter = opened(service.spec())
    service.resources[POWER] = answer
    assert meter.read() == [None]
    service.resources[POWER] = control(510)
    assert meter.read() == [510]


def test_a_service_that_hangs_up_after_each_answer(service, opened):
    service.add_chassis("1", Power=control(500))
    service.hangs_up = True
    meter = opened(service.spec())
    assert [meter.read() for _ in range(3)] == [[500]] * 3


@pytest.mark.parametrize("fingerprint", [None, "ab" * 32])
def test_no_login_goes_to_an_untrusted_certificate(service, opened, fingerprint):
    with pytest.raises(MeterError, match=service.fingerprint):
        opened(service.spec(fingerprint=fingerprint))
    assert service.requests == []


def test_a_certificate_authority(service, opened):
    service.add_chassis("1", Power=control(500))
    assert opened(service.spec(fingerprint=None, ca_text=service.certificate)).read() == [500]


@pytest.mark.parametrize(
    "root", [{}, {"Links": {"Sessions": {"@odata.id": SESSIONS}}}], ids=["basic", "session"]
)
def test_a_refused_login_is_not_repeated(service, opened, root):
    service.resources[ROOT] = root
    with pytest.raises(MeterError, match="refused") as caught:
        opened(service.spec(password=PASSWORD + "x"))
    assert (service.logins, PASSWORD in str(caught.value)) == ([False], False)

    service.add_chassis("1", Power=control(500))
    meter = opened(service.spec())
    service.password, service.sessions, service.logins = "changed", set(), []
    assert ([meter.read() for _ in range(5)], service.logins) == ([[None]] * 5, [False])


def test_one_session_serves_every_read_is_renewed_and_is_closed(service, opened):
    service.add_chassis("1", Power=control(500))
    meter = opened(service.spec())
    assert ([meter.read() for _ in range(3)], service.logins) == ([[500]] * 3, [True])
    service.sessions.clear()
    assert (meter.read(), len(service.sessions)) == ([500], 1)
    meter.close()
    assert (meter.read(), service.sessions) == ([None], set())
    with pytest.raises(MeterError, match="no power sensor named"):
        opened(service.spec(sensor=["other"]))
    assert service.sessions == set()


@pytest.mark.parametrize("status", [403, 405, 503])
def test_a_service_with_no_session_to_give(service, opened, status):
    service.add_chassis("1", Power=control(500))
    service.resources[SESSIONS] = status
    assert opened(service.spec()).read() == [500]


@pytest.mark.parametrize(("status", "is_absolute"), [(308, True), (301, False), (307, False)])
def test_a_service_that_adds_a_slash(service, opened, status, is_absolute):
    service.add_chassis("1", Power=control(500))
    origin = f"https://127.0.0.1:{service.server_port}" if is_absolute else ""
    for path in service.resources.keys() - {ROOT}:
        service.resources[path + "/"] = service.resources[path]
    for path in [SESSIONS, *(path for path in service.resources if not path.endswith("/"))]:
        service.resources[path] = (status, f"{origin}{path}/")
    meter = opened(service.spec())
    service.requests.clear()
    assert (meter.read(), len(service.sessions)) == ([500], 1)
    assert service.requests == ([POWER, POWER + "/"] if status == 307 else [POWER + "/"])


def test_no_redirect_leads_to_another_address(service, opened, certificates):
    service.add_chassis("1", Power=control(500))
    service.resources["/moved"] = control(600)
    meter = opened(service.spec())
    with redfish_service(certificates) as other:
        for origin in (f"https://127.0.0.1:{other.server_port}", f"http://127.0.0.1:{service.server_port}"):
            service.resources[POWER] = (307, origin + "/moved")
            assert meter.read() == [None]
        assert (other.requests, "/moved" in service.requests) == ([], False)


def test_a_collection_in_pages(service, opened):
    service.add_chassis("backplane", "Enclosure")
    service.add_chassis("1", Power=control(500))
    first, second = service.resources[CHASSIS], CHASSIS + "?$skip=1&$top=1"
    service.resources[second] = {"Members": [first["Members"].pop()], "Members@odata.nextLink": second}
    first["Members@odata.nextLink"] = second
    assert opened(service.spec()).read() == [500]


@pytest.mark.parametrize("answer", [500, 403, b"<html>"])
def test_broken_resources_are_skipped(service, opened, answer):
    service.add_chassis("enclosure", "Enclosure")
    service.add_chassis("1", EnvironmentMetrics=answer, Power=control(500))
    service.resources[f"{CHASSIS}/enclosure"] = answer
    assert opened(service.spec()).read() == [500]
    service.resources[POWER] = answer
    with pytest.raises(MeterError, match=r"no power sensor\. Cannot read /redfish/v1/Chassis/enclosure"):
        opened(service.spec())


def test_a_bmc_with_only_rsa_key_exchange(tmp_path, opened):
    with redfish_service(make_certificate(tmp_path, "rsa:2048"), "AES256-GCM-SHA384") as service:
        service.add_chassis("1", Power=control(500))
        with pytest.raises(MeterError, match=service.fingerprint):
            opened(service.spec(fingerprint=None))
        assert opened(service.spec()).read() == [500]


def test_an_energy_that_reads_zero_for_a_while_gives_no_spike(service, opened):
    metrics = {"EnergyJoules": {"Reading": 9e9}}
    service.add_chassis("1", EnvironmentMetrics=metrics)
    service.add_chassis("2", EnvironmentMetrics={"EnergyJoules": {"Reading": 1e9}})
    meter, readings = opened(service.spec(sensor=["1/EnergyJoules", "2/EnergyJoules"])), []
    for joules in (9e9, 0, 0, 9e9 + 5):
        metrics["EnergyJoules"]["Reading"] = joules
        readings += meter.read()
    assert readings == [1e10, None, None, 1e10 + 5]
