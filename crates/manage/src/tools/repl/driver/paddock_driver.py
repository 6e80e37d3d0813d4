"""Runs in the sandbox: takes a JSON request a line on stdin, and answers on descriptor 3.

Both are moved out of the way before any code runs, so the code has an empty stdin and the real
stdout and stderr. Any Python from 3.7 will do.
"""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import os
import signal
import sys
import traceback
import types
from json import dumps, loads
from typing import Any

from paddock_cells import is_complete, steps
from paddock_displays import Displays
from paddock_imports import after_import
from paddock_loop import Loop

LIMIT = 1 << 20
GAP = b"\n[... the middle was dropped ...]\n"


class Interpreter:
    def __init__(self) -> None:
        # A real __main__, so that pickle and multiprocessing find what the code defines.
        self.module = types.ModuleType("__main__")
        self.driver = sys.modules["__main__"]
        sys.modules["__main__"] = self.module
        self.cells = 0
        self.running = False
        self.loop, self.displays = Loop(), Displays()
        vars(builtins)["display"] = self.displays.display
        after_import(
            {
                "asyncio": self.loop.adapt_asyncio,
                "IPython.display": self.displays.adapt_ipython,
                "matplotlib.figure": self.displays.figures.adapt_figure,
                "matplotlib.pyplot": self.displays.figures.adapt_pyplot,
                "PIL.Image": self.displays.adapt_pillow,
            }
        )

    def on_interrupt(self, number: int, frame: object) -> None:
        if self.running and not self.loop.cancel_cell():
            raise KeyboardInterrupt

    def run(self, code: str) -> dict[str, Any]:
        signal.signal(signal.SIGINT, self.on_interrupt)
        answer: dict[str, Any] = {"truncated": False}
        try:
            try:
                self.running = True
                self.run_and_show(code, answer)
            finally:
                self.running = False
        except BaseException as error:
            self.running = False
            put(answer, "error", describe(error))
        answer["displays"], truncated = self.displays.take()
        answer["truncated"] |= truncated
        for stream in (sys.stdout, sys.stderr):
            # The code may have closed or replaced them.
            with contextlib.suppress(Exception):
                stream.flush()
        return answer

    def run_and_show(self, code: str, answer: dict[str, Any]) -> None:
        try:
            value = self.evaluate(code)
            if value is not None:
                put(answer, "value", repr(value))
                self.displays.show_value(value, answer["value"])
        except (Exception, SystemExit) as error:
            # Interrupted code has no time left to draw.
            put(answer, "error", describe(error))
        with contextlib.suppress(Exception):
            self.displays.figures.show_changed()

    def evaluate(self, code: str) -> object:
        self.cells += 1
        value, variables = None, vars(self.module)
        for step, in_loop in steps(code, f"<cell {self.cells}>"):
            value = self.loop.evaluate(step, variables) if in_loop else eval(step, variables)
        if value is not None:
            variables["_"] = value
        return value


def describe(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<driver>"]
    return "".join(report.format())


def put(answer: dict[str, Any], key: str, text: str) -> None:
    """Keeps both ends of a text that is too long."""
    encoded = text[: LIMIT + 1].encode(errors="backslashreplace")
    if len(encoded) > LIMIT:
        half = (LIMIT - len(GAP)) // 2
        encoded = encoded[:half] + GAP + text[-half:].encode(errors="backslashreplace")[-half:]
        answer["truncated"] = True
    answer[key] = encoded.decode(errors="ignore")


def hide(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)


def main() -> None:
    requests, answers = os.fdopen(hide(0), "rb"), os.fdopen(hide(3), "wb")
    os.close(3)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    streams: list[Any] = [sys.stdout, sys.stderr]
    for stream in streams:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.path.insert(0, "")
    interpreter, getpid = Interpreter(), os.getpid
    pid = getpid()
    signal.signal(signal.SIGINT, interpreter.on_interrupt)

    for line in requests:
        request = loads(line)
        if request["check"]:
            answer = {"complete": is_complete(request["code"])}
        else:
            answer = interpreter.run(request["code"])
        if getpid() != pid:
            # The code forked, and this is the child.
            os._exit(0)
        answers.write(dumps(answer).encode() + b"\n")
        answers.flush()


main()
