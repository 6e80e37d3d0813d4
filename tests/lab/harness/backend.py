"""Looking at and meddling with what `manage` has made, on the back end that the lab tests.

A test that needs no more than this runs on the engine and on the cluster alike.
"""

import secrets
from pathlib import Path
from typing import Any, Protocol

from . import lab, on_engine
from .cluster import on_cluster
from .container import Container, Output, Process, namespace_of, processes
from .shell import Result, wait_for


class Platform(Protocol):
    def find(self, kind: str, **labels: str) -> list[str]:
        """Names of containers, networks or volumes, by `instance`, `role` and `service`."""

    def remove_all(self, **labels: str) -> None: ...

    def containers(self, *names: str) -> list[Container]:
        """Those of them that exist."""

    def kill(self, *names: str) -> None:
        """Returns once the platform knows that they have ended."""

    def destroy(self, name: str) -> None: ...

    def loosen(self, name: str) -> None:
        """Raises one of its limits behind Paddock's back."""

    def execute(self, name: str, *argv: object, **options: Any) -> Result:
        """Past the supervisor. Takes the options of `shell.run`."""

    def logs(self, name: str) -> Output: ...

    def described(self, instance: str) -> str:
        """All that the platform would tell whoever may ask about the instance."""

    def volume_folders(self, instance: str) -> list[Path]: ...

    def own_files(self, name: str) -> list[Path]:
        """Where the platform keeps its records and logs of the container."""


_platform: Platform = on_cluster if lab.ON_CLUSTER else on_engine
find = _platform.find
remove_all = _platform.remove_all
containers = _platform.containers
kill = _platform.kill
destroy = _platform.destroy
loosen = _platform.loosen
execute = _platform.execute
logs = _platform.logs
described = _platform.described
volume_folders = _platform.volume_folders
own_files = _platform.own_files


def container(name: str) -> Container:
    (found,) = containers(name)
    return found


def apps() -> list[Container]:
    """Of every instance and one-off, those of other tests too."""
    return containers(*find("container", role="app"))


def unusual_memory() -> int:
    """A limit in bytes by which a test can know its own one-offs, which have no name of ours."""
    return (400 << 20) + 4096 * secrets.randbelow(1 << 14)


def with_memory(limit: int) -> set[str]:
    """The instances whose running app has that limit."""
    return {it.instance for it in apps() if it.running and it.memory_limit == limit}


def left_of(instance: str, **labels: str) -> list[str]:
    """A one-off's containers. A pod cannot remove itself, so there only those that still run."""
    found = containers(*find("container", instance=instance, **labels))
    return [it.name for it in found if it.running or not lab.ON_CLUSTER]


def top(name: str) -> list[Process]:
    return processes().get(namespace_of(container(name).pid) or 0, [])


def running(command: str) -> Container | None:
    """The app's container in which this command runs."""
    spaces = [it for it, all in processes().items() if any(command in p.command for p in all)]
    candidates = apps() if spaces else []
    return next((it for it in candidates if it.running and namespace_of(it.pid) in spaces), None)


def exit_codes(*names: str, timeout: float = 180) -> list[int | None]:
    """Waits until they have all ended."""
    wait_for(lambda: None not in [it.exit_code for it in containers(*names)], "their end", timeout)
    return [it.exit_code for it in containers(*names)]


def stored(instance: str) -> str:
    """What is kept in the state that the instance's running proxy has."""
    (egress,) = containers(*find("container", instance=instance, role="egress"))
    files = Path(f"/proc/{egress.pid}/root/state").rglob("*")
    return "".join(file.read_text(errors="replace") for file in files if file.is_file())
