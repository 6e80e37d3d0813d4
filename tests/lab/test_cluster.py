"""The main job on a cluster, with no Docker on the caller's machine, and what differs there."""

import http.client
import socket
from dataclasses import replace

import pytest
from clustered import addresses, idle, path_of, pod_of, state
from harness import backend, engine, images, lab, registries
from harness.cluster import api, layout
from harness.shell import run, wait_for

NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent.sock"}
SERVE = "echo {0} >/tmp/index.html; exec httpd -f -h /tmp -p {1}"


def service(script, **keys):
    return {"image": images.busybox(), "command": ["sh", "-c", script], **keys}


def test_the_demo_from_start_to_rm(manage):
    manage.env.update(NO_DOCKER)
    box = manage.start()
    assert "Paddock" in box.get()
    (row,) = [row for row in manage("ls", "--json").json() if row["name"] == box.name]
    assert (row["state"], row["urls"]) == ("running", []) and 3400 < row["seconds_left"] <= 3600
    assert " 0 fail" in manage("verify", box).stdout
    manage("fs", "write", box, "/home/agent/kept", input="mine")

    pod = pod_of(box)["metadata"]["uid"]
    assert "already running" in manage("start", box).stderr
    assert pod_of(box)["metadata"]["uid"] == pod

    manage("stop", box)
    assert (state(box), box.resources("container")) == ("stopped", [])
    assert box.resources("volume") == [f"paddock-{box}"]
    manage("start", box)
    assert "Paddock" in box.get()
    assert manage("fs", "read", box, "/home/agent/kept").stdout == "mine"

    manage("rm", box, "--yes")
    assert "no instance" in manage("status", box, code=1).stderr
    wait_for(lambda: box.name not in backend.described(box.name), "its objects to go")


def test_a_stock_image_needs_no_docker_and_reaches_only_its_list(manage):
    config = idle(egress=["cluster.origin.lab.example"])
    box = manage.start(config=config, env=NO_DOCKER)

    def answer(host):
        request = rf"printf 'CONNECT {host}:443 HTTP/1.1\r\n\r\n'"
        return box.sh(f"({request}; sleep 1) | nc egress 3128 | head -n1").stdout.split()[1]

    assert (answer("cluster.origin.lab.example"), answer("other.lab.example")) == ("200", "403")


def test_the_flags_choose_as_the_variables_do(manage):
    for name in ("SANDBOX_BACKEND", "SANDBOX_REGISTRY"):
        del manage.env[name]
    flags = ["--backend", "kubernetes", "--registry", f"http://{lab.REGISTRY}/by-flag"]
    box = manage.instance()
    manage.write("sandbox.yaml", idle())
    manage(*flags, "--context", "lab", "--namespace", layout.NAMESPACE, "start", box)
    assert "/by-flag@" in backend.described(box.name)
    assert box.name not in manage("ls").stdout
    assert "absent" in manage(*flags, "--context", "absent", "ls", code=1).stderr
    assert "default" in manage(*flags, "--namespace", "default", "ls", code=1).stderr


def test_a_registry_with_a_login_gets_the_users_own(manage):
    settings = manage.cwd / "docker"
    env = {"DOCKER_CONFIG": str(settings), "SANDBOX_REGISTRY": f"http://{lab.PRIVATE_REGISTRY}/p"}
    refusal = manage.start(config=idle(), env=env, code=1).started.stderr
    assert lab.PRIVATE_REGISTRY in refusal and "login" in refusal

    login = ["login", "--username", registries.USER, "--password-stdin", lab.PRIVATE_REGISTRY]
    run("docker", "--config", settings, *login, input=registries.PASSWORD)
    # The nodes have no login, so it is they that fail now.
    box = manage.start(env=env, code=1)
    assert "pull" in box.started.stderr
    assert registries.PASSWORD not in box.started.stderr + backend.described(box.name)
    account = f"{registries.USER}:{registries.PASSWORD}"
    catalogue = run("curl", "-fsS", "-u", account, f"http://{lab.PRIVATE_REGISTRY}/v2/_catalog")
    assert "p" in catalogue.json()["repositories"]


