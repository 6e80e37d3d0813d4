"""`manage exec`: streams, exit codes, timeouts, limits and terminals."""

import json
import os
import random
import signal
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import backend, images, lab
from harness.shell import wait_for
from terminal import Terminal

HIDDEN_CHILDREN = """
    setsid sleep {0} &
    (env -i /usr/bin/setsid /bin/sleep {0} >/dev/null 2>&1 &)
    trap '' TERM; echo started; sleep {0}
"""


@pytest.fixture(scope="module")
def box(module_manage):
    config = {"image": images.debian(), "env": {"FROM_APP": "a $b"}}
    limits = ["--memory", "128m", "--pids", "64", "--cpus", "0.5"]
    return module_manage.start(*limits, "--", "sleep", "999", config=config)


def sleepers(box, seconds):
    return box.exec("pgrep", "-fc", f"sleep {seconds}$", code=None).stdout.strip()


def test_streams_and_the_exit_code_are_the_commands_own(box):
    result = box.sh("cat; echo err >&2; exit 7", input="in", code=7)
    assert (result.stdout, result.stderr) == ("in", "err\n")
    box.sh("kill -TERM $$", code=143)


def test_arguments_arrive_as_given(box):
    words = ["", "a b", "$HOME", "'\"", "*", "-x", "--json", "line\nbreak", "é", "--"]
    assert box.exec("printf", "%s\\0", *words).stdout.split("\0")[:-1] == words


def test_it_has_the_apps_user_and_environment_and_nothing_of_ours(box):
    options = ["--cwd", "/tmp", "--env", "GIVEN=x=y\nz"]
    script = 'id -u; pwd; echo "$FROM_APP|$GIVEN"; ls /proc/self/fd; grep SigBlk /proc/self/status'
    result = box.manage("exec", box, *options, "--", "sh", "-c", script)
    assert result.stdout == f"1000\n/tmp\na $b|x=y\nz\n0\n1\n2\n3\nSigBlk:\t{'0' * 16}\n"


def test_our_failures_differ_from_the_commands(box):
    assert "command not found" in box.exec("no-such-program", code=127).stderr
    box.exec("/etc/passwd", code=126)
    result = box.manage("exec", box, "--cwd", "/nowhere", "--", "true", code=125)
    assert "working directory /nowhere: not found" in result.stderr
    box.manage("exec", box, "--service", "other", "--", "true", code=125)
    box.manage("exec", "no-such-instance", "--", "true", code=125)


def test_streamed_data_is_byte_exact_and_has_no_cap(box):
    data = random.Random(1).randbytes(20 << 20)
    assert box.exec("cat", input=data).stdout_bytes == data


def test_a_command_need_not_read_its_input(box):
    assert box.exec("head", "-c3", input=b"x" * (8 << 20)).stdout == "xxx"


def test_captured_output_is_capped_and_flagged(box):
    def captured(script, *options):
        return box.manage("exec", box, "--json", *options, "--", "sh", "-c", script).json()

    flood = captured("yes | head -c 300000000; echo end >&2")
    assert (len(flood["stdout"]), flood["stderr"], flood["truncated"]) == (1 << 20, "end\n", True)
    assert not captured("yes | head -c 1048576")["truncated"]
    assert len(captured("yes | head -c 3000000", "--max-output", "2m")["stdout"]) == 2 << 20


def test_a_timeout_kills_the_whole_tree_and_keeps_the_output(box):
    script = HIDDEN_CHILDREN.format(701)
    result = box.manage(
        "exec", box, "--json", "--timeout", "2s", "--", "sh", "-c", script, code=124
    )
    assert result.json() == {
        "stdout": "started\n",
        "stderr": "",
        "exit_code": 124,
        "timed_out": True,
        "truncated": False,
        "out_of_memory": False,
    }
    assert (sleepers(box, 701), sleepers(box, 999)) == ("0", "1")


