"""Runs in the sandbox: takes a JSON request a line on stdin, and answers on descriptor 3.

Both are moved out of the way before any code runs, so the code has an empty stdin and the real
stdout and stderr. Any Python from 3.7 will do.
"""

from __future__ import annotations

import ast
import codeop
import contextlib
import fcntl
import linecache
import os
import signal
import sys
import traceback
import types
import warnings
from json import dumps, loads
from typing import Any

LIMIT = 1 << 20


class Interpreter:
    def __init__(self) -> None:
        # A real __main__, so that pickle and multiprocessing find what the code defines.
        self.module = types.ModuleType("__main__")
        self.driver = sys.modules["__main__"]
        sys.modules["__main__"] = self.module
        self.cells = 0
        self.running = False

    def on_interrupt(self, number: int, frame: object) -> None:
        if self.running:
            raise KeyboardInterrupt

    def run(self, code: str) -> dict[str, Any]:
        signal.signal(signal.SIGINT, self.on_interrupt)
        try:
            try:
                self.running = True
                value = self.evaluate(code)
                answer = {} if value is None else text("value", repr(value))
            finally:
                self.running = False
        except BaseException as error:
            self.running = False
            answer = text("error", describe(error))
        for stream in (sys.stdout, sys.stderr):
            # The code may have closed or replaced them.
            with contextlib.suppress(Exception):
                stream.flush()
        return answer

    def evaluate(self, code: str) -> object:
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        tree: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        expression = last and compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
        exec(compile(tree, name, "exec", dont_inherit=True), vars(self.module))
        value = expression and eval(expression, vars(self.module))
        if value is not None:
            vars(self.module)["_"] = value
        return value


def describe(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<driver>"]
    return "".join(report.format())


def text(key: str, content: str) -> dict[str, Any]:
    encoded = content[: LIMIT + 1].encode(errors="backslashreplace")
    return {key: encoded[:LIMIT].decode(errors="ignore"), "truncated": len(encoded) > LIMIT}


def is_complete(code: str) -> bool:
    """Code that no further line can mend counts too: running it reports the error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return codeop.compile_command(code) is not None
    except Exception:
        return True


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
