"""Writes messages to the child's pipe, each one whole and those of a thread in order.

An interrupt in the middle of a write would break the framing, so a thread of its own writes them.
A small one is spared that detour if it can be: the kernel takes it all at once, or not at all.
"""

import os
import select
import threading
from collections import deque
from contextlib import suppress
from queue import SimpleQueue
from typing import IO


class Outbox:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        #: Each stays here until it has been written.
        self._waiting: deque[tuple[bytes, ...]] = deque()
        #: True for each message, and False for the end.
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        self._writing = threading.Lock()
        self._room = select.poll()
        self._room.register(pipe, select.POLLOUT)
        threading.Thread(target=self._write_in_turn, daemon=True).start()

    def send(self, lines: bytes, data: bytes) -> None:
        if not self._waiting and len(lines) + len(data) <= select.PIPE_BUF:
            with self._writing, suppress(BrokenPipeError):
                if not self._pipe.closed and self._room.poll(0):
                    os.write(self._pipe.fileno(), lines + data)
                    return
        self.post(lines, data)

    def post(self, *parts: bytes) -> None:
        """This never blocks, so a finalizer may call it."""
        self._waiting.append(parts)
        self._wakes.put(True)

    def close(self) -> None:
        """After what has been sent."""
        self._wakes.put(False)

    def _write_in_turn(self) -> None:
        with suppress(BrokenPipeError):
            while self._wakes.get():
                with self._writing:
                    self._pipe.writelines(self._waiting[0])
                    self._pipe.flush()
                    self._waiting.popleft()
        with self._writing, suppress(BrokenPipeError):
            self._pipe.close()
