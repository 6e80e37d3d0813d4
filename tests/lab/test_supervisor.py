"""What PID 1 promises: reaping, signals, exit codes, and a deadline that the app cannot touch."""

import re
import signal
import time
from datetime import datetime
from pathlib import Path

import pytest
from harness import engine, images
from harness.shell import wait_for

GRACE = 5
SUPERVISOR = "/.paddock/supervisor"

#: Tries each way in which a process can act on another of its own user.
RESISTANT_APP = """
import ctypes, os, platform, resource, signal, socket, time

for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"got TERM\\n"))
libc = ctypes.CDLL(None)
threads = [int(name) for name in os.listdir("/proc/1/task")]
while not os.path.exists("/tmp/go"):
    time.sleep(0.05)

def attempt(name, action):
    try:
        action()
        print(name, "worked", flush=True)
    except OSError:
        print(name, "refused", flush=True)

def trace():
    if all(libc.ptrace(16, thread, 0, 0) for thread in threads):
        raise OSError

def lower_priority():
    ways = [lambda: os.setpriority(os.PRIO_USER, 0, 19)]
    ways.append(lambda: os.setpriority(os.PRIO_PGRP, 1, 19))
    for it in threads:
        ways.append(lambda it=it: os.setpriority(os.PRIO_PROCESS, it, 19))
        ways.append(lambda it=it: os.sched_setscheduler(it, os.SCHED_IDLE, os.sched_param(0)))
        ways.append(lambda it=it: set_idle_attributes(it))
    for way in ways:
        try:
            return way()
        except PermissionError:
            pass
    raise OSError

def set_idle_attributes(thread):
    number = {"x86_64": 314, "aarch64": 274}[platform.machine()]
    if libc.syscall(number, thread, (ctypes.c_uint32 * 12)(48, os.SCHED_IDLE), 0):
        raise PermissionError

def open_session():
    with socket.socket(socket.AF_UNIX) as peer:
        assert peer.connect_ex("\\0paddock-supervisor-0") == 0
        socket.send_fds(peer, [b"\\0"], [os.pipe()[0]])
        if peer.recv(1) == b"!":
            raise OSError

attempt("trace", trace)
attempt("memory", lambda: open("/proc/1/mem", "r+b"))
attempt("descriptors", lambda: os.listdir("/proc/1/fd"))
attempt("deadline", lambda: open("/.paddock/control/deadline", "r+"))
attempt("session", open_session)
attempt("priority", lower_priority)
for number in set(range(1, 65)) - {signal.SIGTERM, 32, 33}:
    os.kill(1, number)
for thread in threads:
    os.kill(thread, signal.SIGSTOP)
for limit in ("NOFILE", "NPROC", "SIGPENDING", "FSIZE"):
    resource.prlimit(1, getattr(resource, "RLIMIT_" + limit), (0, 0))
for _ in range(100):
    try:
        os.posix_spawn("/bin/sleep", ["sleep", "999"], {}, setsid=True)
    except OSError:
        break
print("resisting", flush=True)
while True:
    os.kill(1, signal.SIGUSR1)
    time.sleep(0.001)
"""


def start(manage, script, *options, image=None):
    return manage.start("--image", image or images.busybox(), *options, "--", "sh", "-c", script)


def exit_code(container):
    return int(engine.docker("wait", container, timeout=90).stdout)


def log(container):
    return engine.docker("logs", container).stdout


@pytest.fixture(scope="module")
def box(module_manage):
    return start(
        module_manage, "trap 'echo got HUP' HUP; echo ready; sleep 999 & while :; do wait; done"
    )


def test_orphans_are_reaped(box):
    box.sh("for n in $(seq 20); do (true &); done")
    wait_for(lambda: "Z" not in box.sh("cut -d' ' -f3 /proc/[0-9]*/stat", code=None).stdout)


