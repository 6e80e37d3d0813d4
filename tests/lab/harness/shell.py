"""Running programs, waiting for things, and taking turns with other test processes."""

import fcntl
import json
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Result:
    argv: list[str]
    code: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.stdout_bytes)

    def __repr__(self) -> str:
        return (
            f"`{shlex.join(self.argv)}` exited {self.code}\n"
            f"--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-4000:]}"
        )


def run(
    *argv: object,
    code: int | None = 0,
    input: str | bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 180,
) -> Result:
    """Runs a program to its end, and fails unless it exits with `code`. None accepts any."""
    words = [str(word) for word in argv]
    data = input.encode() if isinstance(input, str) else input
    done = subprocess.run(words, input=data, capture_output=True, env=env, cwd=cwd, timeout=timeout)
    result = Result(words, done.returncode, done.stdout, done.stderr.decode(errors="replace"))
    if code is not None and result.code != code:
        raise AssertionError(f"expected exit code {code}, but {result!r}")
    return result


def wait_for(condition: Callable[[], T | None], what: str = "it", timeout: float = 60) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what} in vain")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
