"""Images that expect root, real servers among them, and the shipped example."""

import json
import os
import re
import shlex
import signal
import urllib.request

import pytest
from harness import backend, engine, images, lab
from harness.shell import wait_for
from large_images import servers
from verifying import checks, verify

EXAMPLE = lab.REPO / "sandbox/examples/stack/sandbox.yaml"

# As the usual images do, these name no user, and Redis steps down from root by itself.
NGINX = """
RUN ln -sf /dev/stdout /var/log/nginx/access.log && ln -sf /dev/stderr /var/log/nginx/error.log
COPY entrypoint /
ENTRYPOINT ["/entrypoint"]
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]
"""
NGINX_ENTRYPOINT = """#!/bin/sh -e
sed "s/WORD/$WORD/" /etc/nginx/templates/site > /etc/nginx/sites-enabled/default
usermod --non-unique --uid 4000 www-data
chown -R www-data: /var/lib/nginx
exec setpriv --reuid=www-data --regid=www-data --init-groups "$@"
"""
REDIS = """
RUN mkdir /data && chown redis: /data
VOLUME /data
WORKDIR /data
COPY entrypoint /
ENTRYPOINT ["/entrypoint"]
CMD ["redis-server", "--protected-mode", "no"]
"""
REDIS_ENTRYPOINT = """#!/bin/sh
[ "$(id -u)" != 0 ] || exec setpriv --reuid=redis --regid=redis --clear-groups "$@"
exec "$@"
"""


def small_image(steps, script):
    """It names no user, and only root may run its entrypoint."""
    dockerfile = f"FROM {images.busybox()}\nCOPY entry /bin/\nRUN chmod 700 /bin/entry\n{steps}"
    entry = f"#!/bin/sh -e\n{script}\nexec sleep 600\n"
    return images.build(f'{dockerfile}\nENTRYPOINT ["/bin/entry"]', {"entry": entry})


def paste(manage, text):
    """Runs the command that ends a line of `text`, and returns it."""
    (offer,) = re.findall(r"manage (?:stop|start) .* --writable .*", text)
    for command in offer.split(" && "):
        manage(*shlex.split(command)[1:])
    return offer


def notes(copy):
    return [(note["text"], note["words"]) for note in json.loads(copy.get())]


def test_two_copies_of_the_example_keep_separate_rows_across_a_restart(manage):
    # The packages are installed already, and the lab has no archive for apt to ask.
    base = images.build(f"FROM {servers()}\nRUN rm -rf /etc/apt/sources.list*")
    settings = ["-f", EXAMPLE, "--env", f"BASE_IMAGE={base}", "--wait", "150s"]
    env = {"DB_PASSWORD": "only in memory"}
    first, second = (manage.start(*settings, env=env) for _ in range(2))
    assert first.ports() != second.ports()
    printed = first.started.stderr
    assert printed.index("port 80, on 127.0.0.1") < printed.index("Building")

    rows = {first.name: [("it's the first", 3)], second.name: [("'); DROP TABLE notes", 4)]}
    for copy in (first, second):
        ((text, _),) = rows[copy.name]
        urllib.request.urlopen(f"http://127.0.0.1:{copy.ports()[0]}/", text.encode()).close()
    wait_for(lambda: all(notes(copy) == rows[copy.name] for copy in (first, second)), "the workers")

    # Other tests' writes must not hold its last checkpoint up until it is killed.
    os.sync()
    manage("stop", first)
    manage("start", first, env=env)
    assert [notes(first), notes(second)] == list(rows.values())
    log = manage("logs", first, "--service", "db")
    assert "database system was shut down" in log.stdout + log.stderr
    assert "initdb" not in log.stdout + log.stderr

    report = manage("verify", first).stdout
    assert all(service in report for service in ("web", "worker", "db"))


def test_nginx_with_a_template_and_redis_need_no_setting(manage):
    base = f"FROM {servers()}"
    proxy = {
        "image": images.build(base + NGINX, {"entrypoint": NGINX_ENTRYPOINT}),
        "environment": {"WORD": "served"},
        "ports": ["80"],
        "volumes": ["./templates:/etc/nginx/templates:ro", "both:/both"],
        "depends_on": {"cache": {"condition": "service_healthy"}},
    }
    cache = {
        "image": images.build(base + REDIS, {"entrypoint": REDIS_ENTRYPOINT}),
        "volumes": ["both:/both"],
        "healthcheck": {"test": "redis-cli ping", "interval": "1s", "retries": 60},
    }
    manage.write("templates/site", "server { listen 80; return 200 WORD; }")
    services = {"proxy": proxy, "cache": cache}
    manage.write("compose.yaml", {"services": services, "volumes": {"both": {}}})

    box = manage.start(config="compose: compose.yaml\n")
    assert box.get() == "served"
    # It has stepped down and handed over in vain, and cannot step up.
    assert box.sh("id -u; stat -c %u /var/lib/nginx", service="proxy").stdout == "1000\n1000\n"
    assert "not permitted" in box.sh("setpriv --reuid=0 true", service="proxy", code=127).stderr
    assert "Read-only" in box.sh("touch /usr/bin/new", service="proxy", code=1).stderr
    saved = box.sh("redis-cli -h cache set a 1; redis-cli -h cache save", service="proxy")
    assert saved.stdout.split() == ["OK", "OK"]

    # It exits with 0 when it is told to stop, as a job that has finished does.
    os.kill(backend.container(box.container("cache")).pid, signal.SIGTERM)
    backend.exit_codes(box.container("cache"))
    assert manage("status", box, "--json").json()["problems"] == ["cache exited with code 143"]
    assert "Repairing" in manage("start", box).stderr
    assert box.sh("redis-cli -h cache get a", service="proxy").stdout == "1\n"


