"""A small ext4 of the tests' own, in place of the disk that holds the engine's volumes.

It hides every other volume meanwhile, so it is only for tests marked `alone`.
"""

import errno
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import lab
from harness.shell import run

MIB = 1 << 20
VOLUMES = lab.DIR / "data/volumes"
WRITER = (Path(__file__).parent / "apps/disk_writer.py").read_text()


@contextmanager
def mounted(mebibytes: int, inodes: int) -> Iterator[None]:
    image = lab.DIR / "small-disk.ext4"
    with ExitStack() as cleanup:
        cleanup.callback(image.unlink, missing_ok=True)
        run("mkfs.ext4", "-qF", "-m0", "-N", inodes, "-Enodiscard", image, f"{mebibytes}m")
        run("mount", "-o", "loop,noinit_itable", image, VOLUMES)
        cleanup.callback(run, "umount", "--lazy", VOLUMES)
        yield


def free_bytes() -> int:
    return shutil.disk_usage(VOLUMES).free


def free_inodes() -> int:
    return os.statvfs(VOLUMES).f_favail


@contextmanager
def filled(*, bytes_left: int | None = None, inodes_left: int | None = None) -> Iterator[None]:
    """As by something other than a sandbox."""
    assert VOLUMES.is_mount(), "this would fill the machine's own disk"
    folder = VOLUMES / "filler"
    folder.mkdir()
    names = (folder / str(number) for number in itertools.count())
    try:
        while inodes_left is not None and free_inodes() > inodes_left:
            next(names).touch()
        if bytes_left is not None:
            _allocate(next(names), bytes_left)
        yield
    finally:
        shutil.rmtree(folder)
        # Freed blocks count only once the journal has them.
        run("sync", "--file-system", VOLUMES)


def _allocate(path: Path, bytes_left: int) -> None:
    with path.open("wb") as file:
        run("sync", "--file-system", VOLUMES)
        while (excess := free_bytes() - bytes_left) > 0:
            try:
                os.posix_fallocate(file.fileno(), path.stat().st_size, max(excess // 2, 4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                return
