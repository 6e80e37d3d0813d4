"""Code comes from the image, data from the app, and neither `prune` nor `stop` loses any."""

import io
import random
import tarfile
import time

import pytest
from harness import engine, images, lab

APP = {"command": "sleep 600"}
SHOW = "cd {} && grep -r . * | sort | xargs"


def release(number, *folders, more=""):
    """Each folder has changed code and settings, a file of its release, and the same seed."""
    files = f"echo {number} | tee code conf lib/only{number}; echo seed > seed; chmod 555 lib"
    steps = "".join(f"RUN mkdir -p {it}/lib && cd {it} && {files}\n" for it in folders)
    return f"FROM {images.busybox()}\n{steps}{more}"


def restart(box, *arguments):
    box.manage("stop", box)
    return box.manage("start", box, *arguments).stderr


def show(box, folder, **options):
    return box.sh(SHOW.format(folder), **options).stdout.strip()


def test_a_changed_image_brings_its_code_and_the_app_keeps_its_data(manage):
    kept = ["/kept", "/kept/lib/inner", "/declared", "/home/agent", "/home/web"]
    user = "VOLUME /declared\nRUN echo web:x:1234:1234::/home/web:/bin/sh >> /etc/passwd\nUSER web"
    manage.write("Dockerfile", release(1, "/app", *kept, more=user))
    config = {**APP, "build": ".", "persist": kept[:2], "writable": ["/app"]}
    box = manage.start(config=config)
    box.sh(f"for d in /app {' '.join(kept)}; do echo mine | tee $d/db $d/conf $d/seed; done")
    manage.write("Dockerfile", release(1, "/app", *kept, more=f"RUN touch /elsewhere\n{user}"))
    assert "Renewing" not in restart(box)
    assert show(box, "/app") == "code:1 conf:mine db:mine lib/only1:1 seed:mine"

    manage.write("Dockerfile", release(2, "/app", *kept, more=user))
    said = restart(box)
    for folder in kept[1:]:
        assert show(box, folder) == "code:2 conf:mine db:mine lib/only2:2 seed:mine"
        assert f"keeps its own {folder}/conf, where" in said
    assert box.sh("cat /kept/code /kept/db; stat -c %a /app/lib").stdout == "2\nmine\n555\n"
    assert show(box, "/app") == "code:2 conf:2 db:mine lib/only2:2 seed:seed"
    assert "/app/conf, /app/seed; what app had there is kept in /app/.paddock-replaced-1" in said
    assert show(box, "/app/.paddock-replaced-1") == "conf:mine seed:mine"
    manage("verify", box)


def test_copies_know_the_images_files_and_a_path_keeps_its_data_under_either_setting(manage):
    first, second = (images.build(release(number, "/app")) for number in (1, 2))
    box = manage.start(config={**APP, "image": first, "writable": ["/app"]})
    box.sh("echo mine | tee /app/db /app/conf")
    forked, imported = manage.instance(), manage.instance()
    manage("fork", box, forked)
    manage("export", box, "box.tar")
    manage("import", imported, "box.tar")
    manage.write("sandbox.yaml", {**APP, "image": second, "persist": ["/app"]})
    for copy in (forked, imported):
        manage("start", copy, "-f", "sandbox.yaml")
        assert show(copy, "/app") == "code:2 conf:mine db:mine lib/only2:2 seed:seed"


def test_a_start_killed_at_any_moment_leaves_no_file_of_its_image(manage):
    many = "RUN cd /app; for i in $(seq 300); do cp code $i; done"
    all_images = [images.build(release(number, "/app", more=many)) for number in range(3)]
    box = manage.start(config={**APP, "image": all_images[0], "persist": ["/app"]})
    box.sh("echo mine > /app/db")
    moments = random.Random(6)
    for number in [2, 0]:
        manage("stop", box)
        killed = manage.spawn("start", box, "--image", all_images[1])
        assert any(b"Renewing" in line for line in killed.stderr)
        time.sleep(moments.uniform(0, 0.6))
        killed.kill()
        assert "warning" not in restart(box, "--image", all_images[number])
        found = box.sh("cd /app; cat code conf [1-9]* lib/* | uniq -c; cat db; ls -A | wc -l")
        assert found.stdout.split() == ["303", str(number), "mine", "305"]


def test_an_image_has_no_say_in_a_workspace(manage):
    folder = "/home/agent/workspace"
    manage.write("project/code", "1\n")
    first = images.build(release(1, folder, "/home/agent"))
    box = manage.start("--workspace", "project", config={**APP, "image": first})
    before = show(box, folder)
    restart(box, "--image", images.build(release(2, "/home/agent")))
    assert show(box, folder) == before and box.sh("cat ~/code").stdout == "2\n"


