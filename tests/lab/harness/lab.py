"""Facts about the lab, and the ways to move about in it.

Tests run on the engine's host. It shares one LAN with the `world`, which stands in for the
internet, and with a `neighbour`, whose default route leads to the host. Nothing leads out.
"""

import ctypes
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

REPO = Path(__file__).resolve().parents[3]
NAME = os.environ.get("LAB_NAME", REPO.name)
#: The engine's data and the lab's logs.
DIR = Path("/var/tmp/paddock-lab") / NAME
#: Root file systems, certificates and the virtual environment, shared by every lab.
CACHE = Path("/var/cache/paddock-lab")
#: Exists only inside a lab, which has a /run of its own.
RUN = Path("/run/lab")
BINARY = Path(os.environ.get("MANAGE", REPO / "target/debug/manage")).absolute()
#: Whether `manage` runs its sandboxes on the lab's cluster, and not on its engine.
ON_CLUSTER = os.environ.get("LAB_BACKEND") == "kubernetes"

CA = CACHE / "tls/ca.pem"
#: Good for *.lab.example and *.origin.lab.example.
CERTIFICATE = CACHE / "tls/origin.pem"
KEY = CACHE / "tls/origin.key"

# 100.128.0.0/16 lies outside every special-purpose range, so the policy takes it for public.
ROUTER_IP = "100.128.0.1"
HOST_IP = "100.128.0.2"
NEIGHBOUR_IP = "100.128.0.3"
ORIGIN_IP = "100.128.0.10"
MAKERS_IP = "100.128.0.20"
DNS_IP = "100.128.0.53"
PRIVATE_IP = "10.99.0.10"
REMOTE_DOCKER_HOST = f"tcp://{HOST_IP}:2375"
#: Both run only beside a cluster. The second asks for the login in `registries.py`.
REGISTRY = "registry.lab.example:5000"
PRIVATE_REGISTRY = "registry.lab.example:5001"
SITES = range(100, 164)
#: The hosts that the agents' presets name, and an index of packages. All lead to `MAKERS_IP`.
MAKERS = [
    *("api.anthropic.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
    "index.lab.example",
]

Place = Literal["world", "neighbour", "node1", "node2"]

#: Prefix for a command that must fetch packages, on the machine's own network.
#: The lab's first process holds that machine's namespaces open.
OUTSIDE = ["nsenter", f"--net={RUN}/outside-net", f"--mount={RUN}/outside-mnt"]


def at(place: Place) -> list[str]:
    """Prefix for a command that runs at that place."""
    return ["/usr/bin/nsenter", f"--net=/run/netns/{place}"]


@contextmanager
def inside(place: Place) -> Iterator[None]:
    """Sockets that this thread opens meanwhile belong to that place for good."""
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{place}") as there:
        _enter(there.fileno())
        try:
            yield
        finally:
            _enter(home.fileno())


def is_here() -> bool:
    mark = RUN / "namespace"
    return mark.exists() and mark.read_text() == os.readlink("/proc/self/ns/net")


def dns_queries(name: str = "") -> list[str]:
    """Every name ending in `name` that the lab's DNS server was asked for, of any type."""
    lines = (DIR / "dns.log").read_text(errors="replace").splitlines()
    asked = (line.partition(" query[")[2].split() for line in lines)
    return [words[1] for words in asked if words and words[1].lower().endswith(name.lower())]


def origin_log() -> list[dict[str, Any]]:
    """What reached the public origin. See `origin.py` for the fields."""
    return _records(ORIGIN_IP)


def canary_log() -> list[dict[str, Any]]:
    """What reached the private address. No test may add to it through the proxy."""
    return _records(PRIVATE_IP)


def _records(address: str) -> list[dict[str, Any]]:
    *whole_lines, _ = (DIR / f"{address}.log").read_text().split("\n")
    return [json.loads(line) for line in whole_lines]


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot change the network namespace")
