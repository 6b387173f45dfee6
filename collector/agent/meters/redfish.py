"""A BMC's power through Redfish."""

import base64
import contextlib
import hashlib
import http.client
import json
import math
import socket
import ssl
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple, Union
from urllib.parse import quote, urlsplit

from collector.agent.meters import Meter, MeterError, MeterSpec, Reading, choose, total_watts

KEYS = ("address", "user", "password_env", "timeout", "sensor", "domain", "ca_file", "fingerprint")
_MOST_BYTES = 8 << 20
_CHECK = "Check its address, and that it offers Redfish."

Key = Union[str, int]

_SERVERS = (None, "RackMount", "StandAlone", "Blade", "Sled", "Cartridge", "Other")  # as `ChassisType`
_JOULES = (("EnergyJoules", 1.0), ("EnergykWh", 3.6e6))
_MOST_MEMBERS = 1024


class Service:
    def __init__(self, spec: MeterSpec) -> None:
        self.where = "the Redfish service at " + spec.address
        self._url = urlsplit(spec.address if "://" in spec.address else "https://" + spec.address)
        self._timeout_s = spec.timeout_s
        self._fingerprint: str = spec.fingerprint.replace(":", "").lower()
        self._headers = {"Accept": "application/json"}
        if spec.user:
            login = "{}:{}".format(spec.user, spec.password)
            self._headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
        self._closed = False
        if self._url.scheme == "http":
            self._connection = http.client.HTTPConnection(self._url.netloc, timeout=self._timeout_s)
        else:
            self._connection = self._secure(_unchecked() if self._fingerprint else _trusting(spec))

    def _secure(self, context: ssl.SSLContext) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection(self._url.netloc, timeout=self._timeout_s, context=context)
        connection.auto_open = False  # only `_connect` may, since it checks the fingerprint
        return connection

    def _connect(self) -> None:
        try:
            self._connection.connect()
        except (ssl.SSLError, ssl.CertificateError) as error:
            with contextlib.closing(self._secure(_unchecked())) as look:
                look.connect()
                raise MeterError(
                    f"The certificate of {self.where} is not trusted: {error}.",
                    f'If it is the BMC\'s own, set fingerprint = "{_fingerprint(look)}"; or give ca_file.',
                ) from None
        if self._fingerprint and _fingerprint(self._connection) != self._fingerprint:
            shown = _fingerprint(self._connection)
            self._connection.close()
            raise MeterError(
                f"The certificate of {self.where} has the fingerprint {shown}, not the one given.",
                "If the certificate was renewed, update the fingerprint.",
            )

    def get(self, path: str) -> Dict[str, Any]:
        """Empty for a resource that does not exist."""
        try:
            try:
                return self._get(path)
            except ConnectionError:  # BMCs drop idle connections without a word
                self._connection.close()
                return self._get(path)
        except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
            self._connection.close()
            raise MeterError(f"Cannot read {path} from {self.where}: {error}.", _CHECK) from None

    def _get(self, path: str) -> Dict[str, Any]:
        if self._closed or not path.startswith("/"):
            return {}
        if self._connection.sock is None:
            self._connect()
        self._connection.request("GET", quote(path.partition("#")[0], safe="/:%@+,="), headers=self._headers)
        response = self._connection.getresponse()
        body = response.read(_MOST_BYTES)
        if not response.isclosed():
            raise ValueError(f"the answer is cut short, or longer than {_MOST_BYTES >> 20} MB")
        if response.status in (401, 403):
            raise MeterError(f"The login to {self.where} was refused.", "Check its user and password.")
        if response.status == 404:
            return {}
        if response.status != 200:
            raise ValueError(f"status {response.status}")
        resource = json.loads(body)
        return resource if isinstance(resource, dict) else {}

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._connection.close()


def _trusting(spec: MeterSpec) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=spec.ca_text)
    except (ssl.SSLError, ValueError, TypeError):
        raise MeterError("The ca_file holds no certificate.", "Give one in PEM form.") from None


def _unchecked() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _fingerprint(connection: http.client.HTTPConnection) -> str:
    assert isinstance(connection.sock, ssl.SSLSocket)
    return hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").hexdigest()


class _Source(NamedTuple):
    name: str
    path: str
    keys: Tuple[Key, ...]
    is_total: bool = False
    joules: Optional[float] = None  # for each unit, if it is an energy


