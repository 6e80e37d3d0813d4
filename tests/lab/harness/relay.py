"""An engine that is late with one request, as a busy one is when `manage` has been killed."""

import re
import socket
import threading
from contextlib import suppress
from pathlib import Path


class LateEngine:
    """Passes everything on to the lab's engine, but holds the first request that matches."""

    def __init__(self, path: Path, held: bytes) -> None:
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self.holding, self.carried_out = threading.Event(), threading.Event()
        self._held = held
        self._trigger: bytes | None = None
        self._released = threading.Event()
        self._first = threading.Lock()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def carry_out_before(self, trigger: bytes) -> None:
        """The held request is carried out just before the next one that matches."""
        self._trigger = trigger

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as engine:
            engine.connect("/run/docker.sock")
            is_late = threading.Event()
            answers = threading.Thread(target=self._answer, args=(engine, client, is_late))
            answers.daemon = True
            answers.start()
            with suppress(OSError):
                while data := client.recv(1 << 16):
                    self._delay(data, is_late)
                    engine.sendall(data)
                if not is_late.is_set():
                    engine.shutdown(socket.SHUT_WR)
            answers.join()

    def _delay(self, data: bytes, is_late: threading.Event) -> None:
        if re.match(self._held, data) and self._first.acquire(blocking=False):
            self.holding.set()
            self._released.wait()
            is_late.set()
        elif self._trigger and re.match(self._trigger, data):
            self._released.set()
            self.carried_out.wait()

    def _answer(self, engine: socket.socket, client: socket.socket, late: threading.Event) -> None:
        with suppress(OSError):
            while data := engine.recv(1 << 16):
                if late.is_set():
                    self.carried_out.set()
                client.sendall(data)
            client.shutdown(socket.SHUT_WR)
