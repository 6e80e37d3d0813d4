"""The nodes: each has namespaces, cgroups and a disk of its own, and can lose power."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import daemons
from ..shell import Result, run
from . import cgroups, layout, programs


@dataclass(frozen=True)
class Node:
    number: int

    @property
    def name(self) -> str:
        return f"node{self.number}"

    @property
    def address(self) -> str:
        return f"100.128.1.1{self.number}"

    @property
    def address6(self) -> str:
        return f"fd00:1::1{self.number}"

    @property
    def pods(self) -> str:
        return f"10.244.{self.number}.0/24"

    @property
    def pods6(self) -> str:
        return f"fd00:244:{self.number}::/64"

    @property
    def disk(self) -> Path:
        """Its `lib` and `log` are the node's /var/lib and /var/log."""
        return layout.DIR / self.name

    def routes(self) -> list[str]:
        """The lines for `ip -batch` that lead to its pods."""
        pairs = [(self.pods, self.address), (self.pods6, self.address6)]
        return [f"route add {pods} via {address}" for pods, address in pairs]

    def boot(self, pause_image: str) -> None:
        self._plug_in()
        daemons.start(
            self.name,
            *("nsenter", f"--net=/run/netns/{self.name}"),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child"),
            *(sys.executable, "-m", "harness.cluster.node_init", self.number),
            *(programs.kubernetes(), programs.runtime(), pause_image),
            cgroups=cgroups.create(self.name),
        )

    def is_on(self) -> bool:
        return daemons.is_running(self.name)

    def cut_power(self) -> None:
        """The cable goes first, so that no peer hears a connection close. The disk stays."""
        run("ip", "link", "delete", self.name)
        daemons.kill(self.name)
        cgroups.remove(self.name)
        run("ip", "netns", "delete", self.name)

    def run(self, *argv: object, **options: Any) -> Result:
        """As root on the node, where `ctr` works. Takes the options of `shell.run`."""
        holder = (daemons.PIDS / self.name).read_text().strip()
        pids = f"--pid=/proc/{holder}/ns/pid_for_children"
        enter = ["nsenter", f"--target={holder}", "--net", "--mount", "--uts", "--cgroup", pids]
        path = f"PATH={programs.runtime()}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        return run(*enter, "env", path, "CONTAINERD_NAMESPACE=k8s.io", *argv, **options)

    def _plug_in(self) -> None:
        host = [
            f"netns add {self.name}",
            f"link add {self.name} up master cluster type veth peer name eth0 netns {self.name}",
        ]
        own = [
            "link set lo up",
            # A new one at each boot would leave the peers' neighbour tables wrong for a while.
            f"link set eth0 up address 02:00:00:00:01:1{self.number}",
            f"address add {self.address}/24 dev eth0",
            f"address add {self.address6}/64 dev eth0 nodad",
            f"route add default via {layout.CONTROL_IP}",
            f"route add default via {layout.CONTROL_IP6}",
            *(route for other in NODES if other != self for route in other.routes()),
        ]
        there = ["nsenter", f"--net=/run/netns/{self.name}"]
        run("ip", "-batch", "-", input="\n".join([*host, ""]))
        run(*there, "ip", "-batch", "-", input="\n".join([*own, ""]))
        settings = ["ipv4.ip_forward=1", "ipv6.conf.all.forwarding=1"]
        settings.append("ipv6.conf.default.accept_dad=0")
        run(*there, "sysctl", *(f"net.{setting}" for setting in settings))


NODES = (Node(1), Node(2))


def named(name: str) -> Node:
    (node,) = (node for node in NODES if node.name == name)
    return node
