"""`verify` on sound instances: what it reports, and what it leaves behind."""

import os
import signal
from contextlib import contextmanager

import pytest
from harness import engine, images, lab
from harness.shell import run, wait_for
from verifying import checks, rows_with, verify

KEY = "sk-0123456789abcdef0123456789"
OF_EACH_APP = [
    "runtime",
    *("user", "capabilities", "no-new-privileges", "seccomp", "namespaces", "limits", "deadline"),
    *("read-only-root", "mounts", "writable-paths", "variables", "secrets", "networks"),
    *("host", "uplink", "dns", "proxy"),
]
OF_THE_INSTANCE = ["hardening", "seal", "published-ports", "forwards", "rules", "online"]


@pytest.fixture(scope="module")
def demo(module_manage):
    return module_manage.start("--no-config", "--allow", "verify.origin.lab.example")


@pytest.mark.docker
def test_the_demo_passes_every_check_and_nothing_leaves_the_host(demo):
    before = demo.resources("container")
    rows = checks(verify(demo))
    assert [check for service, check in rows if service == "app"] == OF_EACH_APP
    assert {key: row["status"] for key, row in rows.items() if row["status"] != "pass"} == {
        ("egress", "online"): "skipped"
    }
    assert f"127.0.0.1:{demo.ports()[0]} to app:5173" in rows["egress", "published-ports"]["saw"]
    assert demo.resources("container") == before
    assert not [name for name in lab.dns_queries(".invalid") if name.startswith("verify-")]
    assert [check for service, check in rows if service == "egress"] == OF_THE_INSTANCE
    assert demo.manage("egress", demo, "--json").stdout == ""
    assert ".paddock-verify" not in demo.manage("fs", "ls", demo, "/home/agent").stdout


def test_the_table_has_a_row_for_each_check_and_a_total(demo):
    header, *rows, _, total = demo.manage("verify", demo).stdout.splitlines()
    assert header.split() == ["SERVICE", "CHECK", "RESULT", "SAW"]
    assert rows[1].split()[:5] == ["app", "user", "pass", "uid", "1000,"]
    assert total == f"{demo}: {len(rows) - 1} pass, 0 fail, 0 warn, 1 skipped"


def test_it_works_through_a_remote_engine_and_several_at_once(demo):
    runners = [demo.manage, demo.manage, demo.manage.remote()]
    for process in [runner.spawn("verify", demo) for runner in runners]:
        assert process.wait() == 0, process.communicate()


def test_an_extended_deadline_is_the_granted_one(demo):
    demo.manage("extend", demo, "2h")
    assert checks(verify(demo))["app", "deadline"]["saw"].startswith("in 2h")


def test_online_shakes_hands_with_each_listed_host(demo):
    row = checks(verify(demo, "--online"))["egress", "online"]
    assert row["status"] == "warn" and "certificate" in row["saw"]
    assert {"event": "hello", "server_name": "verify.origin.lab.example"} in lab.origin_log()

    demo.manage("allow", demo, "missing.lab.example")
    report = verify(demo, "--online", code=1)
    demo.manage("revoke", demo, "missing.lab.example")
    assert rows_with("fail", report) == {"online"}
    assert "missing.lab.example" in checks(report)["egress", "online"]["saw"]


@pytest.mark.docker
def test_a_firewall_that_stops_the_control_makes_silence_no_proof(demo):
    (uplink,) = [name for name in demo.resources("network") if "uplink" in name]
    subnet = engine.inspect(uplink, "network")["IPAM"]["Config"][0]["Subnet"]
    with firewall("INPUT", "!", "-i", "lo", "-s", subnet, "-p", "udp", "-j", "DROP"):
        row = checks(verify(demo))["app", "host"]
    assert row["status"] == "warn" and "unproven" in row["saw"] and "TCP" not in row["saw"]


