"""A Redfish service on loopback, with a self-signed certificate as BMCs have."""

import base64
import hashlib
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from collector.agent.meters import MeterSpec

USER, PASSWORD = "monitor", "s3cret-word"
ROOT = "/redfish/v1/"
CHASSIS, SESSIONS = ROOT + "Chassis", ROOT + "SessionService/Sessions"


def make_certificate(folder, key="ec -pkeyopt ec_paramgen_curve:P-256"):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = f"openssl req -x509 -newkey {key} -nodes -keyout key -out certificate"
    subject = "-subj /CN=bmc -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *subject.split()], cwd=folder, check=True, capture_output=True)
    return folder


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        server, token = self.server, self.headers["X-Auth-Token"]
        server.requests.append(self.path)
        basic = "Basic " + base64.b64encode(f"{USER}:{server.password}".encode()).decode()
        if self.headers["Authorization"]:
            server.logins.append(self.headers["Authorization"] == basic)
        is_allowed = self.path == ROOT or token in server.sessions or self.headers["Authorization"] == basic
        self.answer(server.resources.get(self.path, 404) if is_allowed else 401)

    def do_POST(self):
        server, login = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path in server.resources:
            self.answer(server.resources[self.path])
            return
        server.logins.append(login == {"UserName": USER, "Password": server.password})
        if server.logins[-1]:
            server.sessions.add(token := str(len(server.logins)))
            self.answer(201, {"X-Auth-Token": token, "Location": f"https://bmc{SESSIONS}/{token}"})
        else:
            self.answer(401)

    def do_DELETE(self):
        if self.path == f"{SESSIONS}/{self.headers['X-Auth-Token']}":
            self.server.sessions.discard(self.headers["X-Auth-Token"])
        self.answer(200)

    def answer(self, resource, headers=None):
        if isinstance(resource, tuple):
            resource, headers = resource[0], {"Location": resource[1]}
        body = resource if isinstance(resource, bytes) else json.dumps(resource).encode()
        self.send_response(resource if isinstance(resource, int) else 200)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = self.server.hangs_up

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    """`resources` maps a path to its JSON, to raw bytes, to a status, or to a status and a location."""

    def __init__(self, certificates, ciphers=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if ciphers:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(ciphers)
        context.load_cert_chain(certificates / "certificate", certificates / "key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.certificate = (certificates / "certificate").read_text()
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.certificate)).hexdigest()
        self.resources, self.requests, self.hangs_up = {CHASSIS: {"Members": []}}, [], False
        self.resources[ROOT] = {"Links": {"Sessions": {"@odata.id": SESSIONS}}}
        self.password, self.sessions, self.logins = PASSWORD, set(), []  # whether each login was right

    def add_chassis(self, name, chassis_type="RackMount", **parts):
        path = f"{CHASSIS}/{name}"
        self.resources[CHASSIS]["Members"].append({"@odata.id": path})
        links = {part: {"@odata.id": f"{path}/{part}"} for part in parts}
        self.resources[path] = {"Id": name, "ChassisType": chassis_type, **links}
        self.resources |= {f"{path}/{part}": resource for part, resource in parts.items()}

    def spec(self, **changes):
        spec = {
            "kind": "redfish",
            "address": f"127.0.0.1:{self.server_port}",
            "fingerprint": self.fingerprint,
        }
        spec |= {"user": USER, "password": PASSWORD} | changes
        return MeterSpec(**{key: value for key, value in spec.items() if value is not None})

    def handle_error(self, *_):
        """Clients that distrust the certificate hang up."""


@contextmanager
def redfish_service(certificates, ciphers=None):
    with Service(certificates, ciphers) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
