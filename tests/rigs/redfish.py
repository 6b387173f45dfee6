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
CHASSIS = "/redfish/v1/Chassis"


def make_certificate(folder):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    )
    subject = "-subj /CN=bmc -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *subject.split()], cwd=folder, check=True, capture_output=True)
    return folder


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self.server.requests.append(self.path)
        resource = self.server.resources.get(self.path, 404)
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        ):
            resource = 401
        body = resource if isinstance(resource, bytes) else json.dumps(resource).encode()
        self.send_response(resource if isinstance(resource, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = self.server.hangs_up

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    """`resources` maps a path to its JSON, to raw bytes, or to a status."""

    def __init__(self, certificates):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "certificate", certificates / "key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.certificate = (certificates / "certificate").read_text()
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.certificate)).hexdigest()
        self.resources, self.requests, self.hangs_up = {CHASSIS: {"Members": []}}, [], False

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
def redfish_service(certificates):
    with Service(certificates) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
