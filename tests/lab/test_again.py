"""Starting again, and the commands that never wait: stop, allow and revoke."""

import fcntl
import secrets

import pytest
from harness import backend, images
from harness.relay import LateEngine
from harness.shell import wait_for

LISTED = "api.lab.example"
CONNECT = r"printf 'CONNECT {}:443 HTTP/1.1\r\n\r\n' | nc -w 1 egress 3128 | head -1"


def idle(**more):
    return {"image": images.busybox(), "command": "sleep 600", **more}


def hosts(box):
    return box.manage("status", box, "--json").json()["egress"]


def setting(box, key):
    return box.manage("config", box, "--json").json()[key]


def again(box, *arguments, **options):
    box.manage("stop", box)
    return box.manage("start", box, *arguments, **options)


def is_running(box):
    members = [box.container(), box.egress()]
    return any(backend.container(name).running for name in members)


def test_an_instance_reads_its_own_files_from_any_folder(manage):
    manage.write("a/sandbox.yaml", idle(egress=[LISTED], pass_env=["KEY"]))
    manage.write("a/.env", "KEY=of-a")
    manage.write("b/sandbox.yaml", {"image": "never-there", "egress": ["other.lab.example"]})
    manage.write("b/.env", "KEY=of-b\nSANDBOX_TTL=9m")
    box = manage.start("--ttl", "4h", cwd=manage.cwd / "a")

    manage.write("a/sandbox.yaml", idle(egress=["alias.lab.example"], pass_env=["KEY"]))
    said = again(box, cwd=manage.cwd / "b").stderr
    assert "./sandbox.yaml is not this instance's file" in said
    assert f"+alias.lab.example -{LISTED}" in said.split("differs from last time")[1]
    assert (hosts(box), setting(box, "ttl")) == (["alias.lab.example"], "4h")
    assert box.sh("echo $KEY").stdout == "of-a\n"

    (manage.cwd / "a").rename(manage.cwd / "moved")
    said = again(box, cwd=manage.cwd / "b").stderr
    assert "is gone" in said and "differs" not in said
    assert (hosts(box), box.sh("echo $KEY").stdout) == (["alias.lab.example"], "\n")


def test_a_file_that_was_not_read_stays_unread_until_reset(manage):
    flags = ["--no-config", "--image", images.busybox(), "--", "sleep", "600"]
    box = manage.start(*flags, config=idle(egress=[LISTED]))
    again(box)
    assert hosts(box) == []
    again(box, "--reset")
    assert hosts(box) == [LISTED]


def test_allow_and_revoke_hold_over_any_list_until_reset(manage):
    a, b, c = (f"{letter}.origin.lab.example" for letter in "abc")
    box = manage.start(config=idle(egress=[a]))
    manage("revoke", box, a)
    manage("allow", box, b)
    manage.write("sandbox.yaml", idle(egress=[a, c]))
    again(box)
    assert hosts(box) == [b, c]
    assert "403" in box.sh(CONNECT.format(a)).stdout and "200" in box.sh(CONNECT.format(b)).stdout

    manage("stop", box)
    manage("revoke", box, b)
    manage("start", box, "--allow", f"{a},{b},{LISTED}")
    assert hosts(box) == [LISTED]
    again(box, "--reset", "--image", "never-there", code=1)
    assert hosts(box) == [LISTED]
    manage("start", box, "--reset")
    assert hosts(box) == [a, c]


def test_an_exported_variable_is_a_flag_unless_it_says_the_same_as_before(manage):
    exported = {"SANDBOX_EGRESS_HOSTS": f"{LISTED},other.lab.example"}
    box = manage.start("--allow", LISTED, config=idle(), env=exported)
    again(box, env=exported)
    assert hosts(box) == [LISTED]
    again(box, env={"SANDBOX_EGRESS_HOSTS": ""})
    assert hosts(box) == []


def test_nothing_waits_for_a_start_that_is_waiting(manage):
    manage.write("sandbox.yaml", idle(egress=[LISTED], port=80))
    box = manage.instance()
    start = manage.spawn("start", box, "--wait", "10m")
    assert any(line.startswith(b"Waiting for app") for line in start.stderr)
    manage("revoke", box, LISTED, timeout=60)
    manage("allow", box, "other.lab.example", timeout=60)
    assert start.poll() is None and "403" in box.sh(CONNECT.format(LISTED)).stdout
    manage("stop", box, timeout=120)
    assert b"stopped by another command" in start.communicate(timeout=60)[1]
    assert start.returncode == 1
    assert box.resources("container") == box.resources("network") == []
    assert hosts(box) == ["other.lab.example"]


def test_nothing_waits_for_an_export(manage):
    box = manage.start(config=idle(egress=[LISTED]))
    box.sh("head -c 9000000 /dev/urandom > ~/file")
    export = manage.spawn("export", box, "-")
    fcntl.fcntl(export.stdout, fcntl.F_SETPIPE_SZ, 4096)
    assert export.stdout.read(1)
    manage("revoke", box, LISTED, timeout=60)
    assert "Another command" in manage("stop", box, timeout=60).stderr
    assert export.poll() is None and not is_running(box)
    assert len(export.stdout.read()) > 9_000_000 and export.wait() == 0


@pytest.mark.local
@pytest.mark.docker
def test_nothing_waits_for_the_list_of_volumes(manage):
    box = manage.start(config=idle(egress=[LISTED]))

    def while_the_list_hangs(*arguments):
        late = LateEngine(manage.cwd / secrets.token_hex(4), rb"GET \S*/volumes")
        manage.cleanup.callback(late.close)
        manage(*arguments, env=late.env, timeout=50)

    while_the_list_hangs("revoke", box, LISTED)
    while_the_list_hangs("allow", box, "other.lab.example")
    while_the_list_hangs("stop", box)
    assert box.resources("container") == box.resources("network") == []
    manage("start", box)
    assert hosts(box) == ["other.lab.example"]


@pytest.mark.parametrize("allowed", [[], [LISTED]], ids=["offline", "connected"])
def test_a_one_off_is_listed_and_obeys(manage, allowed):
    flags = ["--image", images.busybox(), *(f"--allow={host}" for host in allowed)]
    script = "echo up; sleep 600"
    mark = secrets.token_hex(4)
    run = manage.spawn("run", *flags, "--env", f"MARK={mark}", "--", "sh", "-c", script)
    assert run.stdout.readline() == b"up\n"

    def rows():
        return {row["name"]: row for row in manage("ls", "--json").json() if row["one_off"]}

    def mark_of(name):
        return manage("exec", name, "--", "sh", "-c", "echo $MARK", code=None).stdout.strip()

    (name,) = [name for name in rows() if mark_of(name) == mark]
    status = manage("status", name, "--json").json()
    assert (status["state"], status["problems"], status["egress"]) == ("running", [], allowed)
    manage("extend", name, "100h")
    assert rows()[name]["seconds_left"] > 100 * 3600
    assert "keeps nothing" in manage("start", name, code=1).stderr

    def connect(host):
        return manage("exec", name, "--", "sh", "-c", CONNECT.format(host)).stdout

    manage("revoke", name, LISTED)
    if allowed:
        manage("allow", name, "other.lab.example")
        assert "403" in connect(LISTED) and "200" in connect("other.lab.example")
    else:
        assert "no network at all" in manage("allow", name, LISTED, code=1).stderr

    manage("stop", name)
    assert run.wait(timeout=60) != 0
    for kind in ["container", "network", "volume"]:
        wait_for(lambda kind=kind: backend.find(kind, instance=name) == [], f"no {kind}")
