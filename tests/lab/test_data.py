"""`export`, `import` and `fork`, and what is left when they fail or are killed."""

import hashlib
import io
import json
import os
import random
import subprocess
import tarfile
import time

import pytest
from harness import backend, engine, images, lab
from harness.relay import LateEngine
from harness.shell import run, wait_for

FILL = """
cd /srv/kept
mkdir -p private/deep empty; head -c 3000000 /dev/urandom > private/deep/blob
echo text > "$(printf 'odd \\377\\nname')"; touch $(printf 'long%.0s' $(seq 50))
ln private/deep/blob twin; ln -s ../..//etc/passwd outside; mkfifo pipe
chmod 4751 twin; chmod 700 private; chmod 1777 empty; chmod 750 .; touch -t 200102030405 twin
echo home > /home/agent/workspace/note
"""
DESCRIBE = """
find /srv/kept /home/agent/workspace | sort | md5sum
find /srv/kept -exec stat -c '%N %F %a %u:%g %h' {} + | sort
stat -c %Y /srv/kept/twin; md5sum /srv/kept/twin /home/agent/workspace/note
"""
TICKING = ["sh", "-c", "while :; do echo >> /home/agent/ticks; sleep 0.05; done"]


@pytest.fixture(scope="module")
def source(module_manage):
    image = images.build(f"FROM {images.busybox()}\nUSER 4321:99")
    config = {"image": image, "persist": ["/srv/kept"], "command": TICKING}
    box = module_manage.start(config={**config, "egress": ["api.lab.example"]})
    box.sh(FILL)
    module_manage("allow", box, "other.lab.example")
    return box


@pytest.fixture(scope="module")
def archive(source):
    source.manage("export", source, "source.tar")
    return source.manage.cwd / "source.tar"


def ticks(box):
    """Read from outside, which works while the app is paused."""
    return os.path.getsize(f"/proc/{backend.container(box.container()).pid}/root/home/agent/ticks")


def states(box):
    return {it.state[0] for it in backend.top(box.container()) if "ticks" in it.command}


def stalled_export(manage, box):
    """An export that nobody reads, once it has paused the app."""
    export = manage.spawn("export", box, "-")
    assert export.stdout.read(1)
    wait_for(lambda: states(box) == {"T"}, "the app to pause")
    return export


def listed(manage):
    return manage("ls", "--json").stdout


def rewritten(archive, change):
    """The archive with `change(member, content)` applied, and a checksum that matches again."""
    out = io.BytesIO()
    with tarfile.open(archive) as old, tarfile.open(fileobj=out, mode="w") as new:
        for member in old.getmembers()[:-1]:
            content = change(member, old.extractfile(member).read() if member.isfile() else b"")
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
        last = tarfile.TarInfo("paddock-export.sha256")
        last.size = 65
        start = out.getvalue() + last.tobuf()
    return start + f"{hashlib.sha256(start).hexdigest()}\n".encode().ljust(1536, b"\0")


def test_an_import_has_the_same_files_owners_and_modes(manage, source, archive):
    copy = manage.instance()
    manage("import", copy, archive)
    assert copy.resources("container") == []
    assert manage("fs", "read", copy, "/home/agent/workspace/note").stdout == "home\n"
    # An archive cannot ask for a pull, and a cluster has no local images.
    naming = ["-f", archive.with_name("sandbox.yaml")] if lab.ON_CLUSTER else []
    started = manage("start", copy, *naming)
    described = copy.sh(DESCRIBE).stdout
    assert described == source.sh(DESCRIBE).stdout
    assert "twin regular file 4751 4321:99 2" in described.replace("'", "")
    assert "other.lab.example" in started.stderr


def test_the_archive_is_plain_tar_with_the_documented_checksum(archive):
    names = run("tar", "-tf", archive).stdout.splitlines()
    assert (names[0], names[-1]) == ("paddock-export.json", "paddock-export.sha256")
    assert "volumes/home_app/workspace/note" in names
    stated = run("tar", "-xOf", archive, names[-1]).stdout.strip()
    assert stated == hashlib.sha256(archive.read_bytes()[:-1536]).hexdigest()
    assert archive.stat().st_mode & 0o777 == 0o600


def test_a_fork_runs_beside_its_source_and_goes_its_own_way(manage, source):
    fork = manage.instance()
    manage("fork", source, fork)
    manage("start", fork)
    assert fork.sh(DESCRIBE).stdout == source.sh(DESCRIBE).stdout
    fork.sh("rm /srv/kept/twin")
    source.sh("test -e /srv/kept/twin")
    assert not {*fork.resources("volume")} & {*source.resources("volume")}


