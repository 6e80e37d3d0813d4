"""`--ask`: connections to unlisted hosts wait for `allow`, `revoke` or a key."""

import json
import secrets
import signal
import time

import pytest
from harness import images, lab
from harness.shell import wait_for
from terminal import Terminal
from verifying import verify

CURL = ["curl", "-sS", "--cacert", "/lab-ca.pem", "-o", "/dev/null"]
PROMPT = "[i]gnore: "


def hosts(count):
    return [f"h{secrets.token_hex(4)}.origin.lab.example" for _ in range(count)]


def waiting(box):
    return [it["host"] for it in box.manage("status", box, "--json").json()["waiting"]]


def fetch(box, host):
    """Returns once it waits."""
    process = box.manage.spawn("exec", box, "--", *CURL, f"https://{host}/")
    wait_for(lambda: host in waiting(box), f"{host} to wait")
    return process


def until_told(start, box, host):
    """Returns the arguments of the command that `start` offers."""
    for line in map(bytes.decode, start.stderr):
        if f"`manage allow {box} {host}`" in line:
            return line.split("`")[1].split()[1:]
    pytest.fail(f"start ended, and did not name {host}")


def settings(command):
    return f"""# mine
image: {images.debian()}
command: {json.dumps(["sh", "-ec", command])}
egress:
  - api.lab.example  # the model
"""


@pytest.fixture(scope="module")
def box(module_manage):
    return module_manage.start("--ask", config=settings("sleep 999"))


def test_an_app_that_needs_three_hosts_to_boot_comes_up_in_one_start(manage):
    first, second, third = needed = hosts(3)
    curl = " ".join(CURL)
    boot = (
        f"{curl} https://{first}/; {curl} --noproxy '*' https://{second}/; {curl} https://{third}/"
    )
    file = manage.write(
        "sandbox.yaml", settings(f"{boot}; exec python3 -m http.server") + "port: 8000\n"
    )
    before, box = file.read_text(), manage.instance()
    start = manage.spawn("start", box, "--ask", "--wait", "10s")
    for host in needed:
        allow = until_told(start, box, host)
        if host == first:
            # Past --wait, which must not run meanwhile.
            time.sleep(10)
        assert not lab.dns_queries(host)
        manage(*allow, "--save")
    assert start.wait(120) == 0, start.stderr.read()
    added = "".join(f"  - {host}\n" for host in needed)
    assert file.read_text() == before.replace("the model\n", f"the model\n{added}")


def test_a_stack_outlasts_a_check_that_fails_while_its_host_waits(manage):
    (host,) = hosts(1)
    check = {"test": "test -e /tmp/up", "interval": "200ms", "retries": 5}
    boot = ["sh", "-ec", f"{' '.join(CURL)} https://{host}/; touch /tmp/up; sleep 999"]
    after = {"db": {"condition": "service_healthy"}}
    services = {
        "db": {"image": images.debian(), "command": boot, "healthcheck": check},
        "web": {"image": images.debian(), "command": ["sleep", "999"], "depends_on": after},
    }
    manage.write("compose.yaml", {"services": services})
    box = manage.instance()
    start = manage.spawn("start", box, "--ask")
    allow = until_told(start, box, host)
    wait_for(lambda: "unhealthy" in manage("status", box).stdout, "the check to fail")
    assert "no settings file" in manage(*allow, "--save", code=1).stderr
    assert waiting(box) == [host]
    manage(*allow)
    assert start.wait(120) == 0, start.stderr.read()


def test_what_waits_is_shown_and_a_refusal_holds(box):
    (host,) = hosts(1)
    client = fetch(box, host)
    assert box.manage("egress", box).stdout.splitlines()[1].split()[:2] == [host, "waiting"]
    last = json.loads(box.manage("egress", box, "--json").stdout.splitlines()[-1])
    assert (last["event"], last["host"], last["count"]) == ("waiting", host, 1)
    verify(box)
    assert waiting(box) == [host]

    assert f"Refused {host}" in box.manage("revoke", box, host).stderr
    assert b"403" in client.communicate(timeout=60)[1]
    assert "403" in box.exec(*CURL, f"https://{host}/", code=56).stderr
    assert not lab.dns_queries(host)


def test_a_key_answers_the_host_on_the_screen_whatever_the_app_does_meanwhile(box):
    shown, slipped_in, saved = hosts(3)
    with Terminal(box.manage, "egress", box, "--follow") as terminal:
        modes = terminal.modes()
        fetch(box, shown)
        terminal.expect(f"asks for {shown}")
        terminal.expect(PROMPT)
        box.exec("pkill", "curl")
        second = fetch(box, slipped_in)
        terminal.type("y")
        terminal.expect(f"Allowed {shown}")
        terminal.expect(f"asks for {slipped_in}")
        terminal.expect(PROMPT)
        terminal.type("n")
        assert second.wait(60) == 56

        third = fetch(box, saved)
        terminal.expect(PROMPT)
        terminal.type("s")
        assert third.wait(60) == 0
        assert saved in (box.manage.cwd / "sandbox.yaml").read_text()

        fetch(box, *hosts(1))
        terminal.expect(PROMPT)
        terminal.type("\x03")
        assert terminal.wait() == 128 + signal.SIGINT and terminal.modes() == modes
    allowed = box.manage("status", box, "--json").json()["egress"]
    assert shown in allowed and slipped_in not in allowed


def test_a_one_off_waits_too(manage):
    (host,) = hosts(1)
    command = manage.spawn(
        "run", "--ask", "--image", images.debian(), "--", *CURL, f"https://{host}/"
    )

    def asking():
        names = [it["name"] for it in manage("ls", "--json").json() if it["one_off"]]
        return [name for name in names if host in manage("egress", name, code=None).stdout]

    (name,) = wait_for(asking, "the question")
    with Terminal(manage, "egress", name, "--follow") as terminal:
        terminal.expect(PROMPT)
        terminal.type("y")
        assert command.wait(60) == 0
        assert terminal.wait() == 0
