"""`verify` on the containers of `run` and Python, with a proxy and with no network at all."""

import json
from ipaddress import ip_network

import pytest
from harness import backend, images, lab
from harness.engine import docker, inspect
from harness.manage import BINARY, Instance
from harness.shell import run, wait_for
from paddock import Pool, Sandbox, SandboxError, Secret
from verifying import checks, rows_with, verify

KEY = "sk-0123456789abcdef0123456789"
NEED_A_NETWORK = {
    "uplink",
    "dns",
    "proxy",
    "seal",
    "published-ports",
    "forwards",
    "rules",
    "online",
}
if lab.ON_CLUSTER:
    # A pod always has a network, and so a seal to check.
    NEED_A_NETWORK -= {"seal", "uplink"}
#: With a proxy. On Docker there is no bridge to seal.
SKIPPED = {"online"} if lab.ON_CLUSTER else {"online", "seal"}


@pytest.fixture(scope="module")
def proxied(module_manage):
    manage = module_manage
    manage.write("project/notes.txt", "hello")
    manage.env["MODEL_KEY"] = KEY
    config = {
        "image": images.build(f"FROM {images.busybox()}\nVOLUME /declared"),
        "secrets": {"MODEL_KEY": {"hosts": ["api.lab.example"]}},
    }
    options = ["--file", manage.write("one-off.yaml", config), "--workspace", "project"]
    client = manage.spawn("run", *options, "--", "sh", "-c", "hostname; read -r line")
    hostname = client.stdout.readline().decode().strip()
    assert hostname, client.communicate()
    app = wait_for(lambda: next((it for it in backend.apps() if it.hostname == hostname), None))
    yield Instance(app.instance, manage)
    client.communicate(b"\n", timeout=120)


@pytest.fixture
def alone(request):
    allow = getattr(request, "param", None)
    with Sandbox(image=images.busybox(), allow=allow, manage=BINARY) as sandbox:
        yield sandbox


def seen(sandbox, status, **options):
    return {row.check: row.saw for row in sandbox.verify(**options).checks if row.status == status}


def test_one_with_a_proxy_passes_every_check(proxied):
    rows = checks(verify(proxied))
    assert {key: row["status"] for key, row in rows.items() if row["status"] != "pass"} == {
        ("egress", check): "skipped" for check in SKIPPED
    }
    assert ("egress", "hardening") in rows
    assert "MODEL_KEY: not in" in rows["app", "secrets"]["saw"] and KEY not in json.dumps(
        [*rows.values()]
    )


def test_an_extended_deadline_is_the_granted_one(proxied):
    proxied.manage("extend", proxied, "2h")
    assert checks(verify(proxied))["app", "deadline"]["status"] == "pass"


@pytest.mark.docker
def test_one_with_a_proxy_and_a_link_to_the_uplink_fails(proxied, request):
    pid = backend.container(proxied.container()).pid
    subnet = ip_network(inspect("bridge", "network")["IPAM"]["Config"][0]["Subnet"])
    outer, inside = f"leak{pid}", ["nsenter", f"--net=/proc/{pid}/ns/net", "ip"]
    peer = ["peer", "name", "leak", "netns", pid]
    run("ip", "link", "add", outer, "up", "master", "docker0", "type", "veth", *peer)
    request.addfinalizer(lambda: run("ip", "link", "delete", outer))
    run(*inside, "address", "add", f"{subnet[-2]}/{subnet.prefixlen}", "dev", "leak")
    run(*inside, "link", "set", "dev", "leak", "up")
    assert rows_with("fail", verify(proxied, code=1)) >= {"networks", "host", "uplink"}


def test_a_pools_sandbox_is_held_to_what_it_was_taken_with():
    secrets = {"MODEL_KEY": Secret(KEY, hosts=["api.lab.example"])}
    with (
        Pool(1, image=images.busybox(), manage=BINARY) as pool,
        pool.take(secrets=secrets, env={"MODE": "test"}, ttl="10m") as sandbox,
    ):
        rows = {row.check: row for row in sandbox.verify().checks}
        others = {name: row.saw for name, row in rows.items() if row.status != "pass"}
        assert set(others) == SKIPPED, others
        assert rows["deadline"].saw.startswith(("in 9m", "in 10m"))
        sandbox.spawn(["sh", "-c", "sleep 60; :", KEY])
        assert list(seen(sandbox, "fail")) == ["secrets"]


def test_one_that_lost_its_proxy_is_not_taken_for_one_without():
    with Sandbox(image=images.busybox(), allow=["api.lab.example"], manage=BINARY) as sandbox:
        assert sandbox.verify()
        (egress,) = backend.find("container", instance=sandbox.name, role="egress")
        backend.destroy(egress)
        with pytest.raises(SandboxError):
            sandbox.verify()


def test_one_with_no_network_skips_only_what_it_lacks(alone, manage):
    alone.extend("1h")
    rows = alone.verify(online=True).checks
    others = {row.check: (row.status, row.saw) for row in rows if row.status != "pass"}
    assert others == dict.fromkeys(NEED_A_NETWORK, ("skipped", "it has no network, and no egress"))
    passed = {row.check: row.saw for row in rows if row.status == "pass"}
    assert "seal" in passed if lab.ON_CLUSTER else "only loopback" in passed["networks"]
    assert "PID 1 alone" in passed["deadline"]
    assert "sandbox.verify()" in manage("verify", alone.name, code=1).stderr


@pytest.mark.docker
@pytest.mark.parametrize("alone", [None, []], ids=["no proxy", "a proxy"], indirect=True)
def test_an_interface_that_only_the_kernel_knows_of_fails(alone, manage):
    pid = backend.container(Instance(alone.name, manage).container()).pid
    inside, outer = ["nsenter", f"--net=/proc/{pid}/ns/net"], f"leak{pid}"
    # The pair goes with the container.
    run("ip", "link", "add", outer, "up", "type", "veth", "peer", "name", "leak", "netns", pid)
    assert seen(alone, "fail") == {}, "it carries nothing while it is down"

    run(*inside, "sysctl", "--ignore", "net.ipv6.conf.leak.disable_ipv6=1")
    run(*inside, "ip", "link", "set", "leak", "up")
    assert seen(alone, "fail") == {"networks": "the kernel also has the interface: leak"}

    run("ip", "address", "add", "10.98.0.1/30", "dev", outer)
    run(*inside, "ip", "address", "add", "10.98.0.2/30", "dev", "leak")
    run(*inside, "ip", "route", "add", "default", "via", "10.98.0.1")
    failed = seen(alone, "fail")
    assert set(failed) - {"uplink"} == {"networks", "host"}
    assert "routes to" in failed["networks"] and "reached by: TCP, UDP" in failed["host"]


@pytest.mark.docker
def test_the_other_checks_hold_one_with_no_network_too(alone, manage):
    box = Instance(alone.name, manage)
    docker("update", "--pids-limit", "9999", box.container())
    # As `extend` leaves one, but the supervisor was not told.
    marker = {"kind": "deadline", "deadline": 4102444800}
    labels = {"instance": box, "schema": 1, "one-off": "true", **marker}
    options = [f"--label=paddock.{key}={value}" for key, value in labels.items()]
    docker("volume", "create", *options, f"paddock-{box}_marker")
    assert set(seen(alone, "fail")) == {"limits", "deadline"}