def test_a_fork_keeps_what_was_built_and_what_was_revoked(manage):
    recipe = manage.write("Dockerfile", f"FROM {images.busybox()}\nENV WORD=first")
    config = {"build": ".", "command": "sleep 999", "egress": ["api.lab.example"]}
    box, fork = manage.start(config=config), manage.instance()
    manage("revoke", box, "api.lab.example")
    manage("fork", box, fork)
    manage("rm", box, "--yes")
    forked, imported = manage.instance(), manage.instance()
    manage("fork", fork, forked)
    manage("export", fork, "fork.tar")
    manage("import", imported, "fork.tar")
    for copy in (forked, imported):
        manage("start", copy, "-f", "sandbox.yaml")
        assert manage("status", copy, "--json").json()["egress"] == []

    recipe.unlink()
    manage("start", fork, "--no-config")
    assert fork.sh("echo $WORD").stdout == "first\n"
    manage("rm", fork, "--yes")
    assert fork.name not in engine.docker("images", "paddock-build").stdout


def test_status_shows_the_disk_in_use(source):
    def measured():
        return source.manage("status", source, "--json").json()["disk_bytes"]

    assert 3_000_000 < wait_for(measured, "a count in time") < 7_000_000


def test_an_existing_name_or_file_is_never_overwritten(manage, source, archive):
    before = source.resources("volume")
    assert "already exists" in manage("import", source, archive, code=1).stderr
    assert "already exists" in manage("fork", source, source, code=1).stderr
    assert source.resources("volume") == before
    thesis = manage.write("thesis.txt", "years of work")
    manage("export", source, thesis, code=1)
    assert thesis.read_text() == "years of work"
    manage("export", manage.instance(), "new.tar", code=1)
    assert os.listdir(manage.cwd) == ["thesis.txt"]


def test_a_damaged_or_foreign_archive_changes_nothing(manage, archive):
    good = archive.read_bytes()
    middle = len(good) // 2

    def escape(member, content):
        member.name = member.name.replace("workspace/note", "../../etc/note")
        return content

    def relabel(member, content):
        return content.replace(b'"home"', b'"importing"') if "export" in member.name else content

    for content, reason in [
        (b"", "not an archive"),
        (run("tar", "-C", archive.parent, "-c", "sandbox.yaml").stdout_bytes, "not an archive"),
        (good[:middle], "ends in the middle"),
        (good[:-2048], "cut short"),
        (good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :], "checksum"),
        (good.replace(b'"version": 1', b'"version": 9', 1), "version 9"),
        (rewritten(archive, escape), "not in a volume"),
        (rewritten(archive, relabel), "not a volume that can be imported"),
    ]:
        copy = manage.instance()
        assert reason in manage("import", copy, "-", input=content, code=1).stderr
        assert copy.resources("volume") == copy.resources("container") == []


def test_an_archive_past_a_limit_is_refused_before_its_content_is_read(manage, archive):
    def claiming(name, size):
        with tarfile.open(archive) as tar:
            (member,) = [it for it in tar if it.name.endswith(name)]
        member.size = size
        return archive.read_bytes()[: member.offset] + member.tobuf(tarfile.GNU_FORMAT)

    copy = manage.instance()
    no_room = (claiming("/note", 1 << 49), ["--disk", "1000t"], "the engine's disk has room for")
    for content, options, reason in [
        (claiming("/note", 1 << 40), [], "more than the 20.00 GiB that an import may have"),
        # A cluster makes a claim of the size that is asked for.
        *([] if lab.ON_CLUSTER else [no_room]),
        (claiming("/audit.jsonl", 150 << 20), [], "audit is larger than 8 MiB"),
        (archive.read_bytes(), ["--disk", "1m"], "raise the limit with --disk"),
    ]:
        assert reason in manage("import", copy, "-", *options, input=content, code=1).stderr
        assert copy.resources("volume") == []
    manage("import", copy, archive, "--disk", "30g")
    assert manage("config", copy, "--json").json()["limits"]["disk"] == "30g"


def test_an_import_brings_no_grant_to_this_machine(manage, archive):
    manage.write("private/file", "")

    def grant(member, content):
        if not member.name.endswith("/instance.json"):
            return content
        record = json.loads(content)
        record["spec"] |= {
            "pass_env": ["VICTIM_KEY"],
            "mounts": [{"from": str(manage.cwd / "private"), "to": "/loot"}],
            "forwards": {"db": {"host": None, "port": 5432, "token": None}},
            "workspace": str(manage.cwd / "private"),
        }
        return json.dumps(record).encode()

    copy = manage.instance()
    imported = manage("import", copy, "-", input=rewritten(archive, grant))
    for grant_name in ["pass_env", "mounts", "forwards", "workspace"]:
        assert grant_name in imported.stderr
    env = {"VICTIM_KEY": "value"}
    assert "-f sandbox.yaml" in manage("start", copy, env=env, code=1).stderr

    manage("start", copy, "-f", archive.with_name("sandbox.yaml"), env=env)
    copy.sh('test -z "$VICTIM_KEY"; test ! -e /loot; test -e /srv/kept/twin')


