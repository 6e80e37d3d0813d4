"""The one thing in which the blocking classes and the async ones differ: how they wait.

Every method is written once, as a coroutine. With `block` it never suspends, so `finish` can run it
on the caller's thread, with no event loop.
"""

import asyncio
import concurrent.futures
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar, cast

from ._bridge import Call, Reply
from ._errors import SandboxError

T = TypeVar("T")

#: Returns when the future is done or the seconds have passed, and never cancels it.
Wait = Callable[[Future[Reply], float | None], Awaitable[None]]


async def block(future: Future[Reply], timeout: float | None) -> None:
    with suppress(concurrent.futures.TimeoutError):
        future.exception(timeout)


async def suspend(future: Future[Reply], timeout: float | None) -> None:
    if future.done():
        return
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(_: object) -> None:
        # The loop may have been closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(woken.set_result, None)

    future.add_done_callback(wake)
    await asyncio.wait([woken], timeout=timeout)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    coroutine.close()
    raise TypeError("a callback that waits needs an AsyncSandbox")


async def reply_to(call: Call, wait: Wait) -> Reply:
    """The first one. An interrupt or a cancelled task cancels the call."""
    try:
        await wait(call.first, None)
    except BaseException:
        call.abandon()
        raise
    return call.first.result()


class Handle:
    """A sandbox or a pool that the child holds open, until it is closed or collected."""

    def __init__(self, opened: Call, kind: str) -> None:
        self._opened, self._kind = opened, kind
        self.is_closed = False
        weakref.finalize(self, opened.cancel)

    async def ready(self, wait: Wait) -> Reply:
        return await reply_to(self._opened, wait)

    def begin(self, operation: str, arguments: Mapping[str, Any], data: bytes = b"") -> Call:
        if self.is_closed:
            raise SandboxError(f"the {self._kind} is closed")
        return self._opened.bridge.begin(operation, arguments, data, self._opened.number)

    def teller(self, operation: str, arguments: Mapping[str, Any]) -> Callable[[], None]:
        """Sends a request with no answer, and does not keep the handle alive."""
        bridge, number = self._opened.bridge, self._opened.number
        return lambda: bridge.tell(operation, arguments, number)

    async def close(self, wait: Wait) -> None:
        was_closed, self.is_closed = self.is_closed, True
        # What a forked process has inherited is not its own to end.
        if self._opened.bridge.is_inherited:
            return
        self._opened.cancel()
        await wait(self._opened.last, None)
        if not was_closed and not self._opened.first.exception():
            self._opened.last.result().checked(None)
