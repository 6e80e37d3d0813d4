"""The `Sandbox` class."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from ._connection import Connection
from ._errors import FileError
from ._results import Changes, Entry, Evaluation, Found, Match, Result, Transfer

_Path = str | os.PathLike[str]
_Record = TypeVar("_Record", Entry, Evaluation, Match, Result)


class Sandbox:
    """One container, from now until `close`. Any number of threads may use it at once.

    With a `name` it is that running instance, which `close` leaves running. Otherwise it is a new
    one, and the other arguments are the settings of `manage run`. Relative paths in the sandbox
    start at its working directory.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        service: str | None = None,
        image: str | None = None,
        workspace: _Path | None = None,
        include: Iterable[str] = (),
        allow: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        pass_env: Iterable[str] = (),
        memory: str | None = None,
        cpus: float | None = None,
        pids: int | None = None,
        disk: str | None = None,
        ttl: str | None = None,
        file: _Path | None = None,
        manage: _Path | None = None,
    ) -> None:
        settings = [
            ("service", service),
            ("image", image),
            ("workspace", None if workspace is None else os.fspath(workspace)),
            *(("allow", host) for host in _words(allow)),
            *(("private-env", variable) for variable in env or {}),
            *(("include", path) for path in _words(include)),
            *(("pass-env", variable) for variable in _words(pass_env)),
            ("memory", memory),
            ("cpus", cpus),
            ("pids", pids),
            ("disk", disk),
            ("file", None if file is None else os.fspath(file)),
        ]
        arguments = [f"--{flag}={value}" for flag, value in settings if value is not None]
        # Any user of the host can read a program's arguments, but not its environment.
        values = {f"PADDOCK_ENV_{key}": str(value) for key, value in (env or {}).items()}
        values |= {} if ttl is None else {"SANDBOX_TTL": str(ttl)}
        self._connection = Connection(
            os.fspath(manage or os.environ.get("PADDOCK_MANAGE", "manage")),
            arguments if name is None else [*arguments, "--", name],
            os.environ | values,
        )
        weakref.finalize(self, self._connection.hang_up)

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Raises `WorkspaceError` if a change did not arrive and no call has said so."""
        self._connection.close()

    def execute(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = 120,
        cwd: _Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = b"",
        output_limit: int | None = None,
    ) -> Result:
        """Runs a string with bash, or a list as it is.

        `timeout` is in seconds, and `output_limit` in bytes a stream, 1 MiB by default.
        """
        arguments = {
            "command": command if isinstance(command, str) else list(command),
            "timeout": timeout,
            "cwd": None if cwd is None else os.fspath(cwd),
            "env": dict(env or {}),
            "output_limit": output_limit,
        }
        reply = self._connection.call("execute", arguments, _bytes(stdin))
        streams = dict(zip(("stdout_bytes", "stderr_bytes"), reply.parts, strict=True))
        return reply.checked(_record(Result, reply.fields, **streams, **_changes(reply.fields)))

    def repl(self, code: str, *, timeout: float = 30) -> Evaluation:
        """Runs Python in a session whose variables survive from call to call."""
        reply = self._connection.call("repl", {"code": code, "timeout": timeout})
        return reply.checked(_record(Evaluation, reply.fields, **_changes(reply.fields)))

    def ls(self, path: _Path = ".") -> list[Entry]:
        entries = self._connection.call("ls", {"path": os.fspath(path)}).fields
        return [_record(Entry, entry) for entry in entries]

    def read(self, path: _Path) -> bytes:
        """Refuses a file of more than 256 MiB."""
        return self._connection.call("read", {"path": os.fspath(path)}).parts[0]

    def write(self, path: _Path, content: str | bytes) -> None:
        """Creates or replaces the file in one step, and creates its parents."""
        self._connection.call("write", {"path": os.fspath(path)}, _bytes(content)).checked(None)

    def edit(self, path: _Path, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replaces text that occurs once, or everywhere if told to. Returns how many times."""
        arguments = {"path": os.fspath(path), "old": old, "new": new, "all": replace_all}
        reply = self._connection.call("edit", arguments)
        return reply.checked(int(reply.fields))

    def grep(
        self,
        pattern: str,
        path: _Path = ".",
        *,
        glob: str | None = None,
        literal: bool = False,
        ignore_case: bool = False,
    ) -> Found[Match]:
        """Finds the lines that match a regular expression, in the files that match `glob`."""
        search = {"pattern": pattern, "glob": glob, "literal": literal, "ignore_case": ignore_case}
        found = self._connection.call("grep", {"path": os.fspath(path), "search": search}).fields
        return Found((_record(Match, item) for item in found["items"]), found["truncated"])

    def glob(self, pattern: str, path: _Path = ".") -> Found[Entry]:
        found = self._connection.call("glob", {"path": os.fspath(path), "pattern": pattern}).fields
        return Found((_record(Entry, item) for item in found["items"]), found["truncated"])

    def upload_files(self, files: Iterable[tuple[str, bytes]]) -> list[Transfer]:
        """Writes each file. One that fails has its error in the result, and stops no other."""

        def upload(path: str, content: bytes) -> Transfer:
            try:
                self.write(path, content)
            except FileError as error:
                return Transfer(path=path, error=error)
            return Transfer(path=path)

        return [upload(path, content) for path, content in files]

    def download_files(self, paths: Iterable[str]) -> list[Transfer]:
        """Reads each file. One that fails has its error in the result, and stops no other."""

        def download(path: str) -> Transfer:
            try:
                return Transfer(path=path, content=self.read(path))
            except FileError as error:
                return Transfer(path=path, error=error)

        return [download(path) for path in _words(paths)]


def _words(words: Iterable[str]) -> Iterable[str]:
    """A lone string is one word, not its letters."""
    return [words] if isinstance(words, str) else words


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def _record(kind: type[_Record], reply: Mapping[str, Any], **known: Any) -> _Record:
    """Ignores the fields that a later `manage` may add."""
    values: dict[str, Any] = {field.name: reply.get(field.name) for field in fields(kind)}
    return kind(**values | known)


def _changes(result: Mapping[str, Any]) -> dict[str, Changes]:
    if not (report := result.get("workspace")):
        return {"changes": Changes()}
    known = {field.name: report[field.name] for field in fields(Changes) if field.name in report}
    known["skipped"] = {item["path"]: item["reason"] for item in report["skipped"]}
    return {"changes": Changes(**known)}
