"""The driver of bench/workspace. Every figure is a median, and every call's effect is checked."""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from clocks import seconds
from harness.engine import docker
from harness.manage import BINARY, Manage
from harness.shell import run
from paddock import Sandbox
from toolbox import toolbox

ROUNDS = int(sys.argv[1])
#: A call that changes nothing is cheap, so it is measured this many times more.
OFTEN = 20
SIZES = [20, 10_000, 100_000]
TARGET = 1.5
#: This many files have 1 KiB. The rest are empty, as some disks take minutes to free their blocks.
FILLED = 10_000
#: The threshold puts every object in one pack, as in a clone.
GIT = ["git", "-c", "core.bigFileThreshold=1", "-c", "user.name=B", "-c", "user.email=b@b.example"]


@dataclass(frozen=True)
class Client:
    kind: str
    files: int
    folder: Path
    sandbox: Sandbox
    start: float

    def change_nothing(self) -> None:
        self.execute("true")

    def edit_on_host(self) -> None:
        stamp = str(time.time_ns())
        (self.folder / "0/0").write_text(stamp)
        self.execute(f"grep -qx {stamp} 0/0")

    def edit_inside(self) -> None:
        stamp = str(time.time_ns())
        self.execute(f"printf {stamp} >0/1")
        assert (self.folder / "0/1").read_text() == stamp

    def execute(self, command: str) -> None:
        result = self.sandbox.execute(command)
        assert result.exit_code == 0, result


def main() -> None:
    toolbox()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        manage = Manage(Path(scratch), cleanup)
        # The first one prepares the image.
        manage("run", "--", "true")
        clients = [open_client(manage, kind, size) for kind in ("plain", "git") for size in SIZES]
        without = cleanup.enter_context(Sandbox(manage=BINARY))
        unchanged(clients, without)
        print()
        changed(clients)
        print()
        container = manage.start("--image", "toolbox").container()
        copy = partial(docker, "cp", f"{clients[1].folder}/.", f"{container}:/home/agent/workspace")
        took = median(seconds(copy) for _ in range(3))
        print(f"`docker cp` of {clients[1].files:,} files: {took * 1000:,.0f} ms")


def unchanged(clients: list[Client], without: Sandbox) -> None:
    """They take turns call by call, so that a change in load meets them all."""
    calls: list[Callable[[], object]] = [client.change_nothing for client in clients]
    calls.append(partial(without.execute, "true"))
    rounds = []
    for _ in range(ROUNDS):
        turns = [[seconds(call) for call in calls] for _ in range(OFTEN)]
        rounds.append([median(times) for times in zip(*turns, strict=True)])
    *times, bare = zip(*rounds, strict=True)

    print("| A call that changes nothing | Time | Beside 20 files | Target |\n|---|---|---|---|")
    print(f"| No workspace | {median(bare) * 1000:.2f} ms | | |")
    for index, client in enumerate(clients):
        small = times[index - index % len(SIZES)]
        ratio = median(ours / theirs for ours, theirs in zip(times[index], small, strict=True))
        verdict = f"{ratio:.2f}× | at most {TARGET}×: {'met' if ratio <= TARGET else 'missed'}"
        row = f"| {client.files:,} files, {client.kind} | {median(times[index]) * 1000:.2f} ms |"
        print(row, "| |" if client.files == SIZES[0] else f"{verdict} |")


def changed(clients: list[Client]) -> None:
    columns = "Start (once) | After one edit on the host | Changes one file | The call after that"
    print(f"| Files | {columns} |\n|---|---|---|---|---|")
    for client in clients:
        calls = [client.edit_on_host, client.edit_inside, client.change_nothing]
        rounds = [[seconds(call) for call in calls] for _ in range(max(3, ROUNDS // 3))]
        times = [client.start, *map(median, zip(*rounds, strict=True))]
        cells = " | ".join(f"{took * 1000:,.0f} ms" for took in times)
        print(f"| {client.files:,}, {client.kind} | {cells} |")


def open_client(manage: Manage, kind: str, files: int) -> Client:
    folder = manage.cwd / f"{kind}-{files}"
    for number in range(files):
        file = folder / f"{number // 50}/{number % 50}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{number:1023}\n" if number < FILLED else "")
    if kind == "git":
        (folder / ".gitignore").write_text("node_modules\n")
        for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
            run(*GIT, *command, cwd=folder)
    began = time.perf_counter()
    sandbox = manage.cleanup.enter_context(Sandbox(workspace=folder, manage=BINARY))
    client = Client(kind, files, folder, sandbox, time.perf_counter() - began)
    if kind == "git":
        client.execute(f"mkdir node_modules; cd node_modules; seq {files // 10} | xargs touch")
    return client


if __name__ == "__main__":
    main()
