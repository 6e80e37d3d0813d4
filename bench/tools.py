"""The driver of bench/tools. Every figure is a median, and every command is checked to succeed."""

import asyncio
import sys
import tempfile
import time
from collections import defaultdict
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
from ratios import HARDENED, HEADING, TRUE, Rounds, row
from toolbox import LOCAL_TAG, toolbox

ROUNDS = int(sys.argv[1])
#: A call on an open client is cheap, so it is measured this many times more.
OFTEN = 20
REFILL_SECONDS = 1.5
FLOOR = "bash alone, in a loop inside"


def main() -> None:
    toolbox()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        manage = Manage(Path(scratch), cleanup)
        for number in range(20):
            manage.write(f"workspace/{number}", f"{number:1023}\n")
        # The first one prepares the image.
        manage("run", "--", *TRUE)
        beside_docker(manage, manage.cwd / "workspace")


def beside_docker(manage: Manage, folder: Path) -> None:
    box = manage.start("--image", "toolbox", "--workspace", folder)
    print(HEADING)
    for name, rounds in asyncio.run(in_turns(manage, box, folder)).items():
        row(name, "`exec`", rounds, faster=0 if name == FLOOR else 40)
    fresh = asyncio.run(in_fresh_containers(manage, folder))
    row("MCP `--fresh`, a command each second", "`run --rm`", fresh, faster=10)
    for name, rounds in from_a_pool().items():
        row(f"`Pool.take` {name}", "`run --rm`", rounds, faster=20)
    docker_exec = partial(docker, "exec", box.container(), *TRUE)
    row("`manage exec`", "`exec`", alternate(partial(box.exec, *TRUE), docker_exec), most=1.2)
    manage_run = partial(manage, "run", "--workspace", folder, "--", *TRUE)
    row("`manage run`", "`run --rm`", alternate(manage_run, docker_run), most=1.2)


def docker_run() -> None:
    docker("run", "--rm", "--network=none", *HARDENED, LOCAL_TAG, *TRUE)


async def in_turns(manage: Manage, box: Instance, folder: Path) -> dict[str, Rounds]:
    """Python and MCP, each beside the `docker exec` of the same round, as the load drifts."""
    results: dict[str, Rounds] = defaultdict(Rounds)
    container = box.container()
    baseline = partial(docker, "exec", container, *TRUE)
    with Sandbox(manage=BINARY) as bare, Sandbox(workspace=folder, manage=BINARY) as synced:
        async with (
            connect(manage, ["--workspace", folder]) as own,
            connect(manage, [box.name]) as named,
        ):
            for _ in range(ROUNDS):
                theirs = median(seconds(baseline) for _ in range(3))
                for name, sandbox in [("Python", bare), ("Python, with a workspace", synced)]:
                    ours = median(seconds(partial(execute, sandbox, "true")) for _ in range(OFTEN))
                    results[name].append((ours, theirs))
                results[FLOOR].append((start_of_bash(bare), theirs))
                ours = median(seconds(partial(execute, bare, ["true"])) for _ in range(OFTEN))
                plain = median(
                    seconds(partial(docker, "exec", container, "true")) for _ in range(3)
                )
                results["Python, `true` with no shell"].append((ours, plain))
                for name, client in [
                    ("MCP, in an instance", named),
                    ("MCP, with a workspace", own),
                ]:
                    results[name].append(
                        (median([await bash(client) for _ in range(OFTEN)]), theirs)
                    )
    return results


def start_of_bash(sandbox: Sandbox) -> float:
    """No call that runs a script can be faster."""
    loop = f"TIMEFORMAT=%R; time for _ in {{1..{OFTEN}}}; do bash -c true; done"
    return float(sandbox.execute(loop).stderr) / OFTEN


def from_a_pool() -> dict[str, Rounds]:
    """`take` and a first command, beside the `docker run` of the same round."""
    key = Secret("sk-" + "0123456789" * 4, hosts=["api.example.com"])
    rounds = {"with a host": Rounds(), "with a host and a key": Rounds()}
    with Pool(size=2, manage=BINARY) as pool:
        for _ in range(ROUNDS):
            theirs = seconds(docker_run)
            for samples, secrets in zip(rounds.values(), [{}, {"KEY": key}], strict=True):
                began = time.perf_counter()
                with pool.take(allow=["files.example.com"], secrets=secrets, ttl="10m") as sandbox:
                    execute(sandbox, "true")
                    samples.append((time.perf_counter() - began, theirs))
                # The refill must slow down neither side of the next measurement.
                time.sleep(REFILL_SECONDS)
    return rounds


async def in_fresh_containers(manage: Manage, folder: Path) -> Rounds:
    theirs, times = median(seconds(docker_run) for _ in range(5)), []
    async with connect(manage, ["--fresh", "--workspace", folder]) as client:
        for _ in range(1 + ROUNDS):
            times.append(await bash(client))
            await asyncio.sleep(1 - times[-1])
    return [(ours, theirs) for ours in times[1:]]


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


def alternate(ours: Callable[[], object], theirs: Callable[[], object]) -> Rounds:
    """They take turns, so that a change in load meets them both."""
    return [(seconds(ours), seconds(theirs)) for _ in range(ROUNDS)]


def execute(sandbox: Sandbox, command: str | list[str]) -> None:
    result = sandbox.execute(command)
    assert result.exit_code == 0, result


if __name__ == "__main__":
    main()
