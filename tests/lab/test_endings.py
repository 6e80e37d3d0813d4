"""What the client of a one-off sees when the sandbox is stopped, extended or lost under it."""

from dataclasses import replace

import paddock
import pytest
from harness import backend, engine, images
from harness.manage import BINARY
from harness.shell import wait_for
from mcp_host import Host
from paddock import Sandbox
from toolbox import container_running

#: Its last write comes only with the stop.
WORK = "trap 'echo 2 >last; exit' TERM; echo 1 >first; sleep $(({})) & wait"


@pytest.fixture
def project(manage):
    (manage.cwd / "project").mkdir()
    return manage.cwd / "project"


def sandbox_running(command):
    return backend.container(container_running(command)).instance


def contents(project):
    return {file.name: file.read_text() for file in project.iterdir()}


def start_run(manage, project, script):
    options = ["--image", images.busybox(), "--workspace", project]
    return manage.spawn("run", *options, "--", "sh", "-c", script)


def test_a_run_that_is_stopped_returns_its_work(manage, project):
    client = start_run(manage, project, WORK.format(4741))
    manage("stop", sandbox_running("sleep 4741"))
    notes = client.communicate(timeout=60)[1].decode()
    assert client.returncode == 125 and "was stopped" in notes and "created last" in notes
    assert contents(project) == {"first": "1\n", "last": "2\n"}


def test_python_gets_the_changes_of_a_sandbox_that_is_stopped_between_calls(manage, project):
    with Sandbox(image=images.debian(), workspace=project, manage=BINARY) as sandbox:
        sandbox.execute(f"({WORK.format(4742)}) &")
        manage("stop", sandbox_running("sleep 4742"))
        assert contents(project) == {"first": "1\n", "last": "2\n"}
        with pytest.raises(paddock.SandboxError, match="was stopped"):
            sandbox.execute("true")


@pytest.mark.parametrize("mode", [[], ["--fresh"]], ids=["session", "fresh"])
def test_mcp_does_not_replace_a_sandbox_that_was_stopped(manage, project, mode):
    host = Host(manage, *mode, "--image", images.debian(), "--workspace", project)
    call = host.begin("bash_execute", command=WORK.format(4743), timeout_ms=120_000)
    manage("stop", sandbox_running("sleep 4743"))
    assert "was stopped" in call.result(60).structured_content["error"]
    assert "restart this MCP server" in host.bash("true", fails=True)["error"]
    assert contents(project) == {"first": "1\n", "last": "2\n"}


@pytest.mark.parametrize("mode", [[], ["--fresh"]], ids=["session", "fresh"])
def test_a_revoked_host_stays_revoked_in_the_next_container(manage, mode):
    host = Host(manage, *mode, "--image", images.debian(), "--allow", "api.lab.example")
    call = host.begin("bash_execute", command="sleep $((4744))", timeout_ms=120_000)
    name = sandbox_running("sleep 4744")
    manage("revoke", name, "api.lab.example")
    manage("allow", name, "other.lab.example")
    backend.kill(container_running("sleep 4744"))
    assert call.result(60).is_error
    fetch = (
        "for it in api other; do curl -so /dev/null --cacert /lab-ca.pem https://$it.lab.example"
    )
    assert host.bash(f"{fetch}; echo $?; done")["stdout"] == "56\n0\n"


def test_a_call_outlasts_the_first_deadline_once_it_is_extended(manage, project):
    manage("run", "--image", images.debian(), "--", "true")
    host = Host(
        replace(manage, env={**manage.env, "SANDBOX_TTL": "12s"}),
        *("--image", images.debian(), "--workspace", project),
    )
    call = host.begin("bash_execute", command="sleep $((14)).4745; echo 1 >first")
    manage("extend", sandbox_running("sleep 14.4745"), "5m")
    assert call.result(60).structured_content["exitCode"] == 0
    assert "notice" not in host.bash("true") and contents(project) == {"first": "1\n"}


def test_a_run_ends_at_its_ttl_which_extend_moves(manage):
    options = ["run", "--image", images.busybox(), "--"]
    assert "ttl" in manage(*options, "sleep", 60, env={"SANDBOX_TTL": "1s"}, code=124).stderr
    client = manage.spawn(*options, "sh", "-c", "sleep $((11)).4749", env={"SANDBOX_TTL": "10s"})
    manage("extend", sandbox_running("sleep 11.4749"), "5m")
    assert client.wait(60) == 0


def test_changes_come_back_at_a_deadline_between_calls(manage, project):
    manage("run", "--image", images.debian(), "--", "true")
    with Sandbox(image=images.debian(), workspace=project, ttl="8s", manage=BINARY) as sandbox:
        sandbox.execute(f"({WORK.format(4746)}) &")
        wait_for(lambda: contents(project) == {"first": "1\n", "last": "2\n"})
        with pytest.raises(paddock.SandboxError, match="deadline"):
            sandbox.execute("true")


@pytest.mark.alone
@pytest.mark.docker
def test_when_the_engine_restarts_the_changes_come_back_or_are_called_lost(manage, project):
    client = start_run(manage, project, WORK.format(4747))
    container_running("sleep 4747")
    engine.restart()
    notes = client.communicate(timeout=60)[1].decode()
    assert client.returncode == 125
    assert ("are lost" in notes) != ("first" in contents(project)), notes


def test_a_run_whose_container_is_killed_says_that_its_changes_are_lost(manage, project):
    client = start_run(manage, project, WORK.format(4748))
    backend.kill(container_running("sleep 4748"))
    notes = client.communicate(timeout=60)[1].decode()
    assert client.returncode == 125 and "are lost" in notes and contents(project) == {}
