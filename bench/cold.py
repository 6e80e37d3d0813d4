"""The driver of bench/cold. Ratios are taken within a round, and every command must succeed."""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from clocks import seconds
from harness.engine import docker
from harness.manage import BINARY
from paddock import Sandbox
from ratios import HARDENED, HEADING, TRUE, Rounds, row
from toolbox import LOCAL_TAG, toolbox

T = TypeVar("T")
Opener = Callable[[], Sandbox]

CROWD = 20
TARGET = 1.3
#: The engine goes on tidying up for a moment after it has answered.
SETTLE_SECONDS = 0.3

with_a_host = partial(Sandbox, allow=["files.example.com"], manage=BINARY)


def main() -> None:
    toolbox()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        # It is never dialled. Like a resolver on the host's loopback, it calls for an uplink.
        print("upstream_proxy: http://proxy.lab.example:3128", file=file, flush=True)
        behind_a_proxy = partial(with_a_host, file=file.name)
        # The first one prepares the image, and starts the program's `manage`.
        first_command(with_a_host).close()
        print(HEADING)
        rounds = int(sys.argv[1])
        compare("One", 1, rounds, behind_a_proxy)
        compare(f"{CROWD} at once", CROWD, max(1, rounds // 3), behind_a_proxy)


def compare(what: str, count: int, rounds: int, with_an_uplink: Opener) -> None:
    with_host, beside_none, with_close, uplinked, alone = (Rounds() for _ in range(5))
    for _ in range(rounds):
        on_bridge, on_none = (
            seconds(partial(at_once, count, partial(plain, network)))
            for network in ("bridge", "none")
        )
        opening, closing = sandboxes(count, with_a_host)
        with_host.append((opening, on_bridge))
        beside_none.append((opening, on_none))
        with_close.append((opening + closing, on_bridge))
        uplinked.append((sandboxes(count, with_an_uplink)[0], on_bridge))
        alone.append((sandboxes(count, partial(Sandbox, manage=BINARY))[0], on_none))
    row(f"{what}, with a host", "`run --rm`", with_host, TARGET)
    row("The same", "with `--network none`", beside_none, TARGET)
    row("The same, and `close`", "`run --rm`", with_close)
    row(f"{what}, with a host and an uplink of its own", "`run --rm`", uplinked, TARGET)
    row(f"{what}, with no host", "with `--network none`", alone)


def sandboxes(count: int, opener: Opener) -> tuple[float, float]:
    """The seconds until each has run a command, and those that closing them takes."""
    began = time.perf_counter()
    opened = at_once(count, partial(first_command, opener))
    opening = time.perf_counter() - began
    closing = seconds(partial(at_once, count, lambda: opened.pop().close()))
    time.sleep(SETTLE_SECONDS)
    return opening, closing


def first_command(opener: Opener) -> Sandbox:
    sandbox = opener()
    result = sandbox.execute(TRUE)
    assert result.exit_code == 0, result
    return sandbox


def plain(network: str) -> None:
    docker("run", "--rm", f"--network={network}", *HARDENED, LOCAL_TAG, *TRUE)


def at_once(count: int, job: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: job(), range(count)))


if __name__ == "__main__":
    main()
