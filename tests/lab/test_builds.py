"""What a Dockerfile can reach. These run under the classic builder, and again under BuildKit."""

import hashlib
import json
import math
import os
import secrets
import shutil
import signal
import socket
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from building import UNCACHED, built, only_on, refused, under_way
from harness import engine, images, lab
from harness.origin import Echo
from harness.relay import FailingEngine
from harness.shell import run, wait_for

CURL = "curl -sS --max-time 60 --cacert /lab-ca.pem"
STATUS = f"{CURL} -o /dev/null -w '%{{http_code}}/%{{http_connect}} '"
LARGE = hashlib.shake_128().digest(20 << 20)


class Large(Echo):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(LARGE)))
        self.end_headers()
        self.wfile.write(LARGE)


class Upstream(Echo):
    def do_CONNECT(self):
        self.server.record(
            event="tunnel", target=self.path, login=self.headers["Proxy-Authorization"]
        )
        address, port = self.path.split(":")
        with socket.create_connection((address, int(port))) as origin:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            origin.sendall(self.connection.recv(1 << 16))
            self.wfile.write(origin.makefile("rb").read())
        self.close_connection = True


@pytest.fixture
def canary(site):
    """A private address that serves plain HTTP, as a metadata service does."""
    server = site.serve(port=80, tls=False, private=True)
    yield site
    assert server.events == []


def test_public_hosts_are_reached_on_both_ports_and_audited(manage, site):
    site.serve(port=80, tls=False), site.serve(Large)
    script = f"""
        RUN {CURL} -H 'Host: elsewhere.lab.example' -d abc http://{site.name}/a?b > /plain && \\
            {CURL} --proxytunnel http://{site.name}/tunnelled > /tunnelled && \\
            {CURL} https://{site.name}/ | sha256sum > /large && \\
            head -c 3000000 /dev/zero > /0; {CURL} -T /0 https://api.lab.example > /upload; \\
            {CURL} https://private.lab.example || true
    """
    box = built(manage, images.debian(), script)
    plain, tunnelled, upload = (
        box.exec("cat", name).json() for name in ("/plain", "/tunnelled", "/upload")
    )
    assert (plain["path"], plain["length"], plain["headers"]["host"]) == ("/a?b", 3, site.name)
    assert (tunnelled["path"], upload["length"]) == ("/tunnelled", 3_000_000)
    assert box.exec("cat", "/large").stdout.startswith(hashlib.sha256(LARGE).hexdigest())

    # The app gets none of this, and its image shows no trace of it.
    box.exec("curl", "-sS", "https://api.lab.example", code=56)
    assert "61099" not in box.exec("env").stdout
    manage("stop", box)
    for shown in (box.started.stderr, manage("egress", box, "--build").stdout):
        rows = {" ".join(line.split()) for line in shown.splitlines()}
        assert any(row.startswith(f"{site.name}:80 reached 2 ") for row in rows)
        assert any(row.startswith(f"{site.name}:443 reached 1 ") and "20.0" in row for row in rows)
        assert any(row.startswith("private.lab.example:443 refused") for row in rows)


def test_a_step_has_no_other_way_out_and_the_proxy_leads_to_nothing_private(manage, canary):
    other_port = canary.serve(port=8080, tls=False)
    name = f"{secrets.token_hex(4)}.origin.lab.example"
    urls = [
        *(f"http://{host}/" for host in (canary.private_name, canary.private_address)),
        *(f"http://{name}.lab.example/" for name in ("mixed", "loopback", "host")),
        f"http://{canary.name}:8080/",
    ]
    script = f"""
        RUN for url in {" ".join(urls)}; do {STATUS} $url; {STATUS} --proxytunnel $url; \\
            echo; done > /proxied; ls /sys/class/net > /links; \\
            {CURL} --noproxy '*' http://{canary.private_address}/; echo $? > /direct; \\
            getent hosts {name} || true
    """
    box = built(manage, images.debian(), script)
    tunnelled = ["403/200", "000/403", "403/200", "403/200", "403/200", "000/403"]
    assert box.exec("cat", "/proxied").stdout.splitlines() == [f"403/000 {it} " for it in tunnelled]
    assert box.exec("cat", "/direct").stdout == "7\n"
    assert "eth0" not in box.exec("cat", "/links").stdout
    assert other_port.events == [] and lab.dns_queries(name) == []


