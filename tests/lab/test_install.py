"""The release archive and the wheel, used as a team would use them."""

import filecmp
import os
import platform
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from harness import images, lab
from harness.manage import BINARY
from harness.shell import run

MAIN_JOB = """
    url=$(manage start "$0")
    curl -sS --noproxy '*' "$url" | grep -c Paddock
    manage verify "$0" --json
    manage stop "$0"
    manage rm "$0" --yes
"""
USE_A_SANDBOX = """
import sys
from paddock import Sandbox
with Sandbox(image=sys.argv[1]) as sandbox:
    print(sandbox.execute(["sh", "-c", "echo $((6 * 7))"]).stdout, end="")
"""
FIND_MANAGE = "from paddock import _program; print(_program.find(None))"
#: Not the Python of the tests, which only root may be able to reach.
PYTHON = "/usr/bin/python3"
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
USER = 4242


@pytest.fixture(scope="module")
def release(module_manage):
    """The archive and the wheel."""
    folder = folder_of_the_user(module_manage)
    # With this, oddly, pip builds with the tools at hand. The lab can fetch no others.
    packing = {**os.environ, "MANAGE": str(BINARY), "PIP_NO_BUILD_ISOLATION": "0"}
    (archive,) = run(lab.REPO / "scripts/release", folder, env=packing).stdout.splitlines()
    (wheel,) = folder.glob("*.whl")
    return Path(archive), wheel


@pytest.fixture
def home(manage):
    return folder_of_the_user(manage)


def folder_of_the_user(manage):
    folder = Path(manage.cleanup.enter_context(tempfile.TemporaryDirectory()))
    os.chown(folder, USER, USER)
    return folder


def as_user(home, *argv, programs=None):
    """Runs with the checkout hidden, and with no `manage` on the path but in `programs`."""
    hide = 'mount -t tmpfs - "$0" && test -z "$(ls -A "$0")" && exec "$@"'
    docker_group = os.stat("/run/docker.sock").st_gid
    user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", f"--groups={docker_group}"]
    usual = [it for it in os.get_exec_path() if not Path(it, "manage").exists()]
    path = os.pathsep.join([str(programs), *usual] if programs else usual)
    command = ["unshare", "--mount", "sh", "-c", hide, lab.REPO, *user, *argv]
    return run(*command, env={"PATH": path, "HOME": str(home)}, cwd=home).stdout


def test_the_archive_runs_the_main_job_for_an_ordinary_user_with_no_checkout(manage, release, home):
    as_user(home, "tar", "-xf", release[0])
    (unpacked,) = home.iterdir()
    assert "verify" in (unpacked / "completions/manage.bash").read_text()
    box = manage.instance()
    assert '"pass"' in as_user(home, "sh", "-ec", MAIN_JOB, box, programs=unpacked)
    assert box.resources("volume") == []


def test_the_wheel_runs_a_sandbox_from_a_fresh_environment(release, home):
    programs = home / "venv/bin"
    as_user(home, PYTHON, "-m", "venv", "venv")
    as_user(home, programs / "pip", "install", "--no-index", release[1])
    assert filecmp.cmp(programs / "manage", BINARY, shallow=False)
    assert as_user(home, "manage", "--version", programs=programs).startswith("manage ")
    assert as_user(home, programs / "python", "-c", USE_A_SANDBOX, images.busybox()) == "42\n"


def test_the_wheel_says_what_its_binary_needs(release):
    # Packed relocations came with glibc 2.36, and have a name in place of that number.
    versions = run("objdump", "-p", BINARY).stdout.replace("ABI_DT_RELR", "2.36")
    needed = re.findall(r"GLIBC_2\.(\d+)", versions)
    tag = f"py3-none-manylinux_2_{max(map(int, needed))}_{platform.machine()}"
    assert release[1].name.endswith(f"-{tag}.whl")
    with zipfile.ZipFile(release[1]) as wheel:
        files = {Path(name).name: name for name in wheel.namelist()}
        assert f"Tag: {tag}\n" in wheel.read(files["WHEEL"]).decode()
        assert wheel.read(files["LICENSE"]) == (lab.REPO / "LICENSE").read_bytes()
        assert files["py.typed"] == "paddock/py.typed"


def test_in_a_target_folder_it_finds_its_own_manage_and_no_other(release, manage):
    site = manage.cwd / "app/site"
    run(*PIP_INSTALL, "--target", site, release[1])
    # Where pip's record says that it is.
    manage.write("bin/manage", "#!/bin/sh\n")

    def found():
        return run(sys.executable, "-S", "-c", FIND_MANAGE, env={}, cwd=site).stdout.strip()

    assert found() == str(site / "bin/manage")
    (site / "bin/manage").unlink()
    assert found() == "manage"


def test_pip_installs_it_with_its_types(release, tmp_path):
    """From the archive's copy of the folder, which must lack nothing that the build reads."""
    run("tar", "-C", tmp_path, "--strip-components=1", "--exclude=manage", "-xf", release[0])
    run(*PIP_INSTALL, "--target", tmp_path / "site", tmp_path / "python")
    assert (tmp_path / "site/paddock/py.typed").exists()
    assert not list((tmp_path / "site").rglob("manage"))
    run(sys.executable, "-S", "-c", "from paddock import Sandbox", env={}, cwd=tmp_path / "site")
