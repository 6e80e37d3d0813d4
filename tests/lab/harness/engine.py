"""The lab's own Docker engine, and the docker CLI pointed at it."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import lab
from .shell import Result, run, wait_for


def docker(*arguments: object, **options: Any) -> Result:
    """Takes the options of `shell.run`."""
    return run("docker", *arguments, **options)


def build(*arguments: object, code: int = 0, **options: Any) -> Result:
    """The classic builder fails if another test removes an image while it searches its cache."""
    for _ in range(5):
        result = docker("build", *arguments, code=None, **options)
        if 'unable to find image "sha256:' not in result.stderr:
            break
    assert result.code == code, result.stdout + result.stderr
    return result


def inspect(name: str, kind: str = "container") -> Any:
    return docker(kind, "inspect", name).json()[0]


def find(kind: str, **labels: str) -> list[str]:
    """Names of one kind of resource by Paddock's labels: `find("volume", instance="a")`."""
    filters = [f"--filter=label=paddock.{key}={value}" for key, value in labels.items()]
    listing = ["--all", "--format={{.Names}}"] if kind == "container" else ["--format={{.Name}}"]
    return sorted(docker(kind, "ls", *listing, *filters).stdout.split())


def remove_all(**labels: str) -> None:
    if containers := find("container", **labels):
        # One that is removing itself makes this fail, so look at the outcome instead.
        docker("rm", "--force", "--volumes", *containers, code=None)
        wait_for(lambda: not find("container", **labels), "the containers to go")
    networks = set(find("network", **labels)) - {"bridge", "host", "none"}
    for kind, names in [("network", networks), ("volume", find("volume", **labels))]:
        if names:
            docker(kind, "rm", *names)


def start(tls: Sequence[str] = ("--tls=false",)) -> None:
    """`tls` holds the options for its TCP port."""
    command = [
        *("setsid", "--fork", "dockerd", "--config-file", str(lab.RUN / "daemon.json")),
        *("--data-root", str(lab.DIR / "data"), "--cgroup-parent", f"/paddock-lab-{lab.NAME}"),
        *("--host", "unix:///run/docker.sock", "--host", lab.REMOTE_DOCKER_HOST, *tls),
        *("--exec-opt", "native.cgroupdriver=cgroupfs"),
        *("--insecure-registry", lab.REGISTRY, "--insecure-registry", lab.PRIVATE_REGISTRY),
    ]
    environment = {"PATH": f"{lab.RUN}/engine:{os.environ['PATH']}"}
    with (lab.DIR / "engine.log").open("a") as log:
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
    wait_for(lambda: docker("version", code=None).code == 0, f"the engine (see {log.name})")


def pid() -> int:
    return int(Path("/run/docker.pid").read_text())


def stop() -> None:
    """Only for tests marked `alone`: the engine stops every container as it goes."""
    process = pid()
    os.kill(process, signal.SIGTERM)
    wait_for(lambda: not Path(f"/proc/{process}").exists(), "the engine to stop")


def restart() -> None:
    stop()
    start()