def test_hundreds_of_connections_at_once_each_get_their_own_answer(manage, site):
    site.serve(port=80, tls=False)
    script = f"""
        RUN mkdir /out; {CURL} --fail --parallel --parallel-immediate --parallel-max 300 \\
            -H 'Connection: close' -o '/out/#1' 'http://{site.name}/[1-400]'
    """
    box = built(manage, images.debian(), script)
    assert box.sh('cd /out; for n in *; do grep -l "\\"/$n\\"" $n; done | wc -l').stdout == "400\n"


def test_a_list_narrows_it_and_open_lifts_it(manage, site):
    unlisted = f"{secrets.token_hex(4)}.origin.lab.example"
    fronted = f"--connect-to {unlisted}:443:api.lab.example:443 https://{unlisted}"
    script = f"""
        RUN ({STATUS} https://api.lab.example; {STATUS} https://{unlisted}; {STATUS} {fronted}; \\
            true) > /seen
    """
    box = built(manage, images.debian(), script, egress=["api.lab.example"])
    assert box.exec("cat", "/seen").stdout == "200/200 000/403 000/200 "
    assert lab.dns_queries(unlisted) == []

    site.serve(port=80, tls=False, private=True)
    script = f"RUN wget -O /mirror http://{site.private_address}/{secrets.token_hex(4)}"
    assert "403" in refused(manage, script)
    box = built(manage, images.busybox(), script, network="open")
    assert box.exec("cat", "/mirror").json()["method"] == "GET"


def test_apt_installs_from_a_public_mirror_through_an_upstream_proxy(manage, site):
    for number in range(12):
        control = f"Package: p{number}\nVersion: 1\nArchitecture: all\nDescription: -\n"
        manage.write(f"p{number}/DEBIAN/control", control + "Maintainer: -\n")
        file = manage.write(f"mirror/p{number}.deb", "")
        run("dpkg-deb", "--build", manage.cwd / f"p{number}", file)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        with (file.parent / "Packages").open("a") as index:
            index.write(f"{control}Filename: {file.name}\nSize: {file.stat().st_size}\n")
            index.write(f"SHA256: {digest}\n\n")
    site.serve(partial(SimpleHTTPRequestHandler, directory=file.parent), port=80, tls=False)
    upstream = site.serve(Upstream, port=3128, tls=False, private=True)
    manage.write(
        "app/Dockerfile",
        f"""FROM {images.debian()}
        {UNCACHED}
        RUN echo 'deb [trusted=yes] http://{site.name}/ ./' > /etc/apt/sources.list && \\
            apt-get update && apt-get install -y $(seq -f p%g 0 11) && env > /seen""",
    )
    proxy = f"http://me:${{PASSWORD}}@{site.private_address}:3128"
    config = {"build": "app", "command": "sleep 600", "upstream_proxy": proxy}
    box = manage.start(config=config, env={"PASSWORD": "hunter2"})
    box.sh("dpkg --status p11; ! grep hunter2 /seen")
    asked = {(it["target"], it["login"]) for it in upstream.events if it["event"] == "tunnel"}
    assert asked == {(f"{site.address}:80", "Basic bWU6aHVudGVyMg==")}


def test_the_clients_proxy_login_stays_out(manage, tmp_path_factory):
    folder, proxy = tmp_path_factory.mktemp("docker"), "http://me:hunter2@proxy.lab.example:1"
    settings = dict.fromkeys(("httpProxy", "httpsProxy", "ftpProxy", "allProxy"), proxy)
    (folder / "config.json").write_text(json.dumps({"proxies": {"default": settings}}))
    (folder / "cli-plugins").symlink_to(Path(os.environ["DOCKER_CONFIG"], "cli-plugins"))
    manage.env["DOCKER_CONFIG"] = str(folder)
    box = built(manage, images.busybox(), f"RUN env > /seen # {secrets.token_hex(4)}")
    seen = box.exec("cat", "/seen").stdout
    assert "https_proxy=http://127.0.0.1" in seen and "hunter2" not in seen


@pytest.mark.parametrize(
    "script",
    [
        "ADD http://{private}/file /",
        'add ["ht\\u0074p://{private}/file", "/"]',
        "ENV A=tp:/\nADD ht${{A}}/{private}/file /",
        "A\\\n# between\nDD ht'tp':\\//{private}/file /",
        "ADD http://{private}/repository.git /",
        "ONBUILD ADD http://{private}/file /\nFROM first",
        "COPY --fr'om'={private}:80/image / /",
        "FROM {private}:80/image",
        "RUN --mount=from={private}:80/image,target=/m true",
        "RUN --network=host wget -Y off http://{private}/",
    ],
)
def test_the_engine_fetches_nothing_for_a_dockerfile(manage, canary, script):
    refused(manage, script.format(private=canary.private_address))


