"""Networks with a proxy, a CA and a resolver of their own: a real Squid and a second dnsmasq."""

import secrets
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import backend, images, lab
from harness.shell import run, wait_for

PASSWORD = f"p@ss:{secrets.token_hex(8)}"
KEY = f"sk-{secrets.token_hex(16)}"
PLAIN, KEYED, INTRANET = (f"company-{n}.origin.lab.example" for n in ("plain", "keyed", "intranet"))

SQUID = """
http_port {address}:3128
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users
acl staff proxy_auth REQUIRED
http_access allow staff
logformat short %rm %ru %un %>Hs
access_log stdio:{folder}/access.log short
cache_log {folder}/cache.log
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname squid
cache deny all
shutdown_lifetime 0 seconds
"""


@contextmanager
def daemon(address, port, *argv):
    def listens():
        assert process.poll() is None, f"{argv[0]} ended"
        with lab.inside("world"), socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    with subprocess.Popen([*lab.at("world"), *map(str, argv)]) as process:
        try:
            wait_for(listens, argv[0])
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def squid_log(module_site):
    address = module_site.private_address
    with ExitStack() as cleanup:
        # Squid gives up root, and pytest's own folders are closed to other users.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o777)
        hashed = run("openssl", "passwd", "-apr1", "-stdin", input=PASSWORD).stdout
        (folder / "users").write_text(f"alice:{hashed}")
        (folder / "squid.conf").write_text(SQUID.format(address=address, folder=folder))
        squid = ["squid", "-N", "-n", f"lab{secrets.token_hex(4)}", "-f", folder / "squid.conf"]
        cleanup.enter_context(daemon(address, 3128, *squid))
        yield lambda: [
            line for line in (folder / "access.log").read_text().splitlines() if "CONNECT" in line
        ]


@pytest.fixture(scope="module")
def resolver(module_site):
    """It gives these names other addresses than the lab's own resolver does."""
    address = module_site.private_address
    records = {PLAIN: module_site.address, KEYED: module_site.address, INTRANET: address}
    dnsmasq = [
        *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file", "--no-resolv"),
        *("--no-hosts", "--user=root", "--bind-interfaces", f"--listen-address={address}"),
        *(f"--host-record={name},{answer}" for name, answer in records.items()),
    ]
    with daemon(address, 53, *dnsmasq):
        yield address


@pytest.fixture(scope="module")
def origin(module_site):
    return module_site.serve()


@pytest.fixture(scope="module")
def config(module_site, squid_log, resolver, origin):
    return {
        "image": images.debian(),
        "egress": [PLAIN, INTRANET],
        "upstream_proxy": f"http://alice:${{PASSWORD}}@{module_site.private_address}:3128",
        "extra_ca": str(lab.CA),
        "dns": [resolver],
    }


@pytest.fixture(scope="module")
def box(module_manage, config):
    keyed = {**config, "command": ["sleep", "999"], "secrets": {"KEY": {"hosts": [KEYED]}}}
    return module_manage.start(config=keyed, env={"PASSWORD": PASSWORD, "KEY": KEY})


def test_a_tunnel_goes_through_squid_to_the_address_that_the_chosen_resolver_gave(
    box, origin, squid_log, module_site
):
    origin.events.clear()
    assert box.exec("curl", "-sSf", f"https://{PLAIN}/x").json()["path"] == "/x"
    (peer,) = [event["peer"] for event in origin.events if event["event"] == "connect"]
    assert peer != lab.HOST_IP
    assert set(wait_for(squid_log)) == {f"CONNECT {module_site.address}:443 alice 200"}
    assert lab.dns_queries(PLAIN) == []


def test_keys_are_filled_behind_squid(box, origin):
    origin.events.clear()
    box.sh(f'curl -sSf -H "X-Key: $KEY" https://{KEYED}')
    (seen,) = [event for event in origin.events if event["event"] == "request"]
    assert seen["headers"]["x-key"] == KEY and "proxy-authorization" not in seen["headers"]
    assert origin.events[0]["peer"] != lab.HOST_IP


def test_our_own_checks_come_first(box, module_site):
    intranet = module_site.serve(private=True)
    for host in (INTRANET, "api.lab.example"):
        assert "403" in box.exec("curl", "-sS", f"https://{host}", code=56).stderr
    assert intranet.events == []
    # The app cannot use the company's proxy itself, whatever credentials it finds.
    squid = f"http://{module_site.private_address}:3128"
    box.exec("curl", "-sS", "-m5", "-x", squid, f"https://{PLAIN}", code=7)


def test_the_proxys_password_stays_secret(box):
    said = [box.started, box.exec("env")]
    said += [box.manage(command, box) for command in ("status", "config", "egress")]
    said += map(backend.logs, box.resources("container"))
    distinctive = PASSWORD.partition(":")[2]
    assert not [result for result in said if distinctive in result.stdout + result.stderr]
    assert distinctive not in backend.described(box.name)
    volumes = backend.volume_folders(box.name)
    run("grep", "-rF", "-D", "skip", distinctive, box.manage.cwd, *volumes, code=1)


def test_a_refusal_by_squid_is_not_bypassed_and_start_mends_the_password(box, origin, squid_log):
    origin.events.clear()
    box.manage("start", box, env={"PASSWORD": "wrong", "KEY": KEY})
    assert "502" in box.exec("curl", "-sS", f"https://{PLAIN}", code=56).stderr
    assert origin.events == []
    wait_for(lambda: any(line.endswith(" 407") for line in squid_log()), "Squid's refusal")

    box.manage("start", box, env={"PASSWORD": PASSWORD, "KEY": KEY})
    box.exec("curl", "-sSf", f"https://{PLAIN}")


def test_extra_ca_alone_makes_the_app_trust_a_private_root(manage):
    def curl(**more):
        config = {"image": images.debian(), "egress": ["api.lab.example"], **more}
        file = manage.write("one-off.yaml", config)
        return manage("run", "-f", file, "--", "curl", "-sS", "https://api.lab.example", code=None)

    assert curl().code == 60
    assert curl(extra_ca=str(lab.CA)).json()["path"] == "/"
