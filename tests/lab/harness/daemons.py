"""Servers that outlive the process which starts them, and end with the lab."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import lab
from .shell import wait_for

PIDS = lab.RUN / "pids"
LOGS = lab.DIR / "logs"
# Writes the shell's own number to each file before `--`, then becomes the command after it.
ANNOUNCE = 'until [ "$1" = -- ]; do echo $$ >"$1"; shift; done; shift; exec "$@"'


def start(name: str, *argv: object, cgroups: Sequence[Path] = ()) -> None:
    PIDS.mkdir(exist_ok=True)
    LOGS.mkdir(exist_ok=True)
    (PIDS / name).write_text("")
    files = [*(group / "cgroup.procs" for group in cgroups), PIDS / name]
    command = ["setsid", "--fork", "sh", "-ec", ANNOUNCE, "sh", *files, "--", *argv]
    with (LOGS / f"{name}.log").open("a") as log:
        subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=Path(__file__).parents[1],
            check=True,
        )
    wait_for((PIDS / name).read_text, f"{name} to start (see {log.name})")


def is_running(name: str) -> bool:
    file = PIDS / name
    return file.exists() and Path("/proc", file.read_text().strip() or "none").exists()


def kill(name: str) -> None:
    if is_running(name):
        os.kill(int((PIDS / name).read_text()), signal.SIGKILL)
        wait_for(lambda: not is_running(name), f"{name} to end")
    (PIDS / name).unlink(missing_ok=True)
