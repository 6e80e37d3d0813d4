"""The driver of bench/tools. Every figure is a median, and every command is checked to succeed."""

import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from statistics import median

from clocks import seconds
from harness.engine import docker
from harness.manage import BINARY, Manage
from mcp import Client, StdioServerParameters
from paddock import Sandbox
from toolbox import LOCAL_TAG, toolbox

ROUNDS = int(sys.argv[1])
#: A call on an open client is cheap, so it is measured this many times more.
OFTEN = 20
TRUE = ["bash", "-c", "true"]
HARDENED = [
    *("--network=none", "--user=1000", "--read-only", "--cap-drop=ALL"),
    *("--security-opt=no-new-privileges", "--memory=512m", "--cpus=1", "--pids-limit=100"),
    *("--tmpfs=/tmp:size=64m", "--tmpfs=/home/agent/.cache:size=64m"),
]


def main() -> None:
    toolbox()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        manage = Manage(Path(scratch), cleanup)
        small = make_workspace(manage.cwd / "small", 20)
        # The first one prepares the image.
        manage("run", "--", *TRUE)
        beside_docker(manage, small)
        print()
        large_workspace(manage, make_workspace(manage.cwd / "large", 10_000))


def beside_docker(manage: Manage, folder: Path) -> None:
    box = manage.start("--image", "toolbox", "--workspace", folder)
    container = box.container()
    docker_exec, manage_exec = alternate(
        ROUNDS * 2, lambda: docker("exec", container, *TRUE), lambda: box.exec(*TRUE)
    )
    docker_run, manage_run = alternate(
        ROUNDS,
        lambda: docker("run", "--rm", *HARDENED, LOCAL_TAG, *TRUE),
        lambda: manage("run", "--workspace", folder, "--", *TRUE),
    )
    with Sandbox(workspace=folder, manage=BINARY) as sandbox:
        (python,) = alternate(ROUNDS * OFTEN, lambda: execute(sandbox, "true"))
    named = asyncio.run(over_mcp(manage, [box.name], ROUNDS * OFTEN, 0))
    fresh = asyncio.run(over_mcp(manage, ["--workspace", folder], ROUNDS, 1))

    print("| `bash -c true` | Ours | Docker | Ratio | Target |\n|---|---|---|---|---|")
    for name, ours, peer, theirs, target in [
        ("Python, open client", python, "exec", docker_exec, 15),
        ("MCP, in an instance", named, "exec", docker_exec, 15),
        ("MCP, a fresh container each second", fresh, "run --rm", docker_run, 10),
    ]:
        ratio = f"{theirs / ours:.1f}× faster | {target}× faster"
        print(f"| {name} | {ours:.1f} ms | `{peer}` {theirs:.0f} ms | {ratio} |")
    for name, ours, peer, theirs in [
        ("exec", manage_exec, "exec", docker_exec),
        ("run", manage_run, "run --rm", docker_run),
    ]:
        ratio = f"{ours / theirs:.2f}× the time | at most 1.2×"
        print(f"| `manage {name}` | {ours:.0f} ms | `{peer}` {theirs:.0f} ms | {ratio} |")


def large_workspace(manage: Manage, folder: Path) -> None:
    def edit_on_host() -> None:
        stamp = str(time.time_ns())
        (folder / "0/0").write_text(stamp)
        execute(sandbox, f"grep -qx {stamp} 0/0")

    def edit_inside() -> None:
        assert sandbox.execute("echo more >>0/1").changes.changed == ["0/1"]

    def copy_with_docker() -> None:
        docker("cp", f"{folder}/.", f"{container}:/home/agent/workspace")

    began = time.perf_counter()
    with Sandbox(workspace=folder, manage=BINARY) as sandbox:
        first = (time.perf_counter() - began) * 1000
        calls = alternate(ROUNDS, lambda: execute(sandbox, "true"), edit_on_host, edit_inside)
    container = manage.start("--image", "toolbox").container()
    (copy,) = alternate(3, copy_with_docker)

    print("| 10,000 files of 1 KiB, from Python | Ours | `docker cp` of all | Ratio |")
    print("|---|---|---|---|")
    names = [
        "start, and copy everything in (once)",
        "a call that changes nothing",
        "a call after one edit on the host",
        "a call that changes one file",
    ]
    for name, ours in zip(names, [first, *calls], strict=True):
        print(f"| {name} | {ours:.0f} ms | {copy:.0f} ms | {copy / ours:.1f}× faster |")


async def over_mcp(manage: Manage, arguments: list[object], calls: int, period: float) -> float:
    times = []
    async with connect(manage, arguments) as client:
        for _ in range(1 + calls):
            began = time.perf_counter()
            result = await client.call_tool("bash_execute", {"command": "true"})
            times.append(time.perf_counter() - began)
            assert result.structured_content["exitCode"] == 0, result
            await asyncio.sleep(period - times[-1])
    return median(times[1:]) * 1000


@asynccontextmanager
async def connect(manage: Manage, arguments: list[object]) -> AsyncIterator[Client]:
    command, *rest = manage.argv("mcp", *arguments)
    async with Client(StdioServerParameters(command=command, args=rest, env=manage.env)) as client:
        yield client


def alternate(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Milliseconds for each job. They take turns, so that a change in load meets them all."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, samples in zip(jobs, times, strict=True):
            samples.append(seconds(job))
    return [median(samples) * 1000 for samples in times]


def execute(sandbox: Sandbox, command: str) -> None:
    result = sandbox.execute(command)
    assert result.exit_code == 0, result


def make_workspace(folder: Path, files: int) -> Path:
    for number in range(files):
        file = folder / f"{number // 50}/{number % 50}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{number:1023}\n")
    return folder


if __name__ == "__main__":
    main()
