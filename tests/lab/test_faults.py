"""After a fault no data is lost, `status` tells the truth, and the next command just works."""

import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness import engine, images
from harness.relay import LateEngine
from harness.shell import run, wait_for

COUNT_RUNS = "echo run >> ~/runs; echo up > /tmp/index.html; exec httpd -f -h /tmp -p 8000"
CONNECT = r"printf 'CONNECT {}:443 HTTP/1.1\r\n\r\n' | nc -w {} egress 3128 | head -1"


@pytest.fixture
def config(manage):
    settings = {"image": images.busybox(), "port": 8000, "command": ["sh", "-c", COUNT_RUNS]}
    manage.write("sandbox.yaml", {**settings, "egress": ["api.lab.example"]})


def status(box):
    return box.manage("status", box, "--json").json()


def runs(box):
    return box.manage("fs", "read", box, "/home/agent/runs").stdout.count("run")


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def kill_during(manage, seconds, *arguments):
    process = manage.spawn(*arguments)
    time.sleep(seconds)
    process.kill()
    process.wait()


def test_manage_killed_during_start_and_stop(manage, config):
    box = manage.start()
    box.sh("echo precious > ~/data")
    stopping = timed(lambda: manage("stop", box))
    starting = timed(lambda: manage("start", box))
    moments = random.Random(1)
    for _ in range(5):
        kill_during(manage, moments.uniform(0, stopping), "stop", box)
        manage("stop", box)
        assert box.resources("container") == box.resources("network") == []
        kill_during(manage, moments.uniform(0, starting), "start", box)
        if status(box)["state"] == "running":
            wait_for(lambda: box.sh("pidof httpd", code=None).code == 0, "the app")
        manage("start", box)
        assert box.get() == "up\n" and box.sh("cat ~/data").stdout == "precious\n"
    manage("verify", box)


def test_manage_killed_during_a_first_start_and_rm(manage, config):
    box = manage.instance()
    starting = timed(lambda: manage("start", box))
    removing = timed(lambda: manage("rm", box, "--yes"))
    moments = random.Random(2)
    for _ in range(4):
        kill_during(manage, moments.uniform(0, starting), "start", box)
        manage("start", box)
        assert box.get() == "up\n"
        kill_during(manage, moments.uniform(0, removing), "rm", box, "--yes")
        again = manage("rm", box, "--yes", code=None)
        assert again.code == 0 or "no instance" in again.stderr, again
        assert [box.resources(kind) for kind in ["container", "network", "volume"]] == [[], [], []]


def kill_with_a_request_under_way(manage, request, *arguments):
    late = LateEngine(manage.cwd / "engine", request)
    manage.cleanup.callback(late.close)
    process = manage.spawn(*arguments, env=late.env)
    assert late.holding.wait(60)
    process.kill()
    process.wait()
    return late


def test_a_killed_starts_network_may_appear_during_the_next(manage, config):
    box, creation = manage.instance(), rb"POST \S*/networks/create"
    late = kill_with_a_request_under_way(manage, creation, "start", box)
    late.carry_out_before(creation)
    manage("start", box, env=late.env)
    assert late.carried_out.is_set() and box.get() == "up\n"
    manage("verify", box)
    manage("stop", box)
    assert box.resources("network") == []


@pytest.mark.parametrize(
    ("command", "moment"),
    [("start", rb"HEAD \S*/archive"), ("status", rb"GET \S*/containers/\w+/json")],
    ids=["start", "status"],
)
def test_a_killed_stop_may_remove_egress_during_the_next_command(manage, config, command, moment):
    box = manage.start("--ttl", "20m")
    egress = engine.inspect(box.egress())["Id"].encode()
    late = kill_with_a_request_under_way(manage, rb"DELETE \S*/containers/" + egress, "stop", box)
    late.carry_out_before(moment)
    manage(command, box, env=late.env)
    assert late.carried_out.is_set()
    assert manage("config", box, "--json").json()["ttl"] == "20m"


def test_a_killed_starts_egress_may_delete_a_file_that_status_is_reading(manage, config):
    box = manage.start()
    manage("stop", box)
    state = Path(engine.inspect(f"paddock-{box}_state", "volume")["Mountpoint"])
    late = LateEngine(manage.cwd / "engine", rb"GET \S*/archive\S*ending\.json")
    manage.cleanup.callback(late.close)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(manage, "status", box, "--json", env=late.env)
        assert late.holding.wait(60)
        (state / "ending.json").unlink()
        late.carry_out()
    assert report.result().json()["state"] == "stopped"


@pytest.mark.parametrize("moment", [rb"DELETE \S*/volumes/", rb"POST \S*/volumes/create"], ids=len)
def test_a_killed_imports_helper_may_appear_during_the_next(manage, config, moment):
    source, copy = manage.start(), manage.instance()
    manage("export", source, "data.tar")
    importing = ["import", copy, "data.tar"]
    late = kill_with_a_request_under_way(manage, rb"POST \S*/containers/create", *importing)
    late.carry_out_before(moment)
    manage(*importing, env=late.env)
    assert late.carried_out.is_set()
    again = manage.instance()
    manage("fork", copy, again)
    assert runs(again) == 1


