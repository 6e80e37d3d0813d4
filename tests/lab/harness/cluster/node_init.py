"""A node's first process. The node loses power when it ends."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from .. import lab
from ..shell import wait_for
from . import layout, shield
from .node import Node

ETC = Path("/run/etc")
SOCKET = Path("/run/containerd/containerd.sock")


def main(number: str, kubernetes: str, runtime: str, pause_image: str) -> None:
    if os.getpid() != 1:
        sys.exit("error: a node starts only in namespaces of its own")
    node = Node(int(number))
    socket.sethostname(node.name)
    shield.put_up(node.disk)
    os.environ["PATH"] = f"{kubernetes}:{runtime}/usr/bin:{runtime}/usr/sbin:{os.environ['PATH']}"

    start("containerd", "--config", configure_containerd(node, runtime, pause_image))
    wait_for(SOCKET.exists, "containerd")
    identity = f"--kubeconfig={layout.DIR}/{node.name}.conf"
    start("kubelet", "--config", configure_kubelet(node), identity, f"--node-ip={node.address}")
    start(
        *("kube-proxy", f"--kubeconfig={layout.ADMIN_CONFIG}", f"--cluster-cidr={layout.PODS}"),
        *("--oom-score-adj=0", "--conntrack-max-per-core=0"),
        *(f"--conntrack-tcp-timeout-{state}=0" for state in ("established", "close-wait")),
    )
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        signal.pause()


def start(program: str, *arguments: str) -> None:
    with open(f"/var/log/{program}.log", "a") as log:
        subprocess.Popen([program, *arguments], stdout=log, stderr=log, cwd="/")


def configure_containerd(node: Node, runtime: str, pause_image: str) -> str:
    for registry in (lab.REGISTRY, lab.PRIVATE_REGISTRY):
        write(f"registries/{registry}/hosts.toml", f'[host."http://{registry}"]')
    ranges = [[{"subnet": node.pods}], [{"subnet": node.pods6}]]
    addresses = {"type": "host-local", "ranges": ranges}
    bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    write("cni/pods.conflist", json.dumps(network))
    settings = f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{pause_image}"
        # Root may lack CAP_SYS_RESOURCE, which a lower score needs.
        restrict_oom_score_adj = true
        cni = {{bin_dir = "{runtime}/usr/lib/cni", conf_dir = "{ETC}/cni"}}
        registry = {{config_path = "{ETC}/registries"}}
    """
    return write("containerd.toml", settings)


def configure_kubelet(node: Node) -> str:
    signals = ("memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available")
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "authentication": {"x509": {"clientCAFile": str(layout.CA)}},
        "tlsCertFile": f"{layout.DIR}/{node.name}.pem",
        "tlsPrivateKeyFile": f"{layout.DIR}/{node.name}.key",
        "clusterDNS": [layout.DNS_IP],
        "clusterDomain": "cluster.local",
        "volumePluginDir": "/var/lib/volume-plugins",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "podPidsLimit": 4096,
        # It fails, where it would otherwise write a setting of the kernel.
        "protectKernelDefaults": True,
        # The disk and the memory are the machine's, and others fill them too.
        "evictionHard": dict.fromkeys(signals, "0%"),
        "imageGCHighThresholdPercent": 100,
    }
    return write("kubelet.json", json.dumps(settings))


def write(name: str, content: str) -> str:
    (ETC / name).parent.mkdir(parents=True, exist_ok=True)
    (ETC / name).write_text(content)
    return str(ETC / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
