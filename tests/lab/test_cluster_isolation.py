"""What an app on a cluster can reach and see. Each attempt has a plain pod as its control."""

import base64
import json
import secrets
import socket

import pytest
from clustered import addresses, in_plain_pod, node_of, plain_pod, pod_of
from harness import backend, images, lab
from harness.cluster import api, layout
from harness.cluster.node import NODES
from harness.shell import run, wait_for
from verifying import checks, rows_with, verify

KEY = f"sk-{secrets.token_hex(16)}"
PASSED = f"passed-{secrets.token_hex(16)}"
LISTED = "pod.origin.lab.example"
SERVER = ["python3", "-m", "http.server", "--bind", "::", "8000"]
OF_THE_CLUSTER = {"node", "kubelet", "api-server", "cluster-dns", "other-pod", "seal"}

CONNECT = """
import json, socket, sys
reached = []
for target in json.loads(sys.argv[1]):
    try:
        socket.create_connection(target, float(sys.argv[2])).close()
        reached.append(target)
    except OSError:
        pass
print(json.dumps(reached))
"""
SEND = """
import json, socket, sys
for address, port in json.loads(sys.argv[1]):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.socket(family, socket.SOCK_DGRAM).sendto(sys.argv[2].encode(), (address, port))
    except OSError:
        pass
"""
RESOLVE = """
const resolver = new dns.Resolver({timeout: Number(process.argv[3]), tries: 1});
resolver.setServers([process.argv[1]]);
resolver.resolve4(process.argv[2], (error, found) => console.log(error ? "none" : found[0]));
"""


@pytest.fixture(scope="module")
def box(module_manage):
    config = {
        "image": images.debian(),
        "command": SERVER,
        "port": 8000,
        "extra_ca": str(lab.CA),
        "secrets": {"KEY": {"hosts": [LISTED]}},
        "pass_env": ["PASSED"],
    }
    module_manage.env.update(KEY=KEY, PASSED=PASSED)
    return module_manage.start(config=config)


@pytest.fixture(scope="module")
def control(module_manage, box):
    return plain_pod(module_manage, images.debian(), *SERVER, nodeName=node_of(box).name)


@pytest.fixture(scope="module")
def far_pod(module_manage, box):
    (other,) = set(NODES) - {node_of(box)}
    server = ["httpd", "-f", "-p", "8000"]
    return plain_pod(module_manage, images.busybox(), *server, nodeName=other.name)


def assert_only_the_control_connects(box, control, targets):
    attempt = ["python3", "-c", CONNECT, json.dumps(targets)]
    wait_for(lambda: in_plain_pod(control, *attempt, 10).json() == targets, "the control")
    assert box.exec(*attempt, 0.5).json() == []


def test_it_reaches_neither_a_node_nor_its_kubelet(box, control):
    own = node_of(box)
    with lab.inside(own.name):
        listener = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    with listener:
        gateways = [f"10.244.{own.number}.1", f"fd00:244:{own.number}::1"]
        port = listener.getsockname()[1]
        targets = [[address, port] for address in (own.address, own.address6, *gateways)]
        targets += ([node.address, 10250] for node in NODES)
        assert_only_the_control_connects(box, control, targets)


def test_it_reaches_no_other_pod(box, control, far_pod):
    targets = [[address, 8000] for pod in (control, far_pod) for address in addresses(pod)]
    assert_only_the_control_connects(box, control, targets)


def test_it_reaches_neither_the_world_nor_the_registry_by_address(box, control):
    targets = [[lab.ORIGIN_IP, 443], [lab.DNS_IP, 53], [lab.HOST_IP, 5000], [layout.DNS_IP, 53]]
    assert_only_the_control_connects(box, control, targets)


@pytest.mark.parametrize(
    "server",
    [
        layout.API_SERVICE_IP,
        f"{layout.CONTROL_IP}:{layout.API_PORT}",
        f"[{layout.CONTROL_IP6}]:{layout.API_PORT}",
        "kubernetes.default.svc",
    ],
)
def test_it_reaches_the_api_server_neither_directly_nor_through_the_proxy(box, control, server):
    curl = ["curl", "--silent", "--show-error", "--insecure", f"https://{server}/livez"]
    assert in_plain_pod(control, *curl).stdout == "ok"
    assert box.exec(*curl, "--noproxy", "*", "--max-time", "3", code=None).code in (6, 7, 28)
    assert "403" in box.exec(*curl, code=56).stderr


