"""The real `manage` binary, run as a user would, and the instances that it starts."""

import json
import os
import secrets
import subprocess
import urllib.request
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import backend, engine, lab
from .shell import Result, run

BINARY = lab.BINARY


@dataclass(frozen=True)
class Manage:
    """Call it with arguments. What it names or spawns is removed when its fixture ends."""

    cwd: Path
    cleanup: ExitStack
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    prefix: tuple[str, ...] = ()

    def __call__(
        self, *arguments: object, env: Mapping[str, str] | None = None, **options: Any
    ) -> Result:
        """Takes the options of `shell.run`, but `env` adds to the environment."""
        options.setdefault("cwd", self.cwd)
        return run(*self.argv(*arguments), env={**self.env, **(env or {})}, **options)

    def spawn(
        self, *arguments: object, env: Mapping[str, str] | None = None, **options: Any
    ) -> "subprocess.Popen[bytes]":
        """In the background, with three pipes unless the options of `Popen` say otherwise."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings: dict[str, Any] = {"cwd": self.cwd, **pipes, **options}
        process = subprocess.Popen(
            self.argv(*arguments), env={**self.env, **(env or {})}, **settings
        )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def argv(self, *arguments: object) -> list[str]:
        return [*self.prefix, str(BINARY), *map(str, arguments)]

    def remote(self) -> "Manage":
        """The same, but on the neighbour, which reaches the engine over TCP."""
        env = {**self.env, "DOCKER_HOST": lab.REMOTE_DOCKER_HOST}
        return replace(self, env=env, prefix=tuple(lab.at("neighbour")))

    def write(self, path: str, content: str | bytes | Mapping[str, Any]) -> Path:
        """Puts a file in the scratch folder. A mapping is written as JSON, which is YAML."""
        file = self.cwd / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def instance(self) -> "Instance":
        """An instance with a new name, not yet started."""
        name = f"t{secrets.token_hex(4)}"
        self.cleanup.callback(backend.remove_all, instance=name)
        return Instance(name, self)

    def start(
        self, *arguments: object, config: str | Mapping[str, Any] | None = None, **options: Any
    ) -> "Instance":
        """Runs `start` under a new name. `config` replaces the folder's sandbox.yaml."""
        if config is not None:
            self.write("sandbox.yaml", config)
        instance = self.instance()
        instance.started = self("start", instance.name, *arguments, **options)
        return instance


@dataclass
class Instance:
    name: str
    manage: Manage
    #: What `start` printed.
    started: Result = field(init=False, repr=False)
    #: On a cluster: the ports that `manage forward` serves, for each run of the proxy.
    _forwarded: dict[int, list[int]] = field(default_factory=dict, init=False, repr=False)

    def __str__(self) -> str:
        return self.name

    def container(self, service: str | None = None) -> str:
        which = {"service": service} if service else {}
        (name,) = backend.find("container", instance=self.name, role="app", **which)
        return name

    def egress(self) -> str:
        (name,) = backend.find("container", instance=self.name, role="egress")
        return name

    def resources(self, kind: str) -> list[str]:
        """The names of its containers, networks or volumes."""
        return backend.find(kind, instance=self.name)

    def ports(self) -> list[int]:
        """The published or forwarded host ports, in the order of the plan."""
        if lab.ON_CLUSTER:
            proxy = backend.container(self.egress()).pid
            if proxy not in self._forwarded:
                self._forwarded[proxy] = self._forward()
            return self._forwarded[proxy]
        bound = engine.inspect(self.egress())["NetworkSettings"]["Ports"]
        return [int(binding[0]["HostPort"]) for _, binding in sorted(bound.items()) if binding]

    def get(self, path: str = "/") -> str:
        url = f"http://127.0.0.1:{self.ports()[0]}{path}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return str(response.read().decode())

    def exec(self, *argv: object, service: str | None = None, **options: Any) -> Result:
        """Runs through `manage exec`, with the app's environment."""
        which = ["--service", service] if service else []
        return self.manage("exec", self.name, *which, "--", *argv, **options)

    def sh(self, script: str, **options: Any) -> Result:
        return self.exec("sh", "-ec", script, **options)

    def _forward(self) -> list[int]:
        services = self.manage("status", self, "--json").json()["services"]
        published = [port for service in services for port in service["ports"]]
        process = self.manage.spawn("forward", self, stderr=None)
        assert process.stdout
        urls = [process.stdout.readline() for _ in published]
        assert all(urls), "`manage forward` has ended"
        return [int(url.rpartition(b":")[2].strip(b"/\n")) for url in urls]
