"""The lab itself. Tests that something is out of reach prove nothing unless these hold."""

import json
import socket

import pytest
from harness import engine, images, lab
from harness.engine import docker
from harness.shell import run


def fetch_from_a_plain_container(host):
    curl = ["curl", "-fsS", "--cacert", "/lab-ca.pem", f"https://{host}/{host}"]
    return docker("run", "--rm", images.debian(), *curl).json()


def test_a_plain_container_reaches_the_origin_and_it_is_logged():
    host = "plain.origin.lab.example"
    assert fetch_from_a_plain_container(host)["path"] == f"/{host}"
    assert lab.dns_queries(host)
    assert {"event": "hello", "server_name": host} in lab.origin_log()


def test_a_test_can_run_a_site_of_its_own_on_a_public_and_a_private_address(site):
    for host, server in [(site.name, site.serve()), (site.private_name, site.serve(private=True))]:
        fetch_from_a_plain_container(host)
        assert [event["event"] for event in server.events][:3] == ["connect", "hello", "request"]


def test_the_lan_ends_in_the_world():
    for place in ("world", "neighbour"):
        links = json.loads(run(*lab.at(place), "ip", "-json", "link", "show", "up").stdout)
        assert {link["ifname"] for link in links} <= {"lo", "lan", "host", "neighbour", "uplink"}
    assert run(*lab.at("world"), "ip", "route", "show", "default").stdout == ""


def test_the_neighbour_reaches_the_host_and_its_engine():
    with socket.create_server((lab.HOST_IP, 0)) as listener, lab.inside("neighbour"):
        socket.create_connection(listener.getsockname(), 10).close()
        assert listener.accept()[1][0] == lab.NEIGHBOUR_IP
    run(*lab.at("neighbour"), "docker", "--host", lab.REMOTE_DOCKER_HOST, "version")


@pytest.mark.alone
def test_the_engine_restarts_with_its_images():
    image, before = images.busybox(), engine.pid()
    engine.restart()
    assert engine.pid() != before
    assert docker("run", "--rm", image, "echo", "hello").stdout == "hello\n"
