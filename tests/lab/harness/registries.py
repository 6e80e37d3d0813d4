"""Debian's docker-registry on the lab's host, over plain HTTP: one open, and one with a login."""

import json
import socket
from collections.abc import Mapping

from . import daemons, lab, programs
from .shell import wait_for

USER, PASSWORD = "lab", "lab-password"
ACCOUNT = f"{USER}:$2b$04$U5p2GZhuO5TVEQWAi2K0TODPCONMOA/7KQO4U5fQJ2gi.9diywaSy"


def start() -> None:
    """What they hold stays for the lab's next start, as the engine's images do."""
    accounts = lab.RUN / "accounts"
    accounts.write_text(ACCOUNT)
    login = {"auth": {"htpasswd": {"realm": "lab", "path": str(accounts)}}}
    _serve("registry", lab.REGISTRY, {})
    _serve("private-registry", lab.PRIVATE_REGISTRY, login)


def _serve(name: str, registry: str, extra: Mapping[str, object]) -> None:
    port = int(registry.partition(":")[2])
    settings = {
        "version": 0.1,
        "log": {"level": "warn"},
        "http": {"addr": f"{lab.HOST_IP}:{port}"},
        "storage": {"filesystem": {"rootdirectory": str(lab.DIR / name)}},
        **extra,
    }
    file = lab.RUN / f"{name}.yml"
    file.write_text(json.dumps(settings))
    daemons.start(name, programs.registry(), "serve", file)

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((lab.HOST_IP, port)) == 0

    wait_for(listens, f"the {name}")
