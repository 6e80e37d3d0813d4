"""A sandbox backend for LangChain's deepagents. It needs the `deepagents` extra.

>>> with Sandbox() as sandbox:
...     agent = create_deep_agent(model=model, backend=PaddockBackend(sandbox))
"""

import shlex
import uuid
from dataclasses import replace
from typing import cast

from deepagents.backends.protocol import (
    DeleteResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from ._blocking import Sandbox, both_views
from ._errors import (
    FileError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SandboxError,
    WorkspaceError,
)
from ._results import Result
from ._sandbox import AsyncSandbox
from ._waiting import finish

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

    `timeout` is the seconds allowed to a command that names no limit of its own. The sandbox must
    be open, and stays the caller's to close. Cancelling an async call ends its command.
    """

    def __init__(self, sandbox: Sandbox | AsyncSandbox, *, timeout: int = 120) -> None:
        if not hasattr(sandbox, "name"):
            raise SandboxError("the sandbox is not open yet; use `async with`, or await it")
        blocking, self._suspending = both_views(sandbox)
        self._blocking = blocking._twin
        self._timeout = timeout
        self._id = f"paddock-{uuid.uuid4().hex[:12]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """A `timeout` of 0 means none, as deepagents tells its models."""
        return finish(self._execute(self._blocking, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(self._suspending, command, timeout)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [finish(_upload(self._blocking, path, content)) for path, content in files]

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await _upload(self._suspending, path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [finish(_download(self._blocking, path)) for path in paths]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await _download(self._suspending, path) for path in paths]

    async def adelete(self, file_path: str) -> DeleteResult:
        """The inherited one runs on a thread, which cannot be cancelled."""
        path = shlex.quote(file_path)
        missing = "{ echo 'not found'; exit 1; }"
        done = await self.aexecute(
            f"test -e {path} || test -L {path} || {missing}; rm -rf -- {path}"
        )
        if done.exit_code != 0:
            return DeleteResult(error=f"Error deleting '{file_path}': {done.output.strip()}")
        return DeleteResult(path=file_path)

    async def _execute(
        self, sandbox: AsyncSandbox, command: str, timeout: int | None
    ) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        notes = []
        try:
            # One pipe keeps the two streams in the order in which they were written.
            result = await sandbox.execute(f"exec 2>&1; {command}", timeout=seconds or None)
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


async def _upload(sandbox: AsyncSandbox, path: str, content: bytes) -> FileUploadResponse:
    if not _is_valid(path):
        return FileUploadResponse(path, error=_INVALID_PATH)
    (done,) = await sandbox.upload_files([(path, content)])
    return FileUploadResponse(path, error=_name(done.error))


async def _download(sandbox: AsyncSandbox, path: str) -> FileDownloadResponse:
    if not _is_valid(path):
        return FileDownloadResponse(path, error=_INVALID_PATH)
    (done,) = await sandbox.download_files([path])
    return FileDownloadResponse(path, content=done.content, error=_name(done.error))


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _name(error: FileError | None) -> str | None:
    return None if error is None else _ERROR_NAMES.get(type(error), str(error))
