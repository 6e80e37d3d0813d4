"""Real clients, with no set-up, against a mock vendor that accepts only the real key."""

import base64
import gzip
import hashlib
import io
import json
import threading
import zipfile

import pytest
from harness import lab
from harness.origin import Echo
from harness.shell import run, wait_for
from large_images import sdks

KEY = "sk-lab-3f9c1d7e5b2a48c6a0d4"
WORDS = ["one", "at", "a", "time"]
FILE = bytes(range(251)) * 4000
WHEEL = "tiny-1.0-py3-none-any.whl"


class Vendor(Echo):
    """A stream sends each word only once the client has reported the one before to /seen."""

    seen = threading.Semaphore(0)
    repository = None

    def do_GET(self):
        route = self.path.partition("?")[0].strip("/").replace("/", "_").replace("-", "_")
        if route == "seen":
            self.seen.release()
            self.reply(b"")
        elif KEY not in self.credentials():
            self.reply(b"", status=401, headers={"WWW-Authenticate": 'Basic realm="lab"'})
        else:
            getattr(self, f"route_{route.partition('.')[0]}")()

    do_POST = do_PUT = do_GET

    def credentials(self):
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            value = base64.b64decode(value).decode().partition(":")[2]
        return [value, self.headers.get("X-Api-Key")]

    def reply(self, body, kind="text/plain", status=200, headers=None):
        self.send_response(status)
        fields = {"Content-Type": kind, "Content-Length": len(body), **(headers or {})}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        if "Content-Length" in self.headers:
            yield self.rfile.read(int(self.headers["Content-Length"]))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def stream(self, event_for, last):
        assert json.loads(b"".join(self.body()))["stream"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for word in WORDS:
            self.chunk(event_for(word))
            assert self.seen.acquire(timeout=60), "a word was held back"
        self.chunk(last)
        self.chunk("")

    def chunk(self, text):
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def route_hello(self):
        self.reply(b"welcome")

    def route_packed(self):
        self.reply(gzip.compress(KEY.encode() * 10_000), headers={"Content-Encoding": "gzip"})

    def route_brotli(self):
        self.reply(KEY.encode(), headers={"Content-Encoding": "br"})

    def route_file(self):
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        part = FILE[int(first) : int(last or len(FILE)) + 1]
        span = {"Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(FILE)}"}
        status, headers = (206, span) if "Range" in self.headers else (200, {})
        self.reply(part, "application/octet-stream", status, headers)

    def route_v1_chat_completions(self):
        def event(word):
            choices = [{"index": 0, "delta": {"content": word}}]
            return (
                f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': choices})}\n\n"
            )

        self.stream(event, "data: [DONE]\n\n")

    def route_v1_messages(self):
        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

        def delta(word):
            return event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})

        self.stream(delta, event("message_stop"))

    def route_upload(self):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        self.reply(digest.hexdigest().encode())

    def route_socket(self):
        proof = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(proof.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.close_connection = True
        for kind, part in [(0x01, KEY[:9]), (0x80, KEY[9:])]:
            self.wfile.write(bytes([kind, len(part)]) + part.encode())
        # Echoes short frames, the closing one too.
        kind = None
        while kind != 0x88:
            kind, length, *mask = self.rfile.read(6)
            data = bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(length & 0x7F)))
            self.wfile.write(bytes([kind, len(data)]) + data)

    def route_repo_info_refs(self):
        refs = self.upload_pack("--advertise-refs")
        kind = "application/x-git-upload-pack-advertisement"
        self.reply(b"001e# service=git-upload-pack\n0000" + refs, kind)

    def route_repo_git_upload_pack(self):
        pack = self.upload_pack(input=b"".join(self.body()))
        self.reply(pack, "application/x-git-upload-pack-result")

    def upload_pack(self, *flags, **options):
        command = ["git", "upload-pack", "--stateless-rpc", *flags, self.repository]
        return run(*command, **options).stdout_bytes

    def route_simple_tiny(self):
        self.reply(f'<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>'.encode(), "text/html")

    def route_tiny_1(self):
        wheel = io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as files:
            files.writestr("tiny.py", "print('installed')")
            files.writestr("tiny-1.0.dist-info/METADATA", "Name: tiny\nVersion: 1.0\n")
            files.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            files.writestr("tiny-1.0.dist-info/RECORD", "")
        self.reply(wheel.getvalue(), "application/zip")


@pytest.fixture(scope="module")
def vendor(module_site):
    return module_site.serve(Vendor)


@pytest.fixture(scope="module")
def box(module_manage, module_site, vendor):
    config = {
        "image": sdks(),
        "command": ["sleep", "999"],
        "env": {"HOST": module_site.name, "URL": f"https://{module_site.name}"},
        "secrets": {"KEY": {"hosts": [module_site.name]}},
        "extra_ca": str(lab.CA),
    }
    return module_manage.start(config=config, env={"KEY": KEY})


