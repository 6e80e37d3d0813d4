"""An app under gVisor: its work, and each promise that gVisor would not keep by itself."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from harness import engine, images, lab, programs
from harness.shell import run, wait_for
from paddock import Sandbox, SandboxError
from terminal import Terminal
from verifying import checks, rows_with, verify

KEY = "sk-0123456789abcdef0123456789"
PROCESSES = 48
GRACE = 5

#: Prints the error of each way to stop PID 1, to leave its limits, or to pass for a relay.
RESISTANT = """
import ctypes, errno, fcntl, os, signal
libc = ctypes.CDLL(None, use_errno=True)

def outcome(call, *arguments):
    try:
        failed = call(*arguments) == -1
    except OSError as error:
        return errno.errorcode[error.errno]
    return errno.errorcode[ctypes.get_errno()] if failed else "done"

STOP, NEWUSER = signal.SIGSTOP, 0x10000000
for thread in map(int, os.listdir("/proc/1/task")):
    print(outcome(os.kill, thread, STOP), outcome(libc.tgkill, 1, thread, STOP))
    print(outcome(libc.sigqueue, thread, STOP, 0), outcome(libc.ptrace, 16, thread, 0, 0))
print(outcome(fcntl.fcntl, os.pipe()[0], fcntl.F_SETSIG, STOP), outcome(libc.unshare, NEWUSER))
print(outcome(libc.ptrace, 0, 0, 0, 0))  # To be traced, by a parent who could change its calls.
print(outcome(open, "/proc/1/mem", "r+b"), outcome(open, "/.paddock/control/deadline", "r+"))
"""

#: While a relay waits for its answer, its pipe shows in /proc. This stands in for one.
FORGER = """
import glob, os, socket
for link in glob.glob("/proc/[0-9]*/fd/9"):
    if os.stat(link).st_uid == 64999:
        client = socket.socket(socket.AF_UNIX)
        client.connect("\\0paddock-supervisor-0")
        socket.send_fds(client, [b"\\0"], [os.open(link, os.O_PATH)])
        print(client.recv(9).decode())
"""
HOLDER = "import os, sys; os.dup2(os.pipe()[0], 9); print(flush=True); sys.stdin.read()"

CROWD = """
import os
for count in range(999):
    try:
        os.posix_spawn("/bin/sleep", ["sleep", "702"], {})
    except BlockingIOError:
        break
print(count)
"""

DELETED_WRITER = """
import os
file = open("big", "wb", 0)
os.unlink("big")
for _ in range(500):
    file.write(bytes(1 << 20))