def test_a_build_is_made_here_and_pushed(manage):
    manage.write("Dockerfile", f"FROM {images.busybox()}\nENV WORD={manage.cwd.name}")
    box = manage.start(config={"build": ".", "command": "sleep 999"})
    assert box.sh("echo $WORD").stdout == f"{manage.cwd.name}\n"


def test_a_port_is_reached_only_through_forward(manage):
    box = manage.start(config=service(SERVE.format("hello", "127.0.0.1:8000"), port=8000))
    assert box.get() == "hello\n"
    assert api.items(api.path("services")) == []
    containers = pod_of(box)["spec"]["containers"]
    assert not [port for it in containers for port in it.get("ports", []) if "hostPort" in port]

    (port,) = box.ports()
    rebound = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    rebound.request("GET", "/", headers={"Host": "rebound.example"})
    answer = rebound.getresponse()
    assert answer.status >= 400 and b"hello" not in answer.read()
    for address in [(lab.HOST_IP, port), (addresses(pod_of(box))[0], 8000)]:
        with pytest.raises(OSError):
            socket.create_connection(address, 1)

    manage("stop", box)
    assert "not running" in manage("forward", box, code=1, timeout=60).stderr


def test_a_stack_finds_its_services_by_name(manage):
    services = {
        "web": service(
            "wget -Y off -qO /tmp/index.html http://store:9000/; exec httpd -f -h /tmp -p 80",
            ports=["80"],
            depends_on={"db": {"condition": "service_healthy"}},
        ),
        "db": service(
            SERVE.format("rows", 9000),
            networks={"default": {"aliases": ["store"]}},
            healthcheck={"test": "wget -Y off -qO- http://127.0.0.1:9000/", "interval": "200ms"},
        ),
    }
    manage.write("compose.yaml", {"services": services})
    box = manage.start(config={"compose": "compose.yaml"})
    assert box.get() == "rows\n"
    assert box.sh("wget -Y off -qO- http://db:9000/", service="web").stdout == "rows\n"
    assert box.sh("wget -Y off -qO- http://web/", service="db").stdout == "rows\n"
    assert " 0 fail" in manage("verify", box).stdout


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"mounts": [{"from": "./shared", "to": "/opt/shared"}]}, "mounts"),
        ({"forwards": {"model": {"to": "host:4208"}}}, "forwards"),
        ({"runtime": "runsc"}, "runtime"),
        ({"writable": ["/"]}, "writable"),
    ],
)
def test_a_setting_that_a_cluster_cannot_keep_is_refused_by_name(manage, settings, name):
    manage.write("shared/file", "")
    assert name in refusal(manage, idle(**settings))


@pytest.mark.parametrize(
    ("one", "other", "word"),
    [
        ({"networks": ["front"]}, {"networks": ["back"]}, "networks"),
        ({"networks": ["front", "inner"]}, {"networks": ["inner"]}, "networks"),
        ({"network_mode": "none"}, {}, "network"),
        ({"ports": ["8000"]}, {"ports": ["8000"]}, "8000"),
    ],
    ids=["apart", "offline", "none", "one-port"],
)
def test_a_stack_that_one_pod_cannot_hold_is_refused(manage, one, other, word):
    services = {"one": service("sleep 999", **one), "other": service("sleep 999", **other)}
    networks = {"front": {}, "back": {}, "inner": {"internal": True}}
    manage.write("compose.yaml", {"services": services, "networks": networks})
    assert word in refusal(manage, {"compose": "compose.yaml"})


def refusal(manage, config):
    box = manage.start(config=config, code=1)
    assert box.name not in backend.described(box.name)
    return box.started.stderr.partition("error:")[2]


