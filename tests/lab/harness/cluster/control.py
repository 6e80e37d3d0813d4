"""The control plane and the cluster's DNS, on the lab's host."""

import json
import sys
from typing import Any

from .. import daemons, lab
from ..shell import wait_for
from . import api, layout, programs

COREFILE = f"""
. {{
    bind {layout.DNS_IP}
    log
    kubernetes cluster.local {{
        kubeconfig {layout.ADMIN_CONFIG} lab
    }}
    forward . {lab.DNS_IP}
}}
"""
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": [layout.USER]}],
}


def start() -> None:
    _start("etcd", f"--data-dir={layout.ETCD}", "--unsafe-no-fsync")
    start_api_server()
    alone = [f"--kubeconfig={layout.ADMIN_CONFIG}", "--leader-elect=false", "--secure-port=0"]
    _start("kube-scheduler", *alone)
    _start(
        "kube-controller-manager",
        *alone,
        f"--root-ca-file={layout.CA}",
        f"--service-account-private-key-file={layout.DIR}/api.key",
        f"--flex-volume-plugin-dir={layout.DIR}/plugins",
    )
    (layout.DIR / "Corefile").write_text(COREFILE)
    _start("coredns", "-conf", layout.DIR / "Corefile")
    daemons.start("volumes", sys.executable, "-m", "harness.cluster.volumes")


def start_api_server() -> None:
    certificate, key = layout.DIR / "api.pem", layout.DIR / "api.key"
    (layout.DIR / "audit.json").write_text(json.dumps(AUDIT_POLICY))
    options = {
        "etcd-servers": "http://127.0.0.1:2379",
        "advertise-address": layout.CONTROL_IP,
        "secure-port": layout.API_PORT,
        "service-cluster-ip-range": layout.SERVICES,
        "authorization-mode": "Node,RBAC",
        "allow-privileged": "true",
        "enable-admission-plugins": "NodeRestriction",
        "client-ca-file": layout.CA,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "kubelet-preferred-address-types": "InternalIP",
        "kubelet-client-certificate": certificate,
        "kubelet-client-key": key,
        "kubelet-certificate-authority": layout.CA,
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
        "audit-policy-file": layout.DIR / "audit.json",
        "audit-log-path": layout.AUDIT_LOG,
        "audit-log-maxsize": 10_000,
    }
    _start("kube-apiserver", *(f"--{name}={value}" for name, value in options.items()))
    wait_for(api.is_ready, f"the API server (see {daemons.LOGS})", timeout=180)


def kill_api_server() -> None:
    daemons.kill("kube-apiserver")


def restart_api_server() -> None:
    kill_api_server()
    start_api_server()


def requests() -> list[Any]:
    """The audit record of each request that the user has sent, oldest first."""
    *lines, _ = layout.AUDIT_LOG.read_text().split("\n")
    return [json.loads(line) for line in lines if '"stage":"RequestReceived"' in line]


def _start(program: str, *arguments: object) -> None:
    daemons.start(program, programs.kubernetes() / program, *arguments)