@pytest.mark.parametrize("command", ["import", "fork"])
def test_after_a_kill_the_copy_is_whole_or_absent(manage, source, archive, command):
    copy = manage.instance()
    argv = ["import", copy, archive] if command == "import" else ["fork", source, copy]
    blob = source.sh("cat /srv/kept/twin").stdout_bytes
    began = time.monotonic()
    manage(*argv)
    duration = time.monotonic() - began

    moments = random.Random(5)
    for step in range(4):
        manage("rm", copy, "--yes")
        assert copy.resources("volume") == copy.resources("container") == []
        process = manage.spawn(*argv)
        time.sleep(duration * (step + moments.random()) / 4)
        process.kill()
        process.wait()
        if copy.name not in listed(manage):
            # The engine may yet carry out the killed one's last request.
            again = manage(*argv, code=None)
            assert again.code == 0 or "already exists" in again.stderr, again
        assert manage("fs", "read", copy, "/srv/kept/twin").stdout_bytes == blob
    wait_for(lambda: "T" not in states(source), "the source to go on")


@pytest.mark.parametrize("following", [pytest.param("gc", marks=pytest.mark.alone), "start"])
@pytest.mark.docker
def test_half_an_import_is_no_instance(manage, archive, following):
    copy = manage.instance()
    late = LateEngine(manage.cwd / "engine", rb"PUT \S*/archive")
    manage.cleanup.callback(late.close)
    process = manage.spawn("import", copy, archive, env=late.env)
    assert late.holding.wait(60)
    process.kill()
    process.wait()
    assert copy.name not in listed(manage)
    manage("status", copy, code=1)
    if following == "gc":
        manage("gc")
        assert copy.resources("volume") == copy.resources("container") == []
    else:
        manage("start", copy, "--image", images.busybox(), "--", "sleep", "99")
        copy.sh("test ! -e /home/agent/workspace/note")


def test_the_app_is_paused_during_an_export_and_a_kill_lets_it_go_on(manage, source):
    export = stalled_export(manage, source)
    paused_at = ticks(source)
    time.sleep(0.3)
    assert ticks(source) == paused_at
    export.kill()
    wait_for(lambda: ticks(source) > paused_at, "the app to go on")


def test_the_deadline_holds_during_an_export_and_the_data_outlives_it(manage):
    box = manage.start("--image", images.busybox(), "--ttl", "30s", "--", *TICKING)
    box.sh("head -c 3000000 /dev/zero > /home/agent/blob")
    export = stalled_export(manage, box)
    wait_for(lambda: not backend.container(box.container()).running, "the deadline")
    export.kill()
    export.wait()
    manage("export", box, "expired.tar")
    with tarfile.open(manage.cwd / "expired.tar") as expired:
        assert expired.getmember("volumes/home_app/blob").size == 3_000_000


def test_memory_does_not_grow_with_the_data(manage):
    """With DATA_TEST_MIB=2048 and -s, it prints the peak memory and the time for 2 GiB."""
    mebibytes = int(os.environ.get("DATA_TEST_MIB", "96"))
    box = manage.start("--image", images.busybox(), "--", "sleep", "999")
    imported, forked = manage.instance(), manage.instance()

    def peak_mib(*arguments):
        began = time.monotonic()
        process = manage.spawn(*arguments, stderr=subprocess.STDOUT)
        peak = 0
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *(int(line.split()[1]) for line in status if "VmHWM" in line)])
            time.sleep(0.02)
        assert process.returncode == 0, process.stdout.read()
        print(f"{arguments[0]}: {peak / 1024:.0f} MiB, {time.monotonic() - began:.1f} s")
        return peak / 1024

    empty = peak_mib("export", box, "data.tar")
    box.sh(f"dd if=/dev/zero of=/home/agent/big bs=1M count={mebibytes}")
    for arguments in [
        ("export", box, "data.tar"),
        ("import", imported, "data.tar"),
        ("fork", box, forked),
    ]:
        assert peak_mib(*arguments) < empty + 40
    assert (manage.cwd / "data.tar").stat().st_size > mebibytes << 20
    (manage.cwd / "data.tar").unlink()


def test_an_export_of_format_1_opens_whole(manage):
    box = manage.instance()
    manage("import", box, lab.REPO / "crates/manage/tests/formats/export-v1.tar")
    assert "cdn.example.com" in manage("egress", box).stdout
    manage("start", box)
    assert manage("status", box, "--json").json()["egress"] == ["api.example.com", "b.example.com"]
    for path in ["/home/agent/workspace/note", "/reports/note"]:
        assert manage("fs", "read", box, path).stdout == path
