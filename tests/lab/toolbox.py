"""The toolbox image for the lab, from the real sandbox/Dockerfile.

The build needs Debian's mirror, which the lab cannot reach, so it runs on the machine's own engine,
once for each version of the Dockerfile.
"""

import hashlib
from functools import cache
from pathlib import Path

from harness import images, lab
from harness.engine import docker, find
from harness.shell import run, wait_for

DOCKERFILE = lab.REPO / "sandbox/Dockerfile"
#: `manage` uses an image of this name instead of building its own.
LOCAL_TAG = "paddock-toolbox:local"

#: Like the node images, this has npm, a user with uid 1000, an entrypoint and a command.
BASE = """
ARG DEBIAN
FROM ${DEBIAN}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends npm \
    && useradd --uid 1000 --create-home node
ENTRYPOINT ["env"]
CMD ["node"]
"""


@cache
def toolbox() -> str:
    """Puts the image in the lab, and returns what `--image` calls it."""
    recipe = images.debian_tar().name + BASE + DOCKERFILE.read_text()
    tag = f"lab-toolbox:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    saved = images.cached("toolbox.tar", recipe, lambda out: _build(tag, out))
    images.ensure(tag, lambda _: docker("load", "--input", saved, timeout=images.SLOW))
    docker("tag", tag, LOCAL_TAG)
    return "toolbox"


def container_running(command: str) -> str:
    """Waits for this command to run in some container, since a one-off has no name of ours."""

    def look() -> str | None:
        names = find("container", role="app")
        return next((it for it in names if command in docker("top", it, code=None).stdout), None)

    return wait_for(look, command)


def _build(tag: str, out: Path) -> None:
    def outside(*arguments: object, input: str = "") -> None:
        run(*lab.OUTSIDE, "docker", *arguments, input=input, timeout=images.SLOW)

    def build(name: str, argument: str, dockerfile: str) -> None:
        options = ["--network=host", "--force-rm", "--build-arg", argument, "--tag", name]
        outside("build", *options, "-", input=dockerfile)

    debian, base = f"{tag}-debian", f"{tag}-base"
    outside("import", "--change", f"ENV PATH={images.PATH}", images.debian_tar(), debian)
    build(base, f"DEBIAN={debian}", BASE)
    build(tag, f"BASE={base}", DOCKERFILE.read_text())
    outside("save", "--output", out, tag)
    outside("image", "rm", tag, base, debian)
