"""The sandbox provider `paddock` for Inspect, which finds it by its entry point.

>>> Task(dataset=samples, solver=agent, sandbox=("paddock", "compose.yaml"))

It needs the `inspect` extra.
"""

import errno
import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from pathlib import PurePosixPath
from typing import Literal, overload

import anyio
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    concurrency,
    sandboxenv,
)
from inspect_ai.util._sandbox.environment import sandbox_prebuilt
from inspect_ai.util._subprocess import default_max_subprocesses, max_subprocesses_context_var

from . import _program
from ._errors import (
    FileError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SandboxError,
)
from ._inspect_config import CONFIG_FILES, plan_of
from ._inspect_sample import NAME, SampleInstance
from ._instances import Instances
from ._results import Result
from ._sandbox import AsyncSandbox
from ._user import OnlyUser

__all__ = ["PaddockSandboxEnvironment"]

#: As `manage exec` exits.
_EXIT_NOT_STARTED = 125
_EXIT_CANNOT_RUN = 126
_ERRNO: dict[type[FileError], int] = {
    NotFoundError: errno.ENOENT,
    IsDirectoryError: errno.EISDIR,
    NotDirectoryError: errno.ENOTDIR,
    PermissionDeniedError: errno.EACCES,
}

#: Those that are neither removed nor reported as kept.
_instances: set[SampleInstance] = set()


@sandboxenv(name="paddock")
class PaddockSandboxEnvironment(SandboxEnvironment):
    """One service of a sample's instance."""

    def __init__(
        self, instance: SampleInstance, sandbox: AsyncSandbox, user: OnlyUser, folder: str
    ) -> None:
        super().__init__()
        self._instance, self._user, self._folder = instance, user, folder
        #: For what Inspect has no call for, such as `audit` and `url`.
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return CONFIG_FILES

    @classmethod
    def default_concurrency(cls) -> int:
        """Two for each processor, as with Docker."""
        return 2 * default_max_subprocesses()

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        if sandbox_prebuilt():
            raise PrerequisiteError(
                "Paddock cannot keep `sandbox_prebuilt`: it builds whatever has a `build`"
            )
        # What would fail every sample fails the task.
        with plan_of(config, {}):
            await Instances().names()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        instance = SampleInstance(config, f"{task_name}, sample {metadata.get('__sample_id__')}")
        _instances.add(instance)
        try:
            with plan_of(config, metadata) as plan:
                services = await instance.start(plan)
            return {
                name: cls(instance, it, await OnlyUser.of(it), await _working_folder(it))
                for name, it in services.items()
            }
        except BaseException:
            with anyio.CancelScope(shield=True):
                await instance.stop()
            raise

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        instance = next(iter(environments.values())).as_type(cls)._instance
        # After a failed setup this is called even under `--no-sandbox-cleanup`.
        await (instance.stop() if interrupted else _remove(instance))

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        left = [instance for instance in _instances if instance.config == config]
        if cleanup:
            async with anyio.create_task_group() as removals:
                for instance in left:
                    removals.start_soon(_remove, instance)
            return
        _instances.difference_update(left)
        existing = await Instances().names()
        for instance in left:
            await instance.disconnect()
            if instance.name in existing:
                print(f"Kept {instance.name} ({instance.label})")
        if left:
            print("Remove them with: inspect sandbox cleanup paddock [NAME]")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        names = [name for name in await Instances().names() if NAME.fullmatch(name)]
        if id is not None and id not in names:
            raise PrerequisiteError(f"{id} is not the sandbox of a sample; `manage ls` lists all")
        for name in names if id is None else [id]:
            await Instances().remove(name)
            print(f"Removed {name}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Nothing is tried again, since only the command itself can time out."""
        self._check(user, *cmd, cwd or "")
        try:
            async with _turn(concurrency):
                result = await self.sandbox.execute(
                    cmd,
                    stdin=input or b"",
                    cwd=self._path(cwd or "."),
                    env=env,
                    timeout=timeout,
                    output_limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                )
        except FileError as error:
            # Such as a missing `cwd`, which leaves the sandbox usable.
            return ExecResult(False, _EXIT_NOT_STARTED, "", f"{error}\n")
        except SandboxError as error:
            raise SandboxUnavailableError(str(error)) from error
        return _exec_result(result, cmd[0], timeout)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        self._check(user, file)
        with _as_inspect_expects(file):
            await self.sandbox.write(self._path(file), contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        self._check(user, file)
        path, limit = self._path(file), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        too_large = OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        with _as_inspect_expects(file):
            try:
                content = await self.sandbox.read(path)
            except FileError as error:
                if type(error) is FileError and (await self.sandbox.ls(path))[0].size > limit:
                    raise too_large from error
                raise
        if len(content) > limit:
            raise too_large
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        self._check(user)
        target = [self.sandbox.name, "--service", self.sandbox.service, "--cwd", self._folder]
        command = [_program.find(None), "exec", *target, "-it", "--", "bash", "-l"]
        return SandboxConnection(type="paddock", command=shlex.join(command))

    def _path(self, path: str) -> str:
        return str(PurePosixPath(self._folder, path))

    def _check(self, user: str | None, *words: str) -> None:
        if refusal := self._user.refusal(user):
            raise SandboxUserUnsupportedError(refusal)
        if any("\0" in word for word in words):
            # Inspect tells the model of an error with these words, and goes on.
            raise ValueError("embedded null byte")


async def _working_folder(sandbox: AsyncSandbox) -> str:
    """A sample's files go there, so its home stands in for a `/` that is read-only."""
    script = 'if [ "$PWD" = / ] && [ ! -w / ]; then cd; fi; pwd'
    return (await sandbox.execute(["sh", "-c", script])).stdout.removesuffix("\n") or "."


async def _remove(instance: SampleInstance) -> None:
    await instance.remove()
    _instances.discard(instance)


def _turn(is_limited: bool) -> AbstractAsyncContextManager[object]:
    """Commands run on this machine, so they count towards `max_subprocesses`."""
    if not is_limited:
        return nullcontext()
    return concurrency("subprocesses", max_subprocesses_context_var.get(), resizable=True)


def _exec_result(result: Result, program: str, timeout: int | None) -> ExecResult[str]:
    if result.timed_out:
        message = f"Command timed out after {timeout} seconds"
        raise SandboxTimeoutError(message, result.stdout + result.stderr or None, reason="command")
    if result.truncated:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
        raise OutputLimitExceededError(limit, result.stdout + result.stderr)
    refused = f"{program}: {os.strerror(errno.EACCES)} (os error {errno.EACCES})\n"
    if result.exit_code == _EXIT_CANNOT_RUN and result.stderr == refused:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)
    return ExecResult(result.exit_code == 0, result.exit_code, result.stdout, result.stderr)


@contextmanager
def _as_inspect_expects(file: str) -> Iterator[None]:
    """It builds what it tells the model from the fields of an `OSError`."""
    try:
        yield
    except FileError as error:
        raise OSError(_ERRNO.get(type(error), errno.EIO), str(error), file) from error
    except SandboxError as error:
        raise SandboxUnavailableError(str(error)) from error
