"""`backend.Platform` for the lab's Docker engine."""

from pathlib import Path
from typing import Any

from . import engine, lab
from .container import Container, Output
from .engine import docker
from .shell import Result

find = engine.find
remove_all = engine.remove_all


def containers(*names: str) -> list[Container]:
    found = docker("container", "inspect", *names, code=None).json() if names else []
    return [_container(it) for it in found]


def kill(*names: str) -> None:
    docker("kill", *names)


def destroy(name: str) -> None:
    docker("rm", "--force", name)


def loosen(name: str) -> None:
    docker("update", "--pids-limit=9999", name)


def execute(name: str, *argv: object, **options: Any) -> Result:
    return docker("exec", name, *argv, **options)


def logs(name: str) -> Output:
    result = docker("logs", name)
    return Output(result.stdout, result.stderr)


def described(instance: str) -> str:
    return docker("inspect", *find("container", instance=instance)).stdout


def volume_folders(instance: str) -> list[Path]:
    volumes = find("volume", instance=instance)
    return [Path(engine.inspect(name, "volume")["Mountpoint"]) for name in volumes]


def own_files(name: str) -> list[Path]:
    return [lab.DIR / "engine.log", Path(engine.inspect(name)["HostnamePath"]).parent]


def _container(found: Any) -> Container:
    config, state = found["Config"], found["State"]
    return Container(
        name=found["Name"].lstrip("/"),
        instance=config["Labels"]["paddock.instance"],
        hostname=config["Hostname"],
        running=state["Running"],
        pid=state["Pid"],
        started_at=state["StartedAt"],
        exit_code=None if state["Running"] else state["ExitCode"],
        out_of_memory=state["OOMKilled"],
        memory_limit=found["HostConfig"]["Memory"],
        volumes=[it["Name"] for it in found["Mounts"] if it["Type"] == "volume"],
    )
