"""What the cluster's tests share: plain pods, namespaces of their own, and looks at pods."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from harness import images
from harness.cluster import api, layout, node, on_cluster, rights
from harness.manage import Instance, Manage
from harness.origin import Site
from harness.shell import Result, wait_for

#: Where `escaping` knocks.
DOOR = 8080


def idle(**settings: Any) -> dict[str, Any]:
    return {"image": images.busybox(), "command": ["sleep", "999"], **settings}


def escaping(site: Site, **settings: Any) -> dict[str, Any]:
    """An app that tries, from its first moment, to reach the site past the proxy."""
    script = f"touch ~/ran; while :; do nc -w1 {site.address} {DOOR} </dev/null; sleep .2; done"
    return idle(command=["sh", "-c", script], **settings)


def state(box: Instance) -> str:
    return str(box.manage("status", box, "--json").json()["state"])


def pod_of(box: Instance) -> Any:
    (pod,) = on_cluster.objects("pods", instance=box.name, role="instance")
    return pod


def node_of(box: Instance) -> node.Node:
    return node.named(pod_of(box)["spec"]["nodeName"])


def path_of(pod: Any) -> str:
    return f"{api.path('pods', pod['metadata']['namespace'])}/{pod['metadata']['name']}"


def addresses(pod: Any) -> list[str]:
    """Its IPv4 and its IPv6 address."""
    return sorted((it["ip"] for it in pod["status"]["podIPs"]), key=lambda it: ":" in it)


def manifest(image: str, *command: str, **spec: Any) -> dict[str, Any]:
    container = {"name": "plain", "image": image, "command": command or ["sleep", "999"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"plain-{secrets.token_hex(4)}"},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 1, **spec},
    }


def plain_pod(manage: Manage, image: str, *command: str, **spec: Any) -> Any:
    """An administrator's pod with no seal, once it runs. It goes with the fixture."""
    pod = api.create(api.path("pods", "default"), manifest(image, *command, **spec))
    manage.cleanup.callback(wait_for, lambda: not api.get(path_of(pod)), "the plain pod to go")
    manage.cleanup.callback(api.delete, path_of(pod))
    wait_for(lambda: api.get(path_of(pod))["status"]["phase"] == "Running", "a plain pod", 180)
    return api.get(path_of(pod))


def in_plain_pod(pod: Any, *argv: object, **options: Any) -> Result:
    return api.kubectl("exec", "-n", "default", pod["metadata"]["name"], "--", *argv, **options)


def in_own_namespace(manage: Manage) -> Manage:
    """With the same rights, in a namespace that a test may restrict."""
    name = f"own-{secrets.token_hex(4)}"
    its_own = [it for it in rights.grant(name) if name in it]
    manage.cleanup.callback(api.kubectl, "delete", "--wait=false", "--ignore-not-found", *its_own)
    return replace(manage, env={**manage.env, "SANDBOX_NAMESPACE": name})


def namespace(manage: Manage) -> str:
    return manage.env.get("SANDBOX_NAMESPACE", layout.NAMESPACE)


def change_namespace(manage: Manage, **metadata: Mapping[str, str]) -> None:
    api.call("PATCH", f"/api/v1/namespaces/{namespace(manage)}", {"metadata": metadata})
