"""Each user's conversation and sandbox, by a session that cannot be guessed."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from paddock import AsyncPool, AsyncSandbox, SandboxError


@dataclass
class User:
    session: str = field(default_factory=secrets.token_urlsafe)
    sandbox: AsyncSandbox | None = None
    history: list[dict[str, str]] = field(default_factory=list)
    #: Held while a message is answered.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_seen: float = field(default_factory=time.monotonic)

    async def live_sandbox(self, pool: AsyncPool) -> AsyncSandbox:
        """Replaces one that has ended, as at its `ttl`. Asking first means no code runs twice."""
        if self.sandbox:
            with suppress(SandboxError):
                await self.sandbox.execute(["true"])
                return self.sandbox
            await self.close()
        self.sandbox = await pool.take()
        return self.sandbox

    async def close(self) -> None:
        sandbox, self.sandbox, self.history = self.sandbox, None, []
        if sandbox:
            with suppress(SandboxError):
                await sandbox.close()


class Users:
    def __init__(self, most: int) -> None:
        self._most = most
        self._by_session: dict[str, User] = {}

    def admit(self, session: str) -> User | None:
        """An unknown session gets a new one, so no client chooses its own. None if all is full."""
        user = self._by_session.get(session)
        if user is None:
            if len(self._by_session) >= self._most:
                return None
            user = User()
            self._by_session[user.session] = user
        user.last_seen = time.monotonic()
        return user

    async def close_idle(self, seconds: float) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(1)
            for user in list(self._by_session.values()):
                if not user.turn.locked() and time.monotonic() - user.last_seen > seconds:
                    await self._by_session.pop(user.session).close()

    async def close(self) -> None:
        await asyncio.gather(*(user.close() for user in self._by_session.values()))
