"""The `paddock` package."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paddock
import pytest
from harness import backend, images, lab
from harness.manage import BINARY
from harness.shell import run, wait_for
from paddock import Sandbox
from toolbox import container_running


@pytest.fixture(scope="module")
def sandbox():
    image = images.build(f"FROM {images.debian()}\nWORKDIR /tmp")
    with Sandbox(image=image, env={"MODE": "a=b"}, manage=BINARY) as sandbox:
        yield sandbox


def is_gone(container):
    return not backend.containers(container)


def test_a_forked_worker_neither_holds_the_sandbox_open_nor_ends_it():
    program = """if True:
        import multiprocessing, os, sys, paddock
        with paddock.Sandbox(image=sys.argv[1], manage=sys.argv[2]) as sandbox:
            if os.fork() == 0:
                try:
                    sandbox.execute("true")
                except paddock.SandboxError:
                    print("refused")
                with paddock.Sandbox(image=sys.argv[1], manage=sys.argv[2]) as own:
                    print(own.execute(["echo", "own"]).stdout, end="")
                sys.exit()
            os.wait()
            workers = multiprocessing.get_context("fork").Pool(1)
            print(sandbox.execute(["echo", "open"]).stdout, end="")
        print("closed")
    """
    env = {**os.environ, "PYTHONPATH": str(lab.REPO / "python/src")}
    result = run(sys.executable, "-c", program, images.busybox(), BINARY, env=env, timeout=60)
    assert result.stdout == "refused\nown\nopen\nclosed\n"


def test_a_command_gets_its_arguments_input_folder_and_variables(sandbox):
    result = sandbox.execute(
        "cat; pwd; echo $MODE $X >&2; exit 3", stdin=b"\xff", cwd="/etc", env={"X": "y"}
    )
    assert (result.stdout_bytes, result.stderr, result.exit_code) == (b"\xff/etc\n", "a=b y\n", 3)
    assert sandbox.execute(["printf", "%s|", "$HOME", "a b", ""]).stdout == "$HOME|a b||"
    assert sandbox.execute(f"printf {'é' * 150_000} | wc -c; echo $#").stdout == "300000\n0\n"


def test_a_variables_value_is_in_no_list_of_processes(sandbox):
    commands = run("ps", "-ww", "--ppid", os.getpid(), "-o", "args").stdout
    assert "bridge" in commands and "a=b" not in commands


def test_a_file_that_is_too_large_stops_no_other_download(sandbox):
    sandbox.execute("truncate -s 300M ~/huge; echo 1 > ~/small")
    huge, small = sandbox.download_files(["~/huge", "~/small"])
    assert "larger than 256 MiB" in str(huge.error) and small.content == b"1\n"


def test_timeouts_and_caps_are_results(sandbox):
    late = sandbox.execute("echo begun; sleep 60", timeout=2.5)
    assert (late.stdout, late.timed_out) == ("begun\n", True)
    assert not sandbox.execute("exit 124").timed_out
    long = sandbox.execute("seq 1000", output_limit=4)
    assert (long.stdout, long.truncated) == ("1\n2\n", True)


def test_the_six_file_operations(sandbox):
    sandbox.write("six/a.txt", "one\ntwo\ntwo\n")
    assert sandbox.edit("six/a.txt", "two", "2", replace_all=True) == 2
    assert sandbox.read("six/a.txt") == b"one\n2\n2\n"
    assert [(it.path, it.kind, it.size) for it in sandbox.ls("six")] == [("a.txt", "file", 8)]
    assert [it.path for it in sandbox.glob("**/a.*")] == ["six/a.txt"]
    (match,) = found = sandbox.grep("^O", "six", ignore_case=True)
    assert (match.line, match.text, found.truncated) == (1, "one", False)


def test_file_errors_are_typed(sandbox):
    sandbox.write("/tmp/twice", "aa")
    for kind, call in [
        (FileNotFoundError, lambda: sandbox.read("missing")),
        (IsADirectoryError, lambda: sandbox.read("/tmp")),
        (NotADirectoryError, lambda: sandbox.read("/tmp/twice/x")),
        (PermissionError, lambda: sandbox.write("/etc/new", "")),
        (paddock.EditError, lambda: sandbox.edit("/tmp/twice", "a", "b")),
        (paddock.EditError, lambda: sandbox.edit("/tmp/twice", "c", "b")),
    ]:
        with pytest.raises(kind) as raised:
            call()
        assert isinstance(raised.value, paddock.FileError)


def test_one_failed_transfer_stops_no_other(sandbox):
    content = os.urandom(5 << 20)
    sent = sandbox.upload_files([("/etc/no", b""), ("large", content)])
    assert [type(it.error) for it in sent] == [paddock.PermissionDeniedError, type(None)]
    missing, large = sandbox.download_files(["missing", "large"])
    assert isinstance(missing.error, paddock.NotFoundError)
    assert large.content == content


def test_the_repl_keeps_its_variables_through_an_error(sandbox):
    assert sandbox.repl("x = 6; print('set')").stdout == "set\n"
    assert "ZeroDivisionError" in sandbox.repl("1 / 0").error
    assert sandbox.repl("while True: pass", timeout=0.3).timed_out
    assert sandbox.repl("x * 7").value == "42"


def test_calls_run_concurrently(sandbox):
    meet = "touch /tmp/here-{}; until [ $(ls /tmp/here-* | wc -l) = 4 ]; do sleep 0.05; done"
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: sandbox.execute(f"{meet.format(n)}; echo {n}"), range(4))
    assert [result.stdout for result in results] == ["0\n", "1\n", "2\n", "3\n"]


def test_a_bad_argument_fails_one_call(sandbox):
    for options in [{"timeout": -1}, {"env": {"X": 1}}, {"output_limit": -1}, {"timeout": 10**400}]:
        with pytest.raises(paddock.SandboxError):
            sandbox.execute("true", **options)
    assert sandbox.execute("true").exit_code == 0


def test_an_interrupt_kills_the_command_and_not_the_sandbox(sandbox):
    def interrupt():
        wait_for(lambda: sandbox.execute(["pgrep", "-fx", "sleep 4711"]).stdout)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts a background job with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        sandbox.execute("sleep 4711")
    wait_for(lambda: not sandbox.execute(["pgrep", "-fx", "sleep 4711"]).stdout)


def test_a_workspace_follows_both_sides(tmp_path):
    (tmp_path / "a").write_text("1")
    with Sandbox(image=images.debian(), workspace=tmp_path, manage=BINARY) as sandbox:
        changes = sandbox.execute("cp a b; touch .env; sleep 60", timeout=3).changes
        assert (changes.created, list(changes.skipped)) == (["b"], [".env"])
        (tmp_path / "a").write_text("2")
        assert sandbox.read("a") == b"2"
        sandbox.write("c", "3")
        assert (tmp_path / "c").read_text() == "3"
        assert sandbox.repl("import os; os.remove('b')").changes.deleted == ["b"]
        sandbox.execute("sleep 4712 &")
        container = container_running("sleep 4712")
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]
    wait_for(lambda: is_gone(container))
    with pytest.raises(paddock.SandboxError, match="closed"):
        sandbox.execute("true")


def test_a_conflict_is_raised_with_the_result_or_else_by_close(tmp_path):
    def edit_on_host(name):
        container = container_running("sleep 4714")
        (tmp_path / name).write_text("outside")
        backend.execute(container, "pkill", "sleep", code=None)
        return container

    sandbox = Sandbox(image=images.debian(), workspace=tmp_path, manage=BINARY)
    with ThreadPoolExecutor(1) as pool, pytest.raises(paddock.WorkspaceError) as raised:
        pool.submit(edit_on_host, "a")
        sandbox.execute("echo inside | tee a; sleep $((4714))")
    saved = raised.value.result.changes.saved["a"]
    assert saved in str(raised.value)
    assert raised.value.result.stdout == Path(saved).read_text() == "inside\n"
    assert sandbox.execute("cat a").stdout == "outside"

    sandbox.execute("(sleep $((4714)); echo inside >late; sleep $((4715))) &")
    edit_on_host("late")
    container_running("sleep 4715")
    with pytest.raises(paddock.WorkspaceError, match="late"):
        sandbox.close()
    sandbox.close()


def test_a_conflict_of_a_process_is_raised_by_wait_or_else_by_the_next_call(tmp_path):
    def conflict(name):
        process = sandbox.spawn(["sh", "-c", f"read _; echo inside >{name}"])
        (tmp_path / name).write_text("outside")
        process.stdin.close()
        wait_for(lambda: not process.is_running)
        return process

    with Sandbox(image=images.busybox(), workspace=tmp_path, manage=BINARY) as sandbox:
        with pytest.raises(paddock.WorkspaceError) as raised:
            conflict("awaited").wait()
        assert raised.value.result.changes.conflicts == ["awaited"]
        conflict("unheeded")
        with pytest.raises(paddock.WorkspaceError, match="unheeded"):
            sandbox.execute(["true"])


def test_an_instance_outlives_its_client_and_its_end_is_an_error(manage):
    box = manage.start("--image", images.busybox(), "--", "sleep", "999")
    with Sandbox(box.name, manage=BINARY) as sandbox:
        sandbox.write("/tmp/note", "kept")
    with Sandbox(box.name, manage=BINARY) as sandbox:
        assert sandbox.execute(["cat", "/tmp/note"]).stdout == "kept"
        manage("stop", box)
        for call in (sandbox.ls, sandbox.verify):
            with pytest.raises(paddock.EndedError):
                call()


def test_a_stop_during_a_call_is_no_error_about_a_file(manage):
    with (
        Sandbox(image=images.busybox(), manage=BINARY) as sandbox,
        pytest.raises(paddock.EndedError),
    ):
        script = ["sh", "-c", "echo up; sleep 600"]
        sandbox.execute(script, on_stdout=lambda _: manage("stop", sandbox.name))


def test_relative_paths_can_be_written_though_the_image_names_no_folder():
    with Sandbox(image=images.busybox(), manage=BINARY) as sandbox:
        assert [it.error for it in sandbox.upload_files({"ab": b"1"})] == [None]
        assert sandbox.execute(["sh", "-c", "cat ab ~/ab"]).stdout == "11"


def test_an_exit_without_close_waits_for_the_last_changes_and_tells_of_a_conflict(tmp_path):
    program = """if True:
        import pathlib, sys, paddock
        sandbox = paddock.Sandbox(image=sys.argv[1], manage=sys.argv[2], workspace=".")
        writer = sandbox.spawn(["sh", "-c", "read _; echo 2 >both; echo 2 >late; echo; sleep 600"])
        pathlib.Path("both").write_text("outside")
        writer.stdin.close()
        next(writer.output())
    """
    env = {**os.environ, "PYTHONPATH": str(lab.REPO / "python/src")}
    result = run(sys.executable, "-c", program, images.busybox(), BINARY, env=env, cwd=tmp_path)
    assert (tmp_path / "late").read_text() == "2\n"
    assert "warning" in result.stderr and "both" in result.stderr


def test_one_process_serves_a_program_and_leaves_nothing_when_that_is_killed(manage):
    kept, mark = manage.instance(), backend.unusual_memory()
    program = f"""
