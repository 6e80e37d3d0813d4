"""`manage run`. What it shares with `exec` is tested there."""

import json
import signal
from pathlib import Path

import pytest
from harness import backend, engine, images, shell
from harness.shell import wait_for
from terminal import Terminal
from toolbox import container_running


def run(manage, *options, script, image=None, **settings):
    image = image or images.busybox()
    return manage("run", "--image", image, *options, "--", "sh", "-ec", script, **settings)


def start_waiting(manage, *options):
    """Returns the client, and its container."""
    script = "hostname; sleep 999"
    client = manage.spawn("run", "--image", images.busybox(), *options, "--", "sh", "-c", script)
    return client, container_of(client)


def container_of(client):
    """By the host name that its command prints first."""
    wanted = client.stdout.readline().decode().strip()
    return wait_for(lambda: next((it for it in backend.apps() if it.hostname == wanted), None))


def test_streams_and_the_exit_code_pass_through(manage):
    result = run(manage, script="cat; echo err >&2; exit 3", input=b"\0\xff", code=3)
    assert result.stdout_bytes == b"\0\xff" and result.stderr.endswith("err\n")
    manage("run", "--image", "lab-missing:1", "--", "true", code=125)


@pytest.mark.docker
def test_the_defaults_are_hardened(manage):
    _, container = start_waiting(manage)
    host = engine.inspect(container.name)["HostConfig"]
    assert (host["Memory"], host["MemorySwap"], host["PidsLimit"]) == (512 << 20, 512 << 20, 100)
    assert (host["NanoCpus"] or host["CpuQuota"] * 10**9 // host["CpuPeriod"]) == 10**9
    script = """
        id -u; ls /sys/class/net; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2
        touch /etc/x 2>/dev/null || echo read-only
        grep -E " /tmp tmpfs" /proc/mounts | grep nosuid | grep -c size=65536k
    """
    assert run(manage, script=script).stdout.split() == [
        "1000",
        "lo",
        "0" * 16,
        "1",
        "read-only",
        "1",
    ]


def test_home_is_writable_and_thrown_away(manage):
    for _ in range(2):
        run(manage, script="test ! -e ~/mark; touch ~/mark")


@pytest.mark.parametrize("options", [[], ["--allow", "api.lab.example"]], ids=["alone", "proxied"])
def test_nothing_is_left_when_manage_is_killed(manage, options):
    client, container = start_waiting(manage, *options)
    name, volumes = container.instance, container.volumes
    client.send_signal(signal.SIGKILL)
    wait_for(lambda: not backend.left_of(name), "the containers to go")
    if not options:
        wait_for(lambda: not set(volumes) & set(backend.find("volume")), "the volumes to go")


def test_a_timeout_keeps_the_output_and_the_workspaces_changes(manage):
    manage.write("project/old", "old")
    script = "cd /home/agent/workspace; cat old; mv old new; sleep 99"
    options = ["--json", "--timeout", "3s", "--workspace", "project"]
    report = run(manage, *options, script=script, code=124).json()
    assert (report["stdout"], report["timed_out"]) == ("old", True)
    assert (report["workspace"]["created"], report["workspace"]["deleted"]) == (["new"], ["old"])
    assert (manage.cwd / "project/new").read_text() == "old"


def test_a_conflict_fails_the_run_and_names_the_saved_version(manage):
    file = manage.write("project/f", "old")
    options = ["--json", "--image", images.debian(), "--workspace", "project"]
    client = manage.spawn("run", *options, "--", "sh", "-c", "echo inside >f; head -c $((4731))")
    container_running("head -c 4731")
    file.write_text("outside")
    output, notes = client.communicate()
    saved = json.loads(output)["workspace"]["saved"]["f"]
    assert client.returncode == 125 and saved in notes.decode()
    assert (file.read_text(), Path(saved).read_text()) == ("outside", "inside\n")


GIT = "git -c user.name=A -c user.email=a@example.com -c protocol.file.allow=always"


def test_work_that_is_only_on_a_branch_or_in_a_stash_is_saved(manage):
    project = manage.write("project/f", "old").parent
    first = f"""
        git init -q ../lib; {GIT} -C ../lib commit -qm lib --allow-empty
        git init -q; {GIT} submodule -q add ../lib; git add f; {GIT} commit -qm first
        echo hosts >f; {GIT} stash -q
    """
    shell.run("sh", "-ec", first, cwd=project)
    script = f"""
        export GIT_COMMITTER_DATE='2020-01-01 00:00'
        git switch -qc side; echo branch >f; {GIT} commit -qam work; git switch -q -
        for text in older newer; do echo $text >f; {GIT} stash -q; done
        {GIT} -C lib commit -qm inside --allow-empty
    """
    options = ["--json", "--workspace", project]
    saved = run(manage, *options, script=script, image=images.debian()).json()["workspace"]["saved"]
    for folder, name in [(project, ".git"), (project / "lib", ".git/modules/lib")]:
        shell.run("git", "fetch", saved[name], "refs/*:refs/sandbox/*", cwd=folder)
    files = [f"sandbox/{ref}:f" for ref in ("heads/side", "stash", "stashes/1")]
    assert shell.run("git", "show", *files, cwd=project).stdout == "branch\nnewer\nolder\n"
    assert "inside" in shell.run("git", "log", "--all", cwd=project / "lib").stdout
    assert "stashes/2" not in shell.run("git", "show-ref", cwd=project).stdout
    assert (project / "f").read_text() == "old"

    staged = run(manage, *options, script="echo 1 >g; git add g", image=images.debian())
    assert "saved" not in staged.json()["workspace"]


def test_commits_that_cannot_be_saved_fail_the_run(manage):
    (project := manage.cwd / "project").mkdir()
    script = f"git init -q; touch f; git add f; {GIT} commit -qm a; echo '[' >.git/config"
    failed = run(manage, "--workspace", project, script=script, image=images.debian(), code=125)
    assert "its commits are not saved" in failed.stderr and (project / "f").exists()


def test_a_missing_tmpdir_is_named_and_costs_no_change(manage):
    (manage.cwd / "project").mkdir()
    result = run(manage, "--workspace", "project", script="echo 1 >f", env={"TMPDIR": "/no/such"})
    assert "/no/such" in result.stderr and (manage.cwd / "project/f").read_text() == "1\n"


def test_an_interrupted_run_still_returns_its_work(manage):
    (manage.cwd / "project").mkdir()
    options = ["-it", "--image", images.busybox(), "--workspace", "project"]
    with Terminal(manage, "run", *options, "--", "sh") as terminal:
        terminal.type("echo work >/home/agent/workspace/file; echo saved$?\n")
        terminal.expect("saved0")
        terminal.process.terminate()
        assert terminal.wait() == 143
    assert (manage.cwd / "project/file").read_text() == "work\n"


def test_the_result_lists_the_hosts_allowed_and_denied(manage):
    script = """
        curl -fsS --cacert /lab-ca.pem -o /dev/null https://api.lab.example/
        ! curl -s https://other.lab.example/
    """
    options = ["--json", "--allow", "api.lab.example"]
    report = run(manage, *options, script=script, image=images.debian()).json()
    assert report["hosts"] == {"allowed": ["api.lab.example"], "denied": ["other.lab.example"]}


def test_the_result_outlives_the_proxy(manage):
    options = ["--allow", "api.lab.example", "--image", images.busybox()]
    client = manage.spawn("run", *options, "--", "sh", "-c", "hostname; cat; exit 3")
    egress = backend.find("container", instance=container_of(client).instance, role="egress")
    backend.kill(*egress)
    output, notes = client.communicate(b"done")
    assert (client.returncode, output) == (3, b"done")
    assert b"cannot list the hosts" in notes


def test_no_settings_file_is_read_unless_named(manage):
    manage.write("sandbox.yaml", {"env": {"MODE": "file"}})
    assert run(manage, script="echo ${MODE:-none}").stdout == "none\n"
    assert run(manage, "-f", "sandbox.yaml", script="echo $MODE").stdout == "file\n"


def test_a_passed_variable_beats_the_file_and_the_proxy_only_adds_to_it(manage):
    manage.write("sandbox.yaml", {"env": {"KEY": "dummy"}, "egress": ["api.lab.example"]})
    env = {"KEY": "real", "JAVA_TOOL_OPTIONS": "-Xmx1g"}
    flags = ["-f", "sandbox.yaml", "--env=NO_PROXY=mine", *(f"--pass-env={name}" for name in env)]
    script = "echo $KEY $JAVA_TOOL_OPTIONS; echo $NO_PROXY; echo $no_proxy; hostname; hostname -i"
    shown, *direct = run(manage, *flags, script=script, env=env).stdout.splitlines()
    assert shown.startswith("real -Xmx1g -Dhttps.proxyHost=egress ")
    assert direct[:2] == [f"localhost,127.0.0.1,::1,0.0.0.0,app,{direct[2]},mine,{direct[3]}"] * 2
