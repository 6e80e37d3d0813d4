"""usage: tests/run --lab up | down | run COMMAND...

`run` starts the lab if need be, and runs the command on the engine's host.
With LAB_BACKEND=kubernetes the lab has a cluster too, which `manage` and kubectl then use.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from . import engine, lab
from .cluster import layout, life, rights
from .shell import locked, run, wait_for

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
    # The agent frameworks take seconds to compile, in each process that imports them.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(lab.CACHE / "bytecode"),
    "LAB_NAME": lab.NAME,
    "DOCKER_HOST": "unix:///run/docker.sock",
    "DOCKER_CONFIG": str(lab.RUN / "docker"),
}
ON_CLUSTER = {
    "PATH": f"{layout.BIN}:{os.environ['PATH']}",
    "KUBECONFIG": str(layout.USER_CONFIG),
    "KUBECACHEDIR": str(layout.DIR / "cache"),
    "SANDBOX_BACKEND": "kubernetes",
    "SANDBOX_REGISTRY": f"http://{lab.REGISTRY}/paddock",
}
PID_FILE = lab.DIR / "pid"
HARNESS = [sys.executable, "-m", "harness"]
BOOT = [sys.executable, "-m", "harness.boot"]


def main(arguments: list[str]) -> None:
    match arguments:
        case ["up"] if lab.ON_CLUSTER:
            enter(up(), [*HARNESS, "cluster"])
        case ["up"]:
            up()
        case ["down"]:
            down()
        case ["run", *command] if command:
            enter(up(), [*HARNESS, "cluster", *command] if lab.ON_CLUSTER else command)
        case ["cluster", *command] if lab.is_here():
            life.up()
            if command:
                use_cluster(command)
        case ["empty"] if lab.is_here():
            engine.remove_all()
            engine.stop()
        case _:
            sys.exit(__doc__)


def up() -> int:
    with locked(lab.DIR / "lock"):
        if pid := holder():
            return pid
        machine = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("net", "mnt")]
        unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        with (lab.DIR / "boot.log").open("w") as log:
            process = subprocess.Popen(
                [*unshare, "env", f"LAB_NAME={lab.NAME}", *BOOT, *map(str, machine)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=Path(__file__).parents[1],
                env=ENVIRONMENT,
                pass_fds=machine,
                start_new_session=True,
            )
        assert process.stdout
        if process.stdout.readline() != b"ready\n":
            sys.exit(f"{Path(log.name).read_text()}\nerror: the lab did not start")
        PID_FILE.write_text(str(process.pid))
        return process.pid


def down() -> None:
    """Images stay for the next `up`."""
    with locked(lab.DIR / "lock"):
        if pid := holder():
            run(*entrance(pid), *HARNESS, "empty", env=ENVIRONMENT, code=None)
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda: not holder(), "the lab to end")
        life.clear()


def use_cluster(command: list[str]) -> NoReturn:
    """A command that only makes images needs no rights, and may run before `manage` is built."""
    try:
        if lab.BINARY.exists():
            rights.keep_current()
    except AssertionError as error:
        print(f"warning: the user's rights were not granted: {error}", file=sys.stderr)
    os.execvpe(command[0], command, {**os.environ, **ON_CLUSTER})


def enter(pid: int, command: list[str]) -> NoReturn:
    os.execvpe("nsenter", [*entrance(pid), *command], ENVIRONMENT)


def entrance(pid: int) -> list[str]:
    pids = f"--pid=/proc/{pid}/ns/pid_for_children"
    return ["nsenter", f"--target={pid}", "--net", "--mount", pids, "env", "-C", os.getcwd()]


def holder() -> int | None:
    """The process whose end is the lab's, unless its number has passed to another."""
    try:
        pid = int(PID_FILE.read_text())
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    except (FileNotFoundError, ProcessLookupError):
        return None
    return pid if words[0] == "unshare" and f"LAB_NAME={lab.NAME}" in words else None


main(sys.argv[1:])
