"""A session of the Agents SDK, on one instance."""

import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Literal, cast
from urllib.parse import urlsplit

from agents.sandbox.entries import Mount
from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    ExposedPortUnavailableError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
    WorkspaceStartError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.session.snapshot_lifecycle import workspace_archive_on_resume
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from agents.sandbox.util.tar_utils import UnsafeTarMemberError

from . import _openai_archive
from ._errors import NotFoundError, SandboxError
from ._instances import Instances
from ._openai_processes import Processes
from ._sandbox import AsyncSandbox
from ._user import OnlyUser

#: The SDK has no way to say that output was cut, so more than this is an error.
_MAX_OUTPUT = 64 << 20
_ARCHIVE_ERRORS = (SandboxError, tarfile.TarError, UnsafeTarMemberError, KeyError)

NO_WORKSPACE = (
    "the changes to a `workspace` would go with the session; "
    "put a LocalDir in the manifest, and take a snapshot"
)

AnyUser = str | User | None


class PaddockSandboxSessionState(SandboxSessionState):
    """It holds no setting and no key, so a stored one can grant nothing."""

    type: Literal["paddock"] = "paddock"
    #: As `manage ls` shows it.
    instance: str


class PaddockSandboxSession(BaseSandboxSession):
    """`start` creates or resumes its instance, and `shutdown` stops it and keeps its files."""

    state: PaddockSandboxSessionState

    def __init__(
        self,
        state: PaddockSandboxSessionState,
        sandbox_for: Callable[[PaddockSandboxSessionState], AsyncSandbox],
        instances: Instances,
    ) -> None:
        check_manifest(state.manifest)
        self.state = state
        self._sandbox_for, self._instances = sandbox_for, instances
        self._opened: AsyncSandbox | None = None
        self._has_ended = False
        self._user = OnlyUser(())
        self._env: dict[str, str] = {}
        self._processes = Processes()

    async def running(self) -> bool:
        try:
            await self._sandbox.ls("/dev/null")
        except SandboxError:
            return False
        return True

    async def read(self, path: Path, *, user: AnyUser = None) -> io.IOBase:
        self._check_user(user)
        checked = await self._validate_path_access(path)
        try:
            return io.BytesIO(await self._sandbox.read(checked))
        except NotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except SandboxError as error:
            raise WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: AnyUser = None) -> None:
        self._check_user(user)
        checked = await self._validate_path_access(path, for_write=True)
        content = io.BytesIO()
        _copy(data, content, path)
        try:
            await self._sandbox.write(checked, content.getvalue())
        except SandboxError as error:
            message = f"cannot write {path}: {error}"
            raise WorkspaceArchiveWriteError(path=path, message=message, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        skipped = self._persist_workspace_skip_relpaths()
        try:
            return await _openai_archive.pack(self._sandbox, self._root, skipped)
        except _ARCHIVE_ERRORS as error:
            raise WorkspaceArchiveReadError(path=Path(self._root), cause=error) from error

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._hydrate(data, replaces=False)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: AnyUser = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        with _as_transport_error(*argv):
            number = await self._processes.start(
                self._sandbox, argv, tty=tty, timeout=timeout, cwd=self._root, env=self._env
            )
            return await self._processes.first_update(number, yield_time_s, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        with _as_transport_error("write_stdin"):
            return await self._processes.type(session_id, chars, yield_time_s, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._processes.kill_all()

    async def _ensure_backend_started(self) -> None:
        if self._opened is not None:
            # A new turn must not undo a `manage stop`, or the deadline.
            self._has_ended = not await self.running()
            if self._has_ended:
                raise SandboxError(f"the sandbox {self.state.instance} has ended")
            self._set_start_state_preserved(True)
            return
        self._has_ended = False
        check_manifest(self.state.manifest)
        self._env = await self.state.manifest.environment.resolve()
        self._set_start_state_preserved(self.state.instance in await self._instances.names())
        self._opened = self._sandbox_for(self.state)
        self._user = await OnlyUser.of(await self._opened)
        await self._validate_manifest_application()
        # A settings file can name one.
        if await self._instances.has_workspace(self.state.instance):
            raise ValueError(NO_WORKSPACE)

    async def _probe_workspace_root_for_preserved_resume(self) -> bool:
        """The root is a volume, so that it exists does not show that the manifest was applied."""
        return self._can_reuse_preserved_workspace_on_resume()

    async def _prepare_backend_workspace(self) -> None:
        if not self._workspace_state_preserved_on_start():
            self.state.workspace_root_ready = False

    async def _after_start_failed(self) -> None:
        # `async with` does not leave a block that it failed to enter.
        if not self._has_ended:
            await self._shutdown_backend()

    def _wrap_start_error(self, error: Exception) -> Exception:
        if not isinstance(error, SandboxError):
            return error
        return WorkspaceStartError(path=Path(self._root), message=str(error), cause=error)

    async def _shutdown_backend(self) -> None:
        sandbox, self._opened = self._opened, None
        if sandbox is not None:
            # One that never opened, or has ended, has said so already.
            with suppress(SandboxError):
                await sandbox.close()
            await self._instances.stop(self.state.instance)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        with _as_transport_error(*command):
            result = await self._sandbox.execute(
                list(map(str, command)),
                timeout=timeout,
                cwd=self._root,
                env=self._env,
                output_limit=_MAX_OUTPUT,
            )
            if result.timed_out:
                raise ExecTimeoutError(command=command, timeout_s=timeout)
            if result.truncated:
                raise SandboxError(f"the command wrote more than {_MAX_OUTPUT >> 20} MiB")
        return ExecResult(
            stdout=result.stdout_bytes, stderr=result.stderr_bytes, exit_code=result.exit_code
        )

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: AnyUser
    ) -> list[str]:
        self._check_user(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            url = urlsplit(await self._sandbox.url(port))
        except SandboxError as error:
            raise ExposedPortUnavailableError(
                port=port,
                exposed_ports=self.state.exposed_ports,
                reason="backend_unavailable",
                cause=error,
            ) from error
        return ExposedPortEndpoint(host=str(url.hostname), port=url.port or 80)

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def _validate_manifest_application(
        self,
        *,
        only_ephemeral: bool = False,
        manifest: Manifest | None = None,
        session_running: bool | None = None,
    ) -> None:
        await super()._validate_manifest_application(manifest=manifest)
        manifest = manifest or self.state.manifest
        check_manifest(manifest)
        # Until then its user is not known, and `start` asks again.
        if self._opened is not None:
            for user in manifest.users:
                self._check_user(user)

    async def _manifest_for_application(self) -> Manifest:
        """The one user that it may name exists already."""
        return self.state.manifest.model_copy(update={"users": []})

    def should_provision_manifest_accounts_on_resume(self) -> bool:
        return False

    async def _restore_snapshot_into_workspace_on_resume(self) -> None:
        async with workspace_archive_on_resume(self, clear_workspace=False) as archive:
            await self._hydrate(archive, replaces=True)

    async def _hydrate(self, data: io.IOBase, *, replaces: bool) -> None:
        root = Path(self._root)
        with tempfile.TemporaryFile() as archive:
            _copy(data, archive, root)
            try:
                # First, so that a broken snapshot costs no file.
                _openai_archive.check(archive)
                if replaces:
                    await self._clear_workspace_root_on_resume()
                await _openai_archive.unpack(self._sandbox, self._root, archive)
            except _ARCHIVE_ERRORS as error:
                message = f"cannot restore the workspace: {error}"
                raise WorkspaceArchiveWriteError(path=root, message=message, cause=error) from error

    def _check_user(self, user: AnyUser) -> None:
        if refusal := self._user.refusal(user.name if isinstance(user, User) else user):
            raise ValueError(refusal)

    @property
    def _root(self) -> str:
        return self.state.manifest.root

    @property
    def _sandbox(self) -> AsyncSandbox:
        if self._opened is None:
            raise SandboxError("the session is not running; use `async with`, or await `start()`")
        return self._opened


def check_manifest(manifest: Manifest) -> None:
    """Names all that it asks for and Paddock cannot keep."""
    refused = [f"the group {group.name!r}" for group in manifest.groups]
    root = PurePosixPath(manifest.root)
    if not root.is_absolute() or root == root.parent or ".." in root.parts:
        refused.append(f"the root {manifest.root!r}, which must be a folder below /")
    for path, entry in manifest.iter_entries():
        if isinstance(entry, Mount):
            refused.append(f"the mount at {path}")
        if entry.group is not None:
            refused.append(f"the group of {path}")
    for grant in manifest.extra_path_grants:
        if grant.host_path is not None:
            refused.append(f"the host_path of {grant.path}")
    if refused:
        raise ValueError(f"Paddock cannot keep this of the manifest: {'; '.join(refused)}")


def _copy(data: io.IOBase, target: IO[bytes], path: Path) -> None:
    """The SDK's callers may give a stream of text."""
    shutil.copyfileobj(cast(IO[bytes], coerce_write_payload(path=path, data=data).stream), target)


@contextmanager
def _as_transport_error(*command: str | Path) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise ExecTransportError(command=command, message=str(error), cause=error) from error
