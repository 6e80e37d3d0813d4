"""The commands of the Agents SDK's shell tool, which go on between the model's calls."""

import asyncio
import shlex
from collections import deque
from collections.abc import Awaitable, Mapping
from contextlib import suppress

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    allocate_pty_process_id,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
    truncate_text_by_tokens,
)

from ._errors import SandboxError
from ._process import AsyncProcess
from ._sandbox import AsyncSandbox

#: Of what a command writes during one call, the last this many characters are kept.
_KEPT = 1 << 20


class Processes:
    def __init__(self) -> None:
        self._by_id: dict[int, AsyncProcess] = {}
        self._terminals: set[int] = set()

    async def start(
        self,
        sandbox: AsyncSandbox,
        command: list[str],
        *,
        tty: bool,
        timeout: float | None,
        cwd: str,
        env: Mapping[str, str],
    ) -> int:
        if tty:
            command = ["script", "-qefc", f"exec {shlex.join(command)}", "/dev/null"]
        process = await sandbox.spawn(command, timeout=timeout, cwd=cwd, env=env)
        number = allocate_pty_process_id(set(self._by_id))
        self._by_id[number] = process
        if tty:
            self._terminals.add(number)
        else:
            await unless_ended(process, process.stdin.close())
        return number

    async def first_update(
        self, number: int, seconds: float | None, max_tokens: int | None
    ) -> PtyExecUpdate:
        wait = clamp_pty_yield_time_ms(10_000 if seconds is None else int(seconds * 1000))
        return await self._update(number, wait / 1000, max_tokens)

    async def type(
        self, number: int, text: str, seconds: float | None, max_tokens: int | None
    ) -> PtyExecUpdate:
        if number not in self._by_id:
            raise PtySessionNotFoundError(session_id=number)
        if text and number not in self._terminals:
            # The tool knows this error by its words.
            raise RuntimeError("stdin is not available for this process")
        if text:
            process = self._by_id[number]
            await unless_ended(process, process.stdin.write(text))
        wait = resolve_pty_write_yield_time_ms(
            yield_time_ms=int((seconds or 0) * 1000), input_empty=not text
        )
        return await self._update(number, wait / 1000, max_tokens)

    async def kill_all(self) -> None:
        processes, self._by_id, self._terminals = self._by_id, {}, set()
        await asyncio.gather(*(process.kill() for process in processes.values()))

    async def _update(self, number: int, seconds: float, max_tokens: int | None) -> PtyExecUpdate:
        process, tail, exit_code = self._by_id[number], _Tail(), None
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(tail.follow(process), seconds)
            exit_code = (await process.wait()).exit_code
            self._by_id.pop(number, None)
            self._terminals.discard(number)
        text, tokens = truncate_text_by_tokens(tail.text(), max_tokens)
        return PtyExecUpdate(
            number if exit_code is None else None, text.encode(), exit_code, tokens
        )


class _Tail:
    """The end of some output, which says where any is missing."""

    def __init__(self) -> None:
        self._pieces: deque[str] = deque()
        self._length = self._dropped = 0

    async def follow(self, process: AsyncProcess) -> None:
        async for chunk in process.output():
            gap = f"\n[{chunk.skipped} bytes of output are left out]\n" if chunk.skipped else ""
            self._pieces.append(gap + chunk.text)
            self._length += len(self._pieces[-1])
            while self._length - self._dropped - len(self._pieces[0]) >= _KEPT:
                self._dropped += len(self._pieces.popleft())

    def text(self) -> str:
        gap = f"[{self._dropped} characters of output are left out]\n" if self._dropped else ""
        return gap + "".join(self._pieces)


async def unless_ended(process: AsyncProcess, call: Awaitable[None]) -> None:
    """A command is free to end without reading."""
    try:
        await call
    except SandboxError:
        if process.is_running:
            raise
