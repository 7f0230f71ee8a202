"""gcp-storage-emulator on loopback, behind a proxy that adds what it lacks and injects faults.

The proxy pages listings, enforces ifGenerationMatch, and ends TLS for TensorFlow's own client, which
ignores STORAGE_EMULATOR_HOST. Whatever host a client asks for, it only ever talks to the emulator.
"""

import collections
import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from gcp_storage_emulator.server import create_server

from tests.support.commands import free_port

BUCKET = "test-bucket"
PAGE_SIZE = 7
FAULTS = ("429", "503", "cut request", "lost answer", "cut answer")


class Proxy(ThreadingHTTPServer):
    def __init__(self, emulator_port, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.emulator_port = emulator_port
        self.fault_period = 0
        self.deny_writes = False
        self.has_own_keys = False  # Customer-managed ones, with which a listing has no hashes.
        self.seen = collections.Counter()
        self.lock = threading.RLock()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "authority.pem")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("storage.googleapis.com", "www.googleapis.com").configure_cert(self.tls)
        address = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "STORAGE_EMULATOR_HOST": address,
            "https_proxy": address,
            "no_proxy": "127.0.0.1,localhost",
            "CURL_CA_BUNDLE": str(folder / "authority.pem"),
        }

    def url(self, path):
        return f"gs://{BUCKET}/{path}"

    def next_fault(self):
        with self.lock:
            self.seen["requests"] += 1
            if not self.fault_period or self.seen["requests"] % self.fault_period:
                return None
            fault = FAULTS[self.seen["requests"] // self.fault_period % len(FAULTS)]
            self.seen[fault] += 1
            return fault

    def ask(self, method, path, body=None, headers=()):
        with self.lock, contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.emulator_port)) as connection:
            connection.request(method, path, body, dict(headers))
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()

    def handle_error(self, request, client_address):
        """Clients hang up on the faults, as they should."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.server.seen["tls"] += 1
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.next_fault()
        if fault in ("429", "503"):
            return self.answer(*refusal(int(fault)))
        if fault == "cut request":
            return self.hang_up()
        with self.server.lock:  # Cloud Storage checks a generation and writes in one step.
            status, headers, content = self.forward(body)
        if fault == "lost answer":
            return self.hang_up()
        return self.answer(status, headers, content, cut=fault == "cut answer")

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def forward(self, body):
        address = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(address.query))
        if self.command != "GET" and self.server.deny_writes:
            return refusal(403)
        if "ifGenerationMatch" in query and self.command == "POST" and not self.is_generation(query, body):
            self.server.seen["412"] += 1
            return refusal(412)
        status, headers, content = self.server.ask(self.command, self.path, body, self.headers.items())
        if self.command == "GET" and address.path.endswith("/o") and status == 200:
            content = self.page(json.loads(content), int(query.get("pageToken", 0)))
        return status, headers, content

    def is_generation(self, query, body):
        name = json.loads(re.search(rb'"name": ("(?:[^"\\]|\\.)*")', body)[1])
        status, _, content = self.server.ask("GET", f"/storage/v1/b/{BUCKET}/o/{urllib.parse.quote(name, safe='')}")
        return query["ifGenerationMatch"] == (json.loads(content)["generation"] if status == 200 else "0")

    def page(self, listing, first):
        items = sorted(listing["items"], key=lambda item: item["name"])
        listing["items"] = items[first : first + PAGE_SIZE]
        for item in listing["items"] if self.server.has_own_keys else ():
            item.pop("md5Hash", None)
            item.pop("crc32c", None)
        if first + PAGE_SIZE < len(items):
            listing["nextPageToken"] = str(first + PAGE_SIZE)
        self.server.seen["later pages"] += bool(first)
        return json.dumps(listing).encode()

    def answer(self, status, headers, content, cut=False):
        self.send_response(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "connection", "date", "server"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)
        if cut:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        """Quiet."""


def refusal(status):
    error = {"error": {"code": status, "message": http.client.responses[status]}}
    return status, {"Content-Type": "application/json"}, json.dumps(error).encode()


@contextlib.contextmanager
def running_cloud(folder):
    port = free_port()
    with create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET), Proxy(port, folder) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
