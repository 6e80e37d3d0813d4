"""The cluster's own subtree in each cgroup hierarchy, which bounds what its nodes can take."""

import os
from pathlib import Path

from .. import lab
from ..shell import wait_for

ROOT = Path("/sys/fs/cgroup")
GROUP = f"paddock-cluster-{lab.NAME}"
LIMITS = {"memory.limit_in_bytes": "8G", "pids.max": "12000"}


def are_version_1() -> bool:
    return (ROOT / "memory/memory.limit_in_bytes").exists()


def create(node: str) -> list[Path]:
    """The node's group in each hierarchy."""
    for hierarchy in _hierarchies():
        for group in (hierarchy / GROUP, hierarchy / GROUP / node):
            group.mkdir(exist_ok=True)
            # A new cpuset is empty, and takes no process.
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / name).exists():
                    (group / name).write_text((hierarchy / name).read_text())
        for name, limit in LIMITS.items():
            if (hierarchy / GROUP / name).exists():
                (hierarchy / GROUP / name).write_text(limit)
    return [hierarchy / GROUP / node for hierarchy in _hierarchies()]


def remove(node: str = "") -> None:
    """One node's, or all. It returns once every process in them has ended."""

    def attempt() -> bool:
        try:
            for hierarchy in _hierarchies():
                for group, _, _ in os.walk(hierarchy / GROUP / node, topdown=False):
                    os.rmdir(group)
        except OSError:
            return False
        return True

    wait_for(attempt, f"the processes in the cgroup {GROUP}/{node} to end")


def _hierarchies() -> list[Path]:
    return [path for path in ROOT.iterdir() if path.is_dir() and not path.is_symlink()]
