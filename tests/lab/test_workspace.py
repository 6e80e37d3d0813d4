"""`--workspace` and `pull` through a real engine. The rules for each path have unit tests."""

import os

import pytest
from harness import engine, images
from harness.manage import BINARY
from harness.shell import run
from paddock import Sandbox, SandboxError


@pytest.fixture
def project(manage):
    for name in ("a", "b", "c", ".git/config", ".env"):
        manage.write(f"project/{name}", "0\n")
    return manage.cwd / "project"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().strip() for path in files}


def run_in(manage, folder, script, *flags, **options):
    settings = ["--image", images.busybox(), "--workspace", folder, *flags]
    return manage("run", *settings, "--", "sh", "-c", script, **options)


def start(manage, folder, script="true"):
    settings = ["--image", images.busybox(), "--workspace", folder]
    return manage.start(*settings, "--", "sh", "-c", f"{script}; exec sleep 999")


def test_a_failed_run_reports_what_came_back_and_what_did_not(manage, project):
    script = """
        pwd; ls -A | xargs; echo 1 | tee a new .git/config .env sandbox.yaml >/dev/null; rm b
        ln -s /etc/passwd link; chmod 4755 new; exit 3
    """
    result = run_in(manage, project, script, "--json", code=3).json()
    assert result["stdout"] == "/home/agent/workspace\n.git a b c\n"
    report = result["workspace"]
    assert [report[key] for key in ("created", "changed", "deleted")] == [["new"], ["a"], ["b"]]
    skipped = [item["path"] for item in report["skipped"]]
    assert skipped == [".env", ".git", "link", "new", "sandbox.yaml"]
    assert contents(project) == {"a": "1", "c": "0", "new": "1", ".git/config": "0", ".env": "0"}
    assert not (project / "new").stat().st_mode & 0o6000


def test_a_timeout_on_a_remote_engine_keeps_the_changes_and_the_owner(manage, project):
    run("chown", "-R", "4321:4322", project)
    run("chmod", "-R", "go=", project)
    script = "mkdir d; echo 1 | tee a d/new; sleep 60"
    result = run_in(manage.remote(), project, script, "--timeout", "3s", code=124)
    assert "workspace: created d/new" in result.stderr
    assert (project / "a").read_text() == "1\n"
    assert {(it.stat().st_uid, it.stat().st_gid) for it in project.rglob("*")} == {(4321, 4322)}


def test_the_settings_file_cannot_be_rewritten_under_any_name(manage, project):
    policy = manage.write("project/policy.yaml", "env: {}\n")
    result = run_in(manage, project, "echo 'egress: [a.example]' >policy.yaml", "-f", policy)
    assert "skipped policy.yaml" in result.stderr
    assert policy.read_text() == "env: {}\n"


def test_a_workspace_that_was_removed_whole_deletes_nothing(manage, project):
    before = contents(project)
    result = run_in(manage, project, "cd; rm -r workspace", code=125)
    assert "cannot apply the workspace's changes" in result.stderr
    assert contents(project) == before


@pytest.mark.parametrize("command", [("run",), ("start", "never")])
def test_the_root_and_a_home_are_refused(manage, command):
    for folder, why in [
        ("/", "whole machine"),
        (manage.cwd, "home folder"),
        ("gone", "cannot open"),
    ]:
        arguments = [*command, "--image", images.busybox(), "--workspace", folder, "--", "true"]
        result = manage(*arguments, env={"HOME": str(manage.cwd)}, code=None)
        assert result.code != 0
        assert why in result.stderr


def test_pull_previews_applies_and_keeps_a_conflict_until_it_is_resolved(manage, project):
    box = start(manage, project, "cp a /tmp/seen-at-start")
    box.sh("until [ -s /tmp/seen-at-start ]; do sleep .1; done; echo 1 | tee a b new; rm c")
    (project / "b").write_text("host\n")
    before = contents(project)

    preview = manage("pull", box, "--dry-run", cwd="/")
    assert "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-0\n+1\n" in preview.stdout
    assert "conflict b" in preview.stderr
    forecast = manage("pull", box, "--dry-run", "--json").json()
    assert contents(project) == before

    assert manage("pull", box, "--json", code=1).json() == forecast
    assert contents(project) == {"a": "1", "b": "host", "new": "1", ".git/config": "0", ".env": "0"}
    assert manage("pull", box, code=1).stdout == "conflict b (also changed on the host)\n"
    manage("cp", project / "b", f"{box}:b")
    assert manage("pull", box).stdout == ""
    assert box.sh("cat /tmp/seen-at-start").stdout == "0\n"