@pytest.mark.parametrize("how", ["timeout", signal.SIGINT, signal.SIGTERM])
def test_a_commit_that_is_cut_short_leaves_no_lock(box, how):
    folder = box.sh("cd $(mktemp -d); git init -q; echo 1 >f; git add f; pwd").stdout.strip()
    git = "git -c user.name=A -c user.email=a@example.com -c core.editor='echo editing; sleep 99 #'"
    script = f"{git} commit --all; true"
    timeout = ["--timeout", "3s"] if how == "timeout" else []
    client = box.manage.spawn("exec", box, "--cwd", folder, *timeout, "--", "sh", "-c", script)
    assert client.stdout.readline() == b"editing\n"
    if how != "timeout":
        box.exec("test", "-e", f"{folder}/.git/index.lock")
        client.send_signal(how)
    assert client.wait(60) == (124 if how == "timeout" else 128 + how)
    box.exec("test", "!", "-e", f"{folder}/.git/index.lock")


def test_a_child_may_finish_cleaning_up_after_its_parent_has_gone(box):
    child = "trap 'sleep .3; touch /tmp/tidy; exit' TERM; echo ready; sleep 99 & wait"
    client = box.manage.spawn("exec", box, "--", "sh", "-c", 'sh -c "$0"; true', child)
    assert client.stdout.readline() == b"ready\n"
    client.terminate()
    assert client.wait(60) == 143
    box.exec("test", "-e", "/tmp/tidy")


@pytest.mark.parametrize("tool", ["exec", "stderr", "run", "read"])
def test_only_colours_reach_a_terminal_and_a_pipe_gets_every_byte(box, tool):
    pieces = ["\033[31mred\033", "]52;c;eA==", "\007\033[2", "Jend"]
    script = 'for piece; do printf %s "$piece"; sleep .05; done'
    if tool == "read":
        box.manage("fs", "write", box, "/tmp/escapes", input="".join(pieces))
    arguments = {
        "exec": ["exec", box, "--", "sh", "-c", script, "sh", *pieces],
        "stderr": ["exec", box, "--", "sh", "-c", f"{script} >&2", "sh", *pieces],
        "run": ["run", "--image", images.debian(), "--", "sh", "-c", script, "sh", *pieces],
        "read": ["fs", "read", box, "/tmp/escapes"],
    }[tool]
    piped = box.manage(*arguments)
    assert (piped.stderr if tool == "stderr" else piped.stdout) == "".join(pieces)
    with Terminal(box.manage, *arguments) as terminal:
        terminal.expect("end\033[0m")
        assert terminal.seen.endswith("\033[31mredend\033[0m") and terminal.wait() == 0


def test_a_command_that_is_given_the_terminal_controls_it(box):
    with Terminal(box.manage, "exec", box, "-t", "--", "printf", "\033[2Jend") as terminal:
        terminal.expect("end")
        assert "\033[2Jend" in terminal.seen