def test_nor_does_it_for_a_base_image_or_an_argument(manage, canary):
    address = canary.private_address
    base = images.build(f"FROM {images.busybox()}\nONBUILD ADD http://{address}/file /")
    refused(manage, "", base=base)
    refused(manage, "", base="$BASE", before="ARG BASE", args={"BASE": f"{address}:80/image"})

    # An image that the user has fetched is used, wherever it is from. BuildKit may ask its
    # registry about it, so that is another than the canary.
    held = f"{address}:81/held:1"
    engine.docker("tag", images.busybox(), held)
    manage.cleanup.callback(engine.docker, "rmi", held)
    steering = {"BUILDKIT_SYNTAX": held, "BUILDKIT_ATTEST_SBOM": f"generator={held}"}
    built(manage, held, f"COPY --from={held} /etc/passwd /copied", args=steering)


def test_the_image_of_another_instance_is_not_to_be_had(manage):
    first = built(manage, images.busybox(), "RUN echo private > /file")
    name = f"paddock-build:{first}_app"
    refused(manage, f"COPY --from={name} /file /")
    if step := engine.inspect(name, "image").get("Parent"):
        refused(manage, f"COPY --from={step.removeprefix('sha256:')[:8]} /bin/busybox /")
    assert "another sandbox" in manage("run", "--image", name, "--", "true", code=125).stderr


def test_a_dockerfile_means_what_it_means_to_docker(manage):
    manage.write("app/lib/a b.txt", "spaced\n")
    script = r"""
        ARG FILE=lib
        ADD ${FILE} /added/
        COPY ["lib/a b.txt", "/json"]
        RUN echo one \
        # a comment, and an empty line

            two > /joined # it's
        RUN ["/bin/sh", "-c", "echo \"$0\" > /exec", "a  b"]
        SHELL ["/bin/sh", "-ec"]
        RUN sleep 0.1 & wait; echo $((1<<2)) > /shifted; mkdir -m 777 /own
        USER 1234
        ENV JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Xmx1g"
        RUN env > /own/env; wget -qO- http://unknown.lab.example 2> /own/error || true
        FROM first AS second
        COPY --from=0 --chown="0:0" /json /copied
        FROM never-pulled.lab.example/unused
    """
    before = f"# syntax=docker/dockerfile:1\nARG NAME\nARG BASE=${{NAME:-{images.busybox()}}}"
    box = built(manage, "${BASE}", script, before=before, target="second")
    shown = box.sh("cat /added/* /copied /joined /exec /shifted /own/error").stdout.splitlines()
    assert shown[:5] == ["spaced", "spaced", "one two", "a  b", "4"] and "502" in shown[5]
    seen = box.exec("cat", "/own/env").stdout
    assert "-Dhttps.proxyHost=127.0.0.1" in seen and "JAVA_TOOL_OPTIONS= -Xmx1g\n" in seen
    assert "61099" not in box.exec("env").stdout
    assert "paddock-door" not in box.started.stderr


@only_on("buildkit")
def test_buildkits_own_forms_reach_the_proxy_too(manage):
    fetch = f"{CURL} https://api.lab.example/{secrets.token_hex(4)}"
    script = f"""
RUN <<EOF
# a comment
{fetch} > /plain
EOF
RUN <<-'EOF'
#!/usr/bin/env python3
\timport os; os.system("{fetch} > /script")
\tEOF
RUN --mount=type=cache,target=/cache bash <<A && cat <<"B" > /text
{fetch} > /fed
A
RUN not an instruction
B
RUN ["sh", "-c", "{fetch} > /exec"]
RUN --network=none ! {fetch}
"""
    box = built(manage, images.debian(), script)
    for name in ("/plain", "/script", "/fed", "/exec"):
        assert box.exec("cat", name).json()["method"] == "GET"
    assert box.exec("cat", "/text").stdout == "RUN not an instruction\n"


