"""The cluster's CA, and a certificate and a kubeconfig for each of its members."""

import json

from ..shell import run
from . import layout
from .node import NODES

REQUEST = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365"


def create() -> None:
    authority = ["-subj", "/CN=Cluster CA", "-keyout", "ca.key", "-out", layout.CA]
    run(*REQUEST.split(), *authority, cwd=layout.DIR)
    addresses = f"IP:{layout.CONTROL_IP},IP:{layout.API_SERVICE_IP},DNS:kubernetes.default.svc"
    _issue("api", "/O=system:masters/CN=api", addresses)
    _issue("admin", "/O=system:masters/CN=admin")
    _issue("user", f"/CN={layout.USER}")
    for node in NODES:
        _issue(node.name, f"/O=system:nodes/CN=system:node:{node.name}", f"IP:{node.address}")


def _issue(name: str, subject: str, names: str = "DNS:client") -> None:
    certificate, key = (str(layout.DIR / f"{name}.{kind}") for kind in ("pem", "key"))
    run(
        *REQUEST.split(),
        *("-subj", subject, "-CA", layout.CA, "-CAkey", layout.DIR / "ca.key"),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"),
        *("-keyout", key, "-out", certificate),
    )
    server = f"https://{layout.CONTROL_IP}:{layout.API_PORT}"
    cluster = {"server": server, "certificate-authority": str(layout.CA)}
    context = {"cluster": "lab", "user": name, "namespace": layout.NAMESPACE}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": context}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": name, "user": {"client-certificate": certificate, "client-key": key}}],
    }
    (layout.DIR / f"{name}.conf").write_text(json.dumps(config, indent=2))