def test_an_app_writes_beside_its_code_and_gets_new_code_and_settings(manage):
    def release(number):
        steps = f"""
            RUN mkdir -p /usr/src/app /data /root/.tool && chmod 700 /root
            RUN echo {number} | tee /usr/src/app/code /root/.tool/code && echo WORD > /etc/conf
            WORKDIR /usr/src/app
        """
        return small_image(steps, 'sed -i "s/WORD/$WORD/" /etc/conf; echo run | tee -a db /data/db')

    show = "echo $(cat code ~/.tool/code /etc/conf db /data/db)"
    box = manage.start("--image", release(1), "--env", "WORD=a")
    wait_for(lambda: box.sh(show).stdout == "1 1 a run run\n")

    manage("stop", box)
    said = manage("start", box, "--env", "WORD=b").stderr
    assert "/etc/conf; what app had there is kept in /etc/.paddock-replaced-1" in said
    wait_for(lambda: box.sh(show).stdout == "1 1 b run run run run\n")

    manage("stop", box)
    manage("start", box, "--image", release(2))
    wait_for(lambda: box.sh(show).stdout == "2 2 b run run run run run run\n")

    # The own folders are data like any other.
    copy = manage.instance()
    manage("fork", box, copy)
    assert manage("fs", "read", copy, "/etc/conf").stdout == "b\n"


def test_a_job_of_roots_prepares_a_folder_for_another_user(manage):
    both = {"image": images.busybox(), "volumes": ["shared:/shared"]}
    script = "mkdir -m 700 /shared/db && chown -R 472:472 /shared/db"
    after = {"job": {"condition": "service_completed_successfully"}}
    services = {
        "job": {**both, "command": ["sh", "-c", script]},
        "db": {**both, "user": "472", "command": "sleep 600", "depends_on": after},
    }
    manage.write("compose.yaml", {"services": services, "volumes": {"shared": {}}})
    box = manage.start(config="compose: compose.yaml\n")
    box.sh("touch /shared/db/file", service="db")
    # Only a service that expects root is told that a chown has worked.
    assert "not permitted" in box.sh("chown 5 /shared/db/file", service="db", code=1).stderr


@pytest.mark.docker
def test_a_folder_and_then_a_bounded_throwaway_layer_are_offered(manage):
    steps = "RUN mkdir -p /opt/tool/out && head -c 12000000 /dev/zero > /opt/large"
    script = "cd /opt/tool; echo x > /opt/tool/out/log; echo run >> /runs || true"
    box = manage.start("--image", small_image(steps, script), "--disk", "8m", code=1)
    assert paste(manage, box.started.stderr) == f"manage start {box} --writable /opt/tool/out"
    wait_for(lambda: "--writable" in manage("status", box).stdout)
    assert paste(manage, manage("status", box).stdout).endswith(" --writable /")

    box.sh("echo '#' >> /bin/entry; mkdir /opt/new; head -c 4000000 /dev/zero > /opt/new/file")
    for change in ["mv /.paddock /moved", "touch /.paddock/x", "rm /.paddock/probe", "chmod 777 /"]:
        box.sh(change, code=1)
    report = checks(verify(box))
    assert [key for key, row in report.items() if row["status"] == "warn"] == [
        ("app", "read-only-root")
    ]

    # The image's own 12 MB did not count.
    box.sh("head -c 6000000 /dev/zero > /more; sleep 60", code=None)
    wait_for(lambda: "outgrew the disk limit" in manage("status", box).stdout)
    assert engine.docker("start", box.container(), code=1).stderr.count("needs-manage-start")
    manage("start", box)
    wait_for(lambda: box.sh("cat /runs; ls /opt", code=None).stdout == "run\nlarge\ntool\n")

    engine.docker("exec", "--user=0", box.container(), "chmod", "777", "/")
    row = checks(verify(box, code=1))["app", "read-only-root"]
    assert "could replace the supervisor" in row["saw"]


@pytest.mark.docker
def test_a_repair_throws_the_layer_away_and_a_one_off_can_have_one(manage):
    idle = {"image": images.busybox(), "command": "sleep 600"}
    manage.write("compose.yaml", {"services": {"one": idle, "other": idle}})
    box = manage.start("--writable", "one:/", config="compose: compose.yaml\n")
    box.sh("touch /new", service="other", code=1)
    box.sh("mv /usr /new; ln -s /.paddock /usr", service="one")
    backend.kill(box.container("one"))
    assert "Repairing" in manage("start", box).stderr
    box.sh("test ! -e /new; test -d /usr/bin; touch /new", service="one")

    (manage.cwd / "sandbox.yaml").unlink()
    manage("run", "--image", images.busybox(), "--writable", "/", "--", "touch", "/new")


@pytest.mark.docker
def test_a_service_with_a_mount_in_a_shared_volume_is_not_repaired_beside_the_other(manage):
    both = {"image": images.busybox(), "command": "sleep 600", "volumes": ["shared:/shared"]}
    services = {"one": {**both, "volumes": ["shared:/shared", "/shared/inner"]}, "other": both}
    manage.write("compose.yaml", {"services": services, "volumes": {"shared": {}}})
    box = manage.start(config="compose: compose.yaml\n")
    backend.kill(box.container("one"))
    assert "one cannot be started safely" in manage("start", box, code=1).stderr
