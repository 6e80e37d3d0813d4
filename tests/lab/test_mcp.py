"""`manage mcp`, through the official Python client."""

import json
import re
import signal
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from harness import backend, engine, images
from harness.shell import run, wait_for
from mcp_host import Host
from toolbox import container_running, toolbox

TOOLS = "bash_execute fs_edit fs_glob fs_grep fs_ls fs_read fs_write python_repl"
GIT = "git -c user.name=A -c user.email=a@example.com"
WHEEL = """
    mkdir -p /tmp/w/tiny-1.dist-info; cd /tmp/w; echo 'print("tiny")' >tiny.py; cd tiny-1.dist-info
    printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' >METADATA
    printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' >WHEEL; touch RECORD
    cd ..; python -m zipfile -c /tmp/tiny-1-py3-none-any.whl *
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
def fresh(module_manage, folder):
    toolbox()
    return Host(module_manage, "--fresh", "--workspace", folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    (repository / "file").write_text("committed\n")
    run("sh", "-ec", f"git init -q; git add .; {GIT} commit -qm first", cwd=repository)
    return repository


@pytest.fixture(scope="module")
def session(module_manage, repository):
    toolbox()
    return Host(module_manage, "--workspace", repository)


@pytest.fixture(scope="module")
def box(module_manage):
    return module_manage.start("--image", toolbox())


@pytest.fixture(scope="module")
def named(module_manage, box):
    """With the handshake of the protocol's older versions."""
    return Host(module_manage, box.name, mode="legacy")


def test_the_tools_are_listed_with_their_schemas(fresh):
    tools = {tool.name: tool for tool in fresh.portal.call(fresh.client.list_tools).tools}
    assert sorted(tools) == TOOLS.split()
    assert all(tool.description for tool in tools.values())
    schema = tools["bash_execute"].input_schema
    assert schema["required"] == ["command"]
    assert schema["properties"]["timeout_ms"]["default"] == 30_000


def test_a_failing_command_is_a_result_and_not_an_error(named):
    result = named.bash("echo out; echo err >&2; exit 124")
    assert (result["stdout"], result["stderr"], result["exitCode"]) == ("out\n", "err\n", 124)
    assert not result["timedOut"]


def test_a_stash_and_a_commit_last_for_the_session(session, repository):
    (repository / "file").write_text("uncommitted\n")
    assert session.bash(f"{GIT} stash")["workspace"]["changed"] == ["file"]
    assert session.bash("git stash pop")["exitCode"] == 0
    assert (repository / "file").read_text() == "uncommitted\n"
    bundle = session.bash(f"{GIT} commit -qam second")["workspace"]["saved"][".git"]
    head = session.bash("git rev-parse HEAD")["stdout"].strip()
    assert head in run("git", "bundle", "list-heads", bundle, cwd=repository).stdout
    assert session.bash("git log --format=%s")["stdout"] == "second\nfirst\n"


def test_a_server_and_a_package_last_and_all_tools_see_them(session):
    install = "pip install -q --no-index /tmp/tiny-*.whl"
    session.bash(f"{WHEEL} {install}; python -m http.server -d /tmp/w 8123 &", timeout_ms=120_000)
    fetch = "curl -s --retry 30 --retry-connrefused --retry-delay 1 127.0.0.1:8123/tiny.py"
    assert session.bash(fetch)["stdout"] == session("fs_read", path="/tmp/w/tiny.py")["content"]
    assert session("python_repl", code="import tiny")["stdout"] == "tiny\n"


def test_a_conflict_that_a_cancelled_call_met_fails_the_next(session, repository):
    command = "echo inside >both; sleep $((4725 + 1))"
    call = session.begin("bash_execute", command=command, timeout_ms=120_000)
    container_running("sleep 4726")
    (repository / "both").write_text("outside\n")
    call.cancel()
    wait_for(lambda: session("fs_read", path="both")["content"] == "outside\n")
    result = session.bash("echo next", fails=True)
    assert result["stdout"] == "next\n" and "both" in result["error"]
    session.bash("true")


def test_a_session_whose_container_is_lost_says_so_and_goes_on(session):
    session("python_repl", code="import subprocess; kept = subprocess.Popen(['sleep', '4727'])")
    backend.destroy(container_running("sleep 4727"))
    notice = session("fs_ls")["notice"]
    assert "are lost" in notice and "new container" in notice
    result = session("python_repl", code="kept", fails=True)
    assert result["stateLost"] and "notice" not in result