def _dig(value: Any, *keys: Key) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _link(resource: Any, *keys: Key) -> str:
    return str(_dig(resource, *keys, "@odata.id") or "")


def _members(service: Service, path: str) -> Iterator[Tuple[str, Dict[str, Any]]]:
    members = service.get(path).get("Members")
    for member in members[:_MOST_MEMBERS] if isinstance(members, list) else []:
        yield _link(member), service.get(_link(member))


def _summaries(service: Service, chassis: Dict[str, Any]) -> List[_Source]:
    """From the two resources that sum a chassis up. They agree, so only the first total is marked."""
    name, sources = str(chassis.get("Id")), []
    path = _link(chassis, "EnvironmentMetrics")
    metrics = service.get(path)
    if _dig(metrics, "PowerWatts", "Reading"):
        sources.append(_Source(name + "/PowerWatts", path, ("PowerWatts", "Reading"), True))
    controls = service.get(_link(chassis, "Power")).get("PowerControl")
    for i, control in enumerate(controls if isinstance(controls, list) else []):
        label = "{}/{}".format(name, _dig(control, "Name") or "PowerControl")
        context = _dig(control, "PhysicalContext")
        is_total = context == "Chassis" or (context is None and i == 0)
        keys = ("PowerControl", i, "PowerConsumedWatts")
        sources.append(_Source(label, _link(chassis, "Power"), keys, is_total))
    for key, joules in _JOULES:
        if _dig(metrics, key, "Reading"):
            sources.append(_Source(f"{name}/{key}", path, (key, "Reading"), True, joules))
    total = next((s for s in sources if s.is_total and chassis.get("ChassisType") in _SERVERS), None)
    return [source._replace(is_total=source is total) for source in sources]


def _sensors(service: Service, chassis: Dict[str, Any]) -> List[_Source]:
    return [
        _Source(
            "{}/{}".format(chassis.get("Id"), sensor.get("Id")),
            path,
            ("Reading",),
            str(sensor.get("Id")).lower().endswith("total_power"),
        )
        for path, sensor in _members(service, _link(chassis, "Sensors"))
        if sensor.get("ReadingType") == "Power"
    ]


def _choose(service: Service, spec: MeterSpec) -> List[_Source]:
    every_chassis = [chassis for _, chassis in _members(service, "/redfish/v1/Chassis")]
    found = [source for chassis in every_chassis for source in _summaries(service, chassis)]
    wanted = {name.casefold() for name in spec.sensor}
    # Single sensors cost a request each, so they are listed only if need be.
    names = {source.name.casefold() for source in found}
    is_enough = wanted <= names if wanted else any(source.is_total for source in found)
    if not is_enough:
        found += [source for chassis in every_chassis for source in _sensors(service, chassis)]
    places = [(source.path, source.keys) for source in found]
    found = [source for i, source in enumerate(found) if places[i] not in places[:i]]
    totals = [i for i, source in enumerate(found) if source.is_total]
    chosen = [found[i] for i in choose(spec, service.where, [source.name for source in found], totals)]
    if len({source.joules is None for source in chosen}) > 1:
        raise MeterError("The sensors named mix energy and power.", "Name sensors of one kind.")
    return chosen


class _RedfishMeter(Meter):
    name = "redfish"
    slow = True

    def __init__(self, service: Service, spec: MeterSpec) -> None:
        self._service, self._sources = service, _choose(service, spec)
        self.source = "Redfish " + " + ".join(source.name for source in self._sources)
        self.channels = [spec.channel]
        self.cumulative = self._sources[0].joules is not None
        if self.cumulative:
            self.period_ns = 10 * self.resolution_ns  # or a row would hold one refresh, or none, or two
        self._last_joules = 0.0

    def read(self) -> Reading:
        try:
            resources = {path: self._service.get(path) for path in {source.path for source in self._sources}}
        except MeterError:
            return [None]
        values = [_dig(resources[source.path], *source.keys) for source in self._sources]
        if not all(type(value) in (int, float) and math.isfinite(value) for value in values):
            return [None]
        if not self.cumulative:
            return [total_watts(values)]
        joules = sum(value * source.joules for value, source in zip(values, self._sources))
        last, self._last_joules = self._last_joules, joules
        return [joules if joules > 0 and joules >= last else None]

    def close(self) -> None:
        self._service.close()


def open_meter(spec: MeterSpec, root: str) -> Meter:
    service = Service(spec)
    try:
        return _RedfishMeter(service, spec)
    except MeterError:
        service.close()
        raise
