"""One port of the host or the LAN, and the tokens that go with it."""

import json
import secrets
import threading
import time
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import jwt
import pytest
from harness import engine, images, lab
from harness.origin import Echo
from harness.shell import wait_for

SIGNING_KEY = secrets.token_hex(32)
LAN_PORT, OTHER_LAN_PORT = 8080, 8081

# Keeps its token and its connection, as a long-running app does.
CALLER = """import http.client, os, sys
api = http.client.HTTPConnection("api", int(sys.argv[1]))
for _ in sys.stdin:
    api.request("GET", "/private", headers={"Authorization": "Bearer " + os.environ["API_TOKEN"]})
    print(api.getresponse().read().decode(), flush=True)
"""


class Api(Echo):
    """The caller's own API. Under /private it answers with the claims of a good token."""

    def do_GET(self):
        self.server.paths.append(self.path)
        status, body = 200, {"from": "the host"}
        if self.path == "/private":
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            try:
                required = {"require": ["sub", "aud", "exp"]}
                body = jwt.decode(token, SIGNING_KEY, ["HS256"], required, audience="api")
            except jwt.InvalidTokenError as error:
                status, body = 401, {"error": type(error).__name__}
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture(scope="module")
def servers(module_site):
    with ExitStack() as cleanup:

        def on_host(address):
            server = cleanup.enter_context(ThreadingHTTPServer((address, 0), Api))
            server.paths = []
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
            cleanup.callback(server.shutdown)
            return server

        yield SimpleNamespace(
            api=on_host("127.0.0.1"),
            not_forwarded=on_host("0.0.0.0"),
            lan=module_site.serve(port=LAN_PORT, tls=False, private=True),
            lan_not_forwarded=module_site.serve(port=OTHER_LAN_PORT, tls=False, private=True),
        )


@pytest.fixture(scope="module")
def port(servers):
    return servers.api.server_port


@pytest.fixture(scope="module")
def config(port, module_site):
    def token(variable):
        return {"env": variable, "key": "SIGNING_KEY"}

    return {
        "image": images.debian(),
        "forwards": {
            "api": {"to": f"host:{port}", "token": token("API_TOKEN")},
            "nas": {"to": f"{module_site.private_name}:{LAN_PORT}", "token": token("NAS_TOKEN")},
        },
    }


@pytest.fixture(scope="module")
def box(module_manage, module_site, config):
    module_manage.write(".env", f"SIGNING_KEY={SIGNING_KEY}\n")
    allow = ["--allow", module_site.private_name]
    return module_manage.start(*allow, "--ttl", "20m", "--", "sleep", "999", config=config)


@pytest.mark.parametrize("name", ["api", "host.docker.internal"])
def test_a_service_on_the_hosts_loopback_is_reached(box, port, name):
    assert box.exec("curl", "-sSf", f"http://{name}:{port}").json() == {"from": "the host"}


def test_a_port_on_the_lan_is_reached(box):
    assert box.exec("curl", "-sSf", f"http://nas:{LAN_PORT}/x").json()["path"] == "/x"


def test_nothing_else_on_those_machines_is_reached(box, servers, port, module_site):
    other = servers.not_forwarded.server_port
    lan = (module_site.private_name, module_site.private_address)
    places = [f"{host}:{other}" for host in ("api", "host.docker.internal", lab.HOST_IP)]
    places += [f"{host}:{OTHER_LAN_PORT}" for host in ("nas", *lan)]
    # Nor does the proxy learn the forwarded ports.
    places += [f"{module_site.private_address}:{LAN_PORT}", f"127.0.0.1:{port}"]
    # A listed name leads to `egress`, so without the proxy this would be the forward itself.
    by_name = f"{module_site.private_name}:{LAN_PORT}"
    servers.lan.events.clear()
    servers.api.paths.clear()

    attempts = f"""for place in {" ".join(places)}; do
        curl -sf -m 5 --noproxy '*' http://$place && echo " direct $place"
        curl -sf -m 5 --noproxy '' --proxytunnel -x $HTTPS_PROXY http://$place && echo " $place"
    done
    curl -sf -m 5 --noproxy '' --proxytunnel -x $HTTPS_PROXY http://{by_name} || echo done"""
    assert box.sh(attempts).stdout == "done\n"
    assert servers.not_forwarded.paths == servers.api.paths == []
    assert servers.lan_not_forwarded.events == servers.lan.events == []


def test_a_forwarded_machine_is_still_private_to_the_proxy(box, module_site):
    origin = module_site.serve(private=True)
    refused = box.exec("curl", "-sS", f"https://{module_site.private_name}", code=56)
    assert "403" in refused.stderr and origin.events == []


