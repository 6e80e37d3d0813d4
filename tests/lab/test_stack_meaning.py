"""A stack means what it means to Compose, or it does not start."""

import pytest
from harness import images


def idle(**keys):
    return {"image": images.busybox(), "command": "sleep 999", **keys}


def test_a_default_never_takes_the_place_of_a_value_in_dotenv(manage):
    variables = {"A": "${PASSWORD:-changeme}", "B": "${MODE:-same}"}
    manage.write("compose.yaml", {"services": {"db": idle(environment=variables)}})
    manage.write(".env", "PASSWORD=hunter2\nMODE=same\n")
    box = manage.start(config={"compose": "compose.yaml"}, code=1)
    assert "./.env: PASSWORD\n" in box.started.stderr
    for settings, values in [
        ({"env": {"PASSWORD": ""}}, "changeme same\n"),
        ({"pass_env": ["PASSWORD"]}, "hunter2 same\n"),
        ({"pass_dotenv": True}, "hunter2 same\n"),
    ]:
        manage.write("sandbox.yaml", {"compose": "compose.yaml", **settings})
        manage("start", box)
        assert box.sh("echo $A $B").stdout == values
        manage("stop", box)


def test_the_environment_of_a_base_beats_an_env_file(manage):
    base = {"image": images.busybox(), "environment": {"HOST": "db"}}
    child = {"extends": {"file": "base.yaml", "service": "base"}, "env_file": ".env"}
    manage.write("base.yaml", {"services": {"base": base}})
    manage.write("compose.yaml", {"services": {"web": {**child, "command": "sleep 999"}}})
    manage.write(".env", "HOST=localhost\n")
    box = manage.start(config={"compose": "compose.yaml", "pass_env": ["HOST"]})
    assert box.sh("echo $HOST").stdout == "db\n"


def test_the_override_file_is_merged_over_the_service_and_its_bases(manage):
    manage.write(
        "app/Dockerfile", f"FROM {images.busybox()} AS dev\nENV STAGE=dev\nFROM dev\nENV STAGE=last"
    )
    manage.write("one/file", "one")
    manage.write("two/file", "two")
    base = {"command": "false", "environment": {"A": "base", "B": "base", "C": "base"}}
    volumes = ["./one:/swapped", "./one:/kept"]
    web = {"extends": {"file": "base.yaml", "service": "base"}, "build": "app", "volumes": volumes}
    over = {
        "build": {"target": "dev"},
        "command": "sleep 999",
        "environment": ["B=over", "C"],
        "volumes": ["./two:/swapped"],
    }
    manage.write("base.yaml", {"services": {"base": base}})
    manage.write("compose.yaml", {"services": {"web": web, "off": idle()}})
    more = {"web": over, "off": {"profiles": ["tools"]}, "added": idle()}
    manage.write("compose.override.yaml", {"services": more})
    box = manage.start("--workspace", ".", config={"compose": "compose.yaml"})
    said = box.sh("echo $STAGE $A $B ${C-unset} $(cat /swapped/file /kept/file)", service="web")
    assert said.stdout == "dev base over unset twoone\n"
    services = manage("status", box, "--json").json()["services"]
    assert {service["name"] for service in services} == {"web", "added"}

    # It would be read first at the next start.
    box.sh("echo 'services: {}' > ~/workspace/compose.override.yml", service="web")
    pulled = manage("pull", box, "--service", "web", code=None)
    assert "compose.override.yml" in pulled.stdout + pulled.stderr
    assert not (manage.cwd / "compose.override.yml").exists()


def test_a_stacks_own_sandbox_port_is_not_the_published_one(manage):
    web = idle(command="httpd -f -p 80", ports=["14210:80"], environment=["SANDBOX_PORT"])
    manage.write("compose.yaml", {"services": {"web": web}})
    manage.write(".env", "SANDBOX_PORT=14220\n")
    box = manage.start(config={"compose": "compose.yaml", "pass_env": ["SANDBOX_PORT"]})
    assert (box.ports(), box.sh("echo $SANDBOX_PORT").stdout) == ([14210], "14220\n")


@pytest.mark.docker
def test_a_service_on_internal_networks_has_no_way_out_but_the_stacks_own_proxy(manage, site):
    lan = site.serve(port=8080, tls=False, private=True)
    curl = {"image": images.debian(), "command": "sleep 999"}
    own = {"HTTPS_PROXY": "http://filter:3128"}
    services = {
        "inner": curl | {"networks": ["back"], "environment": own},
        "alone": curl | {"network_mode": "none"},
        "filter": curl | {"networks": ["back", "default"]},
    }
    manage.write("compose.yaml", {"services": services, "networks": {"back": {"internal": True}}})
    forwards = {"nas": {"to": f"{site.private_address}:8080"}}
    config = {"compose": "compose.yaml", "forwards": forwards, "transparent": True}
    box = manage.start("--allow", "api.lab.example", config=config)
    assert (
        box.sh("echo $HTTPS_PROXY $https_proxy", service="inner").stdout == "http://filter:3128\n"
    )

    ways = ["-x egress:3128 https://api.lab.example", "--noproxy '*' https://api.lab.example"]
    ways.append("--noproxy '*' http://nas:8080")

    def open_ways(service):
        ask = "curl -fsS -m 30 --cacert /lab-ca.pem "
        return [box.sh(ask + way, service=service, code=None).code == 0 for way in ways]

    assert open_ways("inner") == open_ways("alone") == [False] * 3 and lan.events == []
    assert open_ways("filter") == [True] * 3
    assert "internal networks alone" in manage("egress", box).stdout
    assert "refused outright" in manage("verify", box, "--online").stdout


def test_a_mount_under_roots_home_is_found_through_home_and_home_never_moves(manage):
    def start(box, *volumes):
        stack = {"services": {"app": idle(volumes=volumes)}, "volumes": {"data": None}}
        manage.write("compose.yaml", stack)
        manage("start", box)
        return box

    manage.write("sandbox.yaml", {"compose": "compose.yaml"})
    first = start(manage.instance(), "data:/root/.app")
    first.sh("echo kept > ~/.app/db; echo too > ~/history; test -e /root/.app/db")
    manage("stop", first)
    assert start(first, "data:/data").sh("cat /data/db ~/history").stdout == "kept\ntoo\n"

    second = start(manage.instance())
    second.sh("mkdir ~/.app; echo mine > ~/.app/db")
    manage("stop", second)
    assert start(second, "data:/root/.app").sh("cat ~/.app/db").stdout == "mine\n"
