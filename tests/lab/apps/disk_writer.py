"""Takes disk in one of several ways, and prints its total after each step. Usage: WAY MOST"""

import ctypes
import itertools
import mmap
import os
import resource
import socket
import sys
import time
from collections.abc import Callable

MIB = 1 << 20
BLOCK = b"x" * MIB
PR_SET_DUMPABLE = 4
libc = ctypes.CDLL(None)
names = map(str, itertools.count())
sender, receiver = socket.socketpair()


def plain() -> int:
    """Returns the descriptor of a new file of 1 MiB."""
    file = os.open(next(names), os.O_CREAT | os.O_RDWR)
    os.write(file, BLOCK)
    return file


def deleted() -> int:
    file = os.open(".", os.O_TMPFILE | os.O_RDWR)
    os.write(file, BLOCK)
    return file


def allocated() -> int:
    file = os.open(".", os.O_TMPFILE | os.O_RDWR)
    os.posix_fallocate(file, 0, 8 * MIB)
    return file


def direct() -> None:
    """Past the page cache, which needs an aligned buffer."""
    os.write(os.open(next(names), os.O_CREAT | os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, MIB))


def keep_mapped(file: int) -> None:
    """Python's own `mmap` would keep a descriptor."""
    libc.mmap(None, ctypes.c_size_t(1), 1, 1, file, ctypes.c_long(0))
    os.close(file)


def in_transit() -> None:
    files = [deleted() for _ in range(4)]
    socket.send_fds(sender, [b"."], files)
    for file in files:
        os.close(file)


def closed_folder() -> None:
    folder = next(names)
    os.mkdir(folder)
    os.chdir(folder)
    os.close(plain())
    os.chdir("..")
    os.chmod(folder, 0)


def written_back() -> None:
    """By the kernel's own threads, so that it is never seen as dirty or as the app's output."""
    libc.syncfs(deleted())


def empty_files() -> None:
    for _ in range(256):
        os.close(os.open(next(names), os.O_CREAT))


def go_deep() -> None:
    for _ in range(300):
        os.mkdir("d")
        os.chdir("d")


def blind_the_supervisor() -> None:
    resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))


#: What is done first, the step, and the MiB that a step counts for.
WAYS: dict[str, tuple[Callable[[], object], Callable[[], object], int]] = {
    "plain": (int, plain, 1),
    "deleted": (int, deleted, 1),
    "mapped": (int, lambda: keep_mapped(deleted()), 1),
    "in-transit": (int, in_transit, 4),
    "closed-folder": (int, closed_folder, 1),
    "deep-folder": (go_deep, plain, 1),
    "closed-process": (lambda: libc.prctl(PR_SET_DUMPABLE, 0), deleted, 1),
    "closed-and-synced": (lambda: libc.prctl(PR_SET_DUMPABLE, 0), written_back, 1),
    "no-descriptors": (blind_the_supervisor, direct, 1),
    "fallocate": (int, allocated, 8),
    "fallocate-mapped": (int, lambda: keep_mapped(allocated()), 8),
    "empty-files": (int, empty_files, 1),
}

if __name__ == "__main__":
    prepare, step, size = WAYS[sys.argv[1]]
    os.chdir("/home/agent")
    prepare()
    for total in range(size, int(sys.argv[2]), size):
        step()
        print(total, flush=True)
    time.sleep(20)
