"""Requests to a BMC's Redfish service: its certificate, its redirects, and one session."""

import base64
import contextlib
import hashlib
import http.client
import json
import socket
import ssl
from typing import Any, Dict, NamedTuple, Optional, Tuple, Union
from urllib.parse import quote, urljoin, urlsplit

from collector.agent.meters import LoginError, MeterError, MeterSpec

Key = Union[str, int]

_ROOT = "/redfish/v1/"
_MOST_BYTES = 8 << 20
_MOST_REDIRECTS = 5
_MOVED_FOR_GOOD = (301, 308)
_MOVED = (*_MOVED_FOR_GOOD, 302, 307)
_PORTS = {"http": 80, "https": 443}
# Strongest first, down to the RSA key exchange that Python leaves out and older BMCs alone have.
_CIPHERS = "HIGH:!aNULL:!PSK:!SRP"
_CHECK = "Check its address, and that it offers Redfish."


class ResourceError(MeterError):
    """The service is there, but one of its resources is broken."""


class _Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def dig(value: Any, *keys: Key) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def link(resource: Any, *keys: Key) -> str:
    return str(dig(resource, *keys, "@odata.id") or "")


class _Origin:
    """One connection, which leads nowhere but to the address given."""

    def __init__(self, spec: MeterSpec) -> None:
        self.where = "the Redfish service at " + spec.address
        self._url = urlsplit(spec.address if "://" in spec.address else "https://" + spec.address)
        self._timeout_s = spec.timeout_s
        self._fingerprint: str = spec.fingerprint.replace(":", "").lower()
        self._moved: Dict[str, str] = {}
        self._closed = False
        if self._url.scheme == "http":
            self._connection = http.client.HTTPConnection(self._url.netloc, timeout=self._timeout_s)
        else:
            self._connection = self._secure(_unchecked() if self._fingerprint else _trusting(spec))

    def ask(self, method: str, path: str, headers: Dict[str, str], body: Optional[bytes] = None) -> _Answer:
        target = self._moved.get(path, path)
        try:
            for _ in range(_MOST_REDIRECTS):
                try:
                    answer = self._exchange(method, target, headers, body)
                except (ConnectionError, ssl.SSLError):  # BMCs drop idle connections without a word
                    self._connection.close()
                    answer = self._exchange(method, target, headers, body)
                if answer.status not in _MOVED:
                    return answer
                source, target = target, self._own_path(target, answer.headers.get("Location", ""))
                if answer.status in _MOVED_FOR_GOOD and source == path:
                    self._moved[path] = target
            raise ValueError("it is redirected without end")
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._connection.close()
            self._moved.pop(path, None)
            raise ResourceError(f"Cannot read {path} from {self.where}: {error}.", _CHECK) from None

    def _own_path(self, source: str, location: str) -> str:
        url = urljoin(urljoin(self._url.geturl(), source), location)
        if _origin_of(url) != _origin_of(self._url.geturl()):
            raise ValueError(f"it is redirected to another address, {url}")
        return _path_of(url)

    def _exchange(self, method: str, path: str, headers: Dict[str, str], body: Optional[bytes]) -> _Answer:
        if self._connection.sock is None:
            self._connect()
        headers = {"Accept": "application/json", "OData-Version": "4.0", **headers}
        self._connection.request(method, quote(path, safe="/:%@+,=?&$"), body, headers)
        response = self._connection.getresponse()
        content = response.read(_MOST_BYTES)
        if not response.isclosed():
            raise ValueError(f"the answer is cut short, or longer than {_MOST_BYTES >> 20} MB")
        return _Answer(response.status, response.headers, content)

    def _secure(self, context: ssl.SSLContext) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection(self._url.netloc, timeout=self._timeout_s, context=context)
        connection.auto_open = False  # only `_connect` may, since it checks the fingerprint
        return connection

    def _connect(self) -> None:
        try:
            if self._closed:
                raise OSError("the meter is closed")
            self._shake_hands()
        except OSError as error:
            self._connection.close()
            raise MeterError(f"Cannot connect to {self.where}: {error}.", _CHECK) from None

    def _shake_hands(self) -> None:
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

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class Service:
    def __init__(self, spec: MeterSpec) -> None:
        self._spec, self._origin = spec, _Origin(spec)
        self.where = self._origin.where
        self._login: Optional[Dict[str, str]] = None if spec.user else {}  # the headers that show it
        self._session = ""  # its path
        self._refusal: Optional[LoginError] = None

    def get(self, path: str) -> Dict[str, Any]:
        """Empty for a resource that does not exist."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if not path.startswith("/"):
            return {}
        answer = self._ask(path)
        if answer.status == 401 and self._has_session:  # it has run out, or the BMC has restarted
            self._login, self._session = None, ""
            answer = self._ask(path)
        if answer.status == 401 or (answer.status == 403 and not self._has_session):
            raise self._refuse()
        return self._resource(path, answer)

    @property
    def _has_session(self) -> bool:
        return "X-Auth-Token" in (self._login or {})

    def _ask(self, path: str) -> _Answer:
        if self._login is None:
            self._login = self._log_in()
        return self._origin.ask("GET", path.partition("#")[0], self._login)

    def _resource(self, path: str, answer: _Answer) -> Dict[str, Any]:
        try:
            if answer.status not in (200, 404):
                raise ValueError(f"status {answer.status}")
            resource = json.loads(answer.body) if answer.status == 200 else None
        except (ValueError, RecursionError) as error:
            raise ResourceError(f"Cannot read {path} from {self.where}: {error}.", _CHECK) from None
        return resource if isinstance(resource, dict) else {}

    def _log_in(self) -> Dict[str, str]:
        """With a session where one is to be had: otherwise each request is a login, in the BMC's log too."""
        user, password = self._spec.user, self._spec.password
        root = self._origin.ask("GET", _ROOT, {})
        sessions = link(self._resource(_ROOT, root), "Links", "Sessions") if root.status == 200 else ""
        if sessions.startswith("/"):
            body = json.dumps({"UserName": user, "Password": password}).encode()
            answer = self._origin.ask("POST", sessions, {"Content-Type": "application/json"}, body)
            if answer.status == 401:
                raise self._refuse()
            if "X-Auth-Token" in answer.headers:
                self._session = _path_of(answer.headers.get("Location", ""))
                return {"X-Auth-Token": answer.headers["X-Auth-Token"]}
        return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}

    def _refuse(self) -> LoginError:
        self._refusal = LoginError(f"The login to {self.where} was refused.", "Check its user and password.")
        return self._refusal

    def close(self) -> None:
        self._origin.close()
        session, self._session = self._session, ""
        if session and self._login:  # on a new connection, since another thread may be waiting on that one
            with contextlib.closing(_Origin(self._spec)) as origin, contextlib.suppress(MeterError):
                origin.ask("DELETE", session, self._login)


def _path_of(url: str) -> str:
    """With its query."""
    return urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl()


def _origin_of(url: str) -> Tuple[str, Optional[str], Optional[int]]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)


def _trusting(spec: MeterSpec) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=spec.ca_text)
    except (ssl.SSLError, ValueError, TypeError):
        raise MeterError("The ca_file holds no certificate.", "Give one in PEM form.") from None


def _unchecked() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers(_CIPHERS)
    return context


def _fingerprint(connection: http.client.HTTPConnection) -> str:
    assert isinstance(connection.sock, ssl.SSLSocket)
    return hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").hexdigest()
