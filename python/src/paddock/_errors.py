"""What can go wrong. A command that fails or times out is a result, not an error."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import Evaluation, Result


class SandboxError(Exception):
    """The sandbox could not start, has ended, or could not do what was asked."""


class EndedError(SandboxError):
    """The sandbox was stopped, has reached its deadline or is lost. No call will work in it."""


class FileError(SandboxError):
    """A file operation failed, and the sandbox is still usable."""


class NotFoundError(FileError, FileNotFoundError):
    pass


class IsDirectoryError(FileError, IsADirectoryError):
    pass


class NotDirectoryError(FileError, NotADirectoryError):
    pass


class PermissionDeniedError(FileError, PermissionError):
    pass


class EditError(FileError):
    """The text to replace occurs nowhere, or more than once."""


class WorkspaceError(FileError):
    """A change did not reach the host's folder, as in a conflict. The message says where it is."""

    #: What `execute` or `repl` would have returned.
    result: "Result | Evaluation | None" = None


_BY_KIND: dict[str, type[SandboxError]] = {
    "ended": EndedError,
    "not_found": NotFoundError,
    "is_directory": IsDirectoryError,
    "not_directory": NotDirectoryError,
    "permission_denied": PermissionDeniedError,
    "no_match": EditError,
    "several_matches": EditError,
    "workspace": WorkspaceError,
}


def from_reply(kind: str | None, message: str) -> SandboxError:
    return SandboxError(message) if kind is None else _BY_KIND.get(kind, FileError)(message)
