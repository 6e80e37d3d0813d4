"""HTTP/2 to hosts with keys and rules, with real grpcio and curl."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from harness import backend, images, lab
from harness.origin import EchoInBothVersions, spare_site
from harness.shell import wait_for
from large_images import with_python_packages

KEY = "sk-lab-3f9c1d7e5b2a48c6a0d4"
OLD = "http2.origin.lab.example"
PRELUDE = """import grpc, os, queue
KEY = os.environ["KEY"]
channel = grpc.secure_channel(os.environ["GRPC_HOST"], grpc.ssl_channel_credentials())
options = {"metadata": [("x-api-key", KEY)], "timeout": 120}
unary, chat = channel.unary_unary("/lab.Echo/Unary"), channel.stream_stream("/lab.Echo/Chat")
def failure(call):
    try:
        call()
    except grpc.RpcError as error:
        return f"{error.code().name} {error.details()}"
"""
# Asks on 64 connections for more streams than it may have, sends on each, and reads from none.
HOARDER = """const statuses = [];
for (let connection = 0; connection < 64; connection++) {
  const session = require("http2").connect(process.argv[1], {maxSessionMemory: 999});
  for (let stream = 0; stream < 9; stream++) {
    session.request({":method": "PUT"}).on("error", () => {}).on("response", (head) => {
      statuses.push(head[":status"]);
      if (statuses.length == 64 * 9) console.log(statuses.filter((it) => it == 200).length);
    }).write(Buffer.alloc(1 << 18));
  }
}"""


class Flood(EchoInBothVersions):
    """Reads no upload, and fills every window."""

    def handle(self):
        link, streams = H2Connection(H2Configuration(client_side=False)), []
        link.initiate_connection()
        while received := self.request.recv(1 << 16):
            for event in link.receive_data(received):
                if isinstance(event, RequestReceived):
                    link.send_headers(event.stream_id, [(":status", "200")])
                    streams.append(event.stream_id)
            for stream in streams:
                # A window that was narrowed can be below zero.
                while (room := min(link.local_flow_control_window(stream), 1 << 14)) > 0:
                    link.send_data(stream, bytes(room))
                    self.server.record(event="sent", length=room)
            self.request.sendall(link.data_to_send())


def with_grpcio():
    return with_python_packages(f"grpcio=={version('grpcio')}")


@pytest.fixture(scope="module")
def grpc_host():
    with spare_site() as site:
        program = [sys.executable, Path(__file__).parent / "apps/grpc_origin.py"]
        argv = [*lab.at("world"), *program, site.address, lab.KEY, lab.CERTIFICATE]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield site.name
            server.kill()


@pytest.fixture(scope="module")
def origin(module_site):
    return module_site.serve(EchoInBothVersions)


@pytest.fixture(scope="module")
def box(module_manage, module_site, origin, grpc_host):
    config = {
        "image": with_grpcio(),
        "command": ["sleep", "999"],
        "env": {
            "URL": f"https://{module_site.name}",
            "GRPC_HOST": grpc_host,
        },
        "secrets": {"KEY": {"hosts": [module_site.name, grpc_host, OLD]}},
        "rules": {grpc_host: ["POST /lab.Echo/*"]},
        "extra_ca": str(lab.CA),
    }
    return module_manage.start(config=config, env={"KEY": KEY})


def test_grpc_calls_streams_and_statuses_work_and_bring_no_key(box):
    script = f"""
large = b"x" * 1_000_000
for request in b"", large:
    answer, call = unary.with_call(request, **options)
    assert answer == request + KEY.encode()[:{len(KEY)}] + b" {KEY[::-1]}", answer[-99:]
    trailers = dict(call.trailing_metadata())
    assert trailers == {{"x-seen": KEY, "x-bin": KEY.encode()[:{len(KEY)}]}}, trailers

# Each message is sent only once the one before has come back.
sent = queue.Queue()
answers = chat(iter(sent.get, None), **options)
for message in b"one", b"", b"ends in sk-", large:
    sent.put(message)
    assert next(answers) == message
sent.put(None)
assert failure(lambda: next(answers)) == "NOT_FOUND no more for " + KEY

calls = [unary.future(b"%d" % number, **options) for number in range(250)]
assert all(call.result().startswith(b"%d" % number) for number, call in enumerate(calls))
print(failure(lambda: channel.unary_unary("/lab.Echo/Missing")(b"", **options)))
print(failure(lambda: channel.unary_unary("/lab.Admin/Drop")(b"", **options)))
"""
    missing, refused = box.exec("python3", "-c", PRELUDE + script).stdout.splitlines()
    assert missing.startswith("UNIMPLEMENTED")
    assert refused.startswith("PERMISSION_DENIED egress: no rule allows this POST")
    wait_for(lambda: "no rule allows this POST" in box.manage("egress", box).stdout, "the row")
    assert "client_tls" not in box.manage("egress", box, "--json").stdout


def test_curl_gets_the_origins_own_version_with_its_url_unchanged(box, origin):
    path = '/search?q=stars:>100&f={"a":1}'
    curl = 'curl -sS --globoff --http2 -H "X-Api-Key: $KEY" -w "\\n%{http_version}\\n"'
    script = f"""echo $KEY; {curl} "$URL"'{path}'; {curl} --noproxy '*' https://{OLD}/
    head -c 3000000 /dev/zero | {curl} --data-binary @- $URL/"""
    placeholder, *lines = box.sh(script).stdout.splitlines()
    assert lines[1::2] == ["2", "1.1", "2"]
    assert [json.loads(it)["headers"]["x-api-key"] for it in lines[::2]] == [placeholder] * 3
    asked, uploaded = (event for event in origin.events if event["event"] == "request")
    assert (asked["path"], asked["headers"]["x-api-key"]) == (path, KEY)
    assert uploaded["length"] == 3_000_000


def test_revoke_ends_an_open_stream(box, grpc_host):
    script = """sent = queue.Queue()
sent.put(b"open")
answers = chat(iter(sent.get, None), **options)
print(next(answers).decode(), flush=True)
print(failure(lambda: next(answers)), flush=True)
os._exit(0)
"""
    holder = box.manage.spawn("exec", box, "--", "python3", "-c", PRELUDE + script)
    assert holder.stdout.readline() == b"open\n"
    box.manage("revoke", box, grpc_host)
    assert holder.communicate(timeout=60)[0].startswith(b"UNAVAILABLE")


def test_egress_outlasts_every_stream_stalling_both_ways(manage, site):
    origin = site.serve(Flood)
    config = {"image": images.debian(), "command": ["sleep", "999"], "extra_ca": str(lab.CA)}
    box = manage.start(config=config | {"rules": {site.name: ["PUT /"]}})
    hoarder = manage.spawn("exec", box, "--", "node", "-e", HOARDER, f"https://{site.name}")
    assert hoarder.stdout.readline() == b"512\n"
    windows = 512 * (256 << 10)
    wait_for(lambda: sum(it.get("length", 0) for it in origin.events) >= windows, "full windows")
    assert "too many" in manage("egress", box).stdout
    egress = backend.container(box.egress())
    assert egress.running and not egress.out_of_memory
