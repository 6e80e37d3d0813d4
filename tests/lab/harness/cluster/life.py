"""Bringing the cluster up, booting a node again, and clearing up after the lab."""

import shutil
from datetime import UTC, datetime

from .. import daemons, images, lab, registries
from ..shell import locked, run, wait_for
from . import api, cgroups, control, identities, layout, programs
from .node import NODES, Node

BEGUN = lab.RUN / "cluster-begun"
READY = lab.RUN / "cluster-ready"


def up() -> None:
    """From inside the lab. It does nothing if the cluster is there."""
    with locked(lab.RUN / "cluster.lock"):
        if READY.exists():
            return
        if BEGUN.exists():
            raise SystemExit("error: the cluster did not start; run `tests/run --lab down` first")
        if not cgroups.are_version_1():
            raise SystemExit("error: the cluster's nodes need a machine with cgroup v1")
        kubectl = programs.kubernetes() / "kubectl"
        programs.runtime()
        clear()
        shutil.rmtree(daemons.LOGS, ignore_errors=True)
        BEGUN.touch()
        layout.BIN.mkdir(parents=True)
        (layout.BIN / "kubectl").symlink_to(kubectl)
        _lay_cables()
        identities.create()
        registries.start()
        control.start()
        boot(*NODES)
        READY.touch()


def boot(*nodes: Node) -> None:
    """Returns once each one's new kubelet has said that it is ready."""
    pause = images.build(f'FROM {images.busybox()}\nCMD ["sleep", "inf"]')
    since = datetime.now(UTC).replace(microsecond=0)
    for node in nodes:
        node.boot(pause)
    logs = f"{daemons.LOGS} and {layout.DIR}/node*/log"
    wait_for(lambda: all(_is_ready(node, since) for node in nodes), f"the nodes (see {logs})", 180)


def clear() -> None:
    """Removes what outlasts the cluster's processes."""
    cgroups.remove()
    shutil.rmtree(layout.DIR, ignore_errors=True)


def _is_ready(node: Node, since: datetime) -> bool:
    found = api.get(f"/api/v1/nodes/{node.name}")
    if not found or found["spec"].get("taints"):
        return False
    return any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        and datetime.fromisoformat(condition["lastHeartbeatTime"]) >= since
        for condition in found["status"]["conditions"]
    )


def _lay_cables() -> None:
    lines = [
        "link add cluster up address 02:00:00:00:01:01 type bridge",
        f"address add {layout.CONTROL_IP}/24 dev cluster",
        f"address add {layout.DNS_IP}/32 dev cluster",
        f"address add {layout.CONTROL_IP6}/64 dev cluster nodad",
        *(route for node in NODES for route in node.routes()),
    ]
    run("ip", "-batch", "-", input="\n".join([*lines, ""]))
    # The engine has turned forwarding on, and drops what no rule accepts.
    for source, target in [("cluster", "cluster"), ("cluster", "uplink"), ("uplink", "cluster")]:
        run("iptables", "--wait", "-A", "FORWARD", "-i", source, "-o", target, "-j", "ACCEPT")
    leaving = ["-s", f"{layout.LAN},{layout.PODS}", "-o", "uplink"]
    run("iptables", "--wait", "-t", "nat", "-A", "POSTROUTING", *leaving, "-j", "MASQUERADE")