def test_each_command_has_a_new_container_on_the_same_workspace(fresh, folder):
    (folder / "from-host").write_text("1")
    first = fresh.bash("cp from-host copy; touch /tmp/mark ~/mark; sleep 4721 &")
    assert first["workspace"]["created"] == ["copy"]
    second = fresh.bash("cat copy; ls /tmp/mark ~/mark; pgrep sleep")
    assert second["stdout"] == "1"


def test_a_timeout_is_clamped_is_an_error_and_keeps_the_output_and_the_files(fresh, folder):
    clamped = fresh.bash("sleep 60", timeout_ms=1, fails=True)
    assert clamped["error"] == "the command timed out after 1000 ms"
    result = fresh.bash("echo begun | tee late; sleep 60", timeout_ms=4000, fails=True)
    assert result["stdout"] == (folder / "late").read_text() == "begun\n"


def test_of_two_commands_that_write_one_file_the_later_has_a_conflict(fresh, folder):
    (folder / "shared").write_text("0")
    command = "echo slow >shared; exec sleep 4722"
    slow = fresh.begin("bash_execute", command=command, timeout_ms=120_000)
    container = container_running("sleep 4722")
    assert fresh.bash("echo quick >shared")["workspace"]["changed"] == ["shared"]
    backend.execute(container, "pkill", "sleep", code=None)
    result = slow.result(60)
    report = result.structured_content["workspace"]
    assert result.is_error and report["conflicts"] == ["shared"]
    assert report["saved"]["shared"] in result.structured_content["error"]
    assert Path(report["saved"]["shared"]).read_text() == "slow\n"
    assert (folder / "shared").read_text() == "quick\n"


def test_a_cancelled_command_loses_its_container_but_not_its_files(fresh, folder):
    command = "touch cancelled; sleep $((4722 + 1))"
    call = fresh.begin("bash_execute", command=command, timeout_ms=120_000)
    container = container_running("sleep 4723")
    call.cancel()
    wait_for(lambda: container not in backend.find("container"))
    assert (folder / "cancelled").exists()


def test_files_python_and_bash_share_the_workspace(fresh):
    assert fresh("fs_write", path="src/a.py", content="x = 1\ny = 2\n")["size"] == 12
    assert fresh("fs_edit", path="src/a.py", old="1", new="40")["replacements"] == 1
    fresh.bash("echo 'z = x + y' >>src/a.py")
    assert fresh("fs_read", path="src/a.py", offset=2)["content"] == "z = x + y\n"
    assert [it["path"] for it in fresh("fs_ls", path="src")["entries"]] == ["a.py"]
    assert [it["path"] for it in fresh("fs_glob", pattern="**/*.py")["entries"]] == ["src/a.py"]
    assert [it["line"] for it in fresh("fs_grep", pattern="y", glob="*.py")["matches"]] == [2, 3]
    fresh("python_repl", code="exec(open('src/a.py').read())")
    assert "NameError" in fresh("python_repl", code="nothing", fails=True)["error"]
    assert fresh("python_repl", code="z")["value"] == "42"


def test_python_says_when_its_container_was_replaced(fresh):
    fresh("python_repl", code="import subprocess; kept = subprocess.Popen(['sleep', '4724'])")
    backend.destroy(container_running("sleep 4724"))
    assert fresh("python_repl", code="kept", fails=True)["stateLost"]


def test_binary_files_and_typed_errors(named):
    named("fs_write", path="/tmp/binary", content="/wA=", encoding="base64")
    page = named("fs_read", path="/tmp/binary")
    assert page == {"content": "/wA=", "encoding": "base64", "truncated": False}
    assert named("fs_read", path="missing", fails=True)["kind"] == "not_found"
    assert named("fs_read", path="/tmp", fails=True)["kind"] == "is_directory"
    assert named("fs_write", path="/etc/x", content="", fails=True)["kind"] == "permission_denied"


def test_a_huge_file_is_read_a_page_at_a_time(named):
    named.bash("truncate -s 100G huge")
    page = named("fs_read", path="huge")
    assert page["truncated"] and len(page["content"]) == page["nextStart"] > 5000
    second = named("fs_read", path="huge", start=page["nextStart"])
    assert second["nextStart"] == 2 * page["nextStart"]