@pytest.mark.alone
def test_concurrent_starts_share_nothing(manage, config):
    boxes = [manage.instance() for _ in range(10)]
    with ThreadPoolExecutor(11) as pool:
        urls = list(pool.map(lambda box: manage("start", box).stdout, [boxes[0], *boxes]))
    assert urls[0] == urls[1] and len(set(urls)) == 10
    assert [box.get() for box in boxes] == ["up\n"] * 10
    assert runs(boxes[0]) == 1 and len(boxes[0].resources("network")) == 2


@pytest.mark.parametrize("fault", [["kill"], ["restart"], ["rm", "--force"]], ids=lambda f: f[0])
def test_without_egress_there_is_no_way_out_until_start_repairs_it(manage, config, fault):
    # No other test's instance takes this port in the middle of the restart.
    box = manage.start("--port", 14001 + ["kill", "restart", "rm"].index(fault[0]))
    deadline = status(box)["deadline"]
    engine.docker(*fault, box.egress())
    assert "200" not in box.sh(CONNECT.format("api.lab.example", 2), code=None).stdout
    broken = status(box)
    assert broken["state"] == "degraded" and "egress" in broken["problems"][0]

    assert "Repairing" in manage("start", box).stderr
    assert (status(box)["state"], status(box)["deadline"], runs(box)) == ("running", deadline, 1)
    assert "403" in box.sh(CONNECT.format("other.lab.example", 30)).stdout
    assert box.get() == "up\n"


def test_a_repair_moves_a_port_that_was_taken_meanwhile(manage, config):
    box = manage.start()
    (port,) = box.ports()
    engine.docker("kill", box.egress())
    with socket.socket() as squatter:
        # Another test's instance may have been quicker, to the same effect.
        with suppress(OSError):
            squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            squatter.bind(("127.0.0.1", port))
            squatter.listen()
        url = manage("start", box).stdout
    assert url == f"http://127.0.0.1:{box.ports()[0]}\n" and (box.get(), runs(box)) == ("up\n", 1)
    manage("verify", box)


def test_egress_out_of_memory_is_reported_and_repaired(manage, config):
    box = manage.start("--image", images.debian(), "--", "python3", "-m", "http.server")
    engine.docker("update", "--memory=6m", "--memory-swap=6m", box.egress())
    hoard = """if True:
        import socket
        held = [socket.create_connection(("egress", 3128), 5) for _ in range(900)]
        for peer in held:
            peer.sendall(b"CONNECT api.lab.example:443 HTTP/1.1\\r\\nX: " + b"x" * 15000)
        held[0].recv(1)
    """

    def is_killed():
        box.exec("python3", "-c", hoard, code=None)
        return not engine.inspect(box.egress())["State"]["Running"]

    wait_for(is_killed, "egress to be killed")
    fetch = ["curl", "--silent", "--cacert", "/lab-ca.pem"]
    assert box.exec(*fetch, "--max-time", "3", "https://api.lab.example", code=None).code != 0
    broken = status(box)
    assert broken["state"] == "degraded" and "egress ran out of memory" in broken["problems"][0]
    manage("start", box)
    box.exec(*fetch, "https://api.lab.example")


def test_only_start_starts_an_app_that_could_have_redirected_a_mount(manage):
    settings = {"image": images.busybox(), "command": "sleep 600", "persist": ["/home/agent/a/b"]}
    box = manage.start(config=settings)
    manage("verify", box)
    box.sh("cd ~/a/b; printf '#!/bin/sh\\nexec sleep 600\\n' > supervisor; chmod +x supervisor")
    box.sh("cd; mkdir a/b/control; mv a old; mkdir a; ln -s /.paddock a/b")
    assert "needs-manage-start" in engine.docker("restart", box.container(), code=1).stderr
    assert "leads through a link" in manage("start", box, code=1).stderr


def test_start_repairs_a_service_that_only_it_can_start(manage):
    plain = {"image": images.busybox(), "command": "sleep 600"}
    services = {"plain": plain, "nested": {**plain, "volumes": ["/data", "/data/a/b"]}}
    manage.write("compose.yaml", {"services": services})
    box = manage.start(config={"compose": "compose.yaml"})
    manage("verify", box)
    for _ in range(2):
        engine.docker("restart", box.container("nested"), code=1)
        assert "Repairing" in manage("start", box).stderr
        assert status(box)["state"] == "running"


def test_an_app_restarted_by_hand_runs_nothing_until_start(manage, config):
    box = manage.start()
    deadline = status(box)["deadline"]
    engine.docker("restart", box.container())
    assert status(box)["problems"] == ["app has not been released, and does nothing"]
    assert "httpd" not in engine.docker("top", box.container()).stdout
    manage("start", box)
    assert (status(box)["deadline"], runs(box), box.get()) == (deadline, 2, "up\n")


