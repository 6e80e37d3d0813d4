"""From Python: keys, hosts, the audit, deadlines, named instances and pools."""

import asyncio
import contextlib
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import paddock
import pytest
from harness import backend, engine, images, lab
from harness.manage import BINARY
from harness.shell import wait_for
from paddock import AsyncPool, Pool, Sandbox, Secret

HOST = "api.lab.example"
OTHER = "other.lab.example"


@pytest.fixture(scope="module")
def origin(module_site):
    return SimpleNamespace(name=module_site.name, events=module_site.serve().events)


@pytest.fixture(scope="module")
def trusting(tmp_path_factory):
    """Settings under which the proxy and the app trust the lab's origins."""
    file = tmp_path_factory.mktemp("settings") / "sandbox.yaml"
    file.write_text(f"image: {images.debian()}\ncommand: sleep 600\nextra_ca: {lab.CA}\n")
    return {"file": file, "manage": BINARY}


def new_key():
    return f"sk-{secrets.token_hex(16)}"


def reaches(sandbox, host):
    return sandbox.execute(["curl", "-sS", f"https://{host}"]).exit_code == 0


def key_sent_by(sandbox, origin, header="Authorization"):
    """What the origin gets when the app sends its $KEY."""
    path = f"/{secrets.token_hex(8)}"
    result = sandbox.execute(f'curl -sS -H "{header}: $KEY" https://{origin.name}{path}')
    assert result.exit_code == 0, result.stderr
    (request,) = [it for it in origin.events if it.get("path") == path]
    return request["headers"][header.lower()]


def row(manage, name):
    return next((it for it in manage("ls", "--json").json() if it["name"] == name), None)


def test_eight_threads_each_send_their_own_key_and_the_host_shows_none(trusting, origin):
    keys = [new_key() for _ in range(8)]

    def open_with(key):
        given = {"KEY": Secret(key, hosts=[origin.name], headers=["X-Custom"])}
        return Sandbox(secrets=given, **trusting)

    with ThreadPoolExecutor(8) as threads, contextlib.ExitStack() as all_open:
        boxes = [all_open.enter_context(it) for it in threads.map(open_with, keys)]
        assert list(threads.map(lambda it: key_sent_by(it, origin, "X-Custom"), boxes)) == keys
        shown = [boxes[0].execute("env").stdout, repr(Secret(keys[0], hosts=[HOST]))]
        shown.append(backend.described(boxes[0].name))
        for file in [*Path("/proc").glob("*/cmdline"), *Path("/proc").glob("*/environ")]:
            with contextlib.suppress(OSError):
                shown.append(file.read_text(errors="replace"))
        assert "PATH=" in "".join(shown[3:]) and not [it for it in keys if it in "".join(shown)]
        list(threads.map(Sandbox.close, boxes))


def test_a_given_key_is_masked_in_the_workspace_and_never_quoted(tmp_path):
    key = new_key()
    (tmp_path / "config.txt").write_text(f"token = {key}\n")
    given = {"KEY": Secret(key, hosts=[HOST])}
    with Sandbox(image=images.busybox(), workspace=tmp_path, secrets=given, manage=BINARY) as box:
        assert key not in box.execute(["cat", "config.txt"]).stdout
    for wrong in [{"KEY": Secret(HOST, hosts=[key])}, {"KEY": key}]:
        with pytest.raises((paddock.SandboxError, TypeError)) as raised:
            Sandbox(image=images.busybox(), secrets=wrong, manage=BINARY)
        assert "KEY" in str(raised.value) and key not in str(raised.value)


def test_allow_revoke_the_audit_and_verify(trusting):
    with Sandbox(allow=[], **trusting) as sandbox:
        assert not reaches(sandbox, HOST)
        sandbox.allow(HOST, OTHER)
        assert reaches(sandbox, HOST)
        sandbox.revoke(HOST)
        assert not reaches(sandbox, HOST) and reaches(sandbox, OTHER)
        decisions = [it for it in sandbox.audit() if it.event == "decision"]
        assert {(it.host, it.verdict) for it in decisions} == {
            *((HOST, "denied"), (HOST, "allowed"), (OTHER, "allowed"))
        }
        with pytest.raises(paddock.SandboxError):
            sandbox.allow("@/etc/hostname")
        report = sandbox.verify()
        assert report and "proxy" in [it.check for it in report.checks if it.status == "pass"]
        backend.loosen(*backend.find("container", instance=sandbox.name, role="app"))
        assert not sandbox.verify()


def test_with_no_list_there_is_no_network_to_allow(trusting):
    with Sandbox(**trusting) as sandbox:
        assert sandbox.verify() and sandbox.audit() == []
        with pytest.raises(paddock.SandboxError, match=r"allow=\[\]"):
            sandbox.allow(HOST)


