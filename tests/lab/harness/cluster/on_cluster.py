"""`backend.Platform` for the lab's cluster. A container's name is NAMESPACE/POD/CONTAINER."""

import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import daemons
from ..container import Container, Output
from ..shell import Result, wait_for
from . import api, cgroups, layout, node

KINDS = ("pods", "persistentvolumeclaims", "configmaps", "secrets", "services", "leases")
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}


def objects(kind: str, **labels: str) -> list[Any]:
    """Paddock's, in every namespace."""
    found = api.items(api.path(kind, None), **labels)
    return [it for it in found if "paddock.instance" in it["metadata"].get("labels", {})]


def find(kind: str, **labels: str) -> list[str]:
    role, service = labels.pop("role", None), labels.pop("service", None)
    if kind == "network":
        return []
    if kind == "volume":
        return sorted(it["metadata"]["name"] for it in objects("persistentvolumeclaims", **labels))
    return sorted(
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']}/{it['name']}"
        for pod in objects("pods", **labels)
        for it in pod["spec"]["containers"]
        if role in (None, _role(pod, it["name"])) and service in (None, it["name"])
    )


def remove_all(**labels: str) -> None:
    for kind in KINDS:
        for it in objects(kind, **labels):
            about = it["metadata"]
            api.delete(f"{api.path(kind, about['namespace'])}/{about['name']}", grace=1)


def containers(*names: str) -> list[Container]:
    if len(names) == 1:
        found = [pod] if (pod := api.get(_pod_path(names[0]))) else []
    else:
        found = objects("pods")
    pods = {f"{it['metadata']['namespace']}/{it['metadata']['name']}": it for it in found}
    places = [(name, name.rpartition("/")[0]) for name in names]
    return [_container(name, pods[pod]) for name, pod in places if pod in pods]


def kill(*names: str) -> None:
    def kubelet_has_seen_them_start() -> list[Container] | None:
        found = containers(*names)
        return found if all(it.running for it in found) else None

    for it in wait_for(kubelet_has_seen_them_start, "them to run"):
        # The end of one may have ended another.
        with suppress(ProcessLookupError):
            os.kill(it.pid, signal.SIGKILL)
    wait_for(lambda: all(it.exit_code is not None for it in containers(*names)), "their end")


def destroy(name: str) -> None:
    kill(name)
    api.delete(_pod_path(name), grace=1)
    wait_for(lambda: not api.get(_pod_path(name)), "the pod to go")


def loosen(name: str) -> None:
    pod = api.get(_pod_path(name))
    group = _cgroup("memory", pod, _status(name, pod))
    assert group, f"{name} does not run"
    for file in ("memory.memsw.limit_in_bytes", "memory.limit_in_bytes"):
        (group / file).write_text("7G")


def execute(name: str, *argv: object, **options: Any) -> Result:
    namespace, pod, container = name.split("/")
    return api.kubectl("exec", "-n", namespace, pod, "-c", container, "--", *argv, **options)


def logs(name: str) -> Output:
    """From the node's file, since the API server joins the two streams."""
    pod = api.get(_pod_path(name))
    folder = "{namespace}_{name}_{uid}".format(**pod["metadata"])
    file = _node(pod).disk / "log/pods" / folder / name.split("/")[2] / "0.log"
    streams = {"stdout": "", "stderr": ""}
    for line in file.read_text(errors="replace").split("\n")[:-1]:
        _, stream, whole, text = line.split(" ", 3)
        streams[stream] += text + "\n" * (whole == "F")
    return Output(**streams)


def described(instance: str) -> str:
    return json.dumps([objects(kind, instance=instance) for kind in KINDS])


def volume_folders(instance: str) -> list[Path]:
    claims = objects("persistentvolumeclaims", instance=instance)
    patterns = [f"lib/volumes/{it['metadata']['uid']}" for it in claims]
    for pod in objects("pods", instance=instance):
        patterns.append(f"lib/kubelet/pods/{pod['metadata']['uid']}")
    return [found for it in node.NODES for pattern in patterns for found in it.disk.glob(pattern)]


def own_files(name: str) -> list[Path]:
    return [
        layout.ETCD,
        layout.AUDIT_LOG,
        daemons.LOGS,
        _node(api.get(_pod_path(name))).disk / "log",
    ]


def _role(pod: Any, container: str) -> str:
    if pod["metadata"]["labels"].get("paddock.role") == "helper":
        return "helper"
    return {"egress": "egress", "paddock-door": "door"}.get(container, "app")


def _container(name: str, pod: Any) -> Container:
    (spec,) = (it for it in pod["spec"]["containers"] if it["name"] == name.split("/")[2])
    status = _status(name, pod)
    state = status.get("state", {})
    ended = state.get("terminated", {})
    pid = _first_process(_cgroup("pids", pod, status))
    limit = re.fullmatch(r"(\d+)(\D*)", spec["resources"].get("limits", {}).get("memory", "0"))
    assert limit
    claims = (it.get("persistentVolumeClaim") for it in pod["spec"].get("volumes", []))
    return Container(
        name=name,
        instance=pod["metadata"]["labels"]["paddock.instance"],
        hostname=pod["spec"].get("hostname", pod["metadata"]["name"]),
        running="running" in state and pid != 0,
        pid=pid,
        started_at=state.get("running", ended).get("startedAt", ""),
        exit_code=ended.get("exitCode"),
        out_of_memory=ended.get("reason") == "OOMKilled",
        memory_limit=int(limit[1]) * UNITS[limit[2]],
        volumes=[it["claimName"] for it in claims if it],
    )


def _status(name: str, pod: Any) -> Any:
    statuses = pod["status"].get("containerStatuses", [])
    return next((it for it in statuses if it["name"] == name.split("/")[2]), {})


def _cgroup(hierarchy: str, pod: Any, status: Any) -> Path | None:
    if "containerID" not in status:
        return None
    pods = cgroups.ROOT / hierarchy / cgroups.GROUP / _node(pod).name / "kubepods"
    tier = pod["status"]["qosClass"].lower().replace("guaranteed", "")
    return Path(pods, tier, f"pod{pod['metadata']['uid']}", status["containerID"].split("/")[-1])


def _first_process(group: Path | None) -> int:
    members = []
    with suppress(OSError):
        members = (group / "cgroup.procs").read_text().split() if group else []
    for pid in members:
        with suppress(OSError):
            if re.search(r"^NSpid:.*\t1$", Path(f"/proc/{pid}/status").read_text(), re.M):
                return int(pid)
    return 0


def _node(pod: Any) -> node.Node:
    return node.named(pod["spec"]["nodeName"])


def _pod_path(name: str) -> str:
    namespace, pod, _ = name.split("/")
    return f"{api.path('pods', namespace)}/{pod}"