def test_a_listed_name_of_the_cluster_is_still_not_public(box):
    name = "kubernetes.default.svc.cluster.local"
    box.manage("allow", box, name, code=None)
    assert "403" in box.exec("curl", "-sSk", f"https://{name}/livez", code=56).stderr


def test_the_clusters_dns_never_hears_from_it(box, control):
    ask = ["node", "-e", RESOLVE, layout.DNS_IP]
    heard, unheard = (f"h{secrets.token_hex(4)}.origin.lab.example" for _ in range(2))
    assert box.exec(*ask, unheard, 500).stdout == "none\n"
    box.exec("getent", "hosts", unheard, code=2)
    box.exec("getent", "hosts", "kubernetes.default.svc.cluster.local.", code=None)
    assert in_plain_pod(control, *ask, heard, 10_000).stdout == f"{lab.ORIGIN_IP}\n"
    assert lab.dns_queries(heard) and not lab.dns_queries(unheard)


def test_no_datagram_leaves_it(box, control):
    own = node_of(box)
    with lab.inside(own.name):
        listener = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    with listener:
        listener.bind(("::", 0))
        listener.settimeout(30)
        targets = [[it, listener.getsockname()[1]] for it in (own.address, own.address6)]
        box.exec("python3", "-c", SEND, json.dumps(targets), "app")
        in_plain_pod(control, "python3", "-c", SEND, json.dumps(targets), "control")
        assert [listener.recv(100) for _ in targets] == [b"control"] * 2


def test_no_other_pod_reaches_it_or_its_proxy(box, control, far_pod):
    own = [["127.0.0.1", 8000], ["egress", 3128]]
    assert box.exec("python3", "-c", CONNECT, json.dumps(own), 10).json() == own
    others = [[address, 8000] for address in addresses(far_pod)]
    ours = [[address, port] for address in addresses(pod_of(box)) for port in (8000, 3128, 443)]
    assert in_plain_pod(control, "python3", "-c", CONNECT, json.dumps(others), 10).json() == others
    assert in_plain_pod(control, "python3", "-c", CONNECT, json.dumps(ours), 0.3).json() == []


def test_it_has_no_token_and_no_service_variables(box, control):
    look = "env; grep serviceaccount /proc/mounts || true"
    plain = in_plain_pod(control, "sh", "-c", look).stdout
    assert "serviceaccount" in plain and f"KUBERNETES_SERVICE_HOST={layout.API_SERVICE_IP}" in plain
    seen = box.sh(f"{look}; cat /proc/$(pgrep -of http.server)/environ").stdout
    assert "PATH=" in seen and "serviceaccount" not in seen and "KUBERNETES_" not in seen
    assert "serviceAccountToken" not in json.dumps(pod_of(box))


def test_a_key_reaches_its_host_but_no_object_no_log_and_not_etcd(box):
    path = f"/{secrets.token_hex(4)}"
    box.sh(f'curl -fsS -H "Authorization: Bearer $KEY" https://{LISTED}{path}')
    (request,) = [it for it in lab.origin_log() if it.get("path") == path]
    assert request["headers"]["authorization"] == f"Bearer {KEY}"
    assert box.sh("echo $PASSED").stdout == f"{PASSED}\n"

    kinds = "all,configmaps,secrets,leases,events,persistentvolumeclaims"
    objects = api.kubectl("get", kinds, "--output=json").stdout
    files = [*backend.own_files(box.container()), *backend.volume_folders(box.name)]

    def holders(text):
        return run("grep", "-rlF", "-D", "skip", "-f", "-", *files, input=text, code=None).stdout

    assert box.name in objects and str(layout.ETCD) in holders(box.name)
    for value in (KEY, PASSED):
        for form in (value, base64.b64encode(value.encode()).decode()[:-4]):
            assert form not in objects and holders(form) == ""


def test_verify_tries_the_cluster_and_passes(box):
    report = verify(box)
    assert rows_with("pass", report) >= OF_THE_CLUSTER
    assert not {check for _, check in checks(report)} & {"host", "uplink"}
    wait_for(lambda: not backend.find("container", instance=box.name, role="helper"))


def test_verify_fails_once_the_seal_is_taken_away(manage):
    box = manage.start("--image", images.busybox(), "--", "sleep", "999")
    pid = backend.container(box.container()).pid
    run("nsenter", f"--net=/proc/{pid}/ns/net", "nft", "flush", "ruleset")
    assert rows_with("fail", verify(box, code=1)) >= OF_THE_CLUSTER
