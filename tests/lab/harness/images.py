"""Test images, made from Debian's packages since no registry is assumed.

Each function returns a tag that the lab's engine has, and on a cluster its registry too.
Both bases hold the lab's CA at /lab-ca.pem, and neither trusts it unless told to.
"""

import hashlib
import inspect
import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from . import engine, lab
from .engine import docker
from .shell import locked, run

DEBIAN_PACKAGES = "ca-certificates,curl,git,nodejs,procps,python3,python3-pip"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SLOW = 1200


@cache
def busybox() -> str:
    """Two megabytes, with sh, httpd, nc, wget and the other applets."""
    return _import(
        "busybox", cached("busybox.tar", inspect.getsource(_pack_busybox), _pack_busybox)
    )


@cache
def debian() -> str:
    """Debian 12 with bash, curl, git, Python 3.11, pip, Node 18 and the public roots."""
    return _import("debian", debian_tar())


@cache
def debian_with(*packages: str, then: str = "") -> str:
    """`debian()` plus these packages and what the script `then` adds, run with a network."""
    recipe = f"{debian_tar().name} {packages} {then}"
    layer = cached("layer.tar", recipe, lambda out: _install(packages, then, out))
    return build(f"FROM {debian()}\nADD layer.tar /", {"layer.tar": layer})


def build(dockerfile: str, files: Mapping[str, str | bytes | Path] | None = None) -> str:
    """Builds in the lab, once for each content. The files are executable."""
    contents = {"Dockerfile": dockerfile, **(files or {})}
    digest = hashlib.sha256()
    for name, content in contents.items():
        digest.update(name.encode() + b"\0" + hashlib.sha256(_bytes(content)).digest())

    def make(tag: str) -> None:
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name, content in contents.items():
                _add(archive, name, _bytes(content))
        engine.build("--force-rm", "--tag", tag, "-", input=context.getvalue(), timeout=SLOW)

    tag = ensure(f"lab-built:{digest.hexdigest()[:12]}", make)
    return pushed(tag) if lab.ON_CLUSTER else tag


def pushed(tag: str) -> str:
    """The name in the lab's registry of an image whose tag never moves."""
    name = f"{lab.REGISTRY}/{tag}"
    done = lab.RUN / f"pushed/{tag.replace('/', '_')}"
    with locked(done.with_name(f"{done.name}.lock")):
        if not done.exists():
            docker("tag", tag, name)
            docker("push", name, timeout=SLOW)
            done.touch()
    return name


def ensure(tag: str, make: Callable[[str], object]) -> str:
    """Calls `make(tag)` unless the lab's engine has that tag."""
    with locked(lab.RUN / f"images/{tag.replace('/', '_')}"):
        if docker("image", "inspect", tag, code=None).code != 0:
            make(tag)
    return tag


def cached(name: str, recipe: str, make: Callable[[Path], object]) -> Path:
    """A file or folder that `make` creates once a machine, and again if the recipe changes."""
    path = lab.CACHE / f"{hashlib.sha256(recipe.encode()).hexdigest()[:12]}-{name}"
    with locked(lab.CACHE / f"locks/{path.name}"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=lab.CACHE) as scratch:
                make(Path(scratch, name))
                Path(scratch, name).rename(path)
    return path


def debian_tar() -> Path:
    options = [
        *("--quiet", "--variant=minbase", f"--include={DEBIAN_PACKAGES}"),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        "--dpkgopt=force-unsafe-io",
    ]
    return cached(
        "debian.tar",
        " ".join(options),
        lambda out: run(*lab.OUTSIDE, "mmdebstrap", *options, "bookworm", out, timeout=SLOW),
    )


def _import(name: str, root: Path) -> str:
    settings = ["--change", f"ENV PATH={PATH}", "--change", 'CMD ["sh"]']
    bare = ensure(
        f"lab-{name}:{root.name[:12]}",
        lambda tag: docker("import", *settings, root, tag, timeout=SLOW),
    )
    return build(f"FROM {bare}\nCOPY lab-ca.pem /", {"lab-ca.pem": lab.CA})


def _pack_busybox(out: Path) -> None:
    root = out.with_name("root")
    for folder in ("bin", "etc", "root", "tmp", "usr/bin"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    shutil.copy("/bin/busybox", root / "bin")
    for applet in set(run("/bin/busybox", "--list").stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("/bin/busybox")
    run("tar", "-C", root, "-cf", out, ".")


def _install(packages: tuple[str, ...], then: str, out: Path) -> None:
    """Installs on an overlay of the base, and packs only what that added."""

    def unpack(folder: Path) -> None:
        folder.mkdir()
        run("tar", "--numeric-owner", "-C", folder, "-xf", debian_tar(), timeout=SLOW)

    base = cached("debian", debian_tar().name, unpack)
    script = """
        cd "$0"; mkdir upper work root
        mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
        mount --rbind /proc root/proc; mount --rbind /dev root/dev
        mount --bind /etc/resolv.conf root/etc/resolv.conf
        chroot root env -i "PATH=$2" DEBIAN_FRONTEND=noninteractive sh -ec "$3"
    """
    within = f"""
        printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
        apt-get update; apt-get install --yes --no-install-recommends {" ".join(packages)}
        {then}
        apt-get clean; rm -rf /var/lib/apt/lists/*_*
    """
    command = ["unshare", "--mount", "sh", "-ec", script, out.parent, base, PATH, within]
    run(*lab.OUTSIDE, *command, timeout=SLOW)
    with tarfile.open(out, "w") as archive:
        # An overlay marks a deleted file with a device.
        archive.add(out.with_name("upper"), ".", filter=lambda e: None if e.isdev() else e)


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))


def _bytes(content: str | bytes | Path) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content
