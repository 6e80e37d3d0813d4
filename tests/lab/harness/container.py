"""A container as either back end shows it, and its processes as the lab's kernel does."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from .shell import run


@dataclass(frozen=True)
class Container:
    name: str
    instance: str
    hostname: str
    running: bool
    #: Of its first process, in the lab. 0 unless it runs.
    pid: int
    started_at: str
    exit_code: int | None
    out_of_memory: bool
    memory_limit: int
    volumes: list[str]


class Process(NamedTuple):
    pid: int
    state: str
    command: str


class Output(NamedTuple):
    stdout: str
    stderr: str


def processes() -> dict[int, list[Process]]:
    """Every process of the lab, by its PID namespace."""
    found: dict[int, list[Process]] = {}
    for line in run("ps", "-eww", "-o", "pidns=,pid=,stat=,args=").stdout.splitlines():
        namespace, pid, state, command = line.split(maxsplit=3)
        if namespace.isdigit():
            found.setdefault(int(namespace), []).append(Process(int(pid), state, command))
    return found


def namespace_of(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}/ns/pid").st_ino
    except OSError:
        return None
