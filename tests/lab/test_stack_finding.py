"""A folder's own app starts with no sandbox.yaml, and gets `.env` by the user's word."""

from harness import backend, images
from harness.shell import run
from terminal import Terminal


def idle(**keys):
    return {"image": images.busybox(), "command": "sleep 999", **keys}


def recipe(manage, name):
    manage.write(name, f'FROM {images.busybox()}\nCOPY page /page\nCMD ["sleep", "999"]')
    manage.write("page", "built")


def test_a_dockerfile_is_built_and_no_config_starts_the_demo(manage):
    recipe(manage, "Dockerfile")
    box = manage.start()
    assert box.exec("cat", "/page").stdout == "built"
    assert "Paddock" in manage.start("--no-config").get()

    manage("stop", box)
    manage.write("page", "edited")
    manage("start", box, cwd="/")
    assert box.exec("cat", "/page").stdout == "edited"


def test_a_compose_file_given_with_f_may_hold_its_dockerfile(manage):
    inline = f'FROM {images.busybox()}\nRUN echo $$((6 * 7)) >/page\nCMD ["sleep", "999"]'
    manage.write("stack.yml", {"services": {"web": {"build": {"dockerfile_inline": inline}}}})
    assert manage.start("-f", "stack.yml").exec("cat", "/page").stdout == "42\n"


def test_a_file_in_a_subfolder_uses_its_project_and_no_more(manage):
    recipe(manage, "docker/Dockerfile")
    web = {"build": {"context": "..", "dockerfile": "docker/Dockerfile"}, "environment": ["A"]}
    manage.write("docker/compose.yaml", {"services": {"web": web}})
    manage.write("more.yaml", {"services": {"web": {"volumes": ["./.env.example:/example:ro"]}}})
    manage.write("docker/.env.example", "beside the first file")
    manage.write("docker/.env", "A=inner")
    manage.write(".env", "A=outer")
    box = manage.start(
        "--compose", "docker/compose.yaml", "--compose", "more.yaml", "--pass-dotenv"
    )
    assert box.sh("echo $A $(cat /page /example)").stdout == "inner builtbeside the first file\n"
    assert "does not get your values of A;" in box.started.stderr

    run("git", "init", cwd=manage.cwd)
    refused = manage("config", "new", cwd=manage.cwd / "docker", code=1).stderr
    assert "outside the project" in refused and "--compose FILE" in refused
    run("git", "add", "docker/compose.yaml", cwd=manage.cwd)
    shown = manage("config", "new", "--json", cwd=manage.cwd / "docker").json()
    assert shown["build"]["context"] == str(manage.cwd)


def test_values_of_dotenv_go_only_where_they_are_named_and_are_never_stored(manage):
    password = 'hunter2 "it\'s" $x'
    services = {
        "db": idle(environment={"PASSWORD": "${PASSWORD:-changeme}"}, cap_add=["CHOWN"]),
        "runner": idle(
            env_file="own.env", command="sh -c 'echo \"$$*\" >~/argv; sleep 999' - $FLAGS"
        ),
        "api": idle(environment=["AUTH=Bearer ${KEY}"], labels=["a=b"]),
    }
    manage.write("compose.yaml", {"services": services})
    manage.write("own.env", "MODE=production\nOWN_PASSWORD=dev")
    dotenv = 'PASSWORD="hunter2 \\"it\'s\\" $$x"\n'
    dotenv += "FLAGS=-a   hunter3\nKEY=hunter4-of-the-api\nOTHER=hunter5"
    manage.write(".env", dotenv)
    manage.write("sandbox.yaml", {"secrets": {"KEY": {"hosts": ["api.lab.example"]}}})
    box = manage.start(code=1)
    assert "./.env: FLAGS, PASSWORD\nhint: to agree, add --pass-dotenv;" in box.started.stderr
    assert box.resources("volume") == []

    said = manage("start", box, "--pass-dotenv").stderr
    assert said.splitlines()[-2].startswith("warning: db.cap_add: dropped")
    assert box.sh('echo "$PASSWORD"', service="db").stdout == f"{password}\n"
    runner = box.sh(
        "until [ -s ~/argv ]; do sleep .1; done; cat ~/argv; env", service="runner"
    ).stdout
    assert runner.startswith("-a hunter3\n") and runner.count("hunter") == 1
    assert "MODE=production" in runner and "OWN_PASSWORD=dev" in runner
    assert box.sh('test "$AUTH" = "Bearer $KEY"; env', service="api").stdout.count("hunter") == 0
    containers = backend.described(box.name)
    state = backend.stored(box.name)
    assert "PASSWORD" in state
    assert "hunter" not in containers + state + said + manage("config", box).stdout
    assert " 0 fail" in manage("verify", box).stdout

    manage("stop", box)
    manage.write(".env", dotenv.replace("hunter2", "changed"))
    (manage.cwd / "sandbox.yaml").unlink()
    assert "stored settings hold" in manage("start", box, cwd="/").stderr
    assert box.sh("echo $PASSWORD", service="db").stdout.startswith("changed")


def test_a_terminal_is_asked_once(manage):
    manage.write("compose.yaml", {"services": {"db": idle(environment=["PASSWORD"])}})
    manage.write(".env", "PASSWORD=hunter2")
    box = manage.instance()
    for answer, code in [("\n", 1), ("y\n", 0)]:
        assert box.resources("volume") == []
        with Terminal(manage, "start", box) as terminal:
            terminal.expect("./.env: PASSWORD")
            terminal.expect("[y/N]")
            terminal.type(answer)
            terminal.expect("nothing was started" if code else "runs for")
            assert terminal.wait() == code and "hunter2" not in terminal.seen
    manage("stop", box)
    manage("start", box)
    assert box.sh("echo $PASSWORD").stdout == "hunter2\n"
