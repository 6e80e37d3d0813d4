"""The lab's engine behind a relay, which makes it late with a request or fail one."""

import re
import socket
import threading
from contextlib import suppress
from pathlib import Path


class Relay:
    """Passes everything on to the lab's engine, through `_edit`."""

    def __init__(self, path: Path) -> None:
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self.carried_out = threading.Event()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _edit(self, data: bytes, is_late: threading.Event) -> bytes:
        """A request marked late is carried out even if its client has gone."""
        raise NotImplementedError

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
                    engine.sendall(self._edit(data, is_late))
                if not is_late.is_set():
                    engine.shutdown(socket.SHUT_WR)
            answers.join()

    def _answer(self, engine: socket.socket, client: socket.socket, late: threading.Event) -> None:
        with suppress(OSError):
            while data := engine.recv(1 << 16):
                if late.is_set():
                    self.carried_out.set()
                client.sendall(data)
            client.shutdown(socket.SHUT_WR)


class LateEngine(Relay):
    """Holds the first request that matches, as a busy engine does when `manage` has been killed."""

    def __init__(self, path: Path, held: bytes) -> None:
        self.holding = threading.Event()
        self._held = held
        self._trigger: bytes | None = None
        self._released = threading.Event()
        self._first = threading.Lock()
        super().__init__(path)

    def carry_out_before(self, trigger: bytes) -> None:
        """The held request is carried out just before the next one that matches."""
        self._trigger = trigger

    def carry_out(self) -> None:
        self._released.set()

    def _edit(self, data: bytes, is_late: threading.Event) -> bytes:
        if re.match(self._held, data) and self._first.acquire(blocking=False):
            self.holding.set()
            self._released.wait()
            is_late.set()
        elif self._trigger and re.match(self._trigger, data):
            self.carry_out()
            self.carried_out.wait()
        return data


class FailingEngine(Relay):
    """Spoils the first requests whose JSON holds `text`, so that the engine answers an error."""

    def __init__(self, path: Path, text: bytes, times: float) -> None:
        self.failures = 0
        self._text, self._times = text, times
        super().__init__(path)

    def _edit(self, data: bytes, is_late: threading.Event) -> bytes:
        if self._text not in data or self.failures >= self._times:
            return data
        self.failures += 1
        return data.replace(self._text, b"!" * len(self._text))
