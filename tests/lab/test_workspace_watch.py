"""An open client scans only after a change, and finds the changes that inotify does not report."""

import ctypes
import inspect
import mmap
import os
import shutil
from contextlib import suppress

import pytest
from harness import images
from harness.manage import BINARY
from harness.shell import run
from paddock import Sandbox

pytestmark = pytest.mark.docker


class Opens:
    """Tells whether a folder was opened, as a scan does. It also runs in the sandbox."""

    def __init__(self, folder):
        libc, in_open = ctypes.CDLL(None), 0x20
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        assert libc.inotify_add_watch(self.events, os.fsencode(folder), in_open) > 0

    def any(self):
        with suppress(BlockingIOError):
            return bool(os.read(self.events, 1 << 20))
        return False


def mapping_of(file):
    """Its descriptor is closed, which Python's own `mmap` does not allow. It also runs inside."""
    call = ctypes.CDLL(None).mmap
    call.restype = ctypes.POINTER(ctypes.c_char)
    with open(file, "r+b") as opened:
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        return call(None, ctypes.c_size_t(1), rights, mmap.MAP_SHARED, opened.fileno(), None)


class Watched:
    def __init__(self, sandbox, folder):
        self.sandbox, self.folder, self.opens = sandbox, folder, Opens(folder)
        sources = "".join(map(inspect.getsource, (Opens, mapping_of)))
        self.python(f"import ctypes, mmap, os\nfrom contextlib import suppress\n{sources}")
        self.python("opens = Opens('.')")

    def python(self, code):
        result = self.sandbox.repl(code)
        assert not result.error, result
        return result

    def comes_to_rest(self):
        """Whether calls soon scan on neither side."""
        scans = ([self.python("print(opens.any())").stdout, self.opens.any()] for _ in range(20))
        return any(["False\n", False] == next(scans) == next(scans) for _ in range(10))


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    (folder / "many").mkdir()
    for name in ["inside", "outside", "mounted", *(f"many/{number}" for number in range(100))]:
        (folder / name).write_text("0")
    (folder / ".gitignore").write_text("node_modules\n")
    run("git", "init", folder)
    with Sandbox(image=images.debian(), workspace=folder, manage=BINARY) as sandbox:
        yield Watched(sandbox, folder)


def test_calls_that_only_read_scan_nothing_even_beside_ignored_files(watched):
    watched.sandbox.execute("mkdir -p node_modules/a; touch node_modules/a/b")
    assert watched.comes_to_rest()
    assert watched.sandbox.execute("cat many/{0..99}").stdout == "0" * 100
    assert watched.python("print(opens.any())").stdout == "False\n"
    assert not watched.opens.any()


def test_a_write_to_a_mapping_travels_both_ways_while_it_is_mapped(watched):
    def read_many():
        """So that the mapped file is not remembered as one of the few that were opened."""
        watched.sandbox.execute("cat many/*")
        assert all(file.read_text() for file in (watched.folder / "many").iterdir())

    read_many()
    watched.python("mapped = mapping_of('inside')")
    mapped = mapping_of(watched.folder / "outside")
    read_many()
    assert watched.comes_to_rest()
    assert watched.python("mapped[0] = b'1'").changes.changed == ["inside"]
    assert watched.comes_to_rest()
    mapped[0] = b"2"
    assert watched.sandbox.read("outside") == b"2"


def test_a_write_by_a_new_hard_link_comes_back(watched):
    assert watched.comes_to_rest()
    result = watched.sandbox.execute("ln many/0 ~/link; printf 0 >>~/link")
    assert result.changes.changed == ["many/0"]
    watched.sandbox.execute("printf 0 >many/0")


def test_a_flood_of_events_hides_no_change(watched):
    assert watched.comes_to_rest()
    flood = "for n in range(20_000): open(f'many/{n % 2}').close()"
    assert watched.python(f"{flood}\nopen('late', 'w').close()").changes.created == ["late"]


def test_what_is_mounted_in_the_folder_is_followed(watched, tmp_path):
    source, target = tmp_path / "source", watched.folder / "mounted"
    source.write_text("1")
    assert watched.comes_to_rest()
    run("mount", "--bind", source, target)
    try:
        assert watched.sandbox.read("mounted") == b"1"
        assert watched.comes_to_rest()
        source.write_text("2")
        assert watched.sandbox.read("mounted") == b"2"
    finally:
        run("umount", target)
    assert watched.sandbox.read("mounted") == b"0"


@pytest.mark.parametrize("limit", ["max_inotify_watches", "max_inotify_instances"])
def test_at_the_users_limit_each_call_scans_and_no_watch_is_kept(tmp_path, limit):
    wrapper, folder = tmp_path / "manage", tmp_path / "project"
    script = f'echo 3 >/proc/sys/user/{limit} && exec {BINARY} "$@"'
    wrapper.write_text(f"#!/bin/sh\nexec {shutil.which('unshare')} -Ur sh -c '{script}' - \"$@\"\n")
    wrapper.chmod(0o755)
    (folder / "a/b/c/d").mkdir(parents=True)
    with Sandbox(image=images.busybox(), workspace=folder, manage=wrapper) as sandbox:
        for text in "0123":
            (folder / "a/b/c/d/file").write_text(text)
            assert sandbox.execute(["cat", "a/b/c/d/file"]).stdout == text
        bridge = run("pgrep", "--newest", "--parent", os.getpid(), "-f", "bridge").stdout.strip()
        assert "inotify" not in run("ls", "-l", f"/proc/{bridge}/fd").stdout