def test_work_survives_a_restart_and_can_be_pulled_while_stopped(manage, project):
    box = start(manage, project)
    box.sh("echo sandbox | tee a b")
    manage("stop", box)
    manage.write("project/b", "host")
    manage.write("project/c", "host")
    assert "keeps its own b" in manage("start", box).stderr
    assert box.sh("cat a b c").stdout == "sandbox\nsandbox\nhost"

    manage("stop", box)
    report = manage("pull", box, "--json", code=1).json()
    assert (report["changed"], report["conflicts"]) == (["a"], ["b"])

    other = manage.write("other/x", "").parent
    assert "holds the workspace" in manage("start", box, "--workspace", other, code=1).stderr
    assert os.listdir(other) == ["x"]


def test_a_volume_that_hides_the_workspace_deletes_nothing(manage, project):
    before = contents(project)
    box = start(manage, project)
    for flags in ([], ["--workspace", project]):
        manage("stop", box)
        kind = "writable" if flags else "persist"
        config = {"image": images.busybox(), "command": "sleep 999"}
        manage.write("sandbox.yaml", {**config, kind: ["/home/agent/workspace"]})
        manage("start", box, *flags)
        assert manage("pull", box).stdout == "" and contents(project) == before
    assert box.sh("cat a").stdout == "0\n"


@pytest.mark.local
@pytest.mark.docker
def test_a_folder_mounted_by_a_start_without_the_workspace_is_not_pulled(manage, project):
    manage.write("project/sdk/mine", "0")
    before = contents(project)
    box = start(manage, project)
    manage("stop", box)
    mount = {"from": str(manage.write("sdk/tool", "").parent), "to": "/home/agent/workspace/sdk"}
    config = {"image": images.busybox(), "command": "sleep 999", "mounts": [mount]}
    manage.write("sandbox.yaml", config)
    manage("start", box)
    manage("pull", box)
    assert contents(project) == before


def test_a_volume_behind_a_link_is_not_taken_for_deleted(manage, project):
    manage.write("project/app/data/file", "0")
    manage.write("sandbox.yaml", {"persist": ["/home/agent/workspace/app/data"]})
    box = start(manage, project)
    box.sh("mv app src; ln -s src app")
    manage("stop", box)
    assert "conflict app" in manage("pull", box, code=1).stdout
    assert contents(project)["app/data/file"] == "0"


def test_a_list_of_hosts_that_the_folders_own_settings_name_cannot_be_changed(manage, project):
    manage.write("project/sandbox.yaml", {"egress": ["@hosts"]})
    manage.write("project/.env", "SANDBOX_EGRESS_HOSTS=@more")
    result = run_in(manage, project, "echo a.example | tee hosts more")
    assert "skipped hosts" in result.stderr and "skipped more" in result.stderr
    assert not {"hosts", "more"} & set(os.listdir(project))


def test_a_move_that_the_host_refuses_fails_and_deletes_nothing(manage, project):
    locked = project / "locked"
    locked.mkdir()
    run("mount", "-t", "tmpfs", "-o", "ro,mode=755", "locked", locked)
    manage.cleanup.callback(run, "umount", locked)
    assert "since locked/a did not" in run_in(manage, project, "mv a locked", code=125).stderr
    sandbox = Sandbox(image=images.busybox(), workspace=project, manage=BINARY)
    with sandbox, pytest.raises(SandboxError, match=r"locked/a \(cannot be changed on the host"):
        sandbox.write("locked/a", "1")
    assert (project / "a").read_text() == "0\n"


def test_a_call_starts_in_the_workspace_and_keeps_its_work_at_the_deadline(project, caplog):
    image = images.build(f"FROM {images.busybox()}\nWORKDIR /tmp")
    with Sandbox(image=image, workspace=project, ttl="30s", manage=BINARY) as sandbox:
        with pytest.raises(SandboxError, match="deadline"):
            sandbox.execute(["sh", "-c", "echo 1 | tee a .git/x; sleep 99"])
        assert (project / "a").read_text() == "1\n"
    assert "skipped .git" in caplog.text


@pytest.mark.local
@pytest.mark.docker
def test_neither_a_read_only_mount_nor_a_lost_volume_is_pulled(manage, project):
    manage.write("project/data/file", "0")
    mount = {"from": str(manage.write("sdk/tool", "").parent), "to": "/home/agent/workspace/sdk"}
    manage.write("sandbox.yaml", {"mounts": [mount], "persist": ["/home/agent/workspace/data"]})
    before = contents(project)
    box = start(manage, project)
    manage("stop", box)
    engine.docker("volume", "rm", *(it for it in box.resources("volume") if "_persist_" in it))
    manage("start", box)
    manage("pull", box)
    assert contents(project) == before and box.sh("cat data/file").stdout == "0"
