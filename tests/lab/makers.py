"""Stand-ins for the agents' makers: an index with their real packages, and their models' APIs.

The model is a script. To `run: COMMAND` it calls the agent's shell tool, and to anything else it
answers `heard N`, where N counts the prompts in the conversation that begin with `say`.
"""

import json
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from typing import Any

from harness import images, lab
from harness.origin import Server
from harness.shell import run
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side
from websockets.utils import accept_key

PACKAGES = ["aider-chat==0.86.2", "claude-agent-sdk==0.2.205", "openai-codex-cli-bin==0.173.0"]
#: What a user behind a company's index would have in the agents' settings.
SETTINGS = {
    "extra_ca": str(lab.CA),
    "build": {"args": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "https://index.lab.example/"}},
}

Json = dict[str, Any]

#: What Codex asks about a subscription, by the end of the path.
ACCOUNT: dict[str, Json] = {
    "whoami": {
        "email": "user@example.com",
        "chatgpt_user_id": "user",
        "chatgpt_account_id": "account",
        "chatgpt_plan_type": "pro",
        "chatgpt_account_is_fedramp": False,
    },
    "check": {
        "accounts": [
            {
                "id": "account",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
}


def wheels() -> Path:
    def download(folder: Path) -> None:
        options = ["--dest", folder, "--python-version=3.11", "--only-binary=:all:"]
        pip = [*lab.OUTSIDE, sys.executable, "-m", "pip", "download", *options]
        run(*pip, PACKAGES[0], timeout=images.SLOW)
        run(*pip, "--no-deps", *PACKAGES[1:], timeout=images.SLOW)

    return images.cached("agents", " ".join(PACKAGES), download)


@contextmanager
def makers() -> Iterator[Server]:
    """Records a `request` event with `host`, `path`, `key`, `body` and `is_websocket`."""
    server = _Makers((lab.MAKERS_IP, 443), partial(_Handler, directory=str(wheels())), tls=True)
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def _turn(conversation: list[Json], has_tools: bool) -> tuple[str | None, str]:
    """The command to run, or else the text to say."""
    texts = [json.dumps(it) for it in conversation if it.get("role") not in ("system", "developer")]
    asked = re.search(r'"run: ([^"]*)"', texts[-1]) if texts and has_tools else None
    prompts = sum(len(re.findall(r'"say \w+', text)) for text in texts)
    return asked and asked[1], f"heard {prompts}"


def _messages(body: Json) -> list[Json]:
    command, text = _turn(body["messages"], bool(body.get("tools")))
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": text}
    if command:
        block = {"type": "tool_use", "id": f"toolu_{len(body['messages'])}", "name": "Bash"}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(body['messages'])}", "type": "message", "role": "assistant"}
    return [
        {
            "type": "message_start",
            "message": {**message, "model": body["model"], "content": [], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": {**block, "input": {}}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if command else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _responses(conversation: list[Json], is_warm_up: bool) -> list[Json]:
    command, text = _turn(conversation, True)
    item: Json = {"type": "message", "role": "assistant", "id": f"msg_{len(conversation)}"}
    item["content"] = [{"type": "output_text", "text": text}]
    if command:
        item = {"type": "function_call", "call_id": f"call_{len(conversation)}"}
        item |= {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
    response = {"id": f"resp_{len(conversation)}"}
    return [
        {"type": "response.created", "response": response},
        *([] if is_warm_up else [{"type": "response.output_item.done", "item": item}]),
        {"type": "response.completed", "response": response},
    ]


def _completion(body: Json) -> list[Json]:
    """Aider has no tools: its model answers `create NAME` with the file."""
    text = _turn(body["messages"], False)[1]
    *_, last = (it["content"] for it in body["messages"] if it["role"] == "user")
    if asked := re.match(r"create (\S+)", str(last)):
        text = f"{asked[1]}\n```\n<<<<<<< SEARCH\n=======\nmade\n>>>>>>> REPLACE\n```\n"
    content = {"role": "assistant", "content": text}
    choice = {"index": 0, "finish_reason": "stop", "delta": content, "message": content}
    return [{"id": "c", "created": 1, "model": body["model"], "choices": [choice]}]


class _Makers(Server):
    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as certificate:
            names = ",".join(f"DNS:{name}" for name in lab.MAKERS)
            run(
                *("openssl", "req", "-x509", "-key", lab.KEY, "-subj", "/CN=Paddock lab makers"),
                *("-CA", lab.CA, "-CAkey", lab.CA.with_name("ca.key"), "-out", certificate.name),
                *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"),
            )
            context.load_cert_chain(certificate.name, lab.KEY)
        return context


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_GET(self) -> None:
        if self.headers["Host"] == "index.lab.example":
            return super().do_GET()
        if self.headers["Upgrade"] == "websocket":
            return self._converse()
        self._record({})
        about = ACCOUNT.get(self.path.rpartition("/")[2])
        self._answer(json.dumps(about or {}), status=200 if about else 404)

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        path = self.path.partition("?")[0]
        if path not in ("/v1/messages", "/v1/chat/completions"):
            self._record({})
            return self._answer("{}", status=404)
        body = json.loads(sent)
        self._record(body)
        events = _messages(body) if path == "/v1/messages" else _completion(body)
        if not body.get("stream"):
            return self._answer(json.dumps(events[0]))
        stream = (f"event: {it.get('type', '')}\ndata: {json.dumps(it)}\n\n" for it in events)
        self._answer("".join(stream), kind="text/event-stream")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _converse(self) -> None:
        """Each message has only what is new, unless it begins a conversation."""
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", accept_key(self.headers["Sec-WebSocket-Key"]))
        self.end_headers()
        self.close_connection = True
        socket, conversation = Protocol(Side.SERVER), list[Json]()
        while received := self.connection.recv(1 << 16):
            socket.receive_data(received)
            for frame in socket.events_received():
                if isinstance(frame, Frame) and frame.opcode == Opcode.TEXT:
                    body = json.loads(bytes(frame.data))
                    self._record(body)
                    earlier = conversation if body.get("previous_response_id") else []
                    conversation = earlier + body["input"]
                    for event in _responses(conversation, body.get("generate") is False):
                        socket.send_text(json.dumps(event).encode())
            self.wfile.write(b"".join(socket.data_to_send()))

    def _record(self, body: Json) -> None:
        self.server.record(
            event="request",
            host=self.headers["Host"],
            path=self.path,
            key=self.headers["X-Api-Key"] or self.headers["Authorization"],
            body=body,
            is_websocket=self.headers["Upgrade"] == "websocket",
        )

    def _answer(self, text: str, status: int = 200, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
