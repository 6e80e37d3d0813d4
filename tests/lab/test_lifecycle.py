"""start, stop, rm, ls, status, logs, config and extend."""

import signal
import socket

import pytest
from harness import backend, engine, images, lab
from harness.shell import run, wait_for

SERVE = "echo hello > /tmp/index.html; exec httpd -f -h /tmp -p {}"


def idle(manage, *arguments):
    return manage.start("--image", images.busybox(), *arguments, "--", "sleep", "600")


def state(box):
    return box.manage("status", box, "--json").json()["state"]


def assert_nothing_runs(box):
    assert box.resources("container") == box.resources("network") == []


@pytest.mark.docker
def test_the_demo_from_start_to_rm(manage):
    box = manage.start()
    assert box.started.stdout == f"http://127.0.0.1:{box.ports()[0]}\n"
    assert "Paddock" in box.get()
    labels = engine.inspect(box.container())["Config"]["Labels"]
    assert labels["com.docker.compose.project"] == f"paddock-{box}"
    (row,) = [row for row in manage("ls", "--json").json() if row["name"] == box.name]
    assert row["state"] == "running" and 3500 < row["seconds_left"] <= 3600

    started_at = backend.container(box.container()).started_at
    again = manage("start", box)
    assert "already running" in again.stderr and again.stdout == box.started.stdout
    assert backend.container(box.container()).started_at == started_at

    manage("stop", box)
    assert_nothing_runs(box)
    assert box.resources("volume") == [f"paddock-{box}_home_app", f"paddock-{box}_state"]
    assert "already stopped" in manage("stop", box).stderr
    assert state(box) == "stopped"

    assert "--yes" in manage("rm", box, code=1).stderr
    assert box.resources("volume")
    manage("rm", box, "--yes")
    assert box.resources("volume") == []
    assert "no instance" in manage("status", box, code=1).stderr


def test_data_and_settings_outlast_stop_and_a_new_image(manage, tmp_path_factory):
    def version(number):
        return images.build(
            f"FROM {images.busybox()}\nRUN mkdir -p /app/reports /app/cache /vol"
            f" && for d in /app/reports /app/cache /vol; do echo {number} > $d/seed; done\n"
            "VOLUME /vol\nWORKDIR /app"
        )

    config = {"command": "sleep 600", "persist": ["/app/reports"], "writable": ["/app/cache"]}
    box = manage.start("--ttl", "20m", config={"image": version(1), **config})
    assert box.sh("whoami; pwd; echo $HOME").stdout == "agent\n/app\n/home/agent\n"
    box.sh("for d in reports cache /vol ~/workspace; do echo mine >> $d/seed; done")
    show = "echo $(cat reports/seed cache/seed /vol/seed ~/workspace/seed)"

    manage("stop", box)
    restarted = manage("start", box, cwd=tmp_path_factory.mktemp("elsewhere"))
    assert "data from an earlier run" in restarted.stderr
    assert manage("config", box, "--json").json()["ttl"] == "20m"
    assert box.sh(show).stdout == "1 mine 1 mine 1 mine mine\n"

    manage("stop", box)
    manage("start", box, "--image", version(2))
    assert box.sh(show).stdout == "1 mine 2 1 mine mine\n"
    # One each for /app/cache, and for its own folders /app and /etc.
    volumes = manage("status", box, "--json").json()["volumes"]
    assert len([name for name in volumes if "_writable_" in name]) == 3


def test_an_images_own_user_keeps_its_name_and_gets_a_writable_home(manage):
    image = images.build(
        f"FROM {images.busybox()}\nRUN echo web:x:1234:1234::/home/web:/bin/sh >> /etc/passwd"
        " && mkdir -p /home/web && echo kept > /home/web/rc\nUSER web"
    )
    box = manage.start("--image", image, "--", "sleep", "600")
    seen = box.sh("whoami; touch ~/new /home/agent/workspace/new; cat ~/rc; echo $HOME")
    assert seen.stdout == "web\nkept\n/home/web\n"

    manage("stop", box)
    other = manage("start", box, "--image", images.busybox(), "--", "sleep", "600")
    assert "who owns its data" in other.stderr
    box.sh("echo more >> /home/agent/workspace/new")


