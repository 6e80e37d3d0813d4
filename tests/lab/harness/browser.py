"""Headless Chromium, at a place whose addresses never change.

It aborts requests with ERR_NETWORK_CHANGED, even to 127.0.0.1, whenever an address comes or goes
on its machine. On the engine's host, every container that starts or stops does that.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from playwright.sync_api import Browser, sync_playwright

from . import lab


@contextmanager
def chromium() -> Iterator[Browser]:
    with ExitStack() as cleanup:
        with lab.inside("neighbour"):
            playwright = cleanup.enter_context(sync_playwright())
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@contextmanager
def url_of(port: int, there: int = 0) -> Iterator[str]:
    """Where that browser reaches this port of the host's 127.0.0.1: at `there`, or at any port."""
    with lab.inside("neighbour"):
        listener = socket.create_server(("127.0.0.1", there))
    with listener:
        threading.Thread(target=_accept, args=(listener, port), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, port: int) -> None:
    with suppress(OSError):
        while True:
            threading.Thread(target=_relay, args=(listener.accept()[0], port), daemon=True).start()


def _relay(client: socket.socket, port: int) -> None:
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
        answers.start()
        _copy(client, server)
        answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
