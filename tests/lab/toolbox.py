"""The toolbox image for the lab, from the real sandbox/Dockerfile."""

import hashlib
from functools import cache

from harness import backend, engine, images, lab
from harness.engine import docker
from harness.shell import wait_for

DOCKERFILE = lab.REPO / "sandbox/Dockerfile"
#: `manage` uses an image of this name instead of building its own.
LOCAL_TAG = "paddock-toolbox:local"

#: The lab reaches no mirror, so the base holds one, of the packages that the Dockerfile asks for.
MIRROR = """
    mkdir -p /mirror/partial; cd /mirror
    apt-get install --yes --no-install-recommends --download-only -o Dir::Cache::archives=$PWD {}
    for file in *.deb; do
        dpkg-deb --field $file
        printf 'Filename: %s\\nSize: %s\\n' $file $(stat --format=%s $file)
        printf 'SHA256: %.64s\\n\\n' "$(sha256sum $file)"
    done >Packages
    echo 'deb [trusted=yes] file:/mirror ./' >/etc/apt/sources.list
"""
#: Like the node images, it has npm, a user with uid 1000, an entrypoint and a command.
BASE = """
FROM {}
RUN useradd --uid 1000 --create-home node
ENTRYPOINT ["env"]
CMD ["node"]
"""


@cache
def toolbox() -> str:
    """Puts the image in the lab, and returns what `--image` calls it."""
    recipe = DOCKERFILE.read_text()
    packages = recipe.partition("--no-install-recommends")[2].partition("&&")[0]
    mirror = MIRROR.format(" ".join(packages.replace("\\", "").split()))
    base = images.build(BASE.format(images.debian_with("npm", then=mirror)))

    def build(tag: str) -> None:
        options = ["--network=none", "--force-rm", "--build-arg", f"BASE={base}", "--tag", tag]
        engine.build(*options, "-", input=recipe, timeout=images.SLOW)

    version = hashlib.sha256(f"{base} {recipe}".encode()).hexdigest()[:12]
    docker("tag", images.ensure(f"lab-toolbox:{version}", build), LOCAL_TAG)
    return "toolbox"


def container_running(command: str) -> str:
    """Waits for this command to run in some container, since a one-off has no name of ours."""
    return wait_for(lambda: backend.running(command), command).name
