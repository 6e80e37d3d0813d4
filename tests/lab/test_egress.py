"""Seeing and steering an instance's egress."""

import json
import secrets

import pytest
from harness import backend, engine, images, lab
from harness.shell import run, wait_for

LISTED = "api.lab.example"
HOLD_A_TUNNEL = """
import socket, ssl, sys
proxy = socket.create_connection(("egress", 3128))
proxy.sendall(f"CONNECT {sys.argv[1]}:443 HTTP/1.1\\r\\n\\r\\n".encode())
assert b" 200 " in proxy.recv(100)
context = ssl.create_default_context(cafile="/lab-ca.pem")
tunnel = context.wrap_socket(proxy, server_hostname=sys.argv[1])
print("open", flush=True)
try:
    tunnel.recv(1)
except OSError:
    pass
print("closed")
"""
# Node 18's fetch ignores HTTPS_PROXY.
FETCH = "fetch(process.argv[1]).then(r => r.status, e => e.cause.code).then(console.log)"


def start(manage, **config):
    usual = {"image": images.debian(), "command": ["sleep", "999"], "egress": [LISTED]}
    return manage.start(config=usual | config)


@pytest.fixture(scope="module")
def box(module_manage):
    return start(module_manage)


@pytest.fixture
def host():
    return f"h{secrets.token_hex(4)}.origin.lab.example"


def curl(box, host):
    """The proxy's status, then the origin's."""
    statuses = "%{http_connect} %{http_code}"
    options = ["-s", "--cacert", "/lab-ca.pem", "-o", "/dev/null", "-w", statuses]
    return box.exec("curl", *options, f"https://{host}/", code=None).stdout


def fetch(box, host):
    argv = ["env", "NODE_EXTRA_CA_CERTS=/lab-ca.pem", "node", "-e", FETCH, f"https://{host}/"]
    return box.exec(*argv).stdout.strip()


def records(box, **fields):
    """Waits for one, since a thread of its own writes the audit."""

    def read():
        lines = box.manage("egress", box, "--json").stdout.splitlines()
        return [record for record in map(json.loads, lines) if fields.items() <= record.items()]

    return wait_for(read, f"a record with {fields}")


def rows(box, host):
    lines = box.manage("egress", box).stdout.splitlines()
    return [" ".join(line.split()) for line in lines if line.startswith(host)]


def test_the_line_that_egress_prints_lets_a_denied_host_through_with_no_restart(box, host):
    started = backend.container(box.egress()).started_at
    assert [curl(box, host), curl(box, host)] == ["403 000"] * 2
    wait_for(lambda: "".join(rows(box, host)).startswith(f"{host} denied not listed 2 - - "))
    assert not lab.dns_queries(host)

    report = box.manage("egress", box).stdout.splitlines()
    (line,) = [line for line in report if line.endswith(f"manage allow {box} {host}")]
    box.manage(*line.split()[1:])
    assert curl(box, host) == "200 200"
    (closed,) = records(box, host=host, event="close")
    assert closed["v"] == 1 and closed["sent"] > 500 and closed["received"] > 500
    assert rows(box, host)[0].startswith(f"{host} allowed listed 1 ")
    assert line not in box.manage("egress", box).stdout
    assert backend.container(box.egress()).started_at == started


def test_revoke_closes_an_open_tunnel(box, host):
    box.manage("allow", box, host)
    holder = box.manage.spawn("exec", box, "--", "python3", "-c", HOLD_A_TUNNEL, host)
    assert holder.stdout.readline() == b"open\n"
    box.manage("revoke", box, host)
    assert holder.communicate(timeout=30)[0] == b"closed\n"
    assert curl(box, host) == "403 000"
    assert records(box, host=host, end="revoked")
    assert "not on the allowlist" in box.manage("revoke", box, host).stderr


def test_one_bad_name_allows_nothing(box, host):
    box.manage.write("hosts.txt", f"{host}\n*.lab.example\n")
    refusal = box.manage("allow", box, "@hosts.txt", code=1).stderr
    assert "hosts.txt:2" in refusal and "no wildcards" in refusal
    assert "IP address" in box.manage("allow", box, host, lab.ORIGIN_IP, code=2).stderr
    assert curl(box, host) == "403 000"


def test_with_transparent_off_a_client_that_ignores_the_proxy_fails_and_is_named_as_one(manage):
    box = start(manage, transparent=False)
    assert fetch(box, LISTED) == "ENOTFOUND"
    wait_for(lambda: any("direct DNS" in row for row in rows(box, LISTED)))
    assert "`transparent` is off" in box.manage("egress", box).stdout


