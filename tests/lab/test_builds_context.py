"""That an image holds its own project's files, and those that `docker build` would give it."""

import os
import random
import re
import secrets

import pytest
from building import IS_BUILDKIT, built
from harness import engine, images, lab

NAMES = ["a", "b", "ab", "a.log", ".hid", "id_x", "my id_x", "é", "a+b", "{a,b}", "[a]", "#a"]
PARTS = [
    *("a", "a", "b", "b", "ab", "*", "*", "**", "**", "a*", "?", "??", "*.log", "**.log", "**id_x"),
    *("a**", "**b*", "[ab]", "[^a]", "[!a]*", "[a-b]*", "{a,b}", "a+b", "\\[a\\]", "é", ".", ".."),
    *(".*", "*id_x", "#a", "a**b"),
]
ROUNDS = int(os.environ.get("LAB_ROUNDS", "12"))
LIST = "echo listing $(find /src | sort | md5sum)"


def patterns(generator):
    def line():
        parts = "/".join(generator.choices(PARTS, k=generator.choice([1, 1, 2, 2, 3])))
        start = generator.choice(["", "", "", "/", "./", " ", "!", "!", "! /"])
        return start + parts + generator.choice(["", "", "", "/", " "])

    return [line() for _ in range(generator.randint(3, 9))]


def test_a_context_is_what_docker_build_sends(manage):
    """Both builds fail once they have listed what they were sent, which saves making images."""
    for folder in ["", "a/", "b/", "a/a/", "a/b/", "b/ab/", "a/b/b/"]:
        for name in [*NAMES[3:], "abb"]:
            manage.write(f"app/{folder}{name}", "")
    manage.write("app/Dockerfile", f"FROM {images.busybox()}\nCOPY . /src/\nRUN {LIST}; false")
    manage.write("sandbox.yaml", {"build": "app"})

    def listing(build):
        found = re.findall(r"listing ([0-9a-f]{32})", build.stdout + build.stderr)
        assert found, build.stdout + build.stderr
        return found[-1]

    listings = set()
    for seed in range(ROUNDS):
        rules = patterns(random.Random(seed))
        manage.write("app/.dockerignore", "\n".join(rules))
        expected = listing(engine.build("--force-rm", manage.cwd / "app", code=1))
        assert listing(manage("run", "-f", "sandbox.yaml", "--", "true", code=125)) == expected, (
            rules
        )
        listings.add(expected)
    assert len(listings) > ROUNDS / 2


def test_credentials_stay_out_and_a_dockerfiles_own_rules_come_first(manage):
    files = {
        ".netrc": "machine example.com login me password hunter2",
        ".npmrc": "fund=false\n//example.com/:_authToken=hunter2\n",
        "keys/my_id": "hunter2",
        "kept": "",
        ".dockerignore": "kept",
        "Dockerfile.dockerignore": "**my_id\n*.dockerignore\n",
    }
    for name, text in files.items():
        manage.write(f"app/{name}", text)
    box = built(manage, images.busybox(), "COPY . /src")
    box.sh("test -e /src/kept; grep -q fund /src/.npmrc; ! grep -r hunter2 /src")
    assert ".netrc is left out" in box.started.stderr


def test_files_of_one_size_and_time_are_never_mixed_up(manage):
    for folder, word in [("web/src", "web"), ("api/src", "api"), ("web/src", "new")]:
        os.utime(manage.write(f"{folder}/app.conf", word), (10**9, 10**9))
        box = built(manage, images.busybox(), "COPY app.conf /", context=folder)
        assert box.exec("cat", "/app.conf").stdout == word


def test_runs_at_once_each_get_their_own_image(manage):
    words = [secrets.token_hex(4) for _ in range(3)]
    for word in words:
        manage.write(f"{word}/Dockerfile", f"FROM {images.busybox()}\nCOPY word /")
        manage.write(f"{word}/word", word)
        manage.write(f"{word}/sandbox.yaml", {"build": "."})
    runs = [manage.spawn("run", "-f", f"{it}/sandbox.yaml", "--", "cat", "/word") for it in words]
    outputs = [run.communicate(timeout=180) for run in runs]
    assert [stdout.decode() for stdout, _ in outputs] == words, outputs


def test_an_unchanged_build_is_cached_whole(manage):
    script = f"COPY . /src\nRUN echo {secrets.token_hex(4)}; cat /proc/sys/kernel/random/uuid > /id"
    box = built(manage, images.busybox(), script)
    image = engine.inspect(box.container())["Image"]
    manage("stop", box)
    assert "Preparing" in box.started.stderr and "Preparing" not in manage("start", box).stderr
    assert engine.inspect(box.container())["Image"] == image


@pytest.mark.local
def test_start_verify_and_stop_of_a_built_app_with_a_workspace_and_a_secret(manage):
    if os.environ.get("LAB_SUITE"):
        assert IS_BUILDKIT and "io.containerd.snapshotter" in engine.docker("info").stdout
    key, host = f"sk-{secrets.token_hex(16)}", f"{secrets.token_hex(4)}.origin.lab.example"
    manage.write(".env", f"KEY={key}")
    manage.write("page.txt", "built")
    manage.write("project/notes.txt", "from the host")
    recipe = f"""
        FROM {images.debian()}
        RUN curl -fsS --cacert /lab-ca.pem https://{host}/build
        COPY page.txt /site/
        CMD ["python3", "-m", "http.server", "--directory", "/site", "8000"]
    """
    manage.write("Dockerfile", recipe)
    secret = {"secrets": {"KEY": {"hosts": [host]}}, "extra_ca": str(lab.CA)}
    box = manage.start("--workspace", "project", config={"build": ".", "port": 8000, **secret})
    assert box.get("/page.txt") == "built"
    assert box.sh("cat ~/workspace/notes.txt").stdout == "from the host"
    box.sh(f'curl -fsS -H "Authorization: Bearer $KEY" https://{host}/app')
    sent = [it["headers"] for it in lab.origin_log() if it.get("headers", {}).get("host") == host]
    assert [headers.get("authorization") for headers in sent] == [None, f"Bearer {key}"]
    manage("verify", box)
    manage("stop", box)
    assert box.resources("network") == [] and not engine.find(
        "container", instance=box.name, role="app"
    )
