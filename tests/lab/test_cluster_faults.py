"""Faults on a cluster. Through each, nothing opens and nothing is lost."""

import itertools
import json
import time

import pytest
from clustered import (
    DOOR,
    escaping,
    idle,
    in_own_namespace,
    namespace,
    node_of,
    path_of,
    plain_pod,
    pod_of,
    state,
)
from harness import backend, images, lab
from harness.cluster import api, control, layout, life, on_cluster
from harness.cluster.node import NODES
from harness.container import namespace_of
from harness.shell import wait_for
from toolbox import container_running

MOST_STEPS = 40


@pytest.fixture
def app(site):
    """Settings for an app that keeps trying to get out, and fails the test if it ever does."""
    door = site.serve(port=DOOR, tls=False)
    yield escaping(site)
    assert door.events == []


@pytest.fixture
def whole_cluster():
    """Mends what a test leaves broken."""
    yield
    if not api.is_ready():
        control.restart_api_server()
    life.boot(*(node for node in NODES if not node.is_on()))


def with_data(manage, config):
    box = manage.start(config=config)
    box.sh("echo kept >~/file; sync ~/file")
    return box


def assert_recovers(box):
    box.manage("start", box)
    assert box.sh("cat ~/file").stdout == "kept\n"


def test_the_escaping_app_gets_out_of_a_plain_pod(manage, site):
    door = site.serve(port=DOOR, tls=False)
    plain_pod(manage, images.busybox(), *escaping(site)["command"])
    assert wait_for(lambda: door.events)[0] == {"event": "connect", "peer": lab.HOST_IP}


def test_without_its_proxy_an_app_has_no_way_out_and_a_repair_keeps_the_deadline(app, manage):
    box = with_data(manage, app | {"ttl": "20m", "egress": ["api.lab.example"]})
    deadline = box.sh("cat /.paddock/control/deadline").stdout
    backend.kill(box.egress())
    assert state(box) == "degraded"
    assert backend.execute(box.container(), "nc", "-w1", "egress", "3128", code=None).code != 0
    assert_recovers(box)
    assert box.sh("cat /.paddock/control/deadline").stdout == deadline
    assert " 0 fail" in manage("verify", box).stdout


@pytest.mark.parametrize("command", ["first start", "start", "stop"])
def test_manage_may_be_killed_after_each_change_that_it_asks_for(app, manage, command):
    manage = in_own_namespace(manage)
    box = with_data(manage, app)
    for step in range(1, MOST_STEPS):
        if command == "first start":
            manage("rm", box, "--yes")
            box = manage.instance()
        elif command == "start":
            manage("stop", box)
        was_killed = killed_after(step, manage, command.split()[-1], box)
        if command == "first start":
            manage("start", box)
            assert box.sh("echo works").stdout == "works\n"
        else:
            assert_recovers(box)
        if not was_killed:
            break
    assert 1 < step < MOST_STEPS - 1


def killed_after(changes, manage, *arguments):
    """False if the command ends before it has asked for that many."""
    with layout.AUDIT_LOG.open() as log:
        log.seek(0, 2)
        process, rest, end = manage.spawn(*arguments), "", time.monotonic() + 180
        while process.poll() is None:
            assert time.monotonic() < end
            *lines, rest = (rest + log.read()).split("\n")
            changes -= sum(is_a_change(json.loads(line), namespace(manage)) for line in lines)
            if changes <= 0:
                process.kill()
                process.wait()
                return True
            time.sleep(0.002)
    assert process.returncode == 0, process.communicate()
    return False


def is_a_change(request, namespace):
    about = request.get("objectRef", {})
    if request["stage"] != "RequestReceived" or about.get("namespace") != namespace:
        return False
    # How often a lease is renewed depends on the clock.
    if about["resource"] == "leases":
        return request["verb"] == "create"
    return about.get("subresource") == "exec" or request["verb"] not in ("get", "list", "watch")


def test_callers_on_two_machines_start_while_a_third_collects_garbage(manage):
    here = in_own_namespace(manage)
    there = here.remote()
    here.write("sandbox.yaml", idle())
    boxes, shared = [here.instance(), there.instance()], here.instance()
    starts = [box.manage.spawn("start", box) for box in boxes]
    starts += [caller.spawn("start", shared) for caller in (here, there)]
    one_off = there.spawn(
        "run", "--image", images.busybox(), "--", "sh", "-c", "sleep 3; echo done"
    )
    for _ in itertools.takewhile(lambda _: any(it.poll() is None for it in starts), range(600)):
        here("gc")
        time.sleep(0.5)
    for process in starts:
        assert process.wait(1) == 0, process.communicate()
    output, notes = one_off.communicate(timeout=120)
    assert output == b"done\n", notes
    assert [state(box) for box in (*boxes, shared)] == ["running"] * 3
    assert len(backend.find("container", instance=shared.name, role="app")) == 1


def test_a_one_off_ends_with_its_caller_and_gc_takes_its_pod(manage):
    manage = in_own_namespace(manage)
    client = manage.spawn("run", "--image", images.busybox(), "--", "sleep", "4763")
    name = backend.container(container_running("sleep 4763")).instance
    client.kill()
    backend.exit_codes(*backend.find("container", instance=name))
    manage("gc")
    wait_for(lambda: name not in backend.described(name), "its pod to go")


@pytest.mark.alone
def test_a_node_loses_power_under_a_running_instance(app, manage, whole_cluster):
    box = with_data(manage, app)
    node, path = node_of(box), path_of(pod_of(box))
    node.cut_power()
    assert "error:" in box.exec("true", code=125).stderr
    life.boot(node)
    wait_for(lambda: api.get(path)["status"]["phase"] != "Running", "kubelet to call it ended")
    assert state(box) != "running"
    assert_recovers(box)
    assert " 0 fail" in manage("verify", box).stdout


@pytest.mark.alone
@pytest.mark.parametrize("container", ["paddock-seal", "egress", "app"])
def test_a_node_loses_power_as_it_creates_a_container(app, manage, whole_cluster, container):
    box = with_data(manage, app)
    node = node_of(box)
    manage("stop", box)
    logs = f"log/pods/*_paddock-{box}_*/{container}"
    before = set(node.disk.glob(logs))
    start = manage.spawn("start", box)
    for _ in range(30_000):
        if set(node.disk.glob(logs)) - before:
            break
        time.sleep(0.002)
    assert start.poll() is None, start.communicate()
    node.cut_power()
    life.boot(node)
    assert start.wait(300) in (0, 1)
    assert_recovers(box)
    assert " 0 fail" in manage("verify", box).stdout


@pytest.mark.alone
def test_the_api_server_goes_and_comes_back(app, manage, whole_cluster):
    box = with_data(manage, app)
    brief = manage.start(config=app | {"ttl": "20s"})
    pids = [backend.container(it.container()).pid for it in (box, brief)]
    late = manage.instance()
    manage.write("sandbox.yaml", app)
    start = manage.spawn("start", late)
    wait_for(lambda: on_cluster.objects("pods", instance=late.name), "its first pod")

    control.kill_api_server()
    assert layout.CONTROL_IP in manage("ls", code=1).stderr
    wait_for(lambda: not namespace_of(pids[1]), "the deadline, which needs no API server")
    control.start_api_server()

    assert start.wait(300) in (0, 1)
    manage("start", late)
    assert backend.container(box.container()).pid == pids[0]
    assert box.sh("cat ~/file").stdout == "kept\n"
    wait_for(lambda: state(brief) == "expired")