def test_only_listed_variables_get_in_and_unchanged(manage):
    awkward = "a $HOME ${X} $$ \"q\" 'r' \\ #x\nsecond: é😀"
    manage.write(
        ".env",
        "\ufeffexport KEY='se$cret\r\nvalue'\r\nUNLISTED=1\r\nDOCKER_HOST=tcp://127.0.0.1:1\r\n"
        'SANDBOX_EGRESS_HOSTS="api.lab.example, other.lab.example" # two\r\n',
    )
    config = f"image: {images.busybox()}\npass_env: [KEY]\nenv: {{V: 1.10, FLAG: no}}\n"
    box = manage.start(
        "--env", f"TEXT={awkward}", "--", "sleep", "600", config=config, env={"OUTSIDE": "1"}
    )
    seen = box.sh('printf "%s|" "$TEXT" "$KEY" $V $FLAG "$UNLISTED$OUTSIDE"').stdout
    assert seen == f"{awkward}|se$cret\nvalue|1.10|no||"
    if not lab.ON_CLUSTER:
        assert f"TEXT={awkward}" in engine.inspect(box.container())["Config"]["Env"]
    assert f"{manage.cwd}/.env:5" in box.started.stderr

    shown = [manage("config", box), manage("config", box, "--compose"), manage("status", box)]
    assert "$cret" not in backend.described(box.name) + backend.stored(box.name)
    assert not any("$cret" in result.stdout + result.stderr for result in [box.started, *shown])


def test_a_build_gets_no_env_file_and_obeys_dockerignore(manage):
    manage.write("Dockerfile", f"FROM {images.busybox()}\nARG WORD\nENV W=$WORD\nCOPY . /src\n")
    for name in [".env", ".env.local", "deep/.env", "deep/kept", "ignored/file"]:
        manage.write(name, "KEY=1\n")
    manage.write(".dockerignore", "ignored\r\nsandbox.yaml\r\n!.env\r\n")
    config = {"build": {"context": ".", "args": {"WORD": "$x"}}, "command": ["sleep", "600"]}
    box = manage.start(config=config)
    listing = box.sh("echo $W; find /src -type f | sort").stdout
    assert listing == "$x\n/src/.dockerignore\n/src/Dockerfile\n/src/deep/kept\n"
    manage("rm", box, "--yes")
    assert box.name not in engine.docker("images", "paddock-build").stdout


def test_an_app_on_its_own_loopback_is_reached_and_two_get_their_own_ports(manage):
    config = {"image": images.busybox(), "port": 8000}
    boxes = [
        manage.start("--", "sh", "-c", SERVE.format(address), config=config)
        for address in ["127.0.0.1:8000", "8000"]
    ]
    assert [box.get() for box in boxes] == ["hello\n"] * 2
    assert boxes[0].ports() != boxes[1].ports()


@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        ("echo $KEY; echo last words; exit 3", [], ["code 3", "last words", "<hidden>"]),
        ("echo x > /bin/cache", [], ["--writable /bin\n"]),
        ("echo x > /start.sh", [], ["--writable /\n"]),
        ("for n in $(seq 99); do sleep 9 & done", ["--pids", "20"], ["--pids"]),
        ("cat /dev/zero > /run/full", [], ["limits: {tmp:"]),
        ("exec tail /dev/zero", ["--memory", "32m"], ["--memory"]),
        (SERVE.format(9000), ["--wait", "6s"], ["within 6s", "port: 9000"]),
        (
            r"printf 'CONNECT api.lab.example:443 HTTP/1.1\r\n\r\n' | nc egress 3128; exit 1",
            [],
            ["--allow api.lab.example"],
        ),
    ],
    ids=[
        "exit",
        "read-only",
        "root-file",
        "processes",
        "space",
        "memory",
        "other-port",
        "denied-host",
    ],
)
def test_a_failed_start_says_why_and_leaves_nothing_running(manage, script, flags, expected):
    config = {"image": images.busybox(), "port": 8000, "pass_env": ["KEY"]}
    secret = {"KEY": "hunter2hunter2"}
    box = manage.start(*flags, "--", "sh", "-c", script, config=config, env=secret, code=1)
    assert all(text in box.started.stderr for text in expected), box.started
    assert "hunter2" not in box.started.stderr
    assert_nothing_runs(box)


@pytest.mark.docker
def test_what_is_missing_gets_one_error_with_its_remedy(manage):
    def refusal(*arguments, **options):
        box = manage.start(*arguments, code=1, **options)
        assert box.started.stderr.count("error:") == 1, box.started
        assert_nothing_runs(box)
        return box.started.stderr

    assert "docker pull no-such-image" in refusal("--image", "no-such-image")
    assert "not installed" in refusal(env={"PATH": "/nonexistent"})
    assert "/no/program" in refusal("--image", images.busybox(), "--", "/no/program")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on 127.0.0.1 is taken" in refusal("--port", port)


