"""What real clients in a real app can reach, and who can reach the app."""

import functools
import http.server
import json
import socket
import urllib.request
from pathlib import Path

import pytest
from harness import engine, images, lab
from harness.engine import docker
from harness.shell import run, wait_for
from websockets.sync.client import connect

LISTED = "isolation.origin.lab.example"
NOT_PUBLIC = [f"{name}.lab.example" for name in ("private", "mixed", "alias-private", "loopback")]
CURL = ["curl", "--silent", "--show-error", "--cacert", "/lab-ca.pem"]

# Tries a TCP port by the routing table, and then straight on the link. Prints what connected.
REACH = """
import json, socket, sys
reached = []
for address, port in json.loads(sys.argv[1]):
    for device in (b"", b"eth0"):
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
            client.settimeout(float(sys.argv[2]))
            if client.connect_ex((address, port)) == 0:
                reached.append([address, port])
                break
print(json.dumps(reached))
"""


@pytest.fixture(scope="module")
def node(module_manage, module_site):
    script = Path(__file__).with_name("apps") / "live_server.js"
    image = images.build(
        f'FROM {images.debian()}\nCOPY server.js /app/\nWORKDIR /app\nCMD ["node", "server.js"]',
        {"server.js": script},
    )
    hosts = [LISTED, "alias.lab.example", module_site.name, *NOT_PUBLIC]
    return module_manage.start(config={"image": image, "port": 3000, "egress": hosts})


@pytest.fixture(scope="module")
def python(module_manage):
    command = ["python3", "-m", "http.server", "8000", "--directory", "/etc"]
    return module_manage.start(config={"image": images.debian(), "command": command, "port": 8000})


def addresses(container):
    """Its address on each network, by whether that network is internal."""
    networks = engine.inspect(container)["NetworkSettings"]["Networks"]
    return {engine.inspect(n, "network")["Internal"]: it["IPAddress"] for n, it in networks.items()}


def reached(box, targets, patience=0.2):
    return box.exec("python3", "-c", REACH, json.dumps(targets), patience).json()


def test_a_node_and_a_python_server_answer_side_by_side(node, python):
    assert node.get().startswith("node v18") and node.get().endswith("as 1000")
    assert "Debian" in python.get("/os-release")


def test_an_event_arrives_while_its_stream_is_open(node):
    with urllib.request.urlopen(f"http://127.0.0.1:{node.ports()[0]}/events", timeout=30) as stream:
        assert stream.readline() + stream.readline() == b"data: open\n\n"
        node.get("/ping")
        assert stream.readline() == b"data: /ping\n"


def test_a_websocket_carries_messages_both_ways(node):
    with connect(f"ws://127.0.0.1:{node.ports()[0]}") as websocket:
        for message in ("one", "two"):
            websocket.send(message)
            assert websocket.recv(30) == message


@pytest.mark.parametrize("host", [LISTED, "alias.lab.example"])
def test_curl_reaches_a_listed_origin(node, host):
    assert node.exec(*CURL, f"https://{host}/curl").json()["headers"]["host"] == host


def test_python_reaches_a_listed_origin(node):
    script = f"import urllib.request as r; print(r.urlopen('https://{LISTED}/py').read().decode())"
    fetched = node.exec("env", "SSL_CERT_FILE=/lab-ca.pem", "python3", "-c", script)
    assert fetched.json()["path"] == "/py"


def test_git_clones_from_a_listed_origin(node, module_site, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    (tmp_path / "README").write_text("cloned\n")
    for command in ("init", "add README", "commit --message first", "update-server-info"):
        run(*git, *command.split())
    module_site.serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    clone = f"git -c http.sslCAInfo=/lab-ca.pem clone https://{module_site.name}/.git /tmp/clone"
    assert node.sh(f"{clone}; cat /tmp/clone/README").stdout == "cloned\n"


@pytest.mark.parametrize("target", [*NOT_PUBLIC, lab.ORIGIN_IP, lab.PRIVATE_IP, f"{LISTED}:8443"])
def test_a_target_that_is_not_a_public_listed_name_is_denied(node, target):
    before = lab.canary_log()
    assert "403" in node.exec(*CURL, f"https://{target}/denied", code=56).stderr
    assert lab.canary_log() == before


def test_an_unlisted_name_is_not_even_looked_up(node, python):
    # The second instance has an empty list, and gains nothing from the first one's.
    for box, host in [(node, "unlisted.origin.lab.example"), (python, LISTED)]:
        assert "403" in box.exec(*CURL, f"https://{host}/unlisted", code=56).stderr
    assert lab.dns_queries("unlisted.origin.lab.example") == []
    assert not [event for event in lab.origin_log() if event.get("path") == "/unlisted"]


def test_a_client_that_ignores_the_proxy_is_told_so_and_does_not_time_out(node):
    host = "direct.origin.lab.example"
    script = f"fetch('https://{host}').catch((error) => console.log(error.cause.code))"
    # A resolver that stays silent gives EAI_AGAIN instead.
    assert node.exec("node", "-e", script).stdout == "ENOTFOUND\n"
    assert lab.dns_queries(host) == []


def test_the_app_reaches_neither_the_world_nor_the_host_by_address(node):
    with socket.create_server((lab.HOST_IP, 0)) as listener:
        targets = [[lab.ORIGIN_IP, 443], [lab.DNS_IP, 53], list(listener.getsockname())]
        plain = ["run", "--rm", images.debian(), "python3", "-c", REACH, json.dumps(targets), 10]
        assert docker(*plain).json() == targets
        assert reached(node, targets) == []


@pytest.mark.docker
def test_two_instances_cannot_see_each_other(node, python):
    egress = addresses(python.egress())
    own = [[addresses(python.container())[True], 8000], [egress[True], 3128]]
    assert reached(python, own, patience=10) == own
    assert reached(node, [*own, [egress[False], 61100]]) == []
    node.exec("getent", "hosts", python.container(), code=2)


@pytest.mark.docker
def test_a_neighbour_on_the_lan_cannot_use_the_published_port(python):
    def answer(address, patience=2):
        with socket.socket() as client:
            client.settimeout(patience)
            try:
                client.connect(address)
                client.sendall(b"GET /os-release HTTP/1.0\r\n\r\n")
                return client.recv(100)
            except OSError:
                return b""

    relay = (addresses(python.egress())[False], 61100)
    assert b"200 OK" in answer(relay, 30)
    with lab.inside("neighbour"):
        assert answer((lab.HOST_IP, python.ports()[0])) == b""
        # Its default route leads to the host, which passes packets on to a published port.
        assert answer(relay) == b""
        assert answer((relay[0], 3128)) == b""
    # Before version 28 the engine lets the neighbour through, and only the relay turns it away.
    if int(docker("version", "--format={{.Server.Version}}").stdout.split(".")[0]) < 28:
        wait_for(lambda: "not_from_host" in python.manage("egress", python, "--json").stdout)
