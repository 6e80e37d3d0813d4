"""Where the real value of a secret is, where it goes, and what happens when things change."""

import base64
import re
import secrets
import ssl
import threading
from pathlib import Path

import pytest
from harness import backend, engine, images, lab
from harness.origin import Echo
from harness.shell import run, wait_for

KEY = f"sk-{secrets.token_hex(16)}"
PUBLIC_ROOT = "/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt"
PLAIN_HOST = "plain-beside-secrets.origin.lab.example"
OTHER_KEYED_HOST = "other-key.origin.lab.example"

# Loads its roots once, as a long-running app does, and reports each answer on a line.
CALLER = """import os, ssl, sys, urllib.request as web
context = ssl.create_default_context()
for _ in sys.stdin:
    request = web.Request(sys.argv[1], headers={"X-Key": os.environ["KEY"]})
    try:
        print(web.urlopen(request, context=context).status, flush=True)
    except OSError:
        print("failed", flush=True)
"""

# Opens as many intercepted connections as it may, then sends on each and reads from none.
HOARDER = """import contextlib, http.client, ssl, sys, time
context, held = ssl.create_default_context(), []
with contextlib.suppress(OSError):
    for _ in range(300):
        connection = http.client.HTTPSConnection("egress", 3128, context=context)
        connection.set_tunnel(sys.argv[1])
        connection.request("PUT", "/", headers={"Content-Length": str(1 << 30)})
        connection.sock.setblocking(False)
        held.append(connection)
for _ in range(4):
    for connection in held:
        with contextlib.suppress(ssl.SSLWantWriteError):
            for _ in range(16):
                connection.sock.send(bytes(1 << 16))
    time.sleep(0.5)
print(len(held))
"""


def settings(host, image, **more):
    return {"image": image, "secrets": {"KEY": {"hosts": [host]}}, "extra_ca": str(lab.CA), **more}


@pytest.fixture(scope="module")
def origin(module_site):
    return module_site.serve()


@pytest.fixture(scope="module")
def box(module_manage, module_site, origin):
    config = settings(module_site.name, images.debian(), command=["sleep", "999"])
    config["secrets"]["KEY"]["headers"] = ["X-Custom"]
    config["secrets"]["OTHER"] = {"hosts": [OTHER_KEYED_HOST]}
    config |= {"egress": [PLAIN_HOST], "env": {"HOST": module_site.name}}
    module_manage.write(".env", f"KEY={KEY}\nOTHER=another-key-altogether\n")
    return module_manage.start(config=config)


@pytest.fixture(scope="module")
def placeholder(box):
    return box.exec("printenv", "KEY").stdout.strip()


def requests_to(origin):
    return [event for event in origin.events if event["event"] == "request"]


def test_credentials_and_named_headers_are_filled_and_nothing_else(box, origin, placeholder):
    headers = '-H "X-Key: a $KEY b" -H "X-Custom: $KEY" -A "$KEY"'
    box.sh(f'curl -sS {headers} -d "$KEY" "https://$HOST/$KEY?k=$KEY"')
    seen = requests_to(origin)[-1]
    assert seen["headers"]["x-key"] == f"a {KEY} b"
    assert (seen["headers"]["x-custom"], seen["headers"]["user-agent"]) == (KEY, placeholder)
    assert seen["path"] == f"/{placeholder}?k={placeholder}"
    assert seen["length"] == len(placeholder) != len(KEY)


def test_an_echo_shows_the_app_what_it_sent(box, origin, placeholder):
    def basic(password):
        return "Basic " + base64.b64encode(f"me:{password}".encode()).decode()

    echo = box.sh('curl -sS --compressed -H "X-Key: $KEY" -u "me:$KEY" https://$HOST').json()
    for headers, key in [(requests_to(origin)[-1]["headers"], KEY), (echo["headers"], placeholder)]:
        assert (headers["x-key"], headers["authorization"]) == (key, basic(key))


@pytest.mark.parametrize("path", ["/?q=stars:>100", '/?f={"a":1}', "/<a>|`b`"])
def test_a_url_arrives_as_it_does_through_a_plain_tunnel(box, module_site, path):
    for host in (PLAIN_HOST, module_site.name):
        assert box.exec("curl", "-sSfg", f"https://{host}{path}").json()["path"] == path


def test_other_hosts_get_only_the_placeholder(box, placeholder):
    for host in (PLAIN_HOST, OTHER_KEYED_HOST):
        seen = box.sh(f'curl -sS -H "X-Key: $KEY" https://{host}').json()
        assert seen["headers"]["x-key"] == placeholder