@only_on("buildkit")
def test_another_frontend_is_refused_and_a_cache_is_one_projects(manage):
    assert "syntax=" in refused(manage, "", before=f"# syntax={images.busybox()}")
    script = "RUN --mount=type=cache,id=shared,target=/c touch /c/{}; ls /c > /seen"
    built(manage, images.busybox(), script.format("one"), context="one")
    box = built(manage, images.busybox(), script.format("two"), context="two")
    assert box.exec("cat", "/seen").stdout == "two\n"


def failing_to_limit_steps(manage, times):
    failing = FailingEngine(manage.cwd / "engine", b'{"PidsLimit":4096}', times)
    manage.cleanup.callback(failing.close)
    return failing, replace(manage, env={**manage.env, **failing.env})


@only_on("classic")
@pytest.mark.parametrize("failures", [0, 3])
def test_a_step_has_memory_and_process_limits(manage, failures):
    failing, manage = failing_to_limit_steps(manage, failures)
    script = f"""
        RUN cd /sys/fs/cgroup; for n in $(seq 300); do \\
                grep -qs 4096 pids.max pids/pids.max && break; sleep 0.1; done; \\
            cat pids.max pids/pids.max memory.max memory/memory.limit_in_bytes > /limits; \\
            : {secrets.token_hex(4)}
    """
    limits = built(manage, images.busybox(), script).exec("cat", "/limits").stdout
    assert limits.split() == ["4096", str(4 << 30)] and failing.failures == failures


@only_on("classic")
def test_a_step_that_cannot_be_limited_ends_the_build(manage):
    _, manage = failing_to_limit_steps(manage, math.inf)
    box = built(manage, images.busybox(), "RUN sleep 60", code=1)
    assert "cannot limit the processes of a step" in box.started.stderr


@only_on("classic")
@pytest.mark.parametrize("network", [{}, {"network": "open"}], ids=["confined", "open"])
def test_a_build_outlasts_the_removal_of_another_image(manage, network):
    """The moment cannot be chosen, so the client's first answer is the one that was seen then."""
    client = f"""#!/bin/sh
        if [ "$1" = build ] && mkdir {manage.cwd}/failed; then
            echo 'unable to find image "sha256:{"0" * 64}"' >&2; exit 1
        fi
        exec {shutil.which("docker")} "$@"
    """
    folder = manage.write("bin/docker", client).parent
    (folder / "docker").chmod(0o755)
    manage = replace(manage, env={**manage.env, "PATH": f"{folder}:{os.environ['PATH']}"})
    box = built(manage, images.busybox(), "RUN echo whole > /seen", **network)
    assert box.exec("cat", "/seen").stdout == "whole\n" and (manage.cwd / "failed").exists()


@only_on("classic")
def test_a_step_that_fails_is_run_once(manage):
    said = refused(manage, f"RUN : sha256:{'0' * 64}; exit 137")
    assert "starts again" not in said and "may have run out of memory" in said


def test_a_killed_manage_leaves_no_proxy_and_no_step(manage, site, tmp_path_factory):
    server, seconds = site.serve(port=80, tls=False), 10_000 + secrets.randbelow(90_000)
    script = f"FROM {images.busybox()}\nRUN wget -qO/dev/null http://{site.name}/; sleep {seconds}"
    manage.write("app/Dockerfile", script)
    manage.write("sandbox.yaml", {"build": "app"})
    box, scratch = manage.instance(), tmp_path_factory.mktemp("scratch")

    def is_sleeping():
        commands = (_text(path) for path in Path("/proc").glob("[0-9]*/cmdline"))
        return f"sleep\0{seconds}\0" in commands

    process = manage.spawn("start", box, env={"TMPDIR": str(scratch)})
    wait_for(lambda: server.events and is_sleeping(), "the step", timeout=180)
    assert engine.find("container", instance=box.name, service="build-proxy")
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: not box.resources("container") and not is_sleeping(), "all of it to end")
    assert box.resources("network") == box.resources("volume") == []

    # Its copy of the context goes with the next build, as it does with `gc`.
    assert list(scratch.glob("paddock-build-*"))
    manage.write("app/Dockerfile", f"FROM {images.busybox()}\nCMD sleep 600")
    manage("start", box, env={"TMPDIR": str(scratch)})
    assert list(scratch.iterdir()) == []


def test_a_build_fails_with_its_proxy(manage, site):
    box, process = under_way(manage, site)
    engine.docker("kill", *engine.find("container", instance=box.name, service="build-proxy"))
    assert "the build's proxy failed" in process.communicate(timeout=120)[1].decode()
    assert process.returncode == 1


def _text(path):
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
