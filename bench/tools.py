"""The driver of bench/tools. Every figure is a median, and every command is checked to succeed."""

import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median

from clocks import seconds
from harness.engine import docker
from harness.manage import BINARY, Instance, Manage
from mcp import Client, StdioServerParameters
from paddock import Pool, Sandbox, Secret
from toolbox import LOCAL_TAG, toolbox

ROUNDS = int(sys.argv[1])
#: A call on an open client is cheap, so it is measured this many times more.
OFTEN = 20
REFILL_SECONDS = 1.5
TRUE = ["bash", "-c", "true"]
HARDENED = [
    *("--network=none", "--user=1000", "--read-only", "--cap-drop=ALL"),
    *("--security-opt=no-new-privileges", "--memory=512m", "--cpus=1", "--pids-limit=100"),
    *("--tmpfs=/tmp:size=64m", "--tmpfs=/home/agent/.cache:size=64m"),
]

#: Our seconds and the baseline's, for each round.
Rounds = list[tuple[float, float]]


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
    open_clients = asyncio.run(in_turns(manage, box, folder))
    fresh = asyncio.run(in_fresh_containers(manage, folder))
    pooled = from_a_pool()

    print("| `bash -c true` | Ours | Docker | Ratio | Target |\n|---|---|---|---|---|")
    names = ["Python, open client", "MCP, in its own container", "MCP, in an instance"]
    for name, rounds in zip(names, open_clients, strict=True):
        ours, theirs = (median(times) * 1000 for times in zip(*rounds, strict=True))
        ratio = f"{median(slow / fast for fast, slow in rounds):.1f}× faster | 15× faster"
        print(f"| {name} | {ours:.1f} ms | `exec` {theirs:.0f} ms | {ratio} |")
    times = f"{fresh:.1f} ms | `run --rm` {docker_run:.0f} ms"
    ratio = f"{docker_run / fresh:.1f}× faster | 10× faster"
    print(f"| MCP `--fresh`, a command each second | {times} | {ratio} |")
    for name, rounds in pooled.items():
        ours, theirs = (median(times) * 1000 for times in zip(*rounds, strict=True))
        ratio = f"{median(slow / fast for fast, slow in rounds):.1f}× faster | 20× faster"
        print(f"| `Pool.take` {name} | {ours:.1f} ms | `run --rm` {theirs:.0f} ms | {ratio} |")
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


async def in_turns(manage: Manage, box: Instance, folder: Path) -> tuple[Rounds, ...]:
    """Python and MCP, each beside the `docker exec` of the same round, as the load drifts."""
    python, own, named = Rounds(), Rounds(), Rounds()
    baseline = partial(docker, "exec", box.container(), *TRUE)
    with Sandbox(workspace=folder, manage=BINARY) as sandbox:
        call = partial(execute, sandbox, "true")
        async with (
            connect(manage, ["--workspace", folder]) as session,
            connect(manage, [box.name]) as instance,
        ):
            for _ in range(ROUNDS):
                theirs = median(seconds(baseline) for _ in range(3))
                python.append((median(seconds(call) for _ in range(OFTEN)), theirs))
                for rounds, client in [(own, session), (named, instance)]:
                    rounds.append((median([await bash(client) for _ in range(OFTEN)]), theirs))
    return python, own, named


def from_a_pool() -> dict[str, Rounds]:
    """`take` and a first command, beside the `docker run` of the same round."""
    key = Secret("sk-" + "0123456789" * 4, hosts=["api.example.com"])
    rounds = {"with a host": Rounds(), "with a host and a key": Rounds()}
    with Pool(size=2, manage=BINARY) as pool:
        for _ in range(ROUNDS):
            theirs = seconds(lambda: docker("run", "--rm", *HARDENED, LOCAL_TAG, *TRUE))
            for samples, secrets in zip(rounds.values(), [{}, {"KEY": key}], strict=True):
                began = time.perf_counter()
                with pool.take(allow=["files.example.com"], secrets=secrets, ttl="10m") as sandbox:
                    execute(sandbox, "true")
                    samples.append((time.perf_counter() - began, theirs))
                # The refill must slow down neither side of the next measurement.
                time.sleep(REFILL_SECONDS)
    return rounds


async def in_fresh_containers(manage: Manage, folder: Path) -> float:
    times = []
    async with connect(manage, ["--fresh", "--workspace", folder]) as client:
        for _ in range(1 + ROUNDS):
            times.append(await bash(client))
            await asyncio.sleep(1 - times[-1])
    return median(times[1:]) * 1000


async def bash(client: Client) -> float:
    began = time.perf_counter()
    result = await client.call_tool("bash_execute", {"command": "true"})
    assert result.structured_content["exitCode"] == 0, result
    return time.perf_counter() - began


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
