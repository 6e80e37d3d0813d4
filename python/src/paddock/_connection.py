"""The `manage bridge` child, which holds the connection to the sandbox.

Each message is a line of JSON, followed by as many raw bytes as its `sizes` add up to.
"""

import json
import logging
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple, TypeVar, cast

from ._errors import SandboxError, WorkspaceError, from_reply
from ._results import Evaluation, Result

T = TypeVar("T")

PROTOCOL = 1
#: The child answers this call, which nobody makes, when the sandbox is ready, and again at the end.
_READY = 0

_log = logging.getLogger("paddock")


class Reply(NamedTuple):
    fields: Any
    parts: list[bytes]
    #: The call was carried out, but not all of its changes arrived.
    problem: WorkspaceError | None = None

    def checked(self, result: T) -> T:
        if self.problem:
            if isinstance(result, Result | Evaluation):
                self.problem.result = result
            raise self.problem
        return result


class Connection:
    """Any number of threads may call at once."""

    def __init__(self, manage: str, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        try:
            # In a session of its own, so that Ctrl-C cancels a call and not the sandbox.
            self._child = subprocess.Popen(
                [manage, "bridge", f"--protocol={PROTOCOL}", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            hint = "put it on PATH, or name it with manage= or PADDOCK_MANAGE"
            raise SandboxError(f"cannot run {manage}: {error.strerror}; {hint}") from error
        self._owner = os.getpid()
        self._ids = count(_READY + 1)
        self._last_words: deque[str] = deque(maxlen=20)
        self._outbox: SimpleQueue[tuple[bytes, bytes] | None] = SimpleQueue()
        self._milestones: SimpleQueue[Reply | None] = SimpleQueue()
        self._waiting = {_READY: self._milestones}
        self._ended = threading.Event()
        self._closed = False
        self._logger = threading.Thread(target=self._log_messages, daemon=True)
        self._logger.start()
        for work in (self._write_requests, self._read_replies):
            threading.Thread(target=work, daemon=True).start()
        try:
            self._result(self._milestones.get())
        except BaseException:
            self._child.terminate()
            self.close()
            raise

    def call(self, operation: str, arguments: Mapping[str, Any], data: bytes = b"") -> Reply:
        if os.getpid() != self._owner:
            raise SandboxError("a Sandbox does not work in a forked process; open one there")
        number = next(self._ids)
        request = _line({"id": number, "size": len(data), "call": {operation: arguments}})
        answer = self._waiting[number] = SimpleQueue()
        try:
            if self._closed or self._ended.is_set():
                raise self._ending()
            self._outbox.put((request, data))
            try:
                reply = answer.get()
            except BaseException:
                self._outbox.put((_line({"id": number, "size": 0, "call": "cancel"}), b""))
                raise
            return self._result(reply)
        finally:
            del self._waiting[number]

    def hang_up(self) -> None:
        """The child then cancels its calls, applies the last changes and removes its container."""
        self._outbox.put((_line({"id": _READY, "size": 0, "call": "close"}), b""))
        self._closed = True
        self._outbox.put(None)

    def close(self) -> None:
        self.hang_up()
        # A forked copy has none of the threads, and the sandbox is not its own to end.
        if os.getpid() == self._owner:
            self._ended.wait()
            with suppress(Empty):
                if last := self._milestones.get_nowait():
                    self._result(last).checked(None)

    def _result(self, reply: Reply | None) -> Reply:
        if reply is None:
            raise self._ending()
        error = reply.fields.get("error")
        problem = from_reply(error["kind"], error["message"]) if error else None
        if problem is None or isinstance(problem, WorkspaceError):
            return Reply(reply.fields["result"], reply.parts, problem)
        raise problem

    def _ending(self) -> SandboxError:
        if self._closed:
            return SandboxError("the sandbox is closed")
        _, _, cause = "\n".join(self._last_words).rpartition("error: ")
        return SandboxError(cause or f"manage ended with code {self._child.returncode}")

    def _write_requests(self) -> None:
        """On a thread, since an interrupt in the middle of a write would break the framing."""
        with suppress(BrokenPipeError), cast(IO[bytes], self._child.stdin) as pipe:
            while message := self._outbox.get():
                pipe.writelines(message)
                pipe.flush()

    def _read_replies(self) -> None:
        try:
            with cast(IO[bytes], self._child.stdout) as pipe:
                while (line := pipe.readline()).endswith(b"\n"):
                    fields = json.loads(line)
                    parts = [pipe.read(size) for size in fields["sizes"]]
                    is_whole = [len(part) for part in parts] == fields["sizes"]
                    if is_whole and (answer := self._waiting.get(fields["id"])):
                        answer.put(Reply(fields, parts))
        finally:
            self._outbox.put(None)
            self._child.wait()
            self._logger.join()
            self._ended.set()
            for answer in list(self._waiting.values()):
                answer.put(None)

    def _log_messages(self) -> None:
        with cast(IO[bytes], self._child.stderr) as pipe:
            for line in pipe:
                text = line.decode(errors="replace").rstrip()
                self._last_words.append(text)
                # Once it is closed, no call is left to raise an error.
                is_news = text.startswith("warning:") or (
                    self._closed and text.startswith("error:")
                )
                _log.log(logging.WARNING if is_news else logging.INFO, text)


def _line(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message, ensure_ascii=False, allow_nan=False).encode() + b"\n"