@pytest.mark.docker
def test_on_a_remote_engine_a_taken_port_moves_unless_it_was_chosen(manage):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "is taken" in manage.remote().start("--port", port, code=1).started.stderr
        command = ["sh", "-c", SERVE.format(80)]
        service = {"image": images.busybox(), "command": command, "ports": [f"{port}:80"]}
        manage.write("compose.yaml", {"services": {"web": service}})
        box = manage.remote().start(config={"compose": "compose.yaml"})
        assert box.ports() != [port] and box.get() == "hello\n"


@pytest.mark.docker
def test_a_user_who_may_not_use_the_engine_is_told_how_to_get_access(manage):
    # The capability only lets that user reach the binary, wherever the checkout is.
    caps = "+dac_read_search"
    user = ["--reuid=4242", "--regid=4242", "--clear-groups", "--inh-caps", caps]
    argv = ["setpriv", *user, "--ambient-caps", caps, manage.argv()[-1], "ls"]
    assert "`docker` group" in run(*argv, env={"PATH": manage.env["PATH"]}, code=1).stderr


@pytest.mark.docker
def test_the_current_context_is_followed(manage):
    env = {"DOCKER_CONFIG": str(manage.cwd / "docker"), "DOCKER_HOST": ""}
    docker = {"env": {**manage.env, **env}}
    for name, host in [("lab", lab.REMOTE_DOCKER_HOST), ("dead", "unix:///nonexistent.sock")]:
        engine.docker("context", "create", name, "--docker", f"host={host}", **docker)
    engine.docker("context", "use", "dead", **docker)
    assert "/nonexistent.sock" in manage("ls", env=env, code=1).stderr
    assert "Paddock" in manage.start(env={**env, "DOCKER_CONTEXT": "lab"}).get()


def test_ctrl_c_during_start_leaves_nothing_running(manage):
    manage.write("sandbox.yaml", {"image": images.busybox(), "port": 80, "command": "sleep 600"})
    for step in [b"Creating", b"Waiting for app"]:
        box = manage.instance()
        start = manage.spawn("start", box)
        assert any(line.startswith(step) for line in start.stderr)
        start.send_signal(signal.SIGINT)
        assert b"interrupted" in start.communicate(timeout=120)[1] and start.returncode == 1
        assert_nothing_runs(box)


def test_expiry_ends_every_container_unless_the_deadline_was_extended(manage):
    extended = idle(manage, "--ttl", "30s")
    manage("extend", extended, "10m")
    left = manage("status", extended, "--json").json()["seconds_left"]
    assert 500 < left <= 630
    script = "echo kept > ~/file; echo said; sleep 600"
    box = manage.start("--image", images.busybox(), "--ttl", "30s", "--", "sh", "-c", script)

    backend.exit_codes(*box.resources("container"))
    assert (state(box), state(extended)) == ("expired", "running")
    assert manage("logs", box).stdout == "said\n"
    assert "not running" in manage("extend", box, "1h", code=1).stderr
    manage("stop", box)
    assert state(box) == "expired"
    manage("start", box, "--ttl", "1h", "--", "sleep", "600")
    assert box.sh("cat ~/file").stdout == "kept\n"
    manage("stop", box)
    assert state(box) == "stopped"


def test_logs_follow_until_the_app_ends_and_status_has_its_code(manage):
    until = "until [ -e /tmp/{} ]; do sleep 0.1; done"
    script = f"echo one; {until.format('go')}; echo two >&2; {until.format('end')}; exit 7"
    box = manage.start("--image", images.busybox(), "--", "sh", "-c", script)
    logs = manage.spawn("logs", box, "-f")
    assert logs.stdout.readline() == b"one\n"
    box.sh("touch /tmp/go")
    assert logs.stdout.readline() == b"two\n"
    box.sh("touch /tmp/end", code=None)
    assert logs.stdout.read() == b""
    wait_for(lambda: state(box) == "exited")
    assert manage("status", box, "--json").json()["services"][0]["exit_code"] == 7


