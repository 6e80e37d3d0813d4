"""`manage` on a pseudo-terminal, as a person would run it."""

import os
import select
import termios
from dataclasses import replace

from harness.manage import Manage


class Terminal:
    def __init__(self, manage: Manage, *arguments: object) -> None:
        self.ours, self.theirs = os.openpty()
        self.seen = ""
        self.resize(30, 100)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        in_session = replace(manage, prefix=("setsid", "--ctty", *manage.prefix))
        self.process = in_session.spawn(*arguments, env={"TERM": "vt100"}, **streams)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self.ours)
        os.close(self.theirs)

    def type(self, keys: str) -> None:
        os.write(self.ours, keys.encode())

    def expect(self, text: str) -> None:
        """Waits for the text to appear after all that was expected before."""
        start = len(self.seen)
        while text not in self.seen[start:]:
            assert select.select([self.ours], [], [], 60)[0], f"no {text!r} in {self.seen!r}"
            self.seen += os.read(self.ours, 1).decode(errors="replace")

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self.ours, (rows, columns))

    def modes(self) -> int:
        return int(termios.tcgetattr(self.ours)[3])

    def wait(self) -> int:
        return self.process.wait(60)
