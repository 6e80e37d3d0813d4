"""A command or a piece of code that is under way, and its output as it is written."""

import codecs
import weakref
from collections import deque
from collections.abc import AsyncGenerator
from typing import Literal

from ._bridge import Call, Reply, log
from ._results import Output, Result, result_of
from ._waiting import Handle, Wait, reply_to

_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")


class Feed:
    """`manage` sends output only when it is asked, so a slow reader holds the writer up."""

    def __init__(self, handle: Handle, writer: Call, wait: Wait) -> None:
        self._handle, self._wait = handle, wait
        self._which = {"process": writer.number}
        self._arrived: deque[Output] = deque()
        #: It outlasts a wait that is cancelled, so that nothing is lost.
        self._asked: Call | None = None
        self._has_ended = False
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder(errors="replace") for name in _STREAMS}
        self.leave = handle.teller("leave", self._which)
        self.forget = weakref.finalize(self, handle.teller("forget", self._which))

    async def next(self) -> Output | None:
        while not self._arrived and not self._has_ended:
            asked = self._asked = self._asked or self._handle.begin("output", self._which)
            await self._wait(asked.first, None)
            if self._asked is asked:
                self._asked = None
                self._take(asked.first.result())
        return self._arrived.popleft() if self._arrived else None

    async def call(self, operation: str, data: bytes = b"") -> None:
        await reply_to(self._handle.begin(operation, self._which, data), self._wait)

    def _take(self, reply: Reply) -> None:
        skipped = reply.fields["skipped"]
        if skipped:
            log.warning("warning: %d bytes of a process's output were not read in time", skipped)
        for stream, data in zip(reply.fields["streams"], reply.parts, strict=True):
            text = self._decoders[stream].decode(data)
            self._arrived.append(Output(stream=stream, data=data, text=text, skipped=skipped))
            skipped = 0
        self._has_ended = not reply.parts
        if self._has_ended:
            for stream, decoder in self._decoders.items():
                if text := decoder.decode(b"", final=True):
                    self._arrived.append(Output(stream=stream, data=b"", text=text, skipped=0))


class AsyncInput:
    """The stdin of a process."""

    def __init__(self, feed: Feed) -> None:
        # `manage` forgets the process with its feed.
        self._feed = feed

    async def write(self, content: str | bytes) -> None:
        """Waits while the process is over 1 MiB behind."""
        await self._feed.call("input", as_bytes(content))

    async def close(self) -> None:
        await self._feed.call("end_input")


class AsyncProcess:
    """From `spawn`. It runs until it exits, is killed, or its sandbox is closed."""

    def __init__(self, handle: Handle, call: Call, wait: Wait) -> None:
        self._handle, self._call, self._wait = handle, call, wait
        self._feed = Feed(handle, call, wait)
        self.stdin = AsyncInput(self._feed)

    async def __aenter__(self) -> "AsyncProcess":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.kill()

    @property
    def is_running(self) -> bool:
        return not self._call.last.done()

    async def output(self) -> AsyncGenerator[Output, None]:
        """Goes on from where the last loop over it stopped, until the process has ended."""
        try:
            while chunk := await self._next_output():
                yield chunk
        finally:
            self._feed.leave()

    async def wait(self, timeout: float | None = None) -> Result:
        """After `timeout` seconds it raises `TimeoutError`, and the process goes on."""
        await self._wait(self._call.last, timeout)
        if self.is_running:
            raise TimeoutError(f"the process is still running after {timeout} seconds")
        reply = self._call.last.result()
        result = result_of(reply.fields, reply.parts)
        if self._handle.is_closed:
            return result
        # Its own reply may never be read, so a change that did not arrive waits for a call.
        return (await reply_to(self._handle.begin("arrival", {}), self._wait)).checked(result)

    async def kill(self) -> None:
        """It and its descendants get TERM, and two seconds later KILL. Returns once it has gone."""
        self._handle.teller("kill", {"process": self._call.number})()
        await self._wait(self._call.last, None)

    async def _next_output(self) -> Output | None:
        chunk = await self._feed.next()
        if chunk is None:
            # Output that ends since the sandbox has is not the whole of it.
            await self._wait(self._call.last, None)
            self._call.last.result()
        return chunk


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))