@pytest.mark.parametrize(
    "dockerfile",
    [
        "RUN ln -s /tmp /.paddock",
        "VOLUME /.paddock",
        "RUN ln -s /.paddock /data\nVOLUME /data",
        "RUN ln -s /.paddock /home",
        "USER 64999",
    ],
)
def test_an_image_cannot_take_the_supervisors_place(manage, dockerfile):
    image = images.build(f"FROM {images.busybox()}\n{dockerfile}")
    box = manage.start("--image", image, "--", "sleep", "600", code=1)
    assert ".paddock" in box.started.stderr or "Paddock's own" in box.started.stderr
    assert_nothing_runs(box)


def test_a_link_left_in_the_data_cannot_move_a_mount(manage):
    config = {"image": images.busybox(), "command": "sleep 600", "persist": ["/home/agent/a/b"]}
    box = manage.start(config=config)
    box.sh("cd; mv a old; mkdir a; ln -s /.paddock a/b")
    manage("stop", box)
    assert "leads through a link" in manage("start", box, code=1).stderr
    assert_nothing_runs(box)


@pytest.mark.docker
def test_doctor_tries_the_real_thing_and_names_what_is_lacking(manage):
    report = manage("doctor", "--json").json()
    assert {check["check"]: check["status"] for check in report["checks"]}["trial"] == "pass"
    lacking = manage("doctor", env={"PATH": "/nonexistent"}, code=1).stdout
    assert "hint: install the `docker compose` plugin" in lacking


def test_a_link_that_an_image_puts_in_a_shared_volume_cannot_move_a_mount(manage):
    image = images.build(
        f"FROM {images.busybox()}\nRUN mkdir /a /b && ln -s /.paddock/supervisor /a/f"
    )
    manage.write("impostor", "#!/bin/sh\nsleep 600\n").chmod(0o755)
    service = {"image": image, "volumes": ["v:/a", "v:/b", "./impostor:/b/f"]}
    manage.write("compose.yaml", {"services": {"web": service}, "volumes": {"v": {}}})
    box = manage.start(config={"compose": "compose.yaml"}, code=1)
    assert "leads through a link" in box.started.stderr
    assert_nothing_runs(box)


def test_a_link_that_the_engine_misreports_cannot_move_a_mount(manage):
    links = r"ln -s $(printf '/\377') /x && ln -s /.paddock/supervisor $(printf '/\357\277\275')"
    image = images.build(f"FROM {images.busybox()}\nRUN {links}")
    manage.write("impostor", "#!/bin/sh\nsleep 600\n").chmod(0o755)
    service = {"image": image, "volumes": ["./impostor:/x"]}
    manage.write("compose.yaml", {"services": {"web": service}})
    assert "not UTF-8" in manage.start(config={"compose": "compose.yaml"}, code=1).started.stderr


@pytest.mark.parametrize(
    "keys",
    [{"volumes": ["./prod.env:/x"]}, {"build": {"context": ".", "dockerfile": ".env"}}],
    ids=["copy", "dockerfile"],
)
def test_the_env_file_is_withheld_under_another_name(manage, keys):
    (manage.cwd / ".env").symlink_to(manage.write("prod.env", "KEY=HUNTER2\n"))
    manage.write("compose.yaml", {"services": {"web": {"image": images.busybox(), **keys}}})
    refusal = manage.start(config={"compose": "compose.yaml"}, code=1).started.stderr
    assert "never enter a sandbox" in refusal and "HUNTER2" not in refusal


def test_a_fork_of_a_built_app_keeps_its_writable_paths(manage):
    manage.write("app/Dockerfile", f"FROM {images.busybox()}\nRUN mkdir /cache\n")
    box = manage.start(config={"build": "app", "command": "sleep 600", "writable": ["/cache"]})
    box.sh("echo kept > /cache/file")
    copy = manage.instance()
    manage("fork", box, copy)
    manage("start", copy)
    assert copy.sh("cat /cache/file").stdout == "kept\n"


def test_a_persistent_folder_begins_with_the_images_very_names(manage):
    name = r"$(printf 'caf\303\251\nau lait')"
    image = images.build(
        f'FROM {images.busybox()}\nRUN mkdir /d; touch "/d/{name}"; ln -s a//b /d/l'
    )
    box = manage.start(config={"image": image, "command": "sleep 600", "persist": ["/d"]})
    assert box.sh(f'test -f "/d/{name}"; readlink /d/l').stdout == "a//b\n"


def test_a_ttl_that_runs_out_during_the_start_is_named(manage):
    config = {"image": images.busybox(), "command": "sleep 600", "port": 80, "ttl": "1s"}
    assert "give a longer --ttl" in manage.start(config=config, code=1).started.stderr