def test_logs_outlast_a_stop_and_a_failed_start_and_stay_out_of_an_export(manage):
    script = "echo out $WORD; echo err >&2; test $WORD = good; exec sleep 600"
    config = {"image": images.busybox(), "command": ["sh", "-ec", script], "pass_env": ["WORD"]}
    box = manage.start(config={**config, "port": 80}, env={"WORD": "bad"}, code=1)
    assert sorted(manage("logs", box).stdout.splitlines()) == ["err", "out bad"]
    manage.write("sandbox.yaml", config)
    manage("start", box, env={"WORD": "good"})
    assert "out bad" in manage("logs", box, "--previous").stdout
    manage("stop", box)
    assert sorted(manage("logs", box, "--follow").stdout.splitlines()) == ["err", "out good"]
    assert b"out good" not in manage("export", box, "-").stdout_bytes


@pytest.mark.docker
def test_a_start_names_a_volume_that_was_deleted(manage):
    box = manage.start(config={**APP, "image": images.busybox(), "persist": ["/data"]})
    manage("stop", box)
    engine.docker("volume", "rm", *(it for it in box.resources("volume") if "_persist_" in it))
    assert "so what app had in /data is gone" in manage("start", box).stderr
    manage("stop", box)
    engine.docker("volume", "rm", f"paddock-{box}_state")
    assert "and with it the audit" in manage("start", box).stderr


def prune(box):
    """Returns the filter that keeps it from what other tests have."""
    only = f"--filter=label=paddock.instance={box}"
    # Before it had --all, the engine took every volume anyway.
    if engine.docker("volume", "prune", "--force", "--all", only, code=None).code != 0:
        engine.docker("volume", "prune", "--force", only)
    return only


@pytest.mark.alone
@pytest.mark.docker
def test_no_prune_takes_a_stopped_or_an_imported_instances_data(manage):
    box, copy = manage.start(config={**APP, "image": images.busybox()}), manage.instance()
    box.sh("echo mine > ~/db; printf 'CONNECT x.example:443 HTTP/1.1\r\n\r\n' | nc egress 3128")
    manage("stop", box)
    manage("export", box, "box.tar")
    manage("import", copy, "box.tar")
    engine.restart()
    for it in (box, copy):
        control = f"paddock-{it}_control"
        engine.docker("volume", "create", f"--label=paddock.instance={it}", control)
        engine.docker("container", "prune", "--force", prune(it))
        prune(it)
        assert control not in it.resources("volume")
        assert "x.example" in manage("egress", it).stdout
        assert manage("fs", "read", it, "/home/agent/db").stdout == "mine\n"
    engine.restart()
    prune(box)
    manage("start", box)
    assert box.sh("cat ~/db").stdout == "mine\n"


def from_the_first_release(manage, image):
    """The volumes that it left of an instance: no option, and no ledger."""
    box = manage.instance()
    labels = [f"--label=paddock.{it}" for it in (f"instance={box}", "schema=1")]
    with tarfile.open(lab.REPO / "crates/manage/tests/formats/export-v1.tar") as export:
        members = [it for it in export if it.name.startswith("volumes/")]
        mounts = []
        for part in {member.name.split("/")[1] for member in members}:
            kind = f"--label=paddock.kind={part.split('_')[0]}"
            engine.docker("volume", "create", *labels, kind, f"paddock-{box}_{part}")
            mounts.append(f"--volume=paddock-{box}_{part}:/volumes/{part}")
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as tar:
            for member in members:
                tar.addfile(member, export.extractfile(member))
    unpack = ["run", "--rm", "--interactive", "--network=none", *mounts, image, "tar", "-xC/"]
    engine.docker(*unpack, input=content.getvalue())
    return box


@pytest.mark.alone
@pytest.mark.docker
def test_volumes_of_the_first_release_are_kept_and_follow_the_image_from_then_on(manage):
    first, second = (images.build(release(number, "/reports")) for number in (1, 2))
    box = from_the_first_release(manage, images.busybox())
    manage("stop", box)
    manage("gc")
    prune(box)
    said = manage("start", box, "--image", first, "--", "sleep", "600").stderr
    assert "stays without /reports/code" in said
    assert box.sh("cat /reports/*").stdout == "/reports/note"
    box.sh("echo 1 > /reports/code")
    restart(box, "--image", second, "--", "sleep", "600")
    assert box.sh("cat /reports/code /reports/note").stdout == "2\n/reports/note"
    manage("rm", box, "--yes")
    assert box.resources("container") == box.resources("volume") == []