@pytest.mark.parametrize("code", [124, 137])
def test_an_exit_code_is_not_mistaken_for_a_timeout_or_a_kill(box, code):
    command = ["--json", "--timeout", "1m", "--", "sh", "-c", f"exit {code}"]
    report = box.manage("exec", box, *command, code=code).json()
    assert not report["timed_out"] and not report["out_of_memory"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_vanished_client_takes_its_tree_along(box, how):
    client = box.manage.spawn("exec", box, "--", "sh", "-c", HIDDEN_CHILDREN.format(702))
    wait_for(lambda: sleepers(box, 702) == "3")
    client.send_signal(how)
    wait_for(lambda: sleepers(box, 702) == "0")


def test_an_interrupt_keeps_the_output_so_far(box):
    client = box.manage.spawn(
        "exec", box, "--json", "--", "sh", "-c", "echo so far; sleep $((705))"
    )
    wait_for(lambda: sleepers(box, 705) == "1")
    box.exec("true")
    client.send_signal(signal.SIGINT)
    report = json.load(client.stdout)
    assert (report["stdout"], report["exit_code"]) == ("so far\n", 128 + signal.SIGINT)


def test_a_reader_that_stalls_delays_no_timeout_and_one_that_leaves_ends_the_call(box):
    script = "sleep 703 & echo started; yes"
    stalled = box.manage.spawn("exec", box, "--timeout", "3s", "--", "sh", "-c", script)
    assert stalled.stdout.readline() == b"started\n"
    wait_for(lambda: sleepers(box, 703) == "0")
    stalled.stdout.close()
    assert stalled.wait(60) == 128 + signal.SIGPIPE


def test_a_background_child_neither_hangs_the_call_nor_dies_of_it(box):
    script = "(until [ -e /tmp/go ]; do sleep .1; done; seq 99999 && touch /tmp/lived) & echo done"
    assert box.sh(script, timeout=60).stdout == "done\n"
    box.sh("touch /tmp/go; until [ -e /tmp/lived ]; do sleep .1; done", timeout=60)


def test_an_out_of_memory_kill_is_named(box):
    hog = ["python3", "-c", "b'x' * (400 << 20)"]
    assert "out of memory" in box.exec(*hog, code=137).stderr
    assert box.manage("exec", box, "--json", "--", *hog, code=137).json()["out_of_memory"]


HOLDING_BOMB = """
import os, time
if os.fork() == 0:
    os.setsid()
    time.sleep(0.5)
    try:
        for _ in range(200): os.posix_spawn("/bin/sleep", ["sleep", "704"], {})
    except OSError: pass
    time.sleep(99)
"""


def test_the_instance_is_usable_after_a_fork_bomb(box):
    bomb = "b() { b | b & }; b 2>/dev/null; while :; do :; done"
    # In a pod no fork fails, and the supervisor kills the command instead.
    code = 137 if lab.ON_CLUSTER else 124
    box.manage("exec", box, "--timeout", "2s", "--", "bash", "-c", bomb, code=code)
    assert box.exec("pgrep", "-x", "bash", code=1).stdout == ""
    assert sleepers(box, 999) == "1"


@pytest.mark.docker
def test_the_instance_is_usable_after_a_fork_bomb_that_holds_on(box):
    def has_room():
        return box.sh("for n in $(seq 30); do sleep .1 & done; wait", code=None).code == 0

    pid = backend.container(box.container()).pid
    (refusals,) = Path(f"/proc/{pid}/root/sys/fs/cgroup").glob("**/pids.events")
    before = refusals.read_text()
    box.exec("python3", "-c", HOLDING_BOMB)
    wait_for(lambda: refusals.read_text() != before, "the limit to be reached")
    wait_for(has_room)
    assert (sleepers(box, 704), sleepers(box, 999)) == ("0", "1")


def test_calls_at_once_do_not_mix(box):
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: box.exec("seq", n, 20_000).stdout.split(), range(4))
    assert list(outputs) == [[str(i) for i in range(n, 20_001)] for n in range(4)]


def test_a_terminal_has_its_type_size_and_keys(box):
    with Terminal(box.manage, "exec", box, "-it", "--", "bash", "--norc") as terminal:
        terminal.type('echo "$TERM $(stty size)"\n')
        terminal.expect("vt100 30 100")
        terminal.resize(41, 101)
        terminal.type('until [ "$(stty size)" = "41 101" ]; do sleep .1; done; echo re$0\n')
        terminal.expect("rebash")
        terminal.type("sh -c 'echo wait$0; exec sleep 705'\n")
        terminal.expect("waitsh")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("exit $?\n")
        assert terminal.wait() == 130
        assert terminal.modes() & termios.ICANON, "the terminal was left raw"
        assert "warning" not in terminal.seen


def test_piped_input_to_a_terminal_ends(box):
    result = box.manage("exec", box, "-t", "--", "wc", "-c", input="abc", timeout=60)
    assert result.stdout == "abc3\r\n"


def test_a_terminal_is_warned_five_minutes_before_the_deadline(manage):
    box = manage.start("--image", images.busybox(), "--ttl", "304s", "--", "sleep", "999")
    with Terminal(manage, "exec", box, "-it", "--", "sh") as terminal:
        terminal.expect("this sandbox ends in")
        os.kill(terminal.process.pid, signal.SIGTERM)
        assert terminal.wait() == 143
        assert terminal.modes() & termios.ICANON
