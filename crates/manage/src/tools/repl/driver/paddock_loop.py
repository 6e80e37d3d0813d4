"""The event loop of top-level `await`. It lasts from cell to cell, and runs while one awaits."""

from __future__ import annotations

import functools
import warnings
from types import CodeType
from typing import Any

CO_COROUTINE = 0x80


def awaits(code: CodeType) -> bool:
    return bool(code.co_flags & CO_COROUTINE)


class Loop:
    def __init__(self) -> None:
        self.loop: Any = None
        self.cell: Any = None
        self.interrupted = False

    def evaluate(self, code: CodeType, variables: dict[str, Any]) -> object:
        import asyncio
        import contextvars

        async def cell() -> tuple[object, BaseException | None, contextvars.Context]:
            value = failure = None
            try:
                value = eval(code, variables)
                if awaits(code):
                    value = await value
            except BaseException as error:
                # Raised outside, where the loop adds no frames to it.
                failure = error
            return value, failure, contextvars.copy_context()

        loop = self.get()
        self.interrupted = False
        task = self.cell = loop.create_task(cell())
        try:
            value, failure, context = loop.run_until_complete(task)
        finally:
            self.cell = None
            task.cancel()
        # A task has a copy of these, which hold such settings as decimal's precision.
        for variable, setting in context.items():
            variable.set(setting)
        if self.interrupted and isinstance(failure, asyncio.CancelledError):
            raise KeyboardInterrupt().with_traceback(failure.__traceback__)
        if failure is not None:
            raise failure
        return value

    def cancel_cell(self) -> bool:
        """Tried once for a cell that waits, as an exception would hit the loop or another task."""
        if self.cell is None or self.interrupted:
            return False
        import asyncio

        if asyncio.current_task(self.loop) is self.cell:
            return False
        self.interrupted = True
        self.loop.call_soon_threadsafe(self.cell.cancel)
        return True

    def adapt_asyncio(self, asyncio: Any) -> None:
        """Lets a cell that awaits nothing make a task for a later one."""
        original = asyncio.create_task

        @functools.wraps(original)
        def create_task(coro: Any, **options: Any) -> Any:
            if asyncio._get_running_loop() is None:
                import threading

                if threading.current_thread() is threading.main_thread():
                    return self.get().create_task(coro, **options)
            return original(coro, **options)

        asyncio.create_task = create_task

    def get(self) -> Any:
        import asyncio

        if self.loop is None:
            # Futures of earlier cells belong to this one.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    self.loop = asyncio.get_event_loop()
                except RuntimeError:
                    self.loop = asyncio.new_event_loop()
        if self.loop.is_closed() or self.loop.is_running():
            self.loop = asyncio.new_event_loop()
        # `asyncio.run` unsets it.
        asyncio.set_event_loop(self.loop)
        return self.loop
