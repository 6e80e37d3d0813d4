"""The one `manage bridge` child, which serves all of a program's sandboxes.

Each message is two lines of JSON, its head and its content, and then the raw bytes that the head
announces.
"""

import atexit
import json
import logging
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import IO, Any, NamedTuple, TypeVar, cast

from ._errors import EndedError, SandboxError, WorkspaceError, from_reply
from ._results import Evaluation, Result

T = TypeVar("T")

PROTOCOL = 2
#: What `manage` reads once, to find the engine, its tools and its folders. The rest of the
#: environment goes with each new sandbox.
_FIXED = (
    *("DOCKER_", "GIT_CONFIG_", "XDG_", "HOME", "PATH", "SSH_AUTH_SOCK", "TMPDIR", "KUBECONFIG"),
    *("SANDBOX_BACKEND", "SANDBOX_CONTEXT", "SANDBOX_NAMESPACE", "SANDBOX_REGISTRY"),
)

log = logging.getLogger("paddock")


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


class Call:
    """One that opens something is answered twice: when that is ready, and when it has gone."""

    def __init__(self, bridge: "Bridge", number: int) -> None:
        self.bridge, self.number = bridge, number
        self.first: Future[Reply] = Future()
        self.last: Future[Reply] = Future()

    def cancel(self) -> None:
        """Ends its work, or what it opened. This never blocks, so a finalizer may call it."""
        if not self.last.done():
            self.bridge.tell("cancel", {}, number=self.number)

    def abandon(self) -> None:
        """The same for a caller that will not read the reply, which may be on its way already."""

        def warn(reply: Future[Reply]) -> None:
            if not reply.exception() and (problem := reply.result().problem):
                log.warning("warning: %s", problem)

        self.cancel()
        self.last.add_done_callback(warn)

    def answer(self, outcome: Reply | SandboxError, is_last: bool) -> None:
        for future in (self.first, self.last) if is_last else (self.first,):
            if future.done():
                continue
            if isinstance(outcome, Reply):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)


class Bridge:
    """Any number of threads may call at once. The child ends, and tidies up, when we do."""

    def __init__(self, manage: str) -> None:
        try:
            # In a session of its own, so that Ctrl-C cancels a call and not the sandboxes.
            self._child = subprocess.Popen(
                [manage, "bridge", f"--protocol={PROTOCOL}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            hint = "put it on PATH, or name it with manage= or PADDOCK_MANAGE"
            raise SandboxError(f"cannot run {manage}: {error.strerror}; {hint}") from error
        self.is_inherited = False
        #: Why the child has gone, once it has.
        self.ending: str | None = None
        self._numbers = count()
        self._last_words: deque[str] = deque(maxlen=20)
        self._outbox: SimpleQueue[tuple[bytes, bytes] | None] = SimpleQueue()
        self._calls: dict[int, Call] = {}
        self._calls_lock = threading.Lock()
        self._logger = threading.Thread(target=self._log_messages, daemon=True)
        self._logger.start()
        threading.Thread(target=self._write_requests, daemon=True).start()
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._reader.start()

    def begin(
        self, operation: str, arguments: Mapping[str, Any], data: bytes = b"", on: int | None = None
    ) -> Call:
        """`on` is the number of the call that opened the sandbox or the pool."""
        if self.is_inherited:
            raise SandboxError("a Sandbox does not work in a forked process; open one there")
        call = Call(self, next(self._numbers))
        lines = _request(call.number, on, operation, arguments, len(data))
        with self._calls_lock:
            if self.ending is not None:
                raise EndedError(self.ending)
            self._calls[call.number] = call
        self._outbox.put((lines, data))
        return call

    def tell(
        self,
        operation: str,
        arguments: Mapping[str, Any],
        on: int | None = None,
        number: int | None = None,
    ) -> None:
        """The same with no answer. This never blocks, so a finalizer may call it."""
        number = next(self._numbers) if number is None else number
        self._outbox.put((_request(number, on, operation, arguments, 0), b""))

    def end(self) -> None:
        """Returns once the last changes have come back, or it has been logged that they did not."""
        self._outbox.put(None)
        # A process that a library forked can keep the pipe from ending.
        self._child.terminate()
        self._reader.join()

    def disown(self) -> None:
        """For a forked process, whose copy of the pipe would keep the sandboxes past our death."""
        self.is_inherited = True
        # The file object stays as it is, since a thread that was not forked may hold its lock.
        with suppress(ValueError), open(os.devnull, "wb") as nothing:
            pipe = cast(IO[bytes], self._child.stdin).fileno()
            os.dup2(nothing.fileno(), pipe, inheritable=False)

    def _write_requests(self) -> None:
        """On a thread, since an interrupt in the middle of a write would break the framing."""
        with suppress(BrokenPipeError), cast(IO[bytes], self._child.stdin) as pipe:
            while message := self._outbox.get():
                pipe.writelines(message)
                pipe.flush()
                del message

    def _read_replies(self) -> None:
        try:
            with cast(IO[bytes], self._child.stdout) as pipe:
                while self._read_reply(pipe):
                    pass
        finally:
            self._outbox.put(None)
            self._child.wait()
            self._logger.join()
            _, found, cause = "\n".join(self._last_words).rpartition("error: ")
            with self._calls_lock:
                self.ending = cause if found else f"manage ended with code {self._child.returncode}"
            for call in self._calls.values():
                call.answer(EndedError(self.ending), is_last=True)

    def _read_reply(self, pipe: IO[bytes]) -> bool:
        head, content = pipe.readline(), pipe.readline()
        if not content.endswith(b"\n"):
            return False
        fields = json.loads(head) | {"result": json.loads(content)}
        parts = [pipe.read(size) for size in fields["sizes"]]
        if [len(part) for part in parts] != fields["sizes"]:
            return False
        find = self._calls.pop if fields["last"] else self._calls.get
        if call := find(fields["id"], None):
            call.answer(_outcome(fields, parts), fields["last"])
        return True

    def _log_messages(self) -> None:
        with cast(IO[bytes], self._child.stderr) as pipe:
            for line in pipe:
                text = line.decode(errors="replace").rstrip()
                self._last_words.append(text)
                log.log(logging.WARNING if text.startswith("warning:") else logging.INFO, text)


_bridges: dict[object, Bridge] = {}
_bridges_lock = threading.Lock()


def shared(manage: str) -> Bridge:
    """The child that is running, unless the program has since turned to another engine."""
    fixed = frozenset(item for item in os.environ.copy().items() if item[0].startswith(_FIXED))
    with _bridges_lock:
        bridge = _bridges.get((manage, fixed))
        if bridge is None or bridge.ending is not None:
            bridge = _bridges[manage, fixed] = Bridge(manage)
        return bridge


def _start_afresh() -> None:
    global _bridges_lock
    _bridges_lock = threading.Lock()
    while _bridges:
        _bridges.popitem()[1].disown()


def _end_all() -> None:
    for bridge in list(_bridges.values()):
        bridge.end()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_start_afresh)


def _outcome(fields: Mapping[str, Any], parts: list[bytes]) -> Reply | SandboxError:
    error = fields.get("error")
    problem = from_reply(error["kind"], error["message"]) if error else None
    if problem is None or isinstance(problem, WorkspaceError):
        return Reply(fields["result"], parts, problem)
    return problem


def _request(
    number: int, on: int | None, operation: str, arguments: Mapping[str, Any], size: int
) -> bytes:
    head = json.dumps({"id": number, "on": on, "operation": operation, "size": size})
    content = json.dumps({operation: arguments}, ensure_ascii=False, allow_nan=False)
    return f"{head}\n{content}\n".encode()
