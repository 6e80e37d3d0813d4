"""Nothing is lost and nothing is planted: `undo`, ignored and held paths, times, and kills."""

import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import images
from harness.shell import run

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]


@pytest.fixture
def project(manage):
    folder = manage.write("project/app.py", "0\n").parent
    manage.write("project/.gitignore", ".venv\ndist\n")
    for arguments in (["init"], ["add", "."], ["commit", "--message=Begin"]):
        run(*GIT, *arguments, cwd=folder)
    return folder


def run_in(manage, folder, script, *flags, image=images.busybox, **options):
    settings = ["--image", image(), "--workspace", folder, *flags]
    return manage("run", *settings, "--", "sh", "-ec", script, **options)


def start(manage, folder):
    return manage.start("--image", images.busybox(), "--workspace", folder, "--", "sleep", "999")


def test_an_edit_that_was_stashed_away_comes_back_with_undo(manage, project):
    (project / "app.py").write_text("uncommitted\n")
    run_in(manage, project, f"{' '.join(GIT)} stash", image=images.debian)
    run_in(manage, project, "echo 1 >new")
    assert (project / "app.py").read_text() == "0\n"

    listed = manage("undo", project, "--list", "--json").json()
    assert [record["paths"] for record in listed] == [["new"], ["app.py"]]
    assert manage("undo", cwd=project).stdout == "deleted new\n"
    assert manage("undo", cwd=project / ".git").stdout == "changed app.py\n"
    assert (project / "app.py").read_text() == "uncommitted\n"
    assert "no transfer to undo" in manage("undo", project, code=1).stderr
    assert manage("undo", project, "--list").stdout.count(" undone ") == 2


def test_a_conflict_fails_a_run_and_names_the_saved_version(manage, project):
    script = "echo sandbox >app.py; echo ready; read line"
    settings = ["--image", images.busybox(), "--workspace", project]
    process = manage.spawn("run", *settings, "--", "sh", "-c", script)
    assert process.stdout.readline() == b"ready\n"
    (project / "app.py").write_text("host\n")
    _, errors = process.communicate(b"\n")
    saved = Path(re.search(r"saved as (\S+)", errors.decode())[1])
    assert process.returncode == 125 and saved.read_text() == "sandbox\n"
    assert saved.is_relative_to(os.environ["XDG_STATE_HOME"])
    assert (project / "app.py").read_text() == "host\n"


def test_ignored_paths_stay_and_a_pull_can_be_counted_narrowed_and_undone(manage, project):
    manage.write("project/.venv/old", "")
    box = start(manage, project)
    assert "skipped .venv (ignored" in box.started.stderr
    box.sh("mkdir .venv dist; touch .venv/a.pth dist/out; echo 1 >>app.py; seq 3 >new")

    counted = manage("pull", box, "--stat")
    assert [line.split() for line in counted.stdout.splitlines()] == [
        ["+1", "-0", "changed", "app.py"],
        ["+3", "-0", "created", "new"],
        ["+4", "-0", "in", "2", "files"],
    ]
    assert "skipped .venv, dist (ignored" in counted.stderr
    assert "there is no typo" in manage("pull", box, "typo", code=1).stderr
    narrowed = manage("pull", box, "./new", project / "dist")
    assert narrowed.stdout == "created dist/out\ncreated new\n"
    manage("undo", project)
    assert manage("pull", box, "--json").json()["created"] == ["new"]
    assert os.listdir(project / ".venv") == ["old"] and not (project / "dist").exists()


def test_what_a_run_leaves_for_review_is_pulled_by_name(manage, project):
    script = "mkdir dist .husky; echo 1 | tee dist/out .envrc .husky/pre-commit"
    report = run_in(manage, project, script, "--include", "dist", "--json").json()["workspace"]
    assert (report["created"], report["held"]) == (["dist/out"], [".envrc", ".husky/pre-commit"])
    name = re.search(r"`manage pull (\S+) PATH`", report["skipped"][0]["reason"])[1]

    assert "+++ b/.envrc" in manage("pull", name, ".envrc", "--dry-run").stdout
    assert "by name" in manage("pull", name, code=1).stderr
    assert not (project / ".envrc").exists()
    assert manage("pull", name, ".envrc").stdout == "created .envrc\n"
    assert not (project / ".husky").exists()