def test_signals_are_forwarded(box):
    wait_for(lambda: "ready" in log(box.container()))
    engine.docker("kill", "--signal=HUP", box.container())
    wait_for(lambda: "got HUP" in log(box.container()))


def test_a_command_may_still_lower_its_own_priority(box):
    assert box.sh("renice -n 7 -p $$; cut -d' ' -f19 /proc/$$/stat").stdout == "7\n"


def test_an_idle_supervisor_wakes_only_to_look_at_the_disk(box):
    tasks = Path(f"/proc/{engine.inspect(box.container())['State']['Pid']}/task")

    def wakes():
        field = re.compile(r"^voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)
        return [int(field.search((it / "status").read_text())[1]) for it in sorted(tasks.iterdir())]

    def is_quiet():
        before = wakes()
        time.sleep(2)
        *others, watcher = sorted(now - then for then, now in zip(before, wakes(), strict=False))
        return not any(others) and watcher <= 6

    wait_for(is_quiet, timeout=10)


def test_only_the_relays_user_gets_a_session(box):
    def greeting(user):
        command = ["exec", "-i", "-u", user, box.container(), SUPERVISOR, "relay"]
        return engine.docker(*command, input="paddock-session 1\n", code=None).stdout

    assert [greeting(user) for user in (64999, 1000, 0)] == ["paddock-session 1\n", "", ""]


def test_a_relay_hands_its_session_to_nobody_who_lacks_the_answer(manage):
    impostor = f"""if True:
        import socket, subprocess
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("\\0paddock-supervisor-3")
        listener.listen()
        doorway = {{"PADDOCK_POD": '{{"db": {{"number": 3, "password": "", "answer": "right"}}}}'}}
        subprocess.Popen(["{SUPERVISOR}", "relay", "db"], env=doorway)
        relay = listener.accept()[0]
        relay.recv(1)
        relay.sendall(b"wrong\\n")
        print(relay.recv(1))
    """
    image = engine.inspect(start(manage, "sleep 99", image=images.debian()).container())["Image"]
    options = ["--rm", "--network=none", "--user=1000", "--entrypoint=sh", image]
    result = engine.docker("run", *options, "-c", 'python3 -c "$0"; sleep 1', impostor)
    assert result.stdout == "b''\n" and "not the supervisor" in result.stderr


def test_an_image_cannot_bring_the_relays_proof(manage):
    forger = """if True:
        import os, socket
        for proof in (os.open("/forged", os.O_RDWR), os.pipe()[0]):
            client = socket.socket(socket.AF_UNIX)
            client.connect("\\0paddock-supervisor-0")
            socket.send_fds(client, [b"\\0"], [proof])
            print(client.recv(9).decode())
    """
    image = images.build(
        f"FROM {images.debian()}\nRUN mkfifo -m 666 /forged && chown 64999 /forged"
    )
    assert start(manage, "sleep 99", image=image).exec("python3", "-c", forger).stdout == "!\n!\n"


def test_a_supervisor_that_is_never_released_expires(box):
    image = engine.inspect(box.container())["Image"]
    options = ["--rm", "--network=none", "--user=1000", "--entrypoint", SUPERVISOR, image]
    engine.docker("run", *options, "init", "--until", int(time.time()) + 2, code=124, timeout=60)


def test_a_low_soft_limit_on_open_files_is_raised_for_all_that_it_starts(box):
    image = engine.inspect(box.container())["Image"]
    options = ["--detach", "--rm", "--network=none", "--user=1000", "--ulimit=nofile=1024:4096"]
    command = ["--entrypoint", SUPERVISOR, image, "init", "--until", int(time.time()) + 600]
    container = engine.docker("run", *options, *command).stdout.strip()
    box.manage.cleanup.callback(engine.docker, "kill", container)
    limits = ["exec", container, "cat", "/proc/1/limits"]
    wait_for(lambda: re.search(r"open files +4096 +4096", engine.docker(*limits).stdout))


def test_init_refuses_to_run_as_anything_but_pid_1(box):
    assert "must be PID 1" in box.exec(SUPERVISOR, "init", "--until", "1", code=125).stderr


@pytest.mark.parametrize("ending, code", [("exit 42", 42), ("kill -USR1 $$", 138)])
def test_the_apps_exit_code_is_the_containers(manage, ending, code):
    box = start(manage, f"sleep 999 & until [ -e /tmp/go ]; do sleep .1; done; {ending}")
    container = box.container()
    box.exec("touch", "/tmp/go", code=None)
    assert exit_code(container) == code


def test_the_images_stop_signal_is_used_and_a_restart_by_hand_runs_nothing(manage):
    image = images.build(f"FROM {images.busybox()}\nSTOPSIGNAL SIGUSR2")
    box = start(manage, "trap 'exit 7' USR2; echo ran; sleep 999 & wait", image=image)
    container = box.container()
    wait_for(lambda: log(container))
    engine.docker("stop", "--time=60", container)
    assert exit_code(container) == 7

    engine.docker("start", container)
    box.exec("true", code=125)
    engine.docker("stop", "--time=60", container)
    assert (exit_code(container), log(container)) == (143, "ran\n")


def test_an_image_needs_no_shell_and_keeps_its_own_command(manage):
    dockerfile = """
        FROM scratch
        COPY httpd wget /opt/
        COPY index.html /site/
        WORKDIR /site
        ENTRYPOINT ["/opt/httpd", "-f"]
        CMD ["-p", "127.0.0.1:8000"]
    """
    applets = dict.fromkeys(("httpd", "wget"), Path("/bin/busybox"))
    image = images.build(dockerfile, {**applets, "index.html": "hello"})
    box = manage.start(config={"image": image, "port": 8000})
    assert box.get("/") == manage("fs", "read", box, "index.html").stdout == "hello"
    # The relay that `egress` has just used serves nobody else.
    box.exec("/opt/wget", "-Yoff", "-qO-", "http://127.0.0.1:8000/")
    assert (
        "refused"
        not in box.exec("/opt/wget", "-Yoff", "-qO-", "http://127.0.0.1:61100/", code=1).stderr
    )
    manage("fs", "write", box, "/tmp/note", input="a needle")
    assert "needle" in manage("fs", "grep", box, "/tmp", "ne+dle").stdout
    box.exec("sh", code=127)
    assert "needs Python" in manage("repl", box, code=1).stderr


def test_no_signal_can_keep_a_thread_of_the_supervisor_busy(manage):
    box = manage.start("--image", images.busybox(), "--", "sleep", "600")
    masks = box.sh("grep -h SigBlk /proc/1/task/*/status").stdout.split()[1::2]
    unblockable = 1 << signal.SIGKILL - 1 | 1 << signal.SIGSTOP - 1
    assert [int(mask, 16) | unblockable for mask in masks] == [2**64 - 1] * 3


def test_the_app_cannot_stop_trace_or_outlast_the_deadline(manage):
    options = ["--image", images.debian(), "--ttl", "30s", "--pids", "40", "--cpus", "0.5"]
    box = manage.start(*options, "--", "python3", "-c", RESISTANT_APP)
    container = box.container()
    deadline = int(box.sh("cat /.paddock/control/deadline").stdout)
    box.exec("touch", "/tmp/go", code=None)

    assert exit_code(container) == 124
    attempts = ["trace", "memory", "descriptors", "deadline", "session", "priority"]
    expected = [*(f"{name} refused" for name in attempts), "resisting", "got TERM"]
    assert log(container).splitlines() == expected
    ended = datetime.fromisoformat(engine.inspect(container)["State"]["FinishedAt"])
    assert deadline + GRACE <= ended.timestamp() <= deadline + GRACE + 20
    assert "expired" in manage("status", box, code=None).stdout