def test_extend_moves_the_deadline_with_a_proxy_and_without(trusting):
    # It includes the start, which takes longer on a cluster.
    ttl = 25 if lab.ON_CLUSTER else 12

    def outlast(allow):
        with Sandbox(ttl=f"{ttl}s", allow=allow, **trusting) as sandbox:
            assert 300 < sandbox.extend("5m") <= 301 + ttl
            return sandbox.execute(f"sleep {ttl + 2}; echo on").stdout

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(outlast, [None, [HOST]])) == ["on\n"] * 2


def test_a_named_instance_outlives_its_caller_and_is_resumed_and_forked(manage, monkeypatch):
    first, copy = manage.instance(), manage.instance()
    manage.write("sandbox.yaml", "this: is not read")
    monkeypatch.chdir(manage.cwd)
    failing = images.build(f'FROM {images.debian()}\nCMD ["false"]')
    settings = {"start": True, "image": failing, "allow": [HOST], "manage": BINARY}
    with Sandbox(first.name, **settings) as sandbox:
        sandbox.write("~/note", "first")
    with Sandbox(first.name, **settings) as sandbox, sandbox.fork(copy.name) as forked:
        forked.execute("echo -n , forked >>~/note")
        assert (forked.name, forked.read("~/note")) == (copy.name, b"first, forked")
        with pytest.raises(paddock.SandboxError, match="other settings"):
            Sandbox(first.name, **settings | {"allow": []})
        forked.remove()
        sandbox.stop()
    assert row(manage, first.name)["state"] == "stopped" and not copy.resources("volume")
    with Sandbox(first.name, start=True, manage=BINARY) as sandbox:
        assert sandbox.read("note") == b"first" and sandbox.verify()
        sandbox.stop()
        sandbox.remove()
    assert not first.resources("volume")


def test_an_instance_whose_command_has_ended_says_how_to_keep_it_up(manage):
    box = manage.instance()
    file = manage.write("sandbox.yaml", {"image": images.busybox(), "command": ["true"]})
    with pytest.raises(paddock.SandboxError, match="to keep it up"):
        Sandbox(box.name, start=True, file=file, manage=BINARY)
    assert not box.resources("container")


def test_no_variable_stands_in_for_a_key_that_a_program_gave(manage, trusting, origin, monkeypatch):
    box, (own, rotated, operators) = manage.instance(), [new_key() for _ in range(3)]
    monkeypatch.setenv("KEY", operators)
    declared = f"secrets: {{KEY: {{hosts: [{origin.name}]}}}}"
    file = manage.write("sandbox.yaml", trusting["file"].read_text() + declared)

    def start(key=None):
        given = {"KEY": Secret(key, hosts=[origin.name])} if key else {}
        return Sandbox(box.name, start=True, secrets=given, file=file, manage=BINARY)

    sandbox = start(own)
    manage("start", box, env={"KEY": operators})
    assert key_sent_by(start(), origin) == own
    (sought,) = [it for it in start().verify().checks if it.check == "secrets"]
    assert sought.status == "warn" and "not sought" in sought.saw
    assert key_sent_by(start(rotated), origin) == rotated
    backend.kill(box.egress())
    assert "not stored" in manage("start", box, env={"KEY": operators}, code=1).stderr
    assert key_sent_by(start(own), origin) == own

    with sandbox.fork(manage.instance().name) as forked:
        assert forked.execute("echo $KEY").stdout == "\n" and not reaches(forked, origin.name)
        forked.stop()
    assert "goes without" in manage("start", forked.name, env={"KEY": operators}).stderr
    assert manage("exec", forked.name, "--", "sh", "-c", "echo $KEY").stdout == "\n"


def test_a_given_key_is_no_setting_and_a_compose_file_gets_its_placeholder(manage, monkeypatch):
    monkeypatch.setenv("SANDBOX_IMAGE", "not-the-stacks")
    service = {"image": images.busybox(), "environment": {"TOKEN": "${KEY}", "WHO": "${WHO:-a}"}}
    stack = manage.write("compose.yaml", {"services": {"web": service}})
    given = {name: Secret(new_key(), hosts=[HOST]) for name in ("KEY", "SANDBOX_TTL")}
    with Pool(size=1, compose=stack, secrets=given, manage=BINARY) as pool:
        with pytest.raises(paddock.SandboxError, match="uses WHO"):
            pool.take(env={"WHO": "b"})
        with pool.take() as sandbox:
            token, key = sandbox.execute(["sh", "-c", "echo $TOKEN $KEY"]).stdout.split()
    assert token == key and "placeholder" in token


