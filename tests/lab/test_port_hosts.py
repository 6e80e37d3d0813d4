"""A published port serves only requests for its own hosts, and any other protocol."""

import hashlib
import http.client
import json
import socket
import time

import pytest
from harness import images, lab
from harness.shell import wait_for

FOREIGN = "rebound.example.com"
LISTED = "app.example.com"

# Answers each request with the digest of its body, and /paths with the paths that it has served.
WEB = """import hashlib, http.server as web
paths = []
class Handler(web.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = " ".join(paths) if self.path == "/paths" else hashlib.sha256(body).hexdigest()
        self.send_response(200)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer.encode())
web.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""

GREETER = """import socketserver
class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"220 ready")
        while data := self.request.recv(99):
            self.request.sendall(data)
socketserver.ThreadingTCPServer(("", 8000), Handler).serve_forever()
"""


def start(manage, script):
    command = ["python3", "-c", script]
    config = {"image": images.debian(), "command": command, "port": 8000, "port_hosts": [LISTED]}
    return manage.start(config=config)


@pytest.fixture(scope="module")
def box(module_manage):
    return start(module_manage, WEB)


def connect(box):
    return http.client.HTTPConnection("127.0.0.1", box.ports()[0], timeout=30)


def ask(connection, host, path="/", body=None):
    connection.request("GET", path, body, {"Host": host})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_loopback_and_listed_names_are_served(box):
    connection = connect(box)
    for host in ("127.0.0.1:1", "localhost", "[::1]:80", "app.localhost", f"{LISTED}:443"):
        assert ask(connection, host)[0] == 200


def test_another_name_is_refused_with_a_remedy(box):
    status, text = ask(connect(box), FOREIGN, "/foreign")
    assert status == 403 and FOREIGN in text and "port_hosts" in text
    assert "/foreign" not in box.get("/paths")


@pytest.mark.docker
def test_a_refused_name_is_audited(box):
    assert ask(connect(box), FOREIGN, "/foreign")[0] == 403

    def refused():
        records = map(json.loads, box.manage("egress", box, "--json").stdout.splitlines())
        return [each["host"] for each in records if each.get("reason") == "port_host"]

    assert FOREIGN in wait_for(refused, "the record")


def test_a_later_request_on_a_connection_is_checked_too(box):
    connection = connect(box)
    upload = f"GET / HTTP/1.1\r\nHost: {FOREIGN}\r\n\r\n".encode() * 100_000
    assert ask(connection, "localhost", body=upload) == (200, hashlib.sha256(upload).hexdigest())
    if lab.ON_CLUSTER:
        with pytest.raises(http.client.RemoteDisconnected):
            ask(connection, FOREIGN, "/later")
    else:
        assert ask(connection, FOREIGN, "/later")[0] == 403
    assert "/later" not in box.get("/paths")


def test_a_request_that_comes_byte_by_byte_is_checked_too(box):
    for host, path, status in [("localhost", "/slow", b"200"), (FOREIGN, "/sly", b"403")]:
        with socket.create_connection(("127.0.0.1", box.ports()[0]), timeout=30) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for letter in f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n":
                client.sendall(letter.encode())
                time.sleep(0.005)
            assert client.recv(99).split()[1] == status
    assert "/sly" not in box.get("/paths")


def test_a_server_may_speak_first_and_in_another_protocol(manage):
    port = start(manage, GREETER).ports()[0]
    for words in (b"HELO", b"\x16\x03\x01", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
            assert client.recv(99) == b"220 ready"
            client.sendall(words)
            assert client.makefile("rb").read(len(words)) == words
