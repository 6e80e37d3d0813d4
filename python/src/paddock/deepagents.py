"""A sandbox backend for LangChain's deepagents. It needs the `deepagents` extra.

>>> with Sandbox() as sandbox:
...     agent = create_deep_agent(model=model, backend=PaddockBackend(sandbox))
"""

import uuid
from dataclasses import replace
from typing import cast

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from ._blocking import Sandbox
from ._errors import (
    FileError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    WorkspaceError,
)
from ._results import Result

__all__ = ["PaddockBackend"]

#: As `manage run` exits.
_EXIT_NOT_ARRIVED = 125
_INVALID_PATH = "invalid_path"
_ERROR_NAMES: dict[type[FileError], str] = {
    NotFoundError: "file_not_found",
    IsDirectoryError: "is_directory",
    NotDirectoryError: _INVALID_PATH,
    PermissionDeniedError: "permission_denied",
}


class PaddockBackend(BaseSandbox):
    """The image needs bash, grep and python3, on which deepagents builds its file tools.

    `timeout` is the seconds allowed to a command that names no limit of its own. The sandbox stays
    the caller's to close.
    """

    def __init__(self, sandbox: Sandbox, *, timeout: int = 120) -> None:
        self._sandbox = sandbox
        self._timeout = timeout
        self._id = f"paddock-{uuid.uuid4().hex[:12]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """A `timeout` of 0 means none, as deepagents tells its models."""
        seconds = self._timeout if timeout is None else timeout
        notes = []
        try:
            # One pipe keeps the two streams in the order in which they were written.
            result = self._sandbox.execute(f"exec 2>&1; {command}", timeout=seconds or None)
        except WorkspaceError as error:
            # The model can act on a conflict, while an exception would end its run.
            result = cast(Result, error.result)
            result = replace(result, exit_code=result.exit_code or _EXIT_NOT_ARRIVED)
            notes.append(str(error))
        if result.timed_out:
            notes.append(f"the command timed out after {seconds} seconds")
        if result.out_of_memory:
            notes.append("a process ran out of memory and was killed")
        output = result.stdout + result.stderr + "".join(f"\n[{note}]" for note in notes)
        return ExecuteResponse(output, exit_code=result.exit_code, truncated=result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        def upload(path: str, content: bytes) -> FileUploadResponse:
            if not _is_valid(path):
                return FileUploadResponse(path, error=_INVALID_PATH)
            (done,) = self._sandbox.upload_files([(path, content)])
            return FileUploadResponse(path, error=_name(done.error))

        return [upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def download(path: str) -> FileDownloadResponse:
            if not _is_valid(path):
                return FileDownloadResponse(path, error=_INVALID_PATH)
            (done,) = self._sandbox.download_files([path])
            return FileDownloadResponse(path, content=done.content, error=_name(done.error))

        return [download(path) for path in paths]


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _name(error: FileError | None) -> str | None:
    return None if error is None else _ERROR_NAMES.get(type(error), str(error))
