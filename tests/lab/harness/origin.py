"""Web servers in the world: the standing origin and canary, and sites that a test runs itself."""

import fcntl
import json
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived, StreamEnded

from . import lab


class Echo(BaseHTTPRequestHandler):
    """Answers every request with what it saw."""

    protocol_version = "HTTP/1.1"
    server: "Server"

    def do_GET(self) -> None:
        received = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {
            "method": self.command,
            "path": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "length": len(received),
        }
        self.server.record(event="request", **seen)
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


class EchoInBothVersions(Echo):
    """Also speaks HTTP/2, and prefers it. An answer there must fit the client's window."""

    protocols = ("h2", "http/1.1")

    def handle(self) -> None:
        if self.request.selected_alpn_protocol() != "h2":
            return super().handle()
        link = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        link.initiate_connection()
        streams: dict[int, dict[str, Any]] = {}
        while received := self.request.recv(1 << 16):
            for event in link.receive_data(received):
                if isinstance(event, RequestReceived):
                    headers = {str(name): value for name, value in event.headers}
                    line = {"method": headers[":method"], "path": headers[":path"]}
                    streams[event.stream_id] = {**line, "headers": headers, "length": 0}
                elif isinstance(event, DataReceived):
                    streams[event.stream_id]["length"] += len(event.data)
                    link.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, StreamEnded):
                    seen = streams.pop(event.stream_id)
                    self.server.record(event="request", **seen)
                    link.send_headers(event.stream_id, [(":status", "200")])
                    link.send_data(event.stream_id, json.dumps(seen).encode(), end_stream=True)
            self.request.sendall(link.data_to_send())


class Server(ThreadingHTTPServer):
    """Records `connect` (peer), `hello` (server_name) and, with `Echo`, `request` events."""

    request_queue_size = 512

    def __init__(
        self, address: tuple[str, int], handler: Any, tls: bool, log: Path | None = None
    ) -> None:
        self.events: list[dict[str, Any]] = []
        self._log = log
        self._tls = self._context() if tls else None
        if self._tls:
            self._tls.set_alpn_protocols(getattr(handler, "protocols", ()))
        with lab.inside("world"):
            super().__init__(address, handler)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def record(self, **event: Any) -> None:
        if self._log is None:
            self.events.append(event)
            return
        with self._log.open("a") as file:
            file.write(json.dumps(event) + "\n")

    def server_bind(self) -> None:
        # The inherited one looks its own name up, which would show in the DNS log.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]
        self.server_name = "lab"

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.record(event="connect", peer=client_address[0])
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self._tls.wrap_socket(request, True) if self._tls else request as stream:
                super().finish_request(stream, client_address)
        except OSError as error:
            self.record(event="dropped", error=str(error))

    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(lab.CERTIFICATE, lab.KEY)
        context.sni_callback = lambda _, name, __: self.record(event="hello", server_name=name)
        return context


class Site:
    """A public and a private address in the world, each with a name, for one test's use."""

    def __init__(self, number: int, cleanup: ExitStack) -> None:
        self.name = f"site{number}.lab.example"
        self.address = f"100.128.0.{number}"
        self.private_name = f"lan{number}.lab.example"
        self.private_address = f"10.99.0.{number}"
        self._cleanup = cleanup

    def serve(
        self, handler: Any = Echo, port: int = 443, tls: bool = True, private: bool = False
    ) -> Server:
        """Serves from a thread of this process until the site is given back."""
        server = Server((self.private_address if private else self.address, port), handler, tls)
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        return server


@contextmanager
def spare_site() -> Iterator[Site]:
    for number in lab.SITES:
        with ExitStack() as cleanup:
            claim = cleanup.enter_context((lab.RUN / f"site{number}").open("w"))
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield Site(number, cleanup)
            return
    raise AssertionError("every spare site is in use")
