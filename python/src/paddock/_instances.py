"""Instances by name, for a framework that must tidy up those to which it is not connected."""

import asyncio
import json
import subprocess
from dataclasses import dataclass
from typing import Any

from . import _program
from ._errors import SandboxError
from ._settings import AnyPath


@dataclass(frozen=True)
class Instances:
    manage: AnyPath | None = None

    async def names(self) -> list[str]:
        return [instance["name"] for instance in json.loads(await self._run("ls", "--json"))]

    async def services(self, name: str) -> list[dict[str, Any]]:
        """As `manage status --json` has them."""
        return list(json.loads(await self._run("status", "--json", "--", name))["services"])

    async def has_workspace(self, name: str) -> bool:
        return json.loads(await self._run("config", "--json", "--", name))["workspace"] is not None

    async def stop(self, name: str) -> None:
        await self._run_unless_gone(name, "stop")

    async def remove(self, name: str) -> None:
        await self._run_unless_gone(name, "rm", "--yes")

    async def _run_unless_gone(self, name: str, *command: str) -> None:
        try:
            await self._run(*command, "--", name)
        except SandboxError:
            if name in await self.names():
                raise

    async def _run(self, *arguments: str) -> str:
        program = _program.find(self.manage)
        try:
            # On a thread and in a session of its own, so that no interrupt cuts it short.
            done = await asyncio.to_thread(
                subprocess.run,
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"cannot run {program}: {error.strerror}") from error
        if done.returncode != 0:
            raise SandboxError(
                done.stderr.decode(errors="replace").rpartition("error: ")[2].strip()
            )
        return done.stdout.decode()
