"""The API server, as its administrator. A call costs a fiftieth of what kubectl does."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing
from http.client import HTTPSConnection
from typing import Any
from urllib.parse import urlencode

from ..shell import Result, run
from . import layout


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def kubectl(*arguments: object, admin: bool = True, **options: Any) -> Result:
    """Takes the options of `shell.run`."""
    config = layout.ADMIN_CONFIG if admin else layout.USER_CONFIG
    flags = [f"--kubeconfig={config}", f"--cache-dir={layout.DIR}/cache"]
    return run(layout.BIN / "kubectl", *flags, *arguments, **options)


def path(kind: str, namespace: str | None = layout.NAMESPACE) -> str:
    """Of the objects of one kind, such as `pods`, in a namespace or in all."""
    group = "apis/coordination.k8s.io" if kind == "leases" else "api"
    return f"/{group}/v1/namespaces/{namespace}/{kind}" if namespace else f"/{group}/v1/{kind}"


def get(path: str) -> Any:
    """None if there is no such object."""
    return _unless_gone("GET", path)


def items(path: str, **labels: str) -> list[Any]:
    """By Paddock's labels: `items(path("pods"), instance="a")`."""
    return list(call("GET", f"{path}?{_selector(labels)}")["items"])


def create(path: str, body: Mapping[str, Any]) -> Any:
    return call("POST", path, body)


def delete(path: str, grace: int | None = None) -> None:
    _unless_gone("DELETE", path if grace is None else f"{path}?gracePeriodSeconds={grace}")


def watch(path: str, **labels: str) -> Iterator[Any]:
    """Each object as it is, then as it changes, until the server ends the watch."""
    with closing(_connect(timeout=None)) as link:
        # With no version, the server waits for its cache to catch up with etcd, which for a kind
        # that nobody writes takes an etcd that reports its progress.
        link.request("GET", f"{path}?watch=1&resourceVersion=0&{_selector(labels)}")
        for line in link.getresponse():
            event = json.loads(line)
            if event.get("type") in ("ADDED", "MODIFIED"):
                yield event["object"]
            elif event.get("type") != "DELETED":
                raise Refused(event.get("object", event)["code"], line.decode())


def is_ready() -> bool:
    try:
        return text("GET", "/readyz") == "ok"
    except (OSError, Refused):
        return False


def call(method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
    return json.loads(text(method, path, body))


def text(method: str, path: str, body: Mapping[str, Any] | None = None) -> str:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    with closing(_connect(timeout=60)) as link:
        link.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
        response = link.getresponse()
        answer = response.read().decode(errors="replace")
    if response.status >= 300:
        raise Refused(response.status, answer)
    return answer


def _unless_gone(method: str, path: str) -> Any:
    try:
        return call(method, path)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return None


def _selector(labels: Mapping[str, str]) -> str:
    terms = (f"paddock.{key}={value}" for key, value in labels.items())
    return urlencode({"labelSelector": ",".join(terms)})


def _connect(timeout: float | None) -> HTTPSConnection:
    tls = ssl.create_default_context(cafile=layout.CA)
    tls.load_cert_chain(layout.DIR / "admin.pem", layout.DIR / "admin.key")
    return HTTPSConnection(layout.CONTROL_IP, layout.API_PORT, context=tls, timeout=timeout)
