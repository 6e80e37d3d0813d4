"""A workspace as the tar file that the Agents SDK keeps as a snapshot."""

import asyncio
import copy
import io
import tarfile
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, cast

from agents.sandbox.session.tar_workspace import literal_tar_flags
from agents.sandbox.util.tar_utils import validate_tarfile

from ._errors import SandboxError
from ._openai_processes import unless_ended
from ._sandbox import AsyncSandbox

_CHUNK = 1 << 20
#: A sparse file could otherwise fill the host's disk from within any disk limit.
_MAX_BYTES = 20 << 30
#: GNU tar's code for a file that changed while it was read.
_EXIT_CHANGED = 1


async def pack(sandbox: AsyncSandbox, root: str, skipped: Collection[Path]) -> io.IOBase:
    excludes = [f"--exclude=./{path.as_posix()}" for path in sorted(skipped)]
    command = ["tar", "-c", "-f", "-", *literal_tar_flags(skipped), *excludes, "."]
    with tempfile.TemporaryFile() as raw:
        async with await sandbox.spawn(command, cwd=root, env={"LC_ALL": "C"}) as tar:
            async for chunk in tar.output():
                if chunk.skipped:
                    raise SandboxError("part of the workspace's archive was lost")
                if chunk.stream == "stdout":
                    raw.write(chunk.data)
                _check_size(raw.tell())
            result = await tar.wait()
        has_changed = result.exit_code == _EXIT_CHANGED and "as we read it" in result.stderr
        if result.exit_code != 0 and not has_changed:
            raise SandboxError(result.stderr.strip())
        raw.seek(0)
        return await asyncio.to_thread(_portable, raw)


def check(archive: IO[bytes]) -> None:
    """A link may lead anywhere, as those of a virtual environment do, since it stays inside."""
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as members:
        validate_tarfile(members)
    archive.seek(0)


async def unpack(sandbox: AsyncSandbox, root: str, archive: IO[bytes]) -> None:
    async with await sandbox.spawn(["tar", "-x", "-p", "-f", "-"], cwd=root) as tar:
        while tar.is_running and (chunk := archive.read(_CHUNK)):
            await unless_ended(tar, tar.stdin.write(chunk))
        await unless_ended(tar, tar.stdin.close())
        result = await tar.wait()
    if result.exit_code != 0:
        raise SandboxError(result.stderr.strip())


def _portable(raw: IO[bytes]) -> io.IOBase:
    """The SDK restores no hard link and no pipe, so the one is copied and the other left out."""
    portable = tempfile.TemporaryFile()  # noqa: SIM115
    with (
        tarfile.open(fileobj=raw, mode="r:") as source,
        tarfile.open(fileobj=portable, mode="w") as target,
    ):
        earlier: dict[str, tarfile.TarInfo] = {}
        for member in source:
            original = earlier[member.name] = earlier[member.linkname] if member.islnk() else member
            if original.isdev():
                continue
            _check_size(portable.tell() + original.size)
            entry = copy.copy(original)
            entry.name, entry.pax_headers = member.name, {}
            target.addfile(entry, source.extractfile(original) if original.isreg() else None)
    # What could not be restored must not replace the last snapshot.
    check(portable)
    return cast(io.IOBase, portable)


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise SandboxError(f"the workspace is larger than {_MAX_BYTES >> 30} GiB")