def test_an_instance_with_no_name_runs_a_stack_and_goes_with_its_caller(manage, monkeypatch):
    service = {"image": images.busybox(), "command": "sleep 600"}
    database = {**service, "environment": {"FLAG": "${FLAG}"}, "env_file": "../db.env"}
    stack = manage.write("stack/compose.yaml", {"services": {"web": service, "db": database}})
    manage.write("db.env", "MODE=test")
    monkeypatch.chdir(manage.cwd)
    with pytest.raises(paddock.SandboxError, match="outside the project"):
        Sandbox(start=True, compose=stack, manage=BINARY)
    settings = {"compose": stack, "project": ".", "variables": {"FLAG": "a $b"}}
    with Sandbox(start=True, service="web", manage=BINARY, **settings) as web:
        assert (web.service, web.services) == ("web", ["db", "web"])
        with Sandbox(web.name, service="db", manage=BINARY) as db:
            shown = [it.execute(["sh", "-c", "echo $FLAG $MODE"]).stdout for it in (web, db)]
            assert shown == ["\n", "a $b test\n"]
            db.spawn(["sh", "-c", "echo hello | nc -l -p 9000"])
            assert web.execute(["sh", "-c", "until nc db 9000; do :; done"]).stdout == "hello\n"
    assert not backend.find("volume", instance=web.name)
    with pytest.raises(paddock.SandboxError, match="needs a name"):
        Sandbox(start=True, image=images.busybox(), workspace=manage.cwd, manage=BINARY)


def test_a_pool_hands_each_out_once_with_its_own_hosts_keys_and_deadline(manage, trusting, origin):
    mark, keys = backend.unusual_memory(), [new_key(), new_key()]
    with Pool(
        size=2, allow=[OTHER], memory=f"{mark >> 10}k", env={"POOL": "p"}, **trusting
    ) as pool:
        warm = backend.with_memory(mark)
        assert len(warm) == 2
        assert manage("exec", min(warm), "--", "true", code=None).code == 125
        first, second = (
            pool.take(secrets={"KEY": Secret(key, hosts=[origin.name])}, **more)
            for key, more in zip(keys, [{"allow": [HOST], "ttl": "48h"}, {}], strict=True)
        )
        bare = pool.take(allow=[], env={"USER": "c"})
        assert {first.name, second.name} == warm and bare.name not in warm
        assert [key_sent_by(it, origin) for it in (first, second)] == keys
        assert [reaches(it, HOST) for it in (first, second, bare)] == [True, False, False]
        assert [reaches(it, OTHER) for it in (first, second, bare)] == [False, True, False]
        assert bare.execute("echo $KEY $USER $POOL").stdout == "c p\n"
        assert first.verify() and second.verify()
        assert 47 * 3600 < row(manage, first.name)["seconds_left"] <= 48 * 3600 + 1
        assert 3000 < row(manage, second.name)["seconds_left"] <= 3601
        names = wait_for(
            lambda: len(names := backend.with_memory(mark)) == 5 and names, "the refill"
        )
    assert backend.with_memory(mark) == {first.name, second.name, bare.name} and reaches(
        first, HOST
    )
    for sandbox in (first, second, bare):
        sandbox.close()
    assert not [
        it for it in names for kind in ("network", "volume") if backend.find(kind, instance=it)
    ]
    with pytest.raises(paddock.SandboxError, match="closed"):
        pool.take()


def test_a_taken_sandbox_ends_at_its_own_deadline_with_no_help_from_outside(trusting):
    with Pool(size=1, **trusting) as pool:
        time.sleep(5)
        sandbox = pool.take(ttl="4s")
        assert sandbox.execute("echo alive").stdout == "alive\n"
    wait_for(lambda: not backend.left_of(sandbox.name, role="app"))
    others = backend.find("container", instance=sandbox.name)
    wait_for(lambda: not any(it.running for it in backend.containers(*others)))
    with pytest.raises(paddock.SandboxError, match="deadline"):
        sandbox.execute("true")
    sandbox.close()


def test_a_pool_passes_over_and_replaces_what_has_died(trusting):
    mark = backend.unusual_memory()

    async def main():
        async with AsyncPool(size=2, memory=f"{mark >> 10}k", allow=[HOST], **trusting) as pool:
            dead = backend.with_memory(mark)
            for name, role in zip(dead, ("app", "egress"), strict=True):
                backend.kill(*backend.find("container", instance=name, role=role))
            for sandbox in await asyncio.gather(pool.take(), pool.take()):
                async with sandbox:
                    assert sandbox.name not in dead
                    assert (await sandbox.execute(f"curl -sS https://{HOST}")).exit_code == 0
        assert not [name for name in dead if backend.find("volume", instance=name)]

    asyncio.run(main())


@pytest.mark.alone
@pytest.mark.docker
def test_a_pool_outlasts_a_restart_of_the_engine_and_leaves_nothing(trusting):
    mark = backend.unusual_memory()
    with Pool(size=2, memory=f"{mark >> 10}k", **trusting) as pool:
        before = backend.with_memory(mark)
        engine.stop()
        try:
            with pytest.raises(paddock.SandboxError, match="Docker"):
                pool.take()
        finally:
            engine.start()
        with pool.take(allow=[HOST]) as sandbox:
            assert reaches(sandbox, HOST)
    assert not [it for it in before if backend.find("network", instance=it)]


@pytest.mark.parametrize(
    ("options", "message"), [({"size": 0}, "size"), ({"image": "no-such/image"}, "no-such/image")]
)
def test_a_pool_that_cannot_be_filled_says_why(options, message):
    with pytest.raises(paddock.SandboxError, match=message):
        Pool(**{"image": images.busybox(), "manage": BINARY} | options)
