"""How a stack's services run: their release, restarts, health checks, terminals and limits."""

import os
import shutil
import signal
import socket
import time

import pytest
from harness import backend, engine, images, lab
from harness.shell import wait_for
from verifying import checks, verify

#: Each run leaves a process that holds its port, and ends when it is told to.
RELAPSING = """
httpd -p 8001 || exit 9
echo run >> /tmp/runs
until rm /tmp/fail 2>/dev/null; do sleep .1; done
exit 7
"""
CHECK = r"""
[ -e /tmp/sick ] || exit 0
printf '\033]0;title\007no socket\n'; yes | head -c 99999; exit 1
"""
ON_A_TERMINAL = "test -t 0 && echo on $$TERM; exec sh"
FAST = {"interval": "200ms", "retries": 2}


def service(script="sleep 999", **keys):
    return {"image": images.busybox(), "command": ["sh", "-c", script], **keys}


def start(manage, services, *options, **keys):
    manage.write("compose.yaml", {"services": services})
    return manage.start(*options, config={"compose": "compose.yaml"}, **keys)


def seen(box, name):
    services = box.manage("status", box, "--json").json()["services"]
    return next(it for it in services if it["name"] == name)


def log(box, name):
    return backend.logs(box.container(name)).stdout


@pytest.fixture(scope="module", autouse=True)
def doomed(module_manage):
    """It starts first, so that its time runs out while the other tests do their work."""
    services = {
        "counted": service("echo last words; exit 3", restart="on-failure:2", tty=True),
        "endless": service("echo no luck; exit 4", restart="always"),
        "greedy": service(
            "echo run; head -c 99000000 /dev/zero > ~/big; sleep 99", restart="always"
        ),
        "steady": service("echo run; exec sleep 999", restart="always"),
    }
    return start(module_manage, services, "--wait", "1s", "--ttl", "50s", "--disk", "1m")


@pytest.fixture(scope="module")
def box(module_manage):
    ask = "wget -Y off -qO- http://db:8000/etc/passwd"
    ulimits = {"nofile": {"soft": 100, "hard": 200}, "core": 5}
    limits = {"mem_limit": "64m", "cpus": 0.01, "pids_limit": 40, "shm_size": "1g"}
    services = {
        "migrate": service(f"until {ask}; do sleep .1; done"),
        "app": service(
            RELAPSING,
            restart="on-failure",
            depends_on={"migrate": {"condition": "service_completed_successfully"}},
        ),
        # It gives up twice before it even asks.
        "eager": service(
            f"echo >> /tmp/runs; [ $$(wc -l < /tmp/runs) -gt 2 ] && {ask} && exec sleep 999",
            restart="always",
        ),
        "shell": service(ON_A_TERMINAL, tty=True),
        "small": service("ulimit -n; exec sh", stdin_open=True, ulimits=ulimits, **limits),
        "db": service("httpd -f -p 8000 -h /", healthcheck={"test": CHECK, **FAST}),
    }
    return start(module_manage, services, "--wait", "5m")


def test_an_app_that_exits_until_it_can_work_comes_up(box):
    assert seen(box, "migrate")["exit_code"] == 0
    restarts = seen(box, "eager")["restarts"]
    assert restarts["count"] >= 2 and not restarts["is_looping"]
    assert box.manage("status", box, "--json").json()["state"] == "running"


def test_a_terminal_or_an_open_input_keeps_a_shell_up(box):
    assert log(box, "shell").startswith("on xterm\n")
    assert seen(box, "shell")["running"] and seen(box, "small")["running"]


def test_a_services_limits_hold_and_verify_judges_by_them(box):
    wait_for(lambda: log(box, "small") == "100\n")
    script = "ulimit -n; ulimit -Hn; ulimit -Hc; df -k /dev/shm | awk 'END {print $2}'"
    assert box.sh(script, service="small").stdout.split() == ["100", "200", "0", "65536"]
    for words in ["ulimit core is 0", "CPU limit is not 0.01 but 0.25", "shm_size is 64m"]:
        assert words in box.started.stderr
    assert "memory 64m and no swap, 0.25 CPUs, 40 processes" in box.manage("verify", box).stdout

    backend.loosen(box.container("small"))
    row = checks(verify(box, code=1))["small", "limits"]
    assert row["status"] == "fail"
    assert lab.ON_CLUSTER or "allows 9999 processes, not 40" in row["saw"]


@pytest.mark.docker
def test_no_network_takes_its_options_from_the_engines_defaults(box):
    for name in box.resources("network"):
        options = engine.inspect(name, "network")["Options"]
        assert options["com.docker.network.bridge.enable_icc"] == "true"
        assert options["com.docker.network.bridge.gateway_mode_ipv4"] == "nat"