def test_a_host_without_keys_shows_its_own_certificate(box):
    def certificate(host):
        chain = box.exec("curl", "-sSo/dev/null", "-w%{certs}", f"https://{host}").stdout
        first = re.search(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", chain, re.S)
        return ssl.PEM_cert_to_DER_cert(first[0])

    real = ssl.PEM_cert_to_DER_cert(lab.CERTIFICATE.read_text())
    assert certificate(PLAIN_HOST) == real
    assert certificate(OTHER_KEYED_HOST) != real


def test_a_request_for_another_host_is_refused_and_audited(box, origin):
    origin.events.clear()
    curl = 'curl -sS -w "%{http_code}" -H "X-Key: $KEY" https://$HOST'
    assert box.sh(f'{curl} -H "Host: {PLAIN_HOST}"').stdout.endswith("tunnel's\n421")
    assert requests_to(origin) == []
    wait_for(lambda: "other_host" in box.manage("egress", box, "--json").stdout, "the record")


def test_the_ca_is_limited_to_the_hosts_with_keys(box, module_site):
    ours = box.sh('cat "$NODE_EXTRA_CA_CERTS"').stdout.removeprefix(lab.CA.read_text())
    limits = run("openssl", "x509", "-noout", "-ext", "nameConstraints", input=ours).stdout
    permitted, excluded = limits.split("Excluded")
    assert "critical" in permitted
    assert set(re.findall(r"DNS:(\S+)", permitted)) == {module_site.name, OTHER_KEYED_HOST}
    assert "IP:0.0.0.0/0.0.0.0" in excluded


def memory_holds(container, text):
    for pid, _, _ in backend.top(container):
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            maps = Path(f"/proc/{pid}/maps").read_text()
            for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.M):
                memory.seek(int(start, 16))
                if text.encode() in memory.read(int(end, 16) - int(start, 16)):
                    return True
    return False


def files_holding(text, *folders):
    found = run("grep", "-rlF", "-D", "skip", "-f", "-", *folders, input=text, code=None)
    assert found.code in (0, 1), found
    return found.stdout.split()


def test_the_real_value_is_in_the_memory_of_egress_and_nowhere_else(box, placeholder):
    box.sh('curl -sSf -o /dev/null -H "X-Key: $KEY" https://$HOST')
    wait_for(lambda: len(backend.top(box.container())) == 2, "quiet")
    assert memory_holds(box.egress(), KEY)
    assert memory_holds(box.container(), placeholder)
    assert not memory_holds(box.container(), KEY)

    said = [box.started, box.exec("env")]
    said += [box.manage(command, box) for command in ("status", "config", "logs", "egress")]
    said += map(backend.logs, box.resources("container"))
    assert not [result for result in said if KEY in result.stdout + result.stderr]
    assert KEY not in backend.described(box.name)

    root = Path(f"/proc/{backend.container(box.container()).pid}/root")
    not_the_image = [root / name for name in (".paddock", "etc", "home", "run", "tmp")]
    volumes = backend.volume_folders(box.name)
    places = [box.manage.cwd, *not_the_image, *volumes, *backend.own_files(box.container())]
    assert files_holding(KEY, *places) == [str(box.manage.cwd / ".env")]

    (ca_key,) = files_holding("PRIVATE KEY", *volumes)
    in_the_app = ["find", f"{root}/", "-path", root / "proc", "-prune", "-o", "-samefile", ca_key]
    assert run(*in_the_app, "-print").stdout == ""


def test_verify_checks_the_secrets(box):
    report = box.manage("verify", box)
    assert "KEY" in report.stdout and KEY not in report.stdout + report.stderr


def test_egress_outlasts_every_intercepted_connection_stalling_both_ways(manage, site):
    class Flood(Echo):
        def do_PUT(self):
            self.send_response(200)
            self.send_header("Content-Length", str(1 << 30))
            self.end_headers()
            for _ in range(64):
                self.wfile.write(bytes(1 << 16))
            finished.wait()

    finished = threading.Event()
    manage.cleanup.callback(finished.set)
    site.serve(Flood)
    config = settings(site.name, images.debian(), command=["sleep", "999"])
    box = manage.start(config=config, env={"KEY": KEY})
    assert box.exec("python3", "-c", HOARDER, site.name).stdout == "256\n"
    egress = backend.container(box.egress())
    assert egress.running and not egress.out_of_memory