def test_copying_out_obeys_the_rules_of_a_pull(manage, project):
    for name in (".env", "sandbox.yaml", ".venv/old"):
        manage.write(f"project/{name}", "# mine\n")
    before = (project / ".git/config").read_text()
    box = manage.start("--image", images.busybox(), "--", "sleep", "999")
    box.sh("""mkdir -p ~/d/.git/hooks ~/d/.venv; cd ~/d
        echo 1 | tee .env .git/config .git/hooks/pre-commit sandbox.yaml .envrc .venv/old app.py""")

    notes = manage("cp", f"{box}:~/d/.", ".", cwd=project).stderr
    skipped = [".env", ".envrc", ".git", ".venv", "sandbox.yaml"]
    assert sorted(re.findall(r"skipped (\S+)", notes)) == skipped
    assert run("git", "status", "--short", "app.py", ".envrc", cwd=project).stdout == " M app.py\n"
    assert run("cat", ".env", "sandbox.yaml", ".venv/old", cwd=project).stdout == "# mine\n" * 3
    assert (project / ".git/config").read_text() == before
    assert not (project / ".git/hooks/pre-commit").exists()

    manage("cp", f"{box}:~/d/.envrc", ".", cwd=project)
    assert manage("undo", project).stdout == "deleted .envrc\n"
    assert manage("undo", project).stdout == "changed app.py\n"


def test_git_and_make_work_across_runs_in_a_linked_worktree(manage, project):
    tree = manage.cwd / "tree"
    run(*GIT, "worktree", "add", "-b", "topic", tree, cwd=project)
    manage.write("tree/Makefile", "out: app.py\n\tcp app.py out\n")
    os.utime(tree / "Makefile", ns=(0, 1_600_000_000_123_456_789))

    def inside(script):
        return run_in(manage, tree, script, image=lambda: images.debian_with("make")).stdout

    script = "git branch --show-current; stat -c %.9Y Makefile; make -s; sleep .1; echo 1 >app.py"
    assert inside(script) == "topic\n1600000000.123456789\n"
    assert inside("make -s; cat out; git status --short app.py") == "1\n M app.py\n"
    assert "up to date" in inside("make")


def test_no_version_is_lost_and_no_draft_stays_wherever_a_pull_is_killed(manage, project):
    chance = random.Random(8)
    names = [f"f{number}" for number in range(200)]
    for name in names:
        (project / name).write_text(f"version-first-{name}\n")
    box = start(manage, project)

    def versions(*folders):
        found = run("grep", "-rhoE", "version-[a-z0-9]+-f[0-9]+", *folders, code=None)
        return set(found.stdout.split())

    def edits(label):
        picked = chance.sample(names, 90 if label.startswith("box") else 9)
        writes = (f"rm -f {it}; echo version-{label}-{it} >{it}" for it in picked[6:])
        moves = "mv {} {}; ln -sf {} {}; ln -f {} {}".format(*picked)
        return f"set +e; {'; '.join(writes)}; {moves}; true"

    store, cut_short = Path(os.environ["XDG_STATE_HOME"]), 0
    for turn in range(4):
        box.sh(edits(f"box{turn}"))
        run("sh", "-c", edits(f"host{turn}"), cwd=project)
        on_host, listed = versions(project), project.stat().st_mtime_ns
        inside = set(box.sh("grep -h version- f* || true").stdout.split())

        pull = manage.spawn("pull", box, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # The signal must come while it writes, which is over in milliseconds.
        while pull.poll() is None and project.stat().st_mtime_ns == listed:
            pass
        pull.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM]))
        cut_short += pull.wait() < 0
        assert not list(project.rglob(".paddock-*"))
        assert on_host <= versions(project, store)

        manage("pull", box, code=None)
        new = {it for it in inside if f"-box{turn}-" in it}
        assert on_host | new <= versions(project, store)
    assert cut_short > 0
