"""`compose:` with the habits of real stacks: what is rewritten, and what is refused."""

import socket
import time
import urllib.request

import pytest
from harness import backend, engine, images, lab

SECRET = "s3cret 'with' \"quotes\" $AND ${MORE}"

STACK = """
version: "3.8"
name: shop
include: [parts/vault.yaml]

x-common: &common
  image: ${IMAGE}
  restart: unless-stopped
  extra_hosts: ["host.docker.internal:host-gateway"]

services:
  front:
    <<: *common
    container_name: Shop-Front
    user: "${UID}:${GID}"
    entrypoint: /bin/sh -c "exec httpd -f -p 80 -h /site"
    ports: ["0.0.0.0:${FRONT_PORT:-3000}:80", "53:53/udp"]
    networks: [edge]
    links: ["api:backend"]
    volumes:
      - ./site:/site
      - ./front.conf:/etc/front.conf
      - ./site/.env.local:/app/.env
      - ~/.shop:/root/.shop
      - ./not-there-yet:/uploads
      - /scratch
    configs: [{source: banner, target: /etc/banner}]
    secrets: [token]

  api:
    extends: {file: parts/base.yaml, service: server}
    env_file: api.env
    hostname: steady
    entrypoint: [sh, -c, 'test -e /shared/migrated && exec "$$@"', --]
    environment:
      URL: "db://me:${DB_PASSWORD}@vault/$$literal"
      FLAG: yes
      TIME: 22:22
      WORD: "na\u00efve \U0001f40e"
    expose: [8000]
    networks:
      edge:
      back: {aliases: [inner]}
    volumes: ["shared:/shared:ro"]
    healthcheck:
      test: ["CMD-SHELL", "touch /tmp/checked"]
      interval: 1s
    depends_on:
      migrate: {condition: service_completed_successfully}

  migrate:
    <<: *common
    restart: "no"
    user: "70"
    command: [sh, -c, "sleep 1; echo done >> /shared/migrated"]
    networks: [back]
    volumes: ["shared:/shared"]

  gpu:
    <<: *common
    profiles: [gpu]
    devices: [/dev/dri]

networks:
  edge: {driver: bridge}
  back: {internal: true}
volumes:
  shared: {name: everybodys}
configs:
  banner: {content: "${UNSET:-banner}"}
secrets:
  token: {file: ./token.txt}
"""
BASE = """
services:
  server:
    image: ${IMAGE}
    command: httpd -f -p 8000 -h /www
    environment: [FROM_BASE=1, FLAG=no, "PRICE=$$5"]
    volumes: ["./www:/www"]
"""
VAULT = """
services:
  vault:
    image: ${IMAGE}
    command: httpd -f -p 8000 -h /www
    volumes: ["./www:/www"]
    networks: [back]
    depends_on:
      api: {condition: service_healthy}
"""
if lab.ON_CLUSTER:
    # One pod keeps no services apart, and has each port once.
    STACK = STACK.replace("networks: [edge]", "networks: [edge, back]")
    STACK = STACK.replace("{internal: true}", "{}")
    VAULT = VAULT.replace("8000", "8001")