def test_by_default_that_client_is_served_with_the_same_checks(box, host):
    box.manage("allow", box, "mixed.lab.example")
    canary = lab.canary_log()
    assert fetch(box, LISTED) == "200"
    assert records(box, host=LISTED, reason="transparent")
    assert fetch(box, host) == "ENOTFOUND"
    assert "ACCESS_DENIED" in fetch(box, "mixed.lab.example")
    assert records(box, host="mixed.lab.example", reason="not_public")
    # It knows the address of egress without asking the sink.
    box.exec(
        "curl", "-k", "--noproxy", "*", "--connect-to", "::egress:", f"https://{host}/", code=35
    )
    assert records(box, host=host, reason="not_listed")
    assert not lab.dns_queries(host) and lab.canary_log() == canary
    assert "an unlisted name without CONNECT" in box.manage("verify", box).stdout
    assert "`transparent`" not in box.manage("egress", box).stdout


def test_the_audit_and_the_list_outlast_stop_and_expiry(manage, host):
    box = start(manage)
    manage.write("hosts.txt", f"# reviewed\r\n{host}  # for this test\r\n")
    manage("allow", box, "@hosts.txt")
    follower = manage.spawn("egress", box, "--follow")
    assert curl(box, host) == "200 200"
    assert follower.stdout.readline().split()[1:] == [b"allowed", host.encode(), b"listed"]
    manage("stop", box)
    assert follower.wait(timeout=30) == 0

    assert rows(box, host)[0].startswith(f"{host} allowed listed 1 ")
    manage("revoke", box, LISTED)
    manage("allow", box, "other.lab.example")
    manage("start", box)
    verdicts = [curl(box, name) for name in (host, "other.lab.example", LISTED)]
    assert verdicts == ["200 200", "200 200", "403 000"]

    manage("stop", box)
    # On a busy engine it expires while it starts, which serves as well.
    brief = manage("start", box, "--ttl", "8s", code=None)
    assert brief.code == 0 or "the ttl ran out" in brief.stderr, brief
    wait_for(lambda: manage("status", box, "--json").json()["state"] == "expired", "expiry")
    assert rows(box, host)[0].startswith(f"{host} allowed listed 2 ")


@pytest.mark.docker
def test_the_app_can_write_neither_the_audit_nor_the_list(box, host):
    writable = {mount["Name"]: mount["RW"] for mount in engine.inspect(box.container())["Mounts"]}
    assert f"paddock-{box}_state" in set(box.resources("volume")) - set(writable)
    assert not writable[f"paddock-{box}_control"]
    box.sh(f"echo {host} >>/.paddock/control/hosts", code=2)
    assert LISTED in box.exec("cat", "/.paddock/control/hosts").stdout.split()


@pytest.mark.docker
def test_alone_it_asks_only_for_the_absolute_name_whatever_resolv_conf_says(box, manage, host):
    name = manage.instance()
    engine.docker(
        *("run", "--detach", "--name", name, "--label", f"paddock.instance={name}"),
        *("--read-only", "--cap-drop=all", "--user=65534", "--publish=127.0.0.1::3128"),
        *("--dns-search=lab.example", "--dns-option=ndots:5", "--entrypoint=/egress-proxy"),
        *("--env", f"SANDBOX_EGRESS_HOSTS={host},api", engine.inspect(box.egress())["Image"]),
        *("--listen", "0.0.0.0:3128"),
    )
    wait_for(lambda: "listening" in engine.docker("logs", name).stderr)
    proxy = engine.docker("port", name, 3128).stdout.strip()
    status = ["curl", "-so/dev/null", "-w%{http_connect}", "-x", proxy, "--cacert", lab.CA]
    assert run(*status, f"https://{host}/").stdout == "200"
    assert {query for query in lab.dns_queries() if host in query} == {host}
    # With the search domain this would be api.lab.example, which exists.
    assert run(*status, "https://api/", code=56).stdout == "502"


def test_hosts_go_with_their_line_in_the_env_file(manage):
    image = f"SANDBOX_IMAGE={images.busybox()}\n"
    manage.write(".env", f"{image}SANDBOX_EGRESS_HOSTS=api.lab.example\n")
    box = manage.start("--", "sleep", "999")
    assert manage("status", box, "--json").json()["egress"] == ["api.lab.example"]
    manage("stop", box)
    manage.write(".env", image)
    manage("start", box)
    assert manage("status", box, "--json").json()["egress"] == []
