"""The proxy in its hardened container, under load."""

import json
import re
import select
import socket
import socketserver
import subprocess
from pathlib import Path

import pytest
from harness import backend, images
from harness.shell import run, wait_for

MAX_TUNNELS = 1024
BULK = 32 << 20
ZEROS = bytes(BULK)
PRELUDE = """
import socket, ssl, sys
HOST = sys.argv[1]
REQUEST = f"CONNECT {HOST}:443 HTTP/1.1\\r\\n".encode()
outgoing = ssl.MemoryBIO()
try:
    ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, False, HOST).do_handshake()
except ssl.SSLWantReadError:
    HELLO = outgoing.read()
EGRESS = socket.gethostbyname("egress")

def send(first):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect((EGRESS, 3128))
    client.sendall(first)
    return client

def half_close(client):
    client.shutdown(socket.SHUT_WR)
    return client
"""
DOWNLOAD = """
client = socket.create_connection((EGRESS, 3128))
client.sendall(REQUEST + b"\\r\\n" + HELLO)
print(len(client.makefile("rb").read()))
"""
# Each takes every slot with the dearest client of its kind, then asks for one more.
HOARDS = {
    "unread_tunnels": "send(REQUEST + b'\\r\\n' + HELLO)",
    "half_closed_tunnels": "half_close(send(REQUEST + b'\\r\\n' + HELLO))",
    "unfinished_heads": "send(REQUEST + b'X: ' + b'x' * 16000)",
    "unfinished_hellos": "send(REQUEST + b'\\r\\n\\x16\\x03\\x01\\x3f\\xf0' + bytes(16000))",
}
HOARD = """
held = [{one} for _ in range({count})]
print(send(REQUEST + b"\\r\\n").recv(12).decode(), flush=True)
sys.stdin.read()
"""
HOLD = """
import socket
server = socket.create_server(("", 8000), backlog=2048)
held = [server.accept() for _ in range(2048)]
"""
FLOOD = """
sink = socket.socket(type=socket.SOCK_DGRAM)
sink.connect((EGRESS, 53))
for number in range(20_000):
    name = (b"\\x3c" + b"%060d" % number) * 4
    sink.send(b"id\\x01\\0\\0\\x01" + bytes(6) + name + b"\\0\\0\\x01\\0\\x01")
    sink.recv(512)
"""


@pytest.fixture(scope="module")
def box(module_manage, module_site):
    serve = f"head -c {BULK} /dev/zero >/tmp/bulk; exec python3 -m http.server -d /tmp 8000"
    config = {"image": images.debian(), "egress": [module_site.name], "port": 8000}
    return module_manage.start("--", "sh", "-c", serve, config=config)


@pytest.fixture(scope="module")
def origin(module_site):
    """Sends its bulk after a ClientHello, and hangs up."""

    class Sender(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
            if self.request.recv(4096):
                self.request.sendall(ZEROS)

    return module_site.serve(Sender, tls=False)


def egress_pid(box):
    return backend.container(box.egress()).pid


def descriptors(pid, kind):
    links = subprocess.run(["ls", "-l", f"/proc/{pid}/fd"], capture_output=True).stdout
    return links.count(f"{kind}:".encode())


def memory(pid):
    """The process's peak, and what its sockets hold now, which cgroup v2 charges to it too."""
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    listing = run("nsenter", f"--target={pid}", "--net", "ss", "-tmn").stdout
    queues = re.findall(r"skmem:\(r(\d+),.*?,w(\d+),", listing)
    assert len(queues) > MAX_TUNNELS // 2
    return int(peak) * 1024, sum(int(size) for pair in queues for size in pair)


def spliced_during(box, trace, transfer):
    """How many bytes egress moved with splice."""
    argv = ["strace", "-e", "trace=splice", "-o", trace, "-p", str(egress_pid(box))]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as tracer:
        try:
            assert b"attached" in tracer.stderr.readline()
            assert transfer() >= BULK
        finally:
            tracer.terminate()
    # Once into a pipe, and once out.
    return sum(map(int, re.findall(r"= (\d+)$", trace.read_text(), re.MULTILINE))) // 2


def test_bulk_is_spliced_in_a_tunnel(box, origin, module_site, tmp_path):
    def download():
        return int(box.exec("python3", "-c", PRELUDE + DOWNLOAD, module_site.name).stdout)

    assert spliced_during(box, tmp_path / "trace", download) > BULK * 0.9


def test_bulk_is_spliced_through_the_published_port(box, tmp_path):
    assert spliced_during(box, tmp_path / "trace", lambda: len(box.get("/bulk"))) > BULK * 0.9


@pytest.mark.parametrize("kind", HOARDS)
def test_a_hoard_meets_a_refusal_and_leaves_nothing_behind(box, origin, module_site, kind):
    pid = egress_pid(box)
    baseline, pipes = descriptors(pid, "socket"), descriptors(pid, "pipe")
    script = PRELUDE + HOARD.format(one=HOARDS[kind], count=MAX_TUNNELS)
    with box.manage.spawn(
        "exec", "-i", box, "--", "python3", "-c", script, module_site.name
    ) as app:
        assert app.stdout.readline() == b"HTTP/1.1 503\n"
        own, queued = memory(pid)
        # All instances share a quota of pipe pages.
        assert descriptors(pid, "pipe") <= pipes + 2
        assert "bulk" in box.get("/")
    wait_for(lambda: descriptors(pid, "socket") <= baseline, "the descriptors to return")

    print(f"{kind}: {own >> 20} MiB, and {queued >> 20} MiB in sockets")
    assert own < 96 << 20
    assert own + queued < backend.container(box.egress()).memory_limit


def test_connections_to_a_published_port_are_bounded(manage):
    box = manage.start("--", "python3", "-c", HOLD, config={"image": images.debian(), "port": 8000})
    address, closed = ("127.0.0.1", box.ports()[0]), select.poll()
    for _ in range(MAX_TUNNELS + 5):
        client = socket.create_connection(address)
        closed.register(manage.cleanup.enter_context(client), select.POLLIN)
    wait_for(lambda: len(closed.poll(0)) >= 5, "the refusals")
    assert "403" in box.exec("curl", "-sS", "https://other.lab.example", code=56).stderr
    assert len(closed.poll(0)) == 5


def test_a_flood_of_names_is_counted_in_a_bounded_audit(box, module_site):
    box.exec("python3", "-c", PRELUDE + FLOOD, module_site.name)

    def whole_audit():
        lines = box.manage("egress", box, "--json").stdout.splitlines()
        flood = [
            record
            for record in map(json.loads, lines)
            if record["event"] == "dropped" or record["reason"] == "direct_dns"
        ]
        return flood if sum(record["count"] for record in flood) >= 20_000 else None

    assert len(wait_for(whole_audit, "every query to be counted")) < 10_000
    assert "more records were dropped" in box.manage("egress", box).stdout