@pytest.fixture(scope="module")
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture(scope="module")
def shop(module_manage, taken_port, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    module_manage.write(home / ".shop/history", "private")
    files = {
        "compose.yaml": STACK,
        "parts/base.yaml": BASE,
        "parts/vault.yaml": VAULT,
        "parts/www/index.html": "inner page",
        "site/index.html": "front page",
        "site/.env": "UNLISTED=nested-value",
        "front.conf": "conf",
        "token.txt": "token",
        ".env": f"UNLISTED=unlisted-value\nFRONT_PORT={taken_port}\n",
        "api.env": "MODE=production\nFLAG=overruled\n",
        "site/.env.local": "FRONT_PORT=1",
    }
    for path, content in files.items():
        module_manage.write(path, content)
    (module_manage.cwd / "token.txt").chmod(0o600)
    (module_manage.cwd / "site/outside").symlink_to(home / ".shop/history")
    config = {
        "compose": "./compose.yaml",
        "env": {"IMAGE": images.busybox()},
        "pass_env": ["DB_PASSWORD", "FRONT_PORT"],
    }
    return module_manage.start(config=config, env={"DB_PASSWORD": SECRET, "HOME": str(home)})


def fetch(shop, service, url, patience=30):
    return shop.sh(f"timeout {patience} wget -Y off -qO- {url}", service=service, code=None).stdout


def test_what_the_app_may_notice_is_printed_last_and_the_rest_in_a_line(shop):
    grants, changes = shop.started.stderr.split("note: adapted or dropped, to no effect on the app")
    lines = [line for line in changes.splitlines() if "`manage forward" not in line]
    harmless, *warnings, _ = lines
    assert "front.conf to /etc/front.conf" in grants
    assert "container_name, driver, hostname, links, name, ports, version" in harmless
    assert harmless.endswith("their profile: gpu")
    assert all(line.startswith("warning: ") for line in warnings)
    for change in [
        "front.extra_hosts, migrate.extra_hosts: dropped",
        "front.ports: 53/udp dropped",
        "api.volumes /www, front.volumes /site, vault.volumes /www: a copy of the folder",
        "front.volumes /etc/front.conf: a read-only copy",
        "front.volumes /app/.env: not mounted",
        "front.volumes /root/.shop: a volume that begins empty, as the folder lies outside",
        "so they are empty: GID, UID",
    ]:
        assert any(change in line for line in warnings), change


@pytest.mark.docker
def test_a_taken_port_moves_and_port_80_needs_no_root(shop, taken_port):
    (port,) = shop.ports()
    assert port > taken_port
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/").read() == b"front page"
    (binding,) = engine.inspect(shop.egress())["HostConfig"]["PortBindings"].values()
    assert [entry["HostIp"] for entry in binding] == ["127.0.0.1"]


@pytest.mark.docker
def test_every_service_is_hardened_and_mounts_nothing_of_the_host(shop):
    own = tuple(engine.inspect(name, "volume")["Mountpoint"] for name in shop.resources("volume"))
    for service, uid in {"front": "1000", "api": "1000", "vault": "1000", "migrate": "70"}.items():
        container = engine.inspect(shop.container(service))
        host = container["HostConfig"]
        assert container["Config"]["User"].split(":")[0] == uid
        assert (host["ReadonlyRootfs"], host["CapDrop"], host["PidsLimit"]) == (True, ["ALL"], 256)
        assert host["RestartPolicy"]["Name"] in ("", "no")
        assert not host["ExtraHosts"] and not host["PortBindings"]
        for network in container["NetworkSettings"]["Networks"]:
            assert engine.inspect(network, "network")["Internal"]
        assert all(mount["Source"].startswith(own) for mount in container["Mounts"])


def test_services_find_each_other_by_name(shop):
    for name in ["api", "backend"]:
        assert fetch(shop, "front", f"http://{name}:8000/") == "inner page"
    assert fetch(shop, "api", "http://Shop-Front/") == "front page"
    assert fetch(shop, "vault", "http://inner:8000/") == "inner page"


@pytest.mark.docker
def test_networks_keep_services_apart(shop):
    (network,) = engine.inspect(shop.container("vault"))["NetworkSettings"]["Networks"].values()
    direct = f"http://{network['IPAddress']}:8000/"
    assert fetch(shop, "api", direct) == "inner page"
    assert fetch(shop, "front", direct, patience=3) == ""


def test_a_hostname_is_kept(shop):
    assert shop.exec("hostname", service="api").stdout == "steady\n"


def test_each_url_names_its_service(shop):
    services = shop.manage("status", shop, "--json").json()["services"]
    ports = {service["name"]: service["ports"] for service in services if service["ports"]}
    url = None if lab.ON_CLUSTER else f"http://127.0.0.1:{shop.ports()[0]}"
    assert ports == {"front": [{"port": 80, "url": url}]}


def test_conditions_were_waited_for(shop):
    assert shop.sh("cat /shared/migrated /tmp/checked", service="api").stdout == "done\n"
    assert "Read-only" in shop.sh("touch /shared/x", service="api", code=1).stderr


def test_only_listed_variables_and_literals_get_in(shop):
    lines = shop.exec("env", service="api").stdout.splitlines()
    env = dict(line.split("=", 1) for line in lines)
    assert env["URL"] == f"db://me:{SECRET}@vault/$literal"
    assert (env["FLAG"], env["TIME"], env["WORD"]) == ("yes", "22:22", "na\u00efve \U0001f40e")
    assert (env["FROM_BASE"], env["PRICE"], env["MODE"]) == ("1", "$5", "production")
    assert "UNLISTED" not in env
    assert "s3cret" not in shop.exec("env", service="front").stdout


def test_no_value_is_stored_or_shown(shop):
    containers = backend.described(shop.name)
    state = backend.stored(shop.name)
    shown = shop.manage("config", shop).stdout + shop.started.stdout + shop.started.stderr
    assert "DB_PASSWORD" in state
    for value in ["s3cret", "unlisted-value"]:
        assert value not in containers + state + shown


def test_files_are_read_only_copies(shop):
    files = ["/etc/front.conf", "/etc/banner", "/run/secrets/token"]
    assert shop.exec("cat", *files, service="front").stdout == "confbannertoken"
    for file in files:
        assert shop.sh(f"echo x >> {file}", service="front", code=None).code != 0
    shop.sh("test ! -e /app/.env; test ! -e /site/.env; test ! -e /site/outside", service="front")


def test_folders_are_the_instances_own(shop):
    script = "find /root/.shop /uploads /scratch -mindepth 1; touch /root/.shop/a /uploads/a"
    assert shop.sh(f"{script} /scratch/a /site/a /run/a", service="front").stdout == ""
    assert not (shop.manage.cwd / "site/a").exists()
    assert not (shop.manage.cwd / "not-there-yet").exists()


def test_tools_take_a_service(shop):
    read = shop.manage("fs", "read", shop, "--service", "vault", "/www/index.html")
    assert read.stdout == "inner page"


def test_each_start_brings_the_hosts_edits_and_keeps_the_apps(manage):
    volumes = ["./src:/src", "./conf:/conf:ro", "./note:/note"]
    service = {"image": images.busybox(), "command": "sleep 999", "volumes": volumes}
    manage.write("compose.yaml", {"services": {"only": service}})
    for path in ["src/code", "src/both", "src/deleted", "src/gone", "conf/site", "note"]:
        manage.write(path, "1\n")
    box = manage.start(config={"compose": "compose.yaml"})
    box.sh("rm /src/deleted; echo mine | tee /src/db /src/both")
    manage("stop", box)
    for path in ["src/code", "src/both", "conf/site", "note"]:
        manage.write(path, "2\n")
    (manage.cwd / "src/gone").unlink()
    assert "keeps its own /src/both" in manage("start", box).stderr
    found = box.sh("grep -r . /src /conf /note | sort | xargs").stdout
    assert found == "/conf/site:2 /note:2 /src/both:mine /src/code:2 /src/db:mine\n"


def test_flags_that_shaped_a_stack_hold_when_its_files_change(manage):
    def write(*ports):
        web = {"image": "${IMAGE}", "command": "httpd -f -p 80", "ports": ports}
        manage.write("compose.yaml", {"services": {"web": web}})

    write("14110:80")
    flags = ["--env", f"IMAGE={images.busybox()}"]
    box = manage.start(*flags, "--ttl", "20m", config={"compose": "compose.yaml"})
    manage("stop", box)
    assert manage("start", box).stderr.count("note: adapted") == 1
    assert manage("config", box, "--json").json()["ttl"] == "20m"

    manage("stop", box)
    write("14120:80", "14110:80")
    manage("start", box)
    assert (manage("config", box, "--json").json()["ttl"], box.ports()) == ("20m", [14120, 14110])


@pytest.mark.parametrize(
    ("first", "condition"),
    [
        ({"command": "false"}, "service_completed_successfully"),
        ({"command": "sleep 600", "healthcheck": {"test": "false"}}, "service_healthy"),
    ],
    ids=["job", "health"],
)
def test_a_service_never_runs_if_its_condition_fails(manage, first, condition):
    later = {"command": "touch /home/agent/ran", "depends_on": {"first": {"condition": condition}}}
    services = {"later": later, "first": first}
    image = {"image": images.busybox()}
    manage.write("compose.yaml", {"services": {name: it | image for name, it in services.items()}})
    box = manage.start("--wait", "3s", config={"compose": "compose.yaml"}, code=1)
    assert "error: first" in box.started.stderr
    assert "ran" not in manage("fs", "ls", box, "--service", "later", "/home/agent").stdout


def test_a_stack_is_extended_and_forked_whole(manage):
    manage.write("seed/deleted", "")
    shared = {"image": images.busybox(), "command": "sleep 600", "volumes": ["./seed:/seed"]}
    manage.write("compose.yaml", {"services": {"one": shared, "two": shared | {"user": "70"}}})
    box = manage.start("--ttl", "10m", config={"compose": "compose.yaml"})
    manage("extend", box, "1h")
    for service in ("one", "two"):
        deadline = box.sh("cat /.paddock/control/deadline", service=service).stdout
        assert int(deadline) > time.time() + 3600
        box.sh(f"rm -f /seed/deleted; touch /seed/{service} ~/own", service=service)

    fork = manage.instance()
    manage("fork", box, fork)
    manage("start", fork)
    owners = fork.sh("stat -c '%n %u' /seed/* ~/own", service="two").stdout
    assert owners == "/seed/one 1000\n/seed/two 70\n/home/agent/own 70\n"


def test_all_refusals_come_at_once_and_nothing_is_created(manage):
    manage.write("app/Dockerfile", f"FROM {images.busybox()}")
    manage.write(
        "compose.yaml",
        """
        x-bad: &bad {privileged: true}
        services:
          agent:
            <<: *bad
            build: {context: app, ssh: [default]}
            network_mode: ${MODE:-host}
            volumes: ["/var/run/docker.sock:/var/run/docker.sock", "${DATA:-/sys}:/data"]
          db:
            image: db
            volumes: ["rows:/rows"]
            enviroment: {A: b}
            environment: {PASSWORD: "${PASSWORD:?choose one}"}
        volumes: {rows: {external: true}}
        """,
    )
    box = manage.start(config={"compose": "compose.yaml"}, code=1)
    for line in [
        "agent.privileged: remove it",
        "agent.build.ssh: remove it",
        "agent.network_mode: remove it",
        "agent.volumes: remove /var/run/docker.sock",
        "agent.volumes: remove /sys",
        "db.enviroment: unknown key",
        "db.environment: PASSWORD needs a value (choose one)",
        "volumes.rows.external: remove it",
    ]:
        assert line in box.started.stderr
    assert "Building" not in box.started.stderr
    assert box.resources("volume") == box.resources("container") == []


def test_composes_own_complaint_is_passed_on(manage):
    service = {"image": images.busybox(), "depends_on": ["absent"]}
    manage.write("compose.yaml", {"services": {"web": service}})
    error = manage.start(config={"compose": "compose.yaml"}, code=1).started.stderr
    assert "cannot resolve" in error and "absent" in error