"""


@pytest.fixture(scope="module", autouse=True)
def _gvisor():
    programs.gvisor()


@pytest.fixture(scope="module")
def expiring(module_manage):
    """It comes first, so that its time runs out during the other tests."""
    script = "trap '' TERM; while :; do kill -STOP 1 2>/dev/null; kill -STOP -1; sleep 1; done"
    options = ["--no-config", "--runtime", "runsc-old", "--image", images.busybox(), "--ttl", "20s"]
    box = module_manage.start(*options, "--", "sh", "-c", script)
    module_manage("extend", box, "3s")
    return box, box.container(), module_manage("status", box, "--json").json()["deadline"]


@pytest.fixture(scope="module")
def box(module_manage, expiring):
    module_manage.write("project/index.html", "hello")
    commit = "git init; git add .; git -c user.name=T -c user.email=t@example.com commit -m first"
    run("sh", "-ec", commit, cwd=module_manage.cwd / "project")
    config = {
        "image": images.debian(),
        "runtime": "runsc",
        "command": ["python3", "-m", "http.server", "80", "--bind", "127.0.0.1"],
        "port": 80,
        "workspace": "project",
        "env": {"PATH": "/home/agent/bin:/usr/bin:/bin"},
        "limits": {"pids": PROCESSES, "cpus": 1.5},
        "secrets": {"MODEL_KEY": {"hosts": ["api.lab.example"]}},
        "extra_ca": str(lab.CA),
    }
    module_manage.write(".env", f"MODEL_KEY={KEY}\n")
    return module_manage.start(config=config)


def test_it_serves_a_low_port_and_reaches_only_its_hosts_with_a_key_that_stays_outside(box):
    assert "runtime" in box.started.stderr and "warning" not in box.started.stderr
    assert box.get() == "hello"
    script = """
        curl -sS --noproxy '*' -H "Authorization: $MODEL_KEY" https://api.lab.example/gvisor
        curl -sS https://other.lab.example || env
    """
    result = box.sh(script)
    assert "/gvisor" in result.stdout and "403" in result.stderr and KEY not in result.stdout


def test_verify_passes_on_what_it_sees_inside(box):
    report = verify(box)
    assert checks(report)["app", "runtime"]["saw"] == "runsc; gVisor answers inside"
    assert (rows_with("skipped", report), rows_with("warn", report)) == ({"online"}, set())


def test_the_repl_a_terminal_and_a_timeout_work(box):
    assert "42" in box.manage("repl", box, input="x = 6\nx * 7\n").stdout
    with Terminal(box.manage, "exec", box, "-it", "--", "sh", "-c", "stty size; exec cat") as shell:
        shell.expect("30 100")
        shell.type("\x03")
        assert shell.wait() == 130
    hiding = "(setsid sleep 701 &); sleep 701"
    box.manage("exec", box, "--timeout", "1s", "--", "sh", "-c", hiding, code=124)
    box.exec("pgrep", "-f", "sleep 701", code=1)


def test_the_app_cannot_reach_the_supervisor(box):
    outcomes = box.exec("python3", "-c", RESISTANT).stdout.split()
    assert set(outcomes[:-2]) == {"EPERM"} and "done" not in outcomes

    command = ["docker", "exec", "-i", "-u", "64999", box.container(), "python3", "-c", HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert box.exec("python3", "-c", FORGER).stdout == "!\n"


def test_the_limits_on_processes_and_cpu_hold_and_a_crowd_is_cleared(box):
    assert PROCESSES - 10 < int(box.exec("python3", "-c", CROWD).stdout) < PROCESSES
    wait_for(lambda: box.exec("pgrep", "-f", "sleep 702", code=None).code == 1)
    group = f"paddock-lab-{lab.NAME}/{engine.inspect(box.container())['Id']}"
    files = [f"{group}/cpu.max", f"cpu/{group}/cpu.cfs_quota_us"]
    (quota,) = filter(Path.exists, map(Path("/sys/fs/cgroup").joinpath, files))
    assert quota.read_text().split()[0] == "150000"


def test_the_images_git_runs_under_it_even_while_the_app_is_stopped(box):
    box.sh("""
        git -c user.name=T -c user.email=t@example.com commit --allow-empty -m inside
        mkdir ~/bin; cd ~/bin
        printf '#!/bin/sh\\ntest -e /proc/sentry-meminfo && exec /usr/bin/git "$@"' >git
        chmod +x git
    """)
    box.manage("stop", box)
    (branch,) = box.manage("pull", box, "--json").json()["branches"]
    assert [commit["subject"] for commit in branch["commits"]] == ["inside"]


def test_verify_fails_for_a_container_that_was_remade_under_another_runtime(manage):
    box = manage.start("--runtime", "runsc", "--image", images.busybox(), "--", "sleep", "99")
    assert "not under runc" in manage("start", box, "--runtime", "runc", code=1).stderr
    name = box.container()
    made = engine.inspect(name)
    body = {
        **made["Config"],
        "Env": [it for it in made["Config"]["Env"] if not it.startswith("PADDOCK_GVISOR=")],
        "HostConfig": {**made["HostConfig"], "Runtime": "runc"},
        "NetworkingConfig": {"EndpointsConfig": made["NetworkSettings"]["Networks"]},
    }
    engine.docker("rm", "--force", name)
    create = ["--unix-socket", "/run/docker.sock", f"http://docker/containers/create?name={name}"]
    run("curl", "-fsS", "--json", json.dumps(body), *create)
    engine.docker("start", name)
    manage("start", box)
    row = checks(verify(box, code=1))["app", "runtime"]
    assert row["status"] == "fail" and "under runc, not runsc; Linux" in row["saw"]


def test_a_one_off_keeps_its_session_from_the_app_and_a_deleted_file_counts():
    with Sandbox(image=images.debian(), runtime="runsc", disk="16m") as sandbox:
        # What the app can open of PID 1's would take the next request, if that came there.
        thief = "for fd in /proc/1/fd/*; do case $(readlink $fd) in host:*) cat $fd & esac; done"
        sandbox.execute(f"({thief}) >/tmp/stolen 2>/dev/null")
        assert sandbox.execute("cat /tmp/stolen; dmesg | grep -c Starting.gVisor").stdout == "1\n"
        with pytest.raises(SandboxError, match="outgrew the disk limit"):
            sandbox.execute(["python3", "-c", DELETED_WRITER])


@pytest.mark.parametrize(
    "options, words",
    [
        (["kata"], "the engine has no runtime named kata"),
        (["runsc-netstack"], '"runtimeArgs":["--network=host"]'),
        (["runsc-unlimited"], "remove --ignore-cgroups"),
        (["runsc", "--writable", "/"], "add --overlay2=none"),
    ],
)
def test_what_cannot_hold_is_refused_with_what_to_configure(manage, options, words):
    result = manage("run", "--image", images.busybox(), "--runtime", *options, "--", "id", code=125)
    assert words in result.stderr and not result.stdout


def test_an_extended_deadline_holds_against_the_app_under_debian_12s_gvisor_too(expiring):
    box, container, deadline = expiring
    assert "this gVisor is old" in box.started.stderr
    assert engine.docker("wait", container, timeout=90).stdout.strip() == "124"
    ended = datetime.fromisoformat(engine.inspect(container)["State"]["FinishedAt"])
    assert GRACE <= (ended - datetime.fromisoformat(deadline)).total_seconds() <= 25
