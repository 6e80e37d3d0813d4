"""What the cluster's administrator decides: rights, policies, quotas and webhooks."""

import base64
import json
import secrets
from http.server import BaseHTTPRequestHandler

import pytest
from clustered import DOOR, change_namespace, escaping, idle, in_own_namespace, manifest, namespace
from harness import backend, engine, images, lab
from harness.cluster import api
from harness.shell import wait_for

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
POLICY_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
ABOVE_THE_LAW = {"privileged": True, "allowPrivilegeEscalation": True}
#: A start that merely waited for its pod would outlast the test.
PATIENCE = ["--wait", "10m"]


@pytest.fixture
def own(manage):
    return in_own_namespace(manage)


def failure(manage, config):
    """The error of a start that leaves nothing running."""
    box = manage.start(*PATIENCE, config=config, code=1, timeout=120)
    wait_for(lambda: not box.resources("container"), "its pods to go")
    return box.started.stderr.partition("error:")[2]


def restricted(**spec):
    """A pod that the policy has no reason to refuse, but for `spec`."""
    pod = manifest(images.busybox(), automountServiceAccountToken=False, **spec)
    pod["spec"]["containers"][0]["securityContext"] = {
        "runAsUser": 1000,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    pod["spec"]["securityContext"] = {"seccompProfile": {"type": "RuntimeDefault"}}
    return pod


def would_be_admitted(manage, pod):
    """As the user. Nothing is created."""
    create = ["create", "--dry-run=server", "--namespace", namespace(manage), "--filename=-"]
    return api.kubectl(*create, admin=False, input=json.dumps(pod), code=None)


def test_the_roles_user_cannot_make_a_pod_that_owns_the_node(manage):
    privileged, capable = restricted(), restricted()
    privileged["spec"]["containers"][0]["securityContext"] |= ABOVE_THE_LAW
    capable["spec"]["containers"][0]["securityContext"]["capabilities"]["add"] = ["SYS_ADMIN"]
    with_path = restricted(volumes=[{"name": "node", "hostPath": {"path": "/"}}])
    shared = [restricted(**{name: True}) for name in ("hostNetwork", "hostPID", "hostIPC")]
    wait_for(lambda: would_be_admitted(manage, privileged).code, "the policy to be in force")
    assert would_be_admitted(manage, restricted()).code == 0
    for pod in (privileged, capable, with_path, *shared):
        assert "ValidatingAdmissionPolicy" in would_be_admitted(manage, pod).stderr, pod


@pytest.mark.parametrize(
    "question",
    [
        "get secrets",
        "create services",
        "create rolebindings",
        "patch pods --subresource=ephemeralcontainers",
        "list nodes",
        "list pods --namespace=default",
    ],
)
def test_the_role_gives_no_more_than_is_needed(question):
    answer = api.kubectl("auth", "can-i", *question.split(), admin=False, code=1)
    assert answer.stdout == "no\n"


def test_doctor_passes_here_and_names_what_another_namespace_lacks(manage):
    report = manage("doctor", "--json").json()
    assert {check["check"]: check["status"] for check in report["checks"]}["trial"] == "pass"
    lacking = manage("--namespace", "default", "doctor", code=1).stdout
    assert "pods" in lacking and "doctor --manifest" in lacking
    unreachable = {"SANDBOX_REGISTRY": "http://registry.lab.example:5999/paddock"}
    assert "registry.lab.example:5999" in manage("doctor", env=unreachable, code=1).stdout


@pytest.mark.parametrize("resource", ["pods", "persistentvolumeclaims"])
def test_a_full_quota_is_named(own, resource):
    quotas = api.path("resourcequotas", namespace(own))
    api.create(quotas, {"metadata": {"name": "tight"}, "spec": {"hard": {resource: "0"}}})
    wait_for(lambda: api.get(f"{quotas}/tight")["status"].get("used"), "the quota to count")
    error = failure(own, idle())
    assert "quota" in error and "tight" in error and "hint:" in error


def test_an_image_that_the_registry_lacks_is_named(manage):
    image = f"{lab.REGISTRY}/absent:1"
    error = failure(manage, idle(image=image))
    assert image in error and "hint:" in error


def test_an_image_that_the_node_cannot_pull_is_named(manage):
    mark = secrets.token_hex(8)
    built = images.build(f"FROM {images.busybox()}\nCOPY mark /mark", {"mark": mark})
    # The nodes take only the registry's usual name for one that speaks plain HTTP.
    elsewhere = built.replace("registry.lab.example", "host.lab.example")
    manage.cleanup.callback(engine.docker, "rmi", built, code=None)
    manage.env["SANDBOX_REGISTRY"] = "http://host.lab.example:5000/paddock"
    error = failure(manage, idle(image=elsewhere))
    assert "host.lab.example:5000" in error and "pull" in error


def test_a_pod_that_no_node_has_room_for_is_named(own):
    floor = {"type": "Container", "defaultRequest": {"lab.example/absent": "1"}}
    floor["default"] = floor["defaultRequest"]
    ranges = api.path("limitranges", namespace(own))
    api.create(ranges, {"metadata": {"name": "special"}, "spec": {"limits": [floor]}})
    error = failure(own, idle())
    assert "lab.example/absent" in error


def test_a_pod_that_cannot_be_placed_is_named(own, site):
    selector = {"op": "add", "path": "/spec/nodeSelector", "value": {"pool": "absent"}}
    mutate(own, site, [selector], role=None)
    error = failure(own, idle())
    assert "0/2 nodes are available" in error and "selector" in error


def test_a_namespace_that_refuses_net_admin_is_named(own):
    change_namespace(own, labels={"pod-security.kubernetes.io/enforce": "baseline"})
    error = failure(own, idle())
    assert "NET_ADMIN" in error and "hint:" in error
    assert "NET_ADMIN" in own("doctor", code=1).stdout


def intruder():
    return {**restricted()["spec"]["containers"][0], "name": "intruder", "command": ["true"]}


@pytest.mark.parametrize(
    ("path", "value", "name"),
    [
        ("/spec/containers/-", intruder, "intruder"),
        ("/spec/initContainers/0", intruder, "intruder"),
        ("/spec/hostNetwork", lambda: True, "hostNetwork"),
        ("/spec/shareProcessNamespace", lambda: True, "shareProcessNamespace"),
        ("/spec/volumes/-", lambda: {"name": "intruder", "emptyDir": {}}, "volumes"),
    ],
    ids=["sidecar", "first", "host-network", "shared-processes", "volume"],
)
def test_a_pod_that_a_webhook_has_changed_never_runs(own, site, path, value, name):
    # Without the cluster's own policy, so that it is `manage` that refuses.
    for binding in api.items(POLICY_BINDINGS):
        if namespace(own) in binding["metadata"]["name"]:
            api.delete(f"{POLICY_BINDINGS}/{binding['metadata']['name']}")
    on_the_node = restricted(hostNetwork=True)
    wait_for(lambda: would_be_admitted(own, on_the_node).code == 0, "the policy to lapse")
    door = site.serve(port=DOOR, tls=False)
    mutate(own, site, [{"op": "add", "path": path, "value": value()}], role="instance")

    box = own.start(config=escaping(site), code=1)
    assert name in box.started.stderr.partition("error:")[2]
    events = api.items(api.path("events", namespace(own)))
    placed = [it["involvedObject"]["name"] for it in events if it["reason"] == "Scheduled"]
    assert f"paddock-{box}" not in placed and door.events == []
    assert not [file for it in backend.volume_folders(box.name) for file in it.rglob("ran")]


def test_a_webhook_that_only_labels_a_pod_is_no_obstacle(own, site):
    mutate(own, site, [{"op": "add", "path": "/metadata/labels/team", "value": "blue"}], role=None)
    box = own.start(config=idle())
    assert '"team": "blue"' in backend.described(box.name)


def mutate(manage, site, patch, role):
    """From now on each new pod of that role, or of any, gets this JSON patch."""

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            self.server.record(event="review")
            review["response"] = {"uid": request["uid"], "allowed": True}
            labels = request["object"]["metadata"].get("labels", {})
            if "paddock.role" in labels and role in (None, labels["paddock.role"]):
                encoded = base64.b64encode(json.dumps(patch).encode()).decode()
                review["response"] |= {"patchType": "JSONPatch", "patch": encoded}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    server, name = site.serve(Webhook), namespace(manage)
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    authority = base64.b64encode(lab.CA.read_bytes()).decode()
    webhook = {
        "name": site.name,
        "clientConfig": {"url": f"https://{site.name}/", "caBundle": authority},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "rules": [{**pods, "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    api.create(WEBHOOKS, {"metadata": {"name": name}, "webhooks": [webhook]})
    manage.cleanup.callback(api.delete, f"{WEBHOOKS}/{name}")

    def is_asked():
        would_be_admitted(manage, restricted())
        return {"event": "review"} in server.events

    wait_for(is_asked, "the webhook to be in force")
