"""What a sandbox answers. Every path and text in here came from the sandbox, and is untrusted."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from ._errors import FileError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What a call did to the workspace folder on the host. Paths are relative to it."""

    created: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    #: Changed on both sides. The host's version stays.
    conflicts: list[str] = field(default_factory=list)
    #: The reason for each path that was not copied.
    skipped: dict[str, str] = field(default_factory=dict)
    #: Files that the host's tools would run unasked. They wait for `manage pull`.
    held: list[str] = field(default_factory=list)
    #: For each path that did not arrive, the file on the host with the sandbox's version.
    saved: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a command."""

    stdout_bytes: bytes
    stderr_bytes: bytes
    exit_code: int
    timed_out: bool
    #: Whether a stream went past the output limit.
    truncated: bool
    out_of_memory: bool
    changes: Changes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of what a process wrote."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    #: A character that two pieces share is in the second.
    text: str
    #: The bytes before this piece that were dropped, since nobody was reading.
    skipped: int


@dataclass(frozen=True, kw_only=True)
class Display:
    """A figure, an image, a table or another object, as a notebook would show it."""

    #: By media type. As in a notebook's file, what is not text is in base64.
    data: dict[str, str] = field(repr=False)

    def __repr__(self) -> str:
        return f"<Display of {', '.join(self.data)}>"

    @property
    def text(self) -> str | None:
        return self.data.get("text/plain")

    @property
    def html(self) -> str | None:
        return self.data.get("text/html")

    @property
    def png(self) -> bytes | None:
        return self._binary("image/png")

    @property
    def jpeg(self) -> bytes | None:
        return self._binary("image/jpeg")

    def _binary(self, media_type: str) -> bytes | None:
        return base64.b64decode(self.data[media_type]) if media_type in self.data else None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The outcome of some code in the Python session."""

    stdout: str
    stderr: str
    #: The `repr` of a last expression, unless that is None.
    value: str | None
    #: What the code showed, in order, and a last expression that is more than text.
    displays: list[Display]
    #: A traceback.
    error: str | None
    timed_out: bool
    truncated: bool
    #: Whether the interpreter was restarted, and its variables are gone.
    state_lost: bool
    changes: Changes


@dataclass(frozen=True, kw_only=True)
class Entry:
    #: Relative to the folder that was asked about.
    path: str
    kind: Literal["file", "directory", "link", "other"]
    size: int
    mode: int
    modified_ns: int
    #: Where a link points.
    link: str | None


@dataclass(frozen=True, kw_only=True)
class Match:
    #: Absolute.
    path: str
    #: Counted from 1.
    line: int
    text: str


class Found(list[T]):
    """The results of a search, which stops at 10,000."""

    def __init__(self, items: Iterable[T], truncated: bool) -> None:
        super().__init__(items)
        self.truncated = truncated


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """One file of an upload or a download, which may fail while the others succeed."""

    path: str
    #: What was downloaded.
    content: bytes | None = None
    error: FileError | None = None


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    """One line of `manage egress --json`. A field that its event lacks is None."""

    event: Literal["decision", "close", "dropped"]
    #: Unix milliseconds.
    time: int
    #: How many like events it stands for.
    count: int
    host: str | None
    port: int | None
    verdict: Literal["allowed", "denied", "failed", "asked"] | None
    reason: str | None
    rule: str | None
    method: str | None
    address: str | None
    end: str | None
    sent: int | None
    received: int | None


@dataclass(frozen=True, kw_only=True)
class Check:
    service: str
    check: str
    status: Literal["pass", "skipped", "warn", "fail"]
    saw: str


@dataclass(frozen=True, kw_only=True)
class Verification:
    #: No check failed.
    ok: bool
    checks: list[Check]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        failed = [f"{it.check}: {it.saw}" for it in self.checks if it.status == "fail"]
        return f"<Verification of {len(self.checks)} checks; failed: {failed}>"


_Record = TypeVar("_Record", AuditRecord, Check, Entry, Evaluation, Match, Result)


def record(kind: type[_Record], reply: Mapping[str, Any], **known: Any) -> _Record:
    values: dict[str, Any] = {field.name: reply.get(field.name) for field in fields(kind)}
    return kind(**values | known)


def result_of(reply: Mapping[str, Any], streams: list[bytes]) -> Result:
    stdout, stderr = streams
    return record(Result, reply, stdout_bytes=stdout, stderr_bytes=stderr, changes=_changes(reply))


def evaluation_of(reply: Mapping[str, Any]) -> Evaluation:
    displays = [Display(data=data) for data in reply["displays"]]
    return record(Evaluation, reply, displays=displays, changes=_changes(reply))


def found(kind: type[_Record], reply: Mapping[str, Any]) -> Found[_Record]:
    return Found((record(kind, item) for item in reply["items"]), reply["truncated"])


def verification_of(reply: Mapping[str, Any]) -> Verification:
    return Verification(ok=reply["ok"], checks=[record(Check, it) for it in reply["checks"]])


def _changes(result: Mapping[str, Any]) -> Changes:
    if not (report := result.get("workspace")):
        return Changes()
    known = {field.name: report[field.name] for field in fields(Changes) if field.name in report}
    known["skipped"] = {item["path"]: item["reason"] for item in report["skipped"]}
    return Changes(**known)
