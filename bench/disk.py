"""The driver of bench/disk. A writer prints its total after each step, until it is killed."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import small_disk
from harness import engine, images
from harness.manage import Manage
from small_disk import MIB, WRITER

ROUNDS = int(sys.argv[1])
SIZE, LIMIT = 4096, 256
FLOOR = SIZE // 8
WAYS = [
    *("plain", "deleted", "mapped", "in-transit", "closed-folder", "deep-folder"),
    *("closed-process", "closed-and-synced", "no-descriptors", "fallocate", "empty-files"),
]
IDLE_SECONDS = 10


def main() -> None:
    with (
        small_disk.mounted(SIZE, 500_000),
        tempfile.TemporaryDirectory() as scratch,
        ExitStack() as cleanup,
    ):
        manage = Manage(Path(scratch), cleanup)
        print(f"| Writer | MiB past a limit of {LIMIT}: median | Most |\n|---|---|---|")
        for way in WAYS:
            row(way, [written(manage, way, f"{LIMIT}m") - LIMIT for _ in range(ROUNDS)])
        print(f"\n| Writer | MiB left of a floor of {FLOOR}: median | Least |\n|---|---|---|")
        for way in ["plain", "deleted", "mapped"]:
            left = []
            for _ in range(ROUNDS):
                with small_disk.filled(bytes_left=(FLOOR + LIMIT) * MIB):
                    left.append(FLOOR + LIMIT - written(manage, way, "20g"))
            print(f"| {way} | {median(left):.0f} | {min(left)} |", flush=True)
        print("\n| Limit | Share of a core while idle |\n|---|---|")
        for limit in ["20g", "32m"]:
            print(f"| {limit} | {idle_share(manage, limit):.3%} |", flush=True)


def row(way: str, figures: list[int]) -> None:
    print(f"| {way} | {median(figures):.0f} | {max(figures)} |", flush=True)


def written(manage: Manage, way: str, limit: str) -> int:
    options = ["--image", images.debian(), "--disk", limit]
    result = manage("run", *options, "--", "python3", "-c", WRITER, way, 2 * SIZE, code=125)
    assert "disk" in result.stderr, result
    return int(result.stdout.split()[-1])


def idle_share(manage: Manage, limit: str) -> float:
    box = manage.start("--image", images.busybox(), "--disk", limit, "--", "sleep", "999")
    threads = Path(f"/proc/{engine.inspect(box.container())['State']['Pid']}/task")

    def nanoseconds() -> int:
        return sum(int((it / "schedstat").read_text().split()[0]) for it in threads.iterdir())

    before = nanoseconds()
    time.sleep(IDLE_SECONDS)
    return (nanoseconds() - before) / 1e9 / IDLE_SECONDS


if __name__ == "__main__":
    main()