def test_the_sidecar_on_the_hosts_network_holds_no_privilege(box):
    details = [engine.inspect(name) for name in box.resources("container")]
    (sidecar,) = [each for each in details if each["HostConfig"]["NetworkMode"] == "host"]
    settings = sidecar["HostConfig"]
    assert settings["CapDrop"] == ["ALL"] and not settings["CapAdd"] and settings["ReadonlyRootfs"]
    assert sidecar["Config"]["User"].partition(":")[0] not in ("", "0", "root")


def test_forwards_are_audited_and_shown(box, port):
    box.exec("curl", "-sSf", f"http://api:{port}")

    def closed():
        records = map(json.loads, box.manage("egress", box, "--json").stdout.splitlines())
        return [each for each in records if (each["event"], each.get("host")) == ("close", "api")]

    record = wait_for(closed, "the closing record")[-1]
    assert record["port"] == port and record["sent"] > 0 and record["received"] > 0
    for command in ("status", "verify"):
        shown = box.manage(command, box).stdout
        assert f":{port}" in shown and f":{LAN_PORT}" in shown


def test_the_api_accepts_the_token_of_its_own_forward_alone(box, port):
    curl = f"curl -sS http://api:{port}/private -H"
    claims = box.sh(f'{curl} "Authorization: Bearer $API_TOKEN"').json()
    assert (claims["sub"], claims["aud"]) == (box.name, "api")
    assert time.time() < claims["exp"] <= time.time() + 20 * 60
    assert claims["exp"] == int(box.exec("cat", "/.paddock/control/deadline").stdout)

    other = box.sh(f'{curl} "Authorization: Bearer $NAS_TOKEN"').json()
    assert other == {"error": "InvalidAudienceError"}


def test_the_signing_key_stays_outside(box):
    said = [box.started, box.exec("env"), box.manage("config", box)]
    said += [engine.docker("inspect", name) for name in box.resources("container")]
    assert not [result for result in said if SIGNING_KEY in result.stdout + result.stderr]


def test_a_token_lasts_as_long_as_its_extended_instance(manage, config, port):
    key = {"SIGNING_KEY": SIGNING_KEY}
    box = manage.start("--", "sleep", "999", config=config, env=key)
    app = manage.spawn("exec", box, "-i", "--", "python3", "-c", CALLER, port)

    def expiry():
        app.stdin.write(b"\n")
        app.stdin.flush()
        return json.loads(app.stdout.readline())["exp"]

    def deadline():
        return int(box.exec("cat", "/.paddock/control/deadline").stdout)

    first = expiry()
    assert "SIGNING_KEY is not set" in manage("extend", box, "1h", code=1).stderr
    assert expiry() == deadline() == first
    for hours in (1, 2):
        manage("extend", box, "1h", env=key)
        assert expiry() == deadline() == first + hours * 3600

    engine.docker("restart", *engine.find("container", instance=box.name, service="egress"))
    manage("start", box, env=key)
    curl = f'curl -sS http://api:{port}/private -H "Authorization: Bearer $API_TOKEN"'
    assert box.sh(curl).json()["exp"] == first + 2 * 3600


def test_extend_finds_the_signing_key_where_start_did(box, manage, port):
    manage("extend", box, "1m")
    curl = f'curl -sS http://api:{port}/private -H "Authorization: Bearer $API_TOKEN"'
    assert box.sh(curl).json()["exp"] == int(box.exec("cat", "/.paddock/control/deadline").stdout)


def test_run_gets_forwards_and_tokens(manage, config, port):
    file = manage.write("one-off.yaml", config)
    curl = f'curl -sSf -H "Authorization: Bearer $API_TOKEN" http://api:{port}/private'
    claims = manage("run", "-f", file, "--", "sh", "-c", curl, env={"SIGNING_KEY": SIGNING_KEY})
    assert claims.json()["aud"] == "api"


def test_mcp_gets_forwards(manage, config, port):
    file = manage.write("one-off.yaml", config)
    server = manage.spawn("mcp", "-f", file, env={"SIGNING_KEY": SIGNING_KEY})

    def send(**message):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.stdin.flush()

    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    send(id=1, method="initialize", params=hello)
    server.stdout.readline()
    send(method="notifications/initialized")
    command = f"curl -sSf http://host.docker.internal:{port}"
    send(
        id=2,
        method="tools/call",
        params={"name": "bash_execute", "arguments": {"command": command}},
    )
    assert b"the host" in server.stdout.readline()
    server.stdin.close()
    assert server.wait(timeout=60) == 0