import os, time
from paddock import Pool, Sandbox
settings = dict(image={images.busybox()!r}, memory="{mark >> 10}k", manage={str(BINARY)!r})
pool = Pool(size=1, **settings)
boxes = [Sandbox(**settings), Sandbox(allow=["api.example.com"], **settings), pool.take()]
boxes += [Sandbox(start=True, **settings), Sandbox({kept.name!r}, start=True, **settings)]
boxes[0].spawn(["sleep", "4713"])
if (worker := os.fork()) == 0:
    time.sleep(600)
print(worker, flush=True); input()
"""

    def owned():
        return backend.with_memory(mark)

    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) as process:
        manage.cleanup.callback(os.kill, int(process.stdout.readline()), signal.SIGKILL)
        names = wait_for(lambda: len(names := owned()) == 6 and names, "the pool to be refilled")
        children = run("ps", "-ww", "--ppid", process.pid, "-o", "pid=,args=").stdout.splitlines()
        (bridge,) = [line.split()[0] for line in children if " bridge " in line]
        process.kill()
    wait_for(lambda: run("ps", "-o", "stat=", bridge, code=None).stdout.strip()[:1] in ("", "Z"))
    for kind in ("container", "volume") if lab.ON_CLUSTER else ("container", "network", "volume"):
        assert {name for name in names if backend.find(kind, instance=name)} == {kept.name}


def test_a_program_goes_on_after_its_manage_is_killed(tmp_path, monkeypatch):
    # Another state folder gets a process of its own, which no other test is using.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    before = run("pgrep", "--parent", os.getpid(), "manage", code=None).stdout.split()
    first = Sandbox(image=images.busybox(), manage=BINARY)
    (bridge,) = set(run("pgrep", "--parent", os.getpid(), "manage").stdout.split()) - set(before)
    process = first.spawn(["sleep", "600"])
    os.kill(int(bridge), signal.SIGKILL)
    with pytest.raises(paddock.SandboxError, match="manage ended"):
        process.wait()
    with Sandbox(image=images.busybox(), manage=BINARY) as second:
        assert second.execute(["echo", "1"]).stdout == "1\n"
    wait_for(lambda: not backend.left_of(first.name))


def test_each_sandbox_has_the_environment_and_the_folder_of_its_own_moment(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name / "project").mkdir(parents=True)
        (tmp_path / name / "project" / "file").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("PASSED", name)
        monkeypatch.setenv("SANDBOX_IMAGE", images.busybox())
        with Sandbox(workspace="project", pass_env=["PASSED"], manage=BINARY) as sandbox:
            assert sandbox.execute(["sh", "-c", "cat file; echo $PASSED"]).stdout == f"{name * 2}\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "no-such-instance"}, "no-such-instance"),
        ({"memory": "plenty"}, "plenty"),
        ({"workspace": "/"}, "whole machine"),
        ({"name": "any", "allow": ["api.example.com"]}, "start=True"),
        ({"allow": ["@/etc/hostname"]}, "not a host name"),
        ({"secrets": {"KEY": paddock.Secret("x" * 20, hosts=[])}}, "list the hosts"),
        ({"manage": "/no/manage"}, "PADDOCK_MANAGE"),
    ],
)
def test_a_failure_to_start_says_why(options, message):
    with pytest.raises(paddock.SandboxError, match=message):
        Sandbox(**{"manage": BINARY} | options)