def test_an_app_is_not_released_on_a_bridge_that_has_an_address(manage, config):
    box = manage.start()
    (name,) = engine.inspect(box.container())["NetworkSettings"]["Networks"]
    network = engine.inspect(name, "network")
    address = network["IPAM"]["Config"][0]["Gateway"]
    run("ip", "address", "add", f"{address}/28", "dev", f"br-{network['Id'][:12]}")
    engine.docker("restart", box.container())
    assert "has an address or a route" in manage("start", box, code=1).stderr
    assert runs(box) == 1


def test_a_neighbour_answers_and_stop_works_while_an_app_abuses_everything(manage, config):
    neighbour = manage.start()
    abuse = """
        trap '' TERM
        (head -c 100000000 /dev/zero > /tmp/fill; yes $(seq 300) | head -c 40000000; touch ~/done) &
        for i in $(seq 300); do printf 'CONNECT x%s.example:443 HTTP/1.1\\r\\n\\r\\n' $i |
            nc egress 3128; done > /dev/null
        tail /dev/zero
        wait
        echo flooded
        for i in $(seq 500); do (sleep 600 &) ; done
        exec sleep 600
    """
    limits = {"memory": "64m", "cpus": 0.5, "pids": 64, "tmp": "8m"}
    script = ["sh", "-c", f"({abuse}); exec sleep 600"]
    box = manage.start(config={"image": images.busybox(), "limits": limits, "command": script})

    def is_done():
        assert neighbour.get() == "up\n"
        return "fork" in engine.docker("logs", "--tail", "5", box.container()).stderr

    wait_for(is_done, "the abuse to run its course", timeout=120)
    folder = os.path.dirname(engine.inspect(box.container())["LogPath"])
    logs = [entry.stat().st_size for entry in os.scandir(folder) if ".log" in entry.name]
    assert 5_000_000 < sum(logs) < 11_000_000
    manage("stop", box)
    assert box.resources("container") == [] and neighbour.get() == "up\n"


@pytest.mark.alone
def test_after_the_engine_restarts_nothing_runs_until_start(manage, config):
    box = manage.start()
    deadline = status(box)["deadline"]
    engine.restart()
    assert status(box)["state"] == "exited"
    engine.docker("start", box.egress(), box.container())
    assert status(box)["state"] == "degraded" and runs(box) == 1
    manage("start", box)
    assert (status(box)["deadline"], runs(box)) == (deadline, 2)
    manage("verify", box)


@pytest.mark.alone
def test_an_engine_that_hangs_gives_a_timeout(manage):
    os.kill(engine.pid(), signal.SIGSTOP)
    try:
        assert "did not answer in time" in manage("ls", code=1).stderr
    finally:
        os.kill(engine.pid(), signal.SIGCONT)


@pytest.mark.alone
@pytest.mark.parametrize("moment", [rb"POST \S*/attach", rb"POST \S*/commit"], ids=len)
def test_gc_leaves_a_run_that_is_making_its_image(manage, moment):
    manage.write("Dockerfile", f"FROM {images.busybox()}\nRUN echo {manage.instance()} > /built")
    manage.write("sandbox.yaml", {"build": "."})
    late = LateEngine(manage.cwd / "engine", moment)
    manage.cleanup.callback(late.close)
    process = manage.spawn("run", "-f", "sandbox.yaml", "--", "ls", "/built", env=late.env)
    assert late.holding.wait(60)
    manage("gc")
    late.carry_out()
    stdout, stderr = process.communicate(timeout=120)
    assert stdout == b"/built\n", stderr


@pytest.mark.alone
def test_gc_removes_leftovers_and_nothing_else(manage, config):
    manage("gc")
    alive = manage.start()
    posing = images.build(f"FROM {images.busybox()}\nLABEL paddock.one-off=true")
    crashed = manage.start("--image", posing)
    engine.docker("kill", *crashed.resources("container"))
    one_off = manage.spawn("run", "-f", "sandbox.yaml", "--", "sh", "-c", "echo up; sleep 600")
    assert one_off.stdout.readline() == b"up\n"
    one_off.kill()
    wait_for(lambda: not engine.find("container", **{"one-off": "true"}), "the one-off to go")
    labels = ["instance=run-0", "schema=1", "one-off=true"]
    engine.docker("volume", "create", *(f"--label=paddock.{label}" for label in labels))
    old = images.build(f"FROM {images.busybox()}\nLABEL paddock.runtime=old")
    engine.docker("tag", old, "paddock-egress:old")
    engine.docker("rmi", old)
    stranger = images.build(f"FROM {images.busybox()}\nLABEL paddock.runtime=x paddock.instance=x")
    container = engine.docker("create", stranger, "true").stdout.strip()
    manage.cleanup.callback(engine.docker, "rm", container)

    removed = manage("gc", "--json").json()
    assert "paddock-egress:old" in removed["images"]
    assert crashed.resources("container") == crashed.resources("network") == []
    assert not any(engine.find(kind, **{"one-off": "true"}) for kind in ["network", "volume"])
    assert runs(crashed) == 1 and alive.get() == "up\n"
    assert engine.inspect(container)["Config"]["Image"] == stranger
    assert not any(manage("gc", "--json").json().values())