def test_an_export_from_docker_imports_here_and_back(manage):
    on_docker = replace(manage, env=manage.env | {"SANDBOX_BACKEND": "docker"})
    manage.write("sandbox.yaml", idle(persist=["/data"]))
    source, back = on_docker.instance(), on_docker.instance()
    for it in (source, back):
        manage.cleanup.callback(engine.remove_all, instance=it.name)
    on_docker("start", source)
    source.sh("echo docker | tee ~/file /data/file; chmod 640 /data/file; ln -s file /data/link")
    on_docker("export", source, "there.tar")
    show = "cat ~/file /data/link; stat -c '%u %a' /data/file"

    here = manage.instance()
    manage("import", here, "there.tar")
    manage("start", here, "-f", "sandbox.yaml")
    assert here.sh(show).stdout == "docker\ndocker\n1000 640\n"
    here.sh("echo cluster >>/data/file")
    manage("export", here, "back.tar")

    on_docker("import", back, "back.tar")
    on_docker("start", back, "-f", "sandbox.yaml")
    assert back.sh(show).stdout == "docker\ndocker\ncluster\n1000 640\n"


def test_the_deadline_holds_with_no_client_and_the_data_outlasts_it(manage):
    box = manage.start(config=idle(ttl="25s"))
    box.sh("echo kept >~/file")
    path = path_of(pod_of(box))
    assert box.name not in run("ps", "-ww", "-C", "manage", "-o", "args=", code=None).stdout
    wait_for(lambda: api.get(path)["status"]["phase"] != "Running", "every container to end")
    assert state(box) == "expired"
    manage("start", box, "--ttl", "1h")
    assert box.sh("cat ~/file").stdout == "kept\n"


def test_the_data_outlasts_a_deleted_pod(manage):
    box = manage.start(config=idle(persist=["/data"]))
    box.sh("echo kept | tee ~/file /data/file")
    manage("allow", box, "api.lab.example")
    path = path_of(pod_of(box))
    api.delete(path)
    wait_for(lambda: not api.get(path), "the pod to go")
    assert state(box) != "running"
    manage("start", box)
    assert box.sh("cat ~/file /data/file").stdout == "kept\nkept\n"
    assert manage("status", box, "--json").json()["egress"] == ["api.lab.example"]


def test_a_one_off_is_hardened(manage):
    script = """
        id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2
        touch /etc/x 2>/dev/null || echo read-only
        grep " /tmp tmpfs" /proc/mounts | grep -c size=65536k
        cat /sys/fs/cgroup/memory/memory.limit_in_bytes
    """
    seen = manage("run", "--image", images.busybox(), "--", "sh", "-c", script).stdout.split()
    assert seen == ["1000", "0" * 16, "1", "read-only", "1", str(512 << 20)]


def test_processes_over_the_limit_are_ended(manage):
    box = manage.start(config=idle(limits={"pids": 30}))
    box.sh("for n in $(seq 10); do sleep 5 & done; wait")
    flood = "for n in $(seq 200); do sleep 4761 & done; wait"
    assert box.sh(flood, code=None, timeout=60).code != 0
    wait_for(lambda: not backend.running("sleep 4761"), "the flood to be ended")
    assert state(box) == "running"


def test_an_app_cannot_blind_the_watch_on_processes(manage):
    blinding = """if True:
        import os, resource, time
        resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))
        for _ in range(40):
            os.posix_spawn("/bin/sleep", ["sleep", "4762"], {})
        time.sleep(30)
    """
    box = manage.start(config=idle(image=images.debian(), limits={"pids": 30}))
    assert box.exec("python3", "-c", blinding, code=None, timeout=60).code != 0
    wait_for(lambda: not backend.running("sleep 4762"), "the flood to be ended")


def test_an_app_that_outgrows_its_disk_limit_is_ended_and_keeps_its_data(manage):
    box = manage.start(config=idle(limits={"disk": "8m"}))
    box.sh("echo kept >~/file; head -c 20000000 /dev/zero >~/big; sleep 60", code=None)
    wait_for(lambda: "outgrew the disk limit" in manage("status", box).stdout)
    assert manage("fs", "read", box, "/home/agent/file").stdout == "kept\n"
