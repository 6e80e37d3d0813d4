"""The cluster's programs, fetched once a machine. None is installed, so none starts a service."""

import shutil
from functools import cache
from pathlib import Path

from .. import lab
from ..images import SLOW, cached
from ..programs import unpacked
from ..shell import run

VERSION = "1.34.3"
CONDA = [
    *(f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")),
    "etcd",
    "coredns",
]
DEBIAN = ("containerd", "runc", "containernetworking-plugins")


@cache
def kubernetes() -> Path:
    """The folder with Kubernetes' own programs, etcd and CoreDNS."""

    def fetch(out: Path) -> None:
        if not shutil.which("micromamba"):
            raise SystemExit("error: the cluster's programs need `micromamba` on PATH")
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        run(*lab.OUTSIDE, *create, "--prefix", out, *CONDA, timeout=SLOW)

    return cached("kubernetes", " ".join(CONDA), fetch) / "bin"


@cache
def runtime() -> Path:
    """The root of the unpacked containerd, runc and network plug-ins."""
    return unpacked("node", "bookworm", DEBIAN, ("containerd",))
