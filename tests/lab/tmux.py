"""`manage` in a real terminal emulator, whose screen a test can read."""

import secrets
import shlex
import time
from collections.abc import Mapping

from harness.manage import Manage
from harness.shell import run, wait_for


class Tmux:
    """The window stays when the command ends, and then shows `exit CODE`."""

    def __init__(
        self, manage: Manage, *arguments: object, env: Mapping[str, str] | None = None
    ) -> None:
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-L", secrets.token_hex(4)]
        command = f'{shlex.join(manage.argv(*arguments))}; echo "exit $?"; sleep 600'
        window = ["new-session", "-d", "-x", "120", "-y", "40", "sh", "-c", command]
        run(*self._tmux, *window, cwd=manage.cwd, env={**manage.env, **(env or {})})
        manage.cleanup.callback(self.close)

    def __call__(self, *arguments: str) -> str:
        return run(*self._tmux, *arguments).stdout

    def screen(self, *options: str) -> str:
        return self("capture-pane", "-p", *options).rstrip()

    def expect(self, text: str, times: int = 1) -> None:
        try:
            wait_for(lambda: self.screen("-J").count(text) >= times, text, timeout=120)
        except AssertionError:
            raise AssertionError(f"no {text!r} on:\n{self.screen('-S', '-40')}") from None

    def enter(self, line: str) -> None:
        """An Enter that comes right after the text passes for part of a paste."""
        self("send-keys", "-l", line)
        self.expect(line)
        time.sleep(0.5)
        self("send-keys", "Enter")

    def close(self) -> None:
        run(*self._tmux, "kill-server", code=None)