def test_a_running_app_follows_a_changed_key_and_a_restarted_egress(manage, site):
    origin = site.serve()
    config = settings(site.name, images.debian(), command=["sleep", "999"])
    box = manage.start(config=config, env={"KEY": "first"})
    started = backend.container(box.container()).started_at
    app = manage.spawn("exec", box, "-i", "--", "python3", "-c", CALLER, f"https://{site.name}")

    def call():
        app.stdin.write(b"\n")
        app.stdin.flush()
        status = app.stdout.readline().decode().strip()
        return requests_to(origin)[-1]["headers"]["x-key"] if status == "200" else status

    assert call() == "first"
    manage("start", box, env={"KEY": "second"})
    assert call() == "second"

    # No container of a pod is ever started again.
    if not lab.ON_CLUSTER:
        engine.docker("restart", box.egress())
        origin.events.clear()
        assert call() == "failed"
        assert origin.events == []

    manage("start", box, env={"KEY": "third"})
    assert call() == "third"
    assert backend.container(box.container()).started_at == started


def test_a_change_of_only_some_keys_fails(manage):
    keys = {name: {"hosts": ["api.lab.example"]} for name in ("KEY", "OTHER")}
    config = {"image": images.busybox(), "command": "sleep 999", "secrets": keys}
    box = manage.start(config=config, env={"KEY": KEY, "OTHER": KEY[::-1]})
    assert "keeps the keys that it has" in manage("start", box).stderr
    assert "OTHER is not set" in manage("start", box, env={"KEY": "second"}, code=1).stderr


def test_a_bare_image_gets_the_public_roots_and_a_new_ca_at_each_start(manage, site):
    config = settings(site.name, images.busybox(), command=["sleep", "999"])
    box = manage.start(config=config, env={"KEY": KEY})
    first = box.sh('cat "$SSL_CERT_FILE"').stdout
    bundle = manage.write("bundle.pem", first)
    only_these = ["-no-CApath", "-no-CAstore", "-CAfile", bundle]
    run("openssl", "verify", *only_these, PUBLIC_ROOT)

    placeholder = box.sh("echo $KEY").stdout
    manage("stop", box)
    keyless = ["--reset", "--no-config", "--image", images.busybox()]
    manage("start", box, *keyless, "--", "sleep", "999")
    manage("stop", box)
    manage("start", box, "--reset", env={"KEY": KEY})
    # Apps store it, in a git remote for one.
    assert box.sh("echo $KEY").stdout == placeholder
    # It reads only the first certificate, as Java does.
    ca = box.sh('cat "$NODE_EXTRA_CA_CERTS"').stdout
    assert "Paddock instance" in run("openssl", "x509", "-noout", "-subject", input=ca).stdout
    assert run("openssl", "verify", *only_these, input=ca, code=None).code != 0


def test_an_origin_with_an_unknown_ca_gets_no_request_even_from_a_careless_client(manage, site):
    origin = site.serve()
    config = settings(site.name, images.debian())
    del config["extra_ca"]
    curl = f'curl -sSk -w "%{{http_code}}" -H "X-Key: $KEY" https://{site.name}'
    file = manage.write("one-off.yaml", config)
    answer = manage("run", "-f", file, "--", "sh", "-c", curl, env={"KEY": KEY}).stdout
    assert answer.endswith("502") and "extra_ca" in answer
    assert origin.events and requests_to(origin) == []


def test_run_fills_and_masks_keys_too(manage, site):
    origin = site.serve()
    file = manage.write("one-off.yaml", settings(site.name, images.debian()))
    curl = f'curl -sS -H "X-Key: $KEY" https://{site.name}'
    seen = manage("run", "-f", file, "--", "sh", "-c", curl, env={"KEY": KEY}).json()
    assert requests_to(origin)[-1]["headers"]["x-key"] == KEY
    assert seen["headers"]["x-key"].startswith("sk-paddock-placeholder-")


@pytest.mark.parametrize(
    ("env", "more", "message"),
    [
        ({}, {}, "KEY is not set"),
        ({"KEY": f"{KEY}\r\nX: y"}, {}, "line break"),
        ({"KEY": KEY}, {"pass_env": ["KEY"]}, "pass_env"),
        ({"KEY": KEY, "COPY": KEY}, {"pass_env": ["COPY"]}, "COPY would hold"),
    ],
)
def test_a_key_that_cannot_be_kept_outside_starts_nothing(manage, env, more, message):
    config = settings("api.lab.example", images.busybox(), **more)
    box = manage.start(config=config, env=env, code=None)
    assert box.started.code != 0
    assert message in box.started.stderr and KEY not in box.started.stderr
    assert box.resources("container") == box.resources("volume") == []
