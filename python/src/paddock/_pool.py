"""`AsyncPool`, which is also the implementation of `Pool`."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import _bridge, _program
from ._errors import SandboxError
from ._sandbox import AsyncSandbox
from ._settings import AnyPath, Grants, Settings, describe, describe_grants
from ._waiting import Handle, Wait, suspend

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncPool:
    """Keeps `size` containers started, from `async with` or `await` until `close`.

    Each has a proxy, and runs nothing and reaches nothing until it is taken.
    """

    def __init__(
        self, size: int = 4, *, manage: AnyPath | None = None, **settings: Unpack[Settings]
    ) -> None:
        self._request = {"size": size, "settings": describe(settings)}
        self._program = _program.find(manage)
        self._wait: Wait = suspend
        self._handle: Handle | None = None

    def __await__(self) -> Generator[Any, None, AsyncPool]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncPool:
        if self._handle is None:
            self._handle = Handle(
                _bridge.shared(self._program).begin("pool", self._request), "pool"
            )
        await self._handle.ready(self._wait)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def take(self, **grants: Unpack[Grants]) -> AsyncSandbox:
        """A sandbox that nobody has used, which is the caller's to close. Its `ttl` begins now.

        `allow` and `ttl` replace the pool's, and `secrets` and `env` those of the same names.
        """
        if self._handle is None:
            raise SandboxError("the pool is not open yet; use `async with`, or await it")
        call = self._handle.begin("take", describe_grants(grants))
        return await AsyncSandbox._opened_by(call, self._wait)

    async def close(self) -> None:
        """Removes the sandboxes that were not taken."""
        if self._handle:
            await self._handle.close(self._wait)
