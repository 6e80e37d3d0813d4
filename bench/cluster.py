"""The driver of bench/cluster. It runs in the lab. Rounds alternate, and figures are medians."""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from clocks import seconds
from clustered import idle, manifest, node_of, path_of, pod_of
from harness import images
from harness.cluster import api, control
from harness.manage import BINARY, Instance, Manage
from harness.shell import wait_for
from paddock import Sandbox
from ratios import HEADING, Rounds, row

#: A call on an open client is cheap, so it is measured this many times more.
OFTEN = 20
CLAIMS = api.path("persistentvolumeclaims", "default")


def bare_pod(model: Any, with_claim: bool) -> float:
    """Seconds until a pod runs that has the model's first init container and an idle app."""
    seal = model["spec"]["initContainers"][0]
    volumes = [{"name": it["name"], "emptyDir": {}} for it in seal.get("volumeMounts", [])]
    pod = manifest(images.busybox(), initContainers=[seal], volumes=volumes, restartPolicy="Never")
    name, pods = pod["metadata"]["name"], api.path("pods", "default")
    pod["metadata"]["labels"] = {"paddock.bench": name}

    def create() -> None:
        if with_claim:
            wanted = {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1G"}},
            }
            api.create(CLAIMS, {"metadata": {"name": name}, "spec": wanted})
            volumes.append({"name": "own", "persistentVolumeClaim": {"claimName": name}})
            pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "own", "mountPath": "/own"}]
        api.create(pods, pod)
        phases = (it["status"]["phase"] for it in api.watch(pods, bench=name))
        assert next(it for it in phases if it != "Pending") == "Running"

    pod["metadata"]["namespace"] = "default"
    try:
        return seconds(create)
    finally:
        api.delete(path_of(pod))
        api.delete(f"{CLAIMS}/{name}")
        wait_for(lambda: not api.get(path_of(pod)), "the bare pod to go")


def starts(manage: Manage, rounds: int) -> None:
    first = manage.start()  # Pushes Paddock's own image.
    model = pod_of(first)
    manage("rm", first, "--yes")
    times: dict[str, list[float]] = {"bare": [], "claimed": [], "new": [], "stopped": []}
    for _ in range(rounds):
        times["bare"].append(bare_pod(model, with_claim=False))
        times["claimed"].append(bare_pod(model, with_claim=True))
        box = manage.instance()
        times["new"].append(seconds(partial(manage, "start", box)))
        manage("stop", box)
        times["stopped"].append(seconds(partial(manage, "start", box)))
        manage("rm", box, "--yes")
    bare, claimed, new, stopped = times.values()
    for what, ours, peer, theirs in [
        ("a new instance", new, "a bare pod", bare),
        ("a new instance", new, "one with a new claim", claimed),
        ("a stopped instance", stopped, "a bare pod", bare),
    ]:
        row(f"`start` of {what}", peer, [*zip(ours, theirs, strict=True)], 1.5)


def open_client(manage: Manage, rounds: int) -> None:
    box = manage.start()
    command = ["exec", f"paddock-{box}", "--container=app", "--", "true"]
    results = Rounds()
    with Sandbox(box.name, manage=BINARY) as sandbox:

        def call() -> None:
            assert sandbox.execute(["true"]).exit_code == 0

        for _ in range(rounds):
            ours = median(seconds(call) for _ in range(OFTEN))
            results.append((ours, seconds(partial(api.kubectl, *command))))
    manage("rm", box, "--yes")
    row("A call on an open client", "`kubectl exec`", results, faster=20)


def many(manage: Manage, count: int) -> str:
    boxes = [manage.instance() for _ in range(count)]
    times = [seconds(partial(manage, "start", box)) for box in boxes]
    first, last = median(times[:3]), median(times[-3:])
    row(f"`start`, the last three of {count}", "the first three", [(last, first)], 1.5)
    nodes = Counter(node_of(box).name for box in boxes)
    working = sum(box.exec("true", code=None).code == 0 for box in boxes)
    places = " and ".join(f"{number} on {node}" for node, number in sorted(nodes.items()))
    return f"{working} of {count} instances answer: {places}."


def requests_of(action: Callable[[], object]) -> str:
    before = len(control.requests())
    action()
    kinds = Counter(map(kind_of, control.requests()[before:]))
    listing = ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
    return f"{kinds.total()} | {listing}"


def kind_of(request: Any) -> str:
    about = request.get("objectRef", {})
    what = about.get("subresource") or about.get("resource") or request["requestURI"]
    return f"{request['verb']} {what}"


def requests(box: Instance, idle_seconds: float) -> None:
    def count(what: str, action: Callable[..., object], *arguments: object) -> None:
        print(f"| {what} | {requests_of(partial(action, *arguments))} |")

    print("\n| What | Requests | Which |\n|---|---|---|")
    count("`start` of a new instance", box.manage, "start", box)
    count(f"An idle instance, in {idle_seconds:g} s", time.sleep, idle_seconds)
    count("`exec`", box.exec, "true")
    count("`stop`", box.manage, "stop", box)
    count("`start` of a stopped instance", box.manage, "start", box)
    with Sandbox(image=images.busybox(), manage=BINARY) as sandbox:
        assert sandbox.execute(["true"]).exit_code == 0
        count(f"An idle one-off with its client, in {idle_seconds:g} s", time.sleep, idle_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--instances", type=int, default=40, help="0 skips that part")
    parser.add_argument("--idle", type=float, default=60, help="seconds to watch an idle sandbox")
    options = parser.parse_args()
    print(HEADING)
    with ExitStack() as cleanup:
        manage = Manage(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        manage.write("sandbox.yaml", idle(egress=["api.lab.example"]))
        starts(manage, options.rounds)
        open_client(manage, options.rounds)
        if options.instances:
            print(f"\n{many(manage, options.instances)}")
        requests(manage.instance(), options.idle)


if __name__ == "__main__":
    main()
