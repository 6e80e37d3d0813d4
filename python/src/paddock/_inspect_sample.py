"""The instance of one Inspect sample, from its start to its removal."""

import asyncio
import re
import secrets
from contextlib import suppress
from typing import Any

from ._errors import SandboxError
from ._inspect_config import DEFAULT, Plan
from ._instances import Instances
from ._sandbox import AsyncSandbox

#: Narrow, so that `inspect sandbox cleanup` takes no instance that a person named.
NAME = re.compile("inspect-[0-9a-f]{16}")
_POLL_SECONDS = 0.5


class SampleInstance:
    """It has a name and so outlasts the program, since only the end of a run says if it is kept."""

    def __init__(self, config: object, label: str) -> None:
        self.name = f"inspect-{secrets.token_hex(8)}"
        self.config, self.label = config, label
        self._connections: list[AsyncSandbox] = []

    async def start(self, plan: Plan) -> dict[str, AsyncSandbox]:
        """Returns the services that run, with the default one first."""
        first = await self._open(
            AsyncSandbox(self.name, start=True, service=plan.default, **plan.settings)
        )
        if plan.default is None and len(first.services) > 1:
            raise SandboxError("name the stack's files under `compose` in sandbox.yaml")
        opened = {plan.default or DEFAULT: first}
        for service in await self._running_services():
            if service != first.service:
                opened[service] = await self._open(AsyncSandbox(self.name, service=service))
        return opened

    async def disconnect(self) -> None:
        while self._connections:
            # One that never opened, or has ended, has said so already.
            with suppress(SandboxError):
                await self._connections.pop().close()

    async def stop(self) -> None:
        await self.disconnect()
        await Instances().stop(self.name)

    async def remove(self) -> None:
        await self.disconnect()
        await Instances().remove(self.name)

    async def _open(self, sandbox: AsyncSandbox) -> AsyncSandbox:
        self._connections.append(sandbox)
        return await sandbox

    async def _running_services(self) -> list[str]:
        """Waits as `compose up --wait` does. A sample with half a stack would get a wrong score."""
        while True:
            services = await Instances().services(self.name)
            for service in services:
                if fault := _fault(service):
                    raise SandboxError(f"the service {service['name']} {fault}")
            running = [service for service in services if service["running"]]
            if all(_health(service) != "starting" for service in running):
                return [service["name"] for service in running]
            await asyncio.sleep(_POLL_SECONDS)


def _fault(service: dict[str, Any]) -> str | None:
    if not service["running"]:
        return None if service["exit_code"] == 0 else f"exited with code {service['exit_code']}"
    if (restarts := service["restarts"]) and restarts["is_looping"]:
        return f"keeps exiting, last with code {restarts['last_exit_code']}"
    if _health(service) == "unhealthy":
        return f"is unhealthy: {(service['health']['last_check'] or {}).get('output', '')!r}"
    return None


def _health(service: dict[str, Any]) -> str | None:
    return service["health"]["state"] if service["health"] else None
