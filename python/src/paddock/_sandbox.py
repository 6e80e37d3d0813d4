"""`AsyncSandbox`, which is also the implementation of `Sandbox`."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _bridge, _program, _results
from ._bridge import Call, Reply
from ._errors import FileError, SandboxError
from ._process import AsyncProcess, Feed, as_bytes
from ._results import AuditRecord, Entry, Evaluation, Found, Match, Result, Transfer, Verification
from ._settings import AnyPath, Settings, describe, several
from ._waiting import Handle, Wait, reply_to, suspend

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: It gets text as it is written. An `AsyncSandbox` awaits what it returns.
OnText = Callable[[str], object]


class AsyncSandbox:
    """One container, from `async with` or `await` until `close`. Cancelling a call ends its work.

    With no `name` it is a new one, which keeps nothing. With a `name` it is that running instance,
    which `close` leaves running, and `start=True` first creates or resumes it. Relative paths in
    the sandbox start at its working directory.
    """

    #: As `manage ls` shows it.
    name: str
    #: All those of its instance, and the one that this is.
    services: list[str]
    service: str

    def __init__(
        self,
        name: str | None = None,
        *,
        service: str | None = None,
        start: bool = False,
        manage: AnyPath | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        target = {"name": name, "service": service, "start": start, "settings": describe(settings)}
        program = _program.find(manage)
        self._begin: Callable[[], Call] = lambda: _bridge.shared(program).begin("open", target)
        self._wait: Wait = suspend
        self._held: Handle | None = None

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        if self._held is None:
            self._held = Handle(self._begin(), "sandbox")
        place = (await self._held.ready(self._wait)).fields
        self.name, self.service, self.services = place["name"], place["service"], place["services"]
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Raises `WorkspaceError` if a change did not arrive and no call has said so."""
        if self._held:
            await self._held.close(self._wait)

    async def execute(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = 120,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = b"",
        output_limit: int | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """Runs a string with bash, or a list as it is.

        `timeout` is in seconds. The result keeps `output_limit` bytes a stream, 1 MiB by default,
        and the callbacks get all.
        """
        arguments = _command(command, timeout, cwd, env, output_limit)
        reply = await self._stream("execute", arguments, as_bytes(stdin), on_stdout, on_stderr)
        return reply.checked(_results.result_of(reply.fields, reply.parts))

    async def spawn(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        output_limit: int | None = None,
    ) -> AsyncProcess:
        """Starts a command as `execute` does, and does not wait for it."""
        call = self._handle.begin("spawn", _command(command, timeout, cwd, env, output_limit))
        process = AsyncProcess(self._handle, call, self._wait)
        await reply_to(call, self._wait)
        return process

    async def url(self, port: int) -> str:
        """Where a server that listens on this port inside is reached from this machine."""
        return str((await self._call("url", port=port)).fields)

    async def repl(
        self,
        code: str,
        *,
        timeout: float = 30,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Evaluation:
        """Runs Python in a session whose variables survive from call to call."""
        arguments = {"code": code, "timeout": timeout}
        reply = await self._stream("repl", arguments, b"", on_stdout, on_stderr)
        return reply.checked(_results.evaluation_of(reply.fields))

    async def ls(self, path: AnyPath = ".") -> list[Entry]:
        entries = (await self._call("ls", path=os.fspath(path))).fields
        return [_results.record(Entry, entry) for entry in entries]

    async def read(self, path: AnyPath) -> bytes:
        """Refuses a file of more than 256 MiB."""
        return (await self._call("read", path=os.fspath(path))).parts[0]

    async def write(self, path: AnyPath, content: str | bytes) -> None:
        """Creates or replaces the file in one step, and creates its parents."""
        (await self._call("write", as_bytes(content), path=os.fspath(path))).checked(None)

    async def edit(self, path: AnyPath, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replaces text that occurs once, or everywhere if told to. Returns how many times."""
        reply = await self._call("edit", path=os.fspath(path), old=old, new=new, all=replace_all)
        return reply.checked(int(reply.fields))

    async def grep(
        self,
        pattern: str,
        path: AnyPath = ".",
        *,
        glob: str | None = None,
        literal: bool = False,
        ignore_case: bool = False,
    ) -> Found[Match]:
        """Finds the lines that match a regular expression, in the files that match `glob`."""
        search = {"pattern": pattern, "glob": glob, "literal": literal, "ignore_case": ignore_case}
        found = await self._call("grep", path=os.fspath(path), search=search)
        return _results.found(Match, found.fields)

    async def glob(self, pattern: str, path: AnyPath = ".") -> Found[Entry]:
        found = await self._call("glob", path=os.fspath(path), pattern=pattern)
        return _results.found(Entry, found.fields)

    async def upload_files(
        self, files: Mapping[str, bytes] | Iterable[tuple[str, bytes]]
    ) -> list[Transfer]:
        """Writes each file. One that fails has its error in the result, and stops no other."""

        async def upload(path: str, content: bytes) -> Transfer:
            try:
                await self.write(path, content)
            except FileError as error:
                return Transfer(path=path, error=error)
            return Transfer(path=path)

        pairs = files.items() if isinstance(files, Mapping) else files
        return [await upload(path, content) for path, content in pairs]

    async def download_files(self, paths: Iterable[str]) -> list[Transfer]:
        """Reads each file. One that fails has its error in the result, and stops no other."""

        async def download(path: str) -> Transfer:
            try:
                return Transfer(path=path, content=await self.read(path))
            except FileError as error:
                return Transfer(path=path, error=error)

        return [await download(path) for path in several(paths)]

    async def allow(self, *hosts: str | Iterable[str]) -> None:
        """Lets it reach these exact hosts, at once."""
        await self._call("allow", hosts=_flat(hosts))

    async def revoke(self, *hosts: str | Iterable[str]) -> None:
        """Takes hosts off its list, and closes their tunnels."""
        await self._call("revoke", hosts=_flat(hosts))

    async def audit(self) -> list[AuditRecord]:
        """What it reached and what was refused, the oldest first."""
        return [_results.record(AuditRecord, it) for it in (await self._call("audit")).fields]

    async def verify(self, *, online: bool = False) -> Verification:
        """Checks its isolation, as `manage verify` does. The result is true if no check failed."""
        return _results.verification_of((await self._call("verify", online=online)).fields)

    async def extend(self, by: str) -> int:
        """Moves the deadline off by a time such as "30m". Returns the seconds now left."""
        return int((await self._call("extend", by=str(by))).fields)

    async def fork(self, name: str, **settings: Unpack[Settings]) -> AsyncSandbox:
        """Starts a new instance with a copy of this one's data and settings, but not its keys."""
        target = {"name": name, "settings": describe(settings)}
        return await self._opened_by(self._handle.begin("fork", target), self._wait)

    async def stop(self) -> None:
        """A named instance keeps its data, and `start=True` resumes it. Any other is closed."""
        if not (await self._call("stop")).fields:
            await self.close()

    async def remove(self) -> None:
        """Stops the instance, deletes its data for good, and closes this."""
        await self._call("remove")
        await self.close()

    @classmethod
    async def _opened_by(cls, call: Call, wait: Wait) -> AsyncSandbox:
        sandbox = cls.__new__(cls)
        sandbox._begin, sandbox._wait, sandbox._held = lambda: call, wait, None
        return await sandbox

    def _waiting_by(self, wait: Wait) -> AsyncSandbox:
        view = copy.copy(self)
        view._wait = wait
        return view

    @property
    def _handle(self) -> Handle:
        if self._held is None:
            raise SandboxError("the sandbox is not open yet; use `async with`, or await it")
        return self._held

    async def _call(self, operation: str, data: bytes = b"", /, **arguments: object) -> Reply:
        return await reply_to(self._handle.begin(operation, arguments, data), self._wait)

    async def _stream(
        self,
        operation: str,
        arguments: Mapping[str, Any],
        data: bytes,
        on_stdout: OnText | None,
        on_stderr: OnText | None,
    ) -> Reply:
        if on_stdout is None and on_stderr is None:
            return await self._call(operation, data, **arguments)
        call = self._handle.begin(operation, {**arguments, "streams": True}, data)
        feed = Feed(self._handle, call, self._wait)
        try:
            while chunk := await feed.next():
                callback = on_stdout if chunk.stream == "stdout" else on_stderr
                if callback and chunk.text and inspect.isawaitable(work := callback(chunk.text)):
                    await work
            await self._wait(call.first, None)
        except BaseException:
            call.abandon()
            raise
        finally:
            feed.forget()
        return call.first.result()


def _flat(hosts: Iterable[str | Iterable[str]]) -> list[str]:
    return [host for given in hosts for host in several(given)]


def _command(
    command: str | Sequence[str],
    timeout: float | None,
    cwd: AnyPath | None,
    env: Mapping[str, str] | None,
    output_limit: int | None,
) -> dict[str, Any]:
    return {
        "command": command if isinstance(command, str) else list(map(os.fspath, command)),
        "timeout": timeout,
        "cwd": None if cwd is None else os.fspath(cwd),
        "env": dict(env or {}),
        "output_limit": output_limit,
    }
