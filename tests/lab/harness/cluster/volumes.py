"""The default storage class. As a program, it gives each claim a folder on the chosen node.

A new folder belongs to root and is closed to others' writes, like a fresh disk.
"""

import shutil
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from . import api, node

VOLUMES = "/api/v1/persistentvolumes"
CLASS = {
    "metadata": {
        "name": "local",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "lab.example/local",
    "volumeBindingMode": "WaitForFirstConsumer",
}


def main() -> None:
    api.create("/apis/storage.k8s.io/v1/storageclasses", CLASS)
    threading.Thread(target=follow, args=(VOLUMES, reclaim), daemon=True).start()
    follow("/api/v1/persistentvolumeclaims", provide)


def follow(path: str, act: Callable[[Any], None]) -> None:
    """For as long as the lab lasts, through restarts of the API server."""
    while True:
        try:
            for item in api.watch(path):
                act(item)
        except Exception:
            traceback.print_exc()
        time.sleep(1)


def provide(claim: Any) -> None:
    about, wanted = claim["metadata"], claim["spec"]
    chosen = about.get("annotations", {}).get("volume.kubernetes.io/selected-node")
    if not chosen or wanted.get("volumeName") or api.get(f"{VOLUMES}/{about['uid']}"):
        return
    (node.named(chosen).disk / "lib/volumes" / about["uid"]).mkdir(0o755, True, exist_ok=True)
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [chosen]}
    spec = {
        "storageClassName": wanted["storageClassName"],
        "capacity": wanted["resources"]["requests"],
        "accessModes": wanted["accessModes"],
        "local": {"path": f"/var/lib/volumes/{about['uid']}"},
        "claimRef": {key: about[key] for key in ("namespace", "name", "uid")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    api.create(VOLUMES, {"metadata": {"name": about["uid"]}, "spec": spec})


def reclaim(volume: Any) -> None:
    name = volume["metadata"]["name"]
    if volume["status"].get("phase") == "Released":
        for each in node.NODES:
            shutil.rmtree(each.disk / "lib/volumes" / name, ignore_errors=True)
        api.delete(f"{VOLUMES}/{name}")


if __name__ == "__main__":
    main()