def python(box, script):
    prelude = (
        "import os, urllib.request as web\n"
        "KEY, HOST, URL = (os.environ[name] for name in ('KEY', 'HOST', 'URL'))\n"
        "AUTH = {'Authorization': 'Bearer ' + KEY}\n"
        "def seen(word): print(word); web.urlopen(URL + '/seen').read()\n"
    )
    return box.exec("python3", "-c", prelude + script).stdout.split()


def test_openai_streams_each_token_as_it_is_sent(box):
    script = """import openai
client = openai.OpenAI(api_key=KEY, base_url=URL + "/v1", max_retries=0)
for chunk in client.chat.completions.create(model="m", messages=[], stream=True):
    seen(chunk.choices[0].delta.content)
"""
    assert python(box, script) == WORDS


def test_anthropic_streams_each_token_as_it_is_sent(box):
    script = """import anthropic
client = anthropic.Anthropic(api_key=KEY, base_url=URL, max_retries=0)
for event in client.messages.create(model="m", max_tokens=9, messages=[], stream=True):
    if event.type == "content_block_delta":
        seen(event.delta.text)
"""
    assert python(box, script) == WORDS


def test_python_clients_trust_the_ca_and_keep_their_connections(box, vendor):
    script = """import http.client, httpx, requests, ssl
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(web.urlopen(web.Request(URL + "/hello", headers=AUTH), context=strict).read().decode())
for client in requests.Session(), httpx.Client():
    for _ in range(3):
        print(client.get(URL + "/hello", headers=AUTH).text)
"""
    vendor.events.clear()
    assert python(box, script) == ["welcome"] * 7
    assert sum(event["event"] == "connect" for event in vendor.events) == 3


def test_curl_gets_http_1_1_and_only_the_placeholder_opens_the_door(box):
    curl = 'curl -sS --http2 -w " %{http_code} %{http_version}" $URL/hello'
    assert box.sh(f'{curl} -H "X-Api-Key: $KEY"').stdout == "welcome 200 1.1"
    assert box.sh(f'{curl} -u "me:$KEY"').stdout == "welcome 200 1.1"
    assert box.sh(f'{curl} -H "X-Api-Key: guess"').stdout == " 401 1.1"


def test_node_trusts_the_ca(box):
    # Node 18 knows no proxy variables, so the script opens the tunnel.
    script = """const {HTTPS_PROXY, HOST: host, KEY} = process.env;
require("http").request(HTTPS_PROXY, {method: "CONNECT", path: host + ":443"})
  .on("connect", (_, socket) => require("https").get(
    {host, socket, agent: false, path: "/hello", headers: {"x-api-key": KEY}},
    response => response.pipe(process.stdout)))
  .end();"""
    assert box.exec("node", "-e", script).stdout == "welcome"


def test_git_clones_with_a_token(box, tmp_path, monkeypatch):
    monkeypatch.setattr(Vendor, "repository", tmp_path)
    (tmp_path / "README").write_text("private")
    git = ["git", "-C", tmp_path, "-c", "user.name=lab", "-c", "user.email=lab@lab.example"]
    for command in ["init", "add README", "commit --message=first"]:
        run(*git, *command.split())

    clone = 'git clone -q "https://me:$KEY@$HOST/repo" /tmp/repo; cat /tmp/repo/README'
    assert box.sh(clone).stdout == "private"


def test_pip_installs_from_a_private_index(box):
    install = 'pip install -q --target /tmp/site --index-url "https://me:$KEY@$HOST/simple" tiny'
    assert box.sh(f"{install}; python3 /tmp/site/tiny.py").stdout == "installed\n"


def test_a_websocket_is_authorised_carries_messages_both_ways_and_brings_no_key(box):
    script = """from websockets.sync.client import connect
with connect(f"wss://{HOST}/socket", additional_headers=AUTH) as socket:
    print(socket.recv() == KEY)
    for message in "ping", KEY:
        socket.send(message)
        print(socket.recv() == message)
"""
    assert python(box, script) == ["True"] * 3


def test_a_compressed_answer_brings_no_key(box):
    script = """import httpx, requests
for client in requests, httpx:
    print(client.get(URL + "/packed", headers=AUTH).text == KEY * 10_000)
    print(client.get(URL + "/brotli", headers=AUTH).status_code)
"""
    assert python(box, script) == ["True", "502"] * 2
    wait_for(lambda: "unreadable" in box.manage("egress", box, "--json").stdout, "the record")


def test_a_download_has_its_length_and_can_be_resumed(box):
    script = """get() { curl -sSf -H "X-Api-Key: $KEY" $URL/file "$@"; }
    get -o /dev/null -w '%header{content-length}\\n'
    get -r 0-99999 -o /tmp/file; get -C - -o /tmp/file; sha256sum < /tmp/file"""
    assert box.sh(script).stdout.split() == [str(len(FILE)), hashlib.sha256(FILE).hexdigest(), "-"]


def test_a_large_upload_arrives_whole(box):
    size = 64 << 20
    upload = f'head -c {size} /dev/zero | curl -sS -T - -H "X-Api-Key: $KEY" $URL/upload'
    assert box.sh(upload).stdout == hashlib.sha256(bytes(size)).hexdigest()
