"""A one-off's app has no network: `egress` listens on its loopback, with borrowed sockets."""

from pathlib import Path

import pytest
from harness import backend, engine, images, lab
from harness.manage import BINARY
from harness.shell import wait_for
from paddock import Sandbox

pytestmark = [pytest.mark.docker, pytest.mark.local]

HOST = "loopback-wiring.origin.lab.example"
CURL = "curl --silent --show-error --cacert /lab-ca.pem"
LISTEN = "0A"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(image=images.debian(), allow=[HOST], manage=BINARY) as sandbox:
        yield sandbox


def part(sandbox, role):
    (name,) = backend.find("container", instance=sandbox.name, role=role)
    return name


def listeners(container):
    """The TCP and UDP ports of that container's own network."""
    tables = Path(f"/proc/{backend.container(container).pid}/net")
    found = set()
    for kind in ("tcp", "tcp6", "udp", "udp6"):
        rows = [line.split() for line in (tables / kind).read_text().splitlines()[1:]]
        rows = [row for row in rows if "udp" in kind or row[3] == LISTEN]
        found |= {(kind, int(row[1].rpartition(":")[2], 16)) for row in rows}
    return found


def test_it_has_no_network_and_egress_listens_only_inside_it(sandbox):
    assert engine.find("network", instance=sandbox.name) == []
    assert listeners(part(sandbox, "app")) == {("tcp", 3128), ("tcp", 443), ("udp", 53)}
    assert listeners(part(sandbox, "egress")) == set()
    assert sandbox.execute("find /.paddock/control -type s").stdout == ""


def test_clients_get_through_with_the_proxy_and_without_and_only_to_the_listed_host(sandbox):
    for way in ("", "--noproxy '*'", "--ipv4"):
        assert '"method": "GET"' in sandbox.execute(f"{CURL} {way} https://{HOST}").stdout, way
        assert sandbox.execute(f"{CURL} {way} https://not.{HOST}").exit_code != 0, way
    assert lab.dns_queries(f"not.{HOST}") == []
    assert sandbox.execute(f"{CURL} --noproxy '*' https://{lab.ORIGIN_IP}").exit_code == 7


def test_a_server_is_reached_by_each_of_the_sandboxs_names(sandbox):
    with sandbox.spawn("python3 -m http.server 8000 --directory /etc"):
        for name in ("localhost", "app", "$(hostname)", "$(hostname -i)"):
            fetch = f"curl --fail --silent --retry 30 --retry-connrefused http://{name}:8000/passwd"
            assert "root:" in sandbox.execute(fetch).stdout, name


def test_its_ports_close_with_egress():
    with Sandbox(image=images.busybox(), allow=[HOST], manage=BINARY) as sandbox:
        app = part(sandbox, "app")
        assert listeners(app)
        backend.kill(part(sandbox, "egress"))
        wait_for(lambda: not listeners(app), "the ports to close")


@pytest.mark.parametrize(
    "settings", [{"forwards": {"db": {"to": "lan1.lab.example:443"}}}, {"port": 8000}], ids=str
)
def test_with_a_forward_or_a_port_it_has_a_network_and_all_its_ports(manage, settings):
    file = manage.write("server.yaml", {"image": images.busybox(), "egress": [HOST], **settings})
    with Sandbox(file=file, manage=BINARY) as sandbox:
        assert sandbox.execute(["httpd", "-p", "443"]).exit_code == 0
        assert {it.check: it.status for it in sandbox.verify().checks}["seal"] == "pass"


def test_an_upstream_proxy_is_not_reached_over_a_bridge_that_strangers_share(manage):
    settings = {"image": images.busybox(), "upstream_proxy": "http://lan1.lab.example:3128"}
    with Sandbox(file=manage.write("up.yaml", settings), allow=[HOST], manage=BINARY) as sandbox:
        joined = engine.inspect(part(sandbox, "egress"))["NetworkSettings"]["Networks"]
        assert list(joined) == engine.find("network", instance=sandbox.name) != []
        assert sandbox.verify() and ("tcp", 3128) in listeners(part(sandbox, "app"))
    assert engine.find("network", instance=sandbox.name) == []
