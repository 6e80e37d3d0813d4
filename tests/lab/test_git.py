"""Commits both ways through a real engine. The rules are tested against git in `workspace`."""

import tempfile
from pathlib import Path

import pytest
from harness import images
from harness.shell import run

IDENTITY = "git config user.name Test; git config user.email test@example.com"
STATE = "git rev-parse HEAD; git status --short; cat a b"


def sh(folder, script):
    trust = "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=safe.directory GIT_CONFIG_VALUE_0='*'"
    return run("sh", "-ec", f"{trust}; {script}", cwd=folder).stdout


def make_repository(folder):
    folder.mkdir()
    sh(folder, f"git init -b main; {IDENTITY}; echo 0 | tee a b; git add .; git commit -m first")
    return folder


@pytest.fixture
def project(manage):
    return make_repository(manage.cwd / "project")


def start(manage, folder, image=images.debian):
    return manage.start("--image", image(), "--workspace", folder, "--", "sleep", "999")


def inside(box, script):
    return box.sh(f"cd /home/agent/workspace; {script}").stdout


def test_two_days_of_work_with_a_stop_between(manage, project):
    box = start(manage, project)
    branch = f"paddock/{box}"
    inside(box, "for n in 1 2; do echo $n >>a; git commit -am $n; done; echo draft >notes")
    manage("stop", box)
    assert "+2" in manage("pull", box, "--dry-run").stdout
    report = manage("pull", box, "--json").json()
    assert [commit["subject"] for commit in report["branches"][0]["commits"]] == ["1", "2"]
    assert sh(project, "git status --short; git log --format=%s") == "?? notes\nfirst\n"
    assert "manage start" in manage("push", box, code=1).stderr

    sh(project, f"git merge --squash {branch}; git commit -m both; echo 3 >>a; git commit -am 3")
    assert "sent 2 commits" in manage("start", box).stderr
    assert inside(box, STATE) == sh(project, STATE)

    sh(project, "echo 4 >>a; git commit -am 4; echo mine >b")
    assert manage("push", box, "--json").json()["commits"][0]["followed"]
    assert inside(box, STATE) == sh(project, STATE)

    inside(box, "echo 5 >>a; touch .envrc; git add .envrc; git commit -m 5 a .envrc")
    assert "flagged .envrc" in manage("pull", box).stdout
    assert manage("undo", project).stdout.startswith(f"branch {branch} ")
    manage("pull", box)
    sh(project, f"git merge --ff-only {branch}")
    assert inside(box, STATE) == sh(project, STATE)
    assert manage("pull", box).stdout == manage("push", box).stdout == ""


def test_push_loses_nothing_of_an_agent_that_is_at_work(manage, project):
    box = start(manage, project)
    work = """cd /home/agent/workspace; n=0
        until [ -e /tmp/enough ] || [ $n = 2000 ]; do
            n=$((n + 1)); echo $n >>b; git commit -qm $n b; sleep .05
        done; echo $n"""
    agent = manage.spawn("exec", box, "--", "sh", "-ec", work)
    inside(box, "until grep -q 1 b; do sleep .05; done")
    for number in range(3):
        sh(project, f"echo {number} >new{number}")
        assert f"created new{number}" in manage("push", box).stdout
    inside(box, "touch /tmp/enough")
    count = int(agent.communicate(timeout=60)[0])
    manage("pull", box)
    assert sh(project, f"git show paddock/{box}:b").split() == list(map(str, range(count + 1)))


def test_a_shell_does_not_see_its_job_stop_during_a_push(manage, project):
    box = start(manage, project)
    script = "set -m; sh -c 'touch /tmp/up; until [ -e /tmp/enough ]; do sleep 1; done'; echo $?"
    shell = manage.spawn("exec", box, "-t", "--", "bash", "-c", script)
    inside(box, "until [ -e /tmp/up ]; do sleep .05; done")
    for _ in range(10):
        manage("push", box)
    inside(box, "touch /tmp/enough")
    assert shell.communicate(timeout=60)[0].split() == [b"0"]


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_what_root_pulls_belongs_to_the_repositorys_owner(manage, mode):
    above = Path(manage.cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    above.chmod(mode)
    project = make_repository(above / "project")
    run("chown", "-R", "4321:4322", project)
    box = start(manage, project)
    inside(box, "echo 1 >a; git commit -am one")
    manage("pull", box)
    assert sh(project, f"git show paddock/{box}:a") == "1\n"
    assert {(it.stat().st_uid, it.stat().st_gid) for it in project.rglob("*")} == {(4321, 4322)}


def test_an_image_with_no_git_gets_the_hosts_commits_as_files(manage, project):
    box = start(manage, project, images.busybox)
    inside(box, "echo 1 >b")
    sh(project, "echo 1 >a; git commit -am two")
    assert manage("push", box).stdout == "changed a\n"
    assert inside(box, "cat .git/refs/heads/main") == sh(project, "git rev-parse HEAD")
    inside(box, "touch .git/objects/new")
    assert "its commits are not saved" in manage("pull", box, code=1).stdout
    assert (project / "b").read_text() == "1\n"
