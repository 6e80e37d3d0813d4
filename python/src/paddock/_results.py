"""What a sandbox answers. Every path and text in here came from the sandbox, and is untrusted."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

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
class Evaluation:
    """The outcome of some code in the Python session."""

    stdout: str
    stderr: str
    #: The `repr` of a last expression, unless that is None.
    value: str | None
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