def test_long_output_keeps_both_ends_and_says_where_the_rest_is(session):
    whole = "".join(f"{number}\n" for number in range(1, 400_001))
    for result in (
        session.bash("seq 400000"),
        session("python_repl", code="print('\\n'.join(map(str, range(1, 400_001))))"),
    ):
        head, _, tail = re.split(r"\n\[\.\.\. (.*) \.\.\.\]\n", result["stdout"])
        assert result["truncated"] and whole.startswith(head) and whole.endswith(tail)
        assert result["workspace"]["created"] == [] and f"start={len(head)}." in result["stdout"]
        saved = result["saved"]["stdout"]
        assert whole.startswith(head + session("fs_read", path=saved, start=len(head))["content"])
        assert session.bash(f"seq 400000 | cmp - {saved}")["exitCode"] == 0


def test_the_rest_outlasts_a_fresh_container(fresh):
    result = fresh.bash("seq 20000 >&2")
    assert "but not bash_execute" in result["stderr"]
    assert fresh("fs_grep", pattern="^10000$", path=result["saved"]["stderr"])["matches"]


def test_saved_output_is_bounded_and_leaves_an_instance_with_the_server(manage, box):
    host = Host(manage, box.name)
    results = [host.bash("head -c 20M /dev/zero; echo end") for _ in range(2)]
    assert results[1]["stdout"].endswith("\0end\n") and "last 8 MiB" in results[1]["stdout"]
    old, new = (result["saved"]["stdout"] for result in results)
    box.sh(f"test ! -e {old} && test -s {new}")
    manage.cleanup.close()
    box.exec("test", "!", "-e", new)


def test_a_long_call_sends_progress_with_its_last_line(named):
    seen = []

    async def note(progress, total, message):
        seen.append((progress, message))

    arguments = {"command": "echo one; echo two; sleep 3.5"}
    call = partial(named.client.call_tool, "bash_execute", arguments, progress_callback=note)
    assert not named.portal.call(call).is_error
    assert len(seen) >= 2 and seen[-1][1] == "two"
    assert all(earlier[0] < later[0] for earlier, later in pairwise(seen))


@pytest.mark.parametrize(
    ("asked", "offered"),
    [("2025-06-18", "2025-06-18"), ("2025-03-26", "2024-11-05"), ("2099-01-01", "2025-11-25")],
)
def test_bad_lines_get_errors_and_the_handshake_a_version_that_is_spoken(
    manage, box, asked, offered
):
    server = manage.spawn("mcp", box.name)

    def answer(line):
        server.stdin.write(line.encode() + b"\n")
        server.stdin.flush()
        return json.loads(server.stdout.readline())

    def request(method, **params):
        return answer(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    assert answer("{")["error"]["code"] == -32700
    client = {"name": "test", "version": "1"}
    hello = request("initialize", protocolVersion=asked, capabilities={}, clientInfo=client)
    assert hello["result"]["protocolVersion"] == offered
    assert [answer(line)["error"]["code"] for line in ("nonsense", "[]")] == [-32700, -32600]
    assert request("no/such")["error"]["code"] == -32601
    assert request("tools/call")["error"]["code"] == -32602
    assert request("ping")["result"] == {}


def test_a_misspelt_argument_is_refused_and_not_ignored(named):
    result = named.begin("fs_write", path="odd", content="/wA=", encodng="base64").result(120)
    assert result.is_error and "encodng" in result.content[0].text
    assert named("fs_read", path="odd", fails=True)["kind"] == "not_found"


def test_in_an_instance_calls_share_it_run_at_once_and_can_be_cancelled(named, box):
    call = named.begin("bash_execute", command="touch /tmp/mark; sleep 4725", timeout_ms=120_000)
    wait_for(lambda: named.bash("pgrep -fx 'sleep 4725'")["stdout"])
    box.exec("test", "-e", "/tmp/mark")
    call.cancel()
    wait_for(lambda: not named.bash("pgrep -fx 'sleep 4725'")["stdout"])


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM, signal.SIGKILL])
@pytest.mark.docker
def test_a_container_waits_in_advance_and_goes_with_the_server(manage, ending):
    image = images.build(f"FROM {images.busybox()}\nLABEL paddock.test={manage.cwd.name}")
    server = manage.spawn("mcp", "--image", image)

    def containers():
        listing = ["ps", "--quiet", f"--filter=label=paddock.test={manage.cwd.name}"]
        return engine.docker(*listing).stdout

    spare = wait_for(containers).strip()
    if ending == "stdin":
        server.stdin.close()
    else:
        server.send_signal(ending)
    assert server.wait(60) == (-9 if ending == signal.SIGKILL else 0)
    wait_for(lambda: engine.docker("container", "inspect", spare, code=None).code != 0)


def test_bad_settings_fail_before_the_handshake(manage):
    assert "no-such-instance" in manage("mcp", "no-such-instance", code=1).stderr
