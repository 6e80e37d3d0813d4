"""Which engine and which plugins of the docker CLI a lab runs."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import lab
from .images import SLOW, cached
from .shell import run

# Not runc, which may need newer libraries than this machine has.
ENGINE = ("dockerd", "docker-proxy", "containerd", "containerd-shim-runc-v2")
PACKAGES = ("docker.io", "containerd", "docker-buildx", "docker-compose")
GVISOR_SUITES = ("trixie", "bookworm")
PLUGINS = lab.RUN / "docker/cli-plugins"


def install() -> None:
    """Follows the variables that docs/testing.md lists under "Other engines"."""
    root = os.environ.get("LAB_ENGINE")
    plugins = {name: os.environ.get(f"LAB_{name.upper()}") for name in ("compose", "buildx")}
    settings: dict[str, object] = {"runtimes": runtimes()}
    if suite := os.environ.get("LAB_SUITE"):
        root = str(of_suite(suite))
        folder = f"{root}/usr/libexec/docker/cli-plugins"
        plugins = {name: given or f"{folder}/docker-{name}" for name, given in plugins.items()}
        settings["features"] = {"containerd-snapshotter": True}

    (lab.RUN / "daemon.json").write_text(json.dumps(settings))
    if root:
        (lab.RUN / "engine").mkdir()
        for program in ENGINE:
            (found,) = Path(root).glob(f"usr/*bin/{program}")
            (lab.RUN / "engine" / program).symlink_to(found)
    PLUGINS.mkdir(parents=True)
    for name, binary in plugins.items():
        if binary:
            link = PLUGINS / f"docker-{name}"
            link.symlink_to(Path(binary).resolve(strict=True))


def runtimes() -> dict[str, object]:
    """Their programs are there once `gvisor()` has been called."""
    new, old = (str(lab.RUN / f"runsc-{suite}") for suite in GVISOR_SUITES)
    return {
        "runsc": {"path": new, "runtimeArgs": ["--network=host"]},
        "runsc-old": {"path": old, "runtimeArgs": ["--network=host"]},
        "runsc-netstack": {"path": new},
        "runsc-unlimited": {"path": new, "runtimeArgs": ["--network=host", "--ignore-cgroups"]},
    }


def gvisor() -> None:
    """It is not installed, as that would change the settings of this machine's engine."""
    for suite in GVISOR_SUITES:
        program = unpacked("runsc", suite, ("runsc",), ("runsc",)) / "usr/bin/runsc"
        with suppress(FileExistsError):
            (lab.RUN / f"runsc-{suite}").symlink_to(program)


def registry() -> Path:
    """It is not installed, as that would start a server on this machine."""
    folder = unpacked("registry", "bookworm", ("docker-registry",), ("docker-registry",))
    return folder / "usr/bin/docker-registry"


def of_suite(suite: str) -> Path:
    return unpacked("engine", suite, PACKAGES, ("dockerd", "containerd"))


def unpacked(name: str, suite: str, packages: Sequence[str], programs: Sequence[str]) -> Path:
    """A folder with these packages of a Debian release, from the machine's own mirror.

    It fails unless their `programs` run here.
    """
    script = """
        cd "$0"; mkdir -p lists/partial; touch status
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \\
            "Release: $(. /etc/os-release; echo $VERSION_CODENAME)" | head -n1)
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >list
        apt() {
            apt-get -qq -o Acquire::Retries=3 -o APT::Update::Error-Mode=any -o Dir::Cache="$PWD" \\
                -o Dir::Etc::SourceList="$PWD/list" -o Dir::Etc::SourceParts=- \\
                -o Dir::State::Lists="$PWD/lists" -o Dir::State::Status="$PWD/status" "$@"
        }
        apt update; apt download $3
        for package in *.deb; do dpkg-deb --extract "$package" "$1"; done
        for program in $4; do "$1"/usr/*bin/"$program" --version; done
    """

    def fetch(out: Path) -> None:
        arguments = [out.parent, out, suite, " ".join(packages), " ".join(programs)]
        run(*lab.OUTSIDE, "sh", "-ec", script, *arguments, timeout=SLOW)

    return cached(f"{name}-{suite}", f"{suite} {packages}", fetch)
