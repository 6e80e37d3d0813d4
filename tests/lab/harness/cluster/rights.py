"""The user's rights, which are those that the product asks for and no more."""

import os

from .. import lab
from ..shell import locked, run, wait_for
from . import api, layout

BINDINGS = "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings"


def grant(namespace: str) -> list[str]:
    """Applies `manage doctor --manifest` as an administrator would, and names what it holds."""
    ask = [lab.BINARY, "--backend=kubernetes", f"--namespace={namespace}", "doctor", "--manifest"]
    manifest = run(*ask, env={**os.environ, "KUBECONFIG": str(layout.USER_CONFIG)})
    apply = ["apply", f"--namespace={namespace}", "--output=name", "--filename=-"]
    applied = api.kubectl(*apply, input=manifest.stdout).stdout.split()
    binding = {
        "metadata": {"name": layout.USER},
        "roleRef": {"kind": "Role", "name": "paddock"},
        "subjects": [{"kind": "User", "name": layout.USER}],
    }
    if not api.get(f"{BINDINGS.format(namespace)}/{layout.USER}"):
        api.create(BINDINGS.format(namespace), binding)
    account = f"{api.path('serviceaccounts', namespace)}/default"
    wait_for(lambda: api.get(account), "the namespace's service account")
    return applied


def keep_current() -> None:
    """Grants them in the usual namespace, once for each build of `manage`."""
    stamp = layout.DIR / "granted"
    build = f"{lab.BINARY} {lab.BINARY.stat().st_mtime_ns}"
    with locked(layout.DIR / "granted.lock"):
        if not stamp.exists() or stamp.read_text() != build:
            grant(layout.NAMESPACE)
            stamp.write_text(build)
