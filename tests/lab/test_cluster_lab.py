"""The lab's cluster itself. Tests of faults prove nothing unless these hold."""

from pathlib import Path

import pytest
from clustered import in_plain_pod, path_of, plain_pod
from harness import images, lab
from harness.cluster import api, control, life
from harness.cluster.node import NODES
from harness.shell import run, wait_for


def test_a_plain_pod_reaches_the_world_by_name(manage):
    pod = plain_pod(manage, images.busybox())
    in_plain_pod(pod, "nc", "-w10", "plain-pod.origin.lab.example", "443")
    assert lab.dns_queries("plain-pod.origin.lab.example")


def test_a_node_can_change_no_setting_and_no_file_of_the_machine():
    for path in ("/proc/sys/vm/swappiness", "/sys/kernel/mm", "/etc"):
        assert Path(path).exists()
        NODES[0].run("test", "-w", path, code=1)
    NODES[0].run("test", "-w", "/var/lib")


@pytest.mark.alone
def test_a_node_and_the_api_server_come_back_with_what_they_had(manage):
    node = NODES[1]
    pod = plain_pod(manage, images.busybox(), "sleep", "4762", nodeName=node.name)
    node.run("touch", "/var/lib/mark")
    node.cut_power()
    run("pgrep", "-fx", "sleep 4762", code=1)
    control.restart_api_server()
    life.boot(node)
    node.run("rm", "/var/lib/mark")
    wait_for(lambda: api.get(path_of(pod))["status"]["containerStatuses"][0]["restartCount"])
    wait_for(lambda: in_plain_pod(pod, "nslookup", "api.lab.example", code=None).code == 0)