def test_a_check_goes_on_running_and_its_output_stays_text(box):
    def health():
        return seen(box, "db")["health"]

    wait_for(lambda: health()["state"] == "healthy")
    box.sh("touch /tmp/sick", service="db")
    wait_for(lambda: health()["state"] == "unhealthy")
    output = health()["last_check"]["output"]
    assert "no socket" in output and len(output) == 4096
    shown = box.manage("status", box).stdout
    assert "degraded" in shown and "db is unhealthy" in shown and shown.count("db: y") == 5
    box.sh("rm /tmp/sick", service="db")
    wait_for(lambda: health()["state"] == "healthy")


def test_nothing_is_restarted_while_an_export_copies_the_volumes(box):
    container = box.container("eager")

    def inside(script):
        return backend.execute(container, "sh", "-c", script, code=None).stdout

    runs = int(inside("head -c 3000000 /dev/zero > /home/agent/blob; wc -l < /tmp/runs"))
    export = box.manage.spawn("export", box, "-")
    wait_for(lambda: "(stopped)" in inside("cat /proc/$(pidof sleep)/status"), "the pause")
    inside("kill -KILL $(pidof sleep)")
    wait_for(lambda: "exited with code 137" in backend.logs(container).stderr)
    time.sleep(1)
    assert int(inside("wc -l < /tmp/runs")) == runs
    export.kill()
    wait_for(lambda: inside("wc -l < /tmp/runs") == f"{runs + 1}\n", "the restart")


def test_a_restart_ends_the_apps_leftovers_and_spares_a_command_and_none_follows_a_stop(box):
    # The second run gets its port only if the first one's server is gone.
    script = "touch /tmp/fail; until [ $(wc -l < /tmp/runs) = 2 ]; do sleep .1; done"
    box.sh(script, service="app", timeout=60)
    restarts = seen(box, "app")["restarts"]
    assert (restarts["count"], restarts["last_exit_code"]) == (1, 7)

    container = box.container("app")
    os.kill(backend.container(container).pid, signal.SIGTERM)
    assert backend.exit_codes(container) == [143]


def test_a_failing_check_is_quoted_and_one_that_hangs_is_ended(manage):
    check = {"test": "echo no answer; sleep 999", **FAST, "timeout": "1s"}
    waiting = service(depends_on={"db": {"condition": "service_healthy"}})
    error = start(manage, {"db": service(healthcheck=check), "web": waiting}, code=1).started.stderr
    assert "error: db did not become healthy" in error and "timed out:\n  | no answer" in error


@pytest.mark.docker
def test_read_only_binds_are_taken_anew_whatever_became_of_the_last_start(manage):
    def write(**files):
        shutil.rmtree(manage.cwd / "conf", ignore_errors=True)
        for path, content in files.items():
            manage.write(path.replace("_", "/"), content)

    def found():
        return box.sh("grep -r . /conf /mode | sort | xargs", service="web").stdout.strip()

    db = service("httpd -f -p 80", ports=["80"])
    box = start(manage, {"db": db})
    manage("stop", box)
    binds = ["./conf:/conf:ro", "./mode:/mode:ro"]
    web = service("grep good /mode && exec sleep 999", volumes=binds, restart="always")
    manage.write("compose.yaml", {"services": {"db": db, "web": web}})

    # This one fails after the copy, and before any app has seen it.
    write(conf_a="1", conf_b="1", mode="bad")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        manage("start", box, "--port", taken.getsockname()[1], code=1)
    write(conf_a="2", conf_c="2")
    assert "web has not stayed up" in manage("start", box, "--wait", "1s").stderr
    assert found() == "/conf/a:2 /conf/c:2 /mode:bad"

    box.sh("touch /tmp/untouched", service="db")
    write(conf_a="3", mode="good")
    assert "web keeps exiting" in manage("start", box).stderr
    assert found() == "/conf/a:3 /mode:good"
    box.sh("test -e /tmp/untouched", service="db")

    manage("stop", box)
    write()
    manage("start", box)
    assert found() == "/mode:good"


def test_restarts_end_with_their_count_the_disk_limit_or_the_deadline(doomed):
    said = doomed.started.stderr
    assert "endless has not stayed up" in said and "last after exit code 4" in said
    assert said.count("| no luck") == 1
    names = ["counted", "endless", "greedy", "steady"]
    assert backend.exit_codes(*map(doomed.container, names), timeout=120) == [3, 124, 122, 124]
    assert log(doomed, "counted") == "last words\n" * 3
    assert log(doomed, "greedy") == log(doomed, "steady") == "run\n"