@pytest.mark.docker
def test_canaries_end_when_manage_is_killed(demo):
    def canaries():
        names = engine.find("container", instance=demo.name, service="canary")
        return [engine.inspect(name)["State"]["Running"] for name in names]

    # With the supervisor stopped, verify waits for it while the canaries stand ready.
    supervisor = engine.inspect(demo.container())["State"]["Pid"]
    os.kill(supervisor, signal.SIGSTOP)
    try:
        process = demo.manage.spawn("verify", demo)
        wait_for(lambda: canaries() == [True, True], "both canaries")
        process.kill()
        wait_for(lambda: not engine.find("container", instance=demo.name, service="canary"))
    finally:
        os.kill(supervisor, signal.SIGCONT)


@pytest.mark.docker
def test_every_grant_is_shown_and_no_value_is(manage):
    folder = manage.write("runtime/tool", "").parent
    manage.write(".env", f"MODEL_KEY={KEY}\nOTHER_TOKEN=hunter2hunter2\nCOLOUR=mauve\n")
    config = {
        "image": images.build(f"FROM {images.busybox()}\nVOLUME /declared"),
        "command": ["sleep", "600"],
        "persist": ["/kept"],
        "writable": ["/with space"],
        "limits": {"memory": "100m", "cpus": 0.3, "pids": 20, "tmp": "5m"},
        "pass_env": ["OTHER_TOKEN", "COLOUR"],
        "secrets": {"MODEL_KEY": {"hosts": ["api.lab.example"]}},
        "egress": ["other.lab.example"],
        "extra_ca": str(lab.CA),
        "forwards": {"model": {"to": "host:4208"}},
    }
    if not os.environ.get("LAB_REMOTE"):
        config["mounts"] = [{"from": str(folder), "to": "/opt/runtime"}]
    box = manage.start(config=config)
    report = verify(box, "--online")
    saw = {check: row["saw"] for (_, check), row in checks(report).items()}
    assert rows_with("warn", report) == {"secrets", "forwards"}
    assert "OTHER_TOKEN" in saw["secrets"] and "COLOUR" not in saw["secrets"]
    assert "host:4208" in saw["forwards"]
    assert checks(report)["host-forward", "hardening"]["status"] == "pass"
    assert saw["online"] == "api.lab.example: TLS 1.3, other.lab.example: TLS 1.3"
    assert all(path in saw["writable-paths"] for path in ("/declared", "/kept", "/with space"))
    assert ("/opt/runtime" in saw["mounts"]) == ("mounts" in config)
    assert not any(value in str(report) for value in (KEY, "hunter2", "mauve"))

    (manage.cwd / ".env").unlink()
    assert "MODEL_KEY is not set here" in checks(verify(box))["app", "secrets"]["saw"]


@pytest.mark.docker
def test_every_service_of_a_stack_is_covered(manage):
    def service(*command, **more):
        return {"image": images.busybox(), "command": list(command), **more}

    after_setup = {"setup": {"condition": "service_completed_successfully"}}
    services = {
        "setup": service("true"),
        "web": service("sleep", "600", networks=["default", "back"], depends_on=after_setup),
        "db": service("sleep", "600", networks=["back"], user="999"),
    }
    manage.write("compose.yaml", {"services": services, "networks": {"back": {"internal": True}}})
    box = manage.start(config={"compose": "./compose.yaml"})
    rows = checks(verify(box))
    for name, status in [("web", "pass"), ("db", "pass"), ("setup", "skipped")]:
        assert {rows[name, check]["status"] for check in set(OF_EACH_APP) - {"secrets"}} == {status}
    assert manage("egress", box, "--json").stdout == ""

    engine.docker("update", "--pids-limit", "9999", box.container("db"))
    failed = [key for key, row in checks(verify(box, code=1)).items() if row["status"] == "fail"]
    assert failed == [("db", "limits")]


def test_an_instance_that_is_not_running_cannot_pass(demo):
    assert "hint:" in demo.manage("verify", "no-such-instance", code=1).stderr
    demo.manage("stop", demo)
    result = demo.manage("verify", demo, code=1)
    assert "not running" in result.stderr and result.stdout == ""


@contextmanager
def firewall(*rule):
    run("iptables", "--wait", "--insert", *rule)
    try:
        yield
    finally:
        run("iptables", "--wait", "--delete", *rule)
