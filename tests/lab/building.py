"""Starting an app from a Dockerfile, under whichever builder the lab has."""

import secrets
import subprocess
import textwrap
from typing import Any, Literal

from harness import images, lab
from harness.engine import docker
from harness.manage import Instance, Manage
from harness.origin import Site
from harness.shell import wait_for

IS_BUILDKIT = (lab.RUN / "docker/cli-plugins/docker-buildx").exists()
# A lab keeps its build cache between runs, and a cached step reaches no server.
UNCACHED = f"ARG LAB_RUN={secrets.token_hex(4)}"


def only_on(builder: Literal["classic", "buildkit"]) -> Any:
    """The other builder's lab does not collect this test. `tests/run` runs both labs."""

    def mark(test: Any) -> Any:
        test.__test__ = (builder == "buildkit") == IS_BUILDKIT
        return test

    return mark


def built(
    manage: Manage, base: str, script: str, before: str = "", code: int = 0, **build: Any
) -> Instance:
    """Starts an app whose stage `first` is `script` on `base`. `build` holds its settings."""
    context = build.setdefault("context", "app")
    lines = [before, f"FROM {base} AS first", UNCACHED, textwrap.dedent(script)]
    manage.write(f"{context}/Dockerfile", "\n".join(lines))
    box = manage.start(config={"build": build, "command": "sleep 600"}, code=code)
    manage.cleanup.callback(docker, "rmi", f"paddock-build:{box}_app", code=None)
    return box


def under_way(manage: Manage, site: Site) -> tuple[Instance, subprocess.Popen[bytes]]:
    """An instance and its `start`, whose build has reached a step that takes ten minutes."""
    server = site.serve(port=80, tls=False)
    step = f"RUN wget -qO- http://{site.name}/; sleep 600"
    manage.write("app/Dockerfile", f"FROM {images.busybox()}\n{UNCACHED}\n{step}")
    manage.write("sandbox.yaml", {"build": "app"})
    box = manage.instance()
    process = manage.spawn("start", box)
    wait_for(lambda: server.events, "the step", timeout=180)
    return box, process


def refused(manage: Manage, script: str, base: str = "", **more: Any) -> str:
    """The error of a build that must fail, and name the setting that lifts its confinement."""
    box = built(manage, base or images.busybox(), script, code=1, **more)
    assert "`network: open`" in box.started.stderr
    assert box.resources("container") == []
    return box.started.stderr
