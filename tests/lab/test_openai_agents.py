"""The client for the OpenAI Agents SDK, under its real `Runner` and with its real tools."""

import asyncio
import io
import json
import re
import tarfile
import urllib.request
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from agents import RunConfig, Runner, RunState, set_tracing_disabled
from agents.sandbox import (
    LocalSnapshotSpec,
    Manifest,
    SandboxAgent,
    SandboxPathGrant,
    SandboxRunConfig,
    User,
    errors,
)
from agents.sandbox.capabilities import Filesystem, Shell
from agents.sandbox.entries import DockerVolumeMountStrategy, File, LocalDir, S3Mount
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from harness import backend, images
from harness.manage import BINARY
from openai.types.responses import ResponseCustomToolCall
from paddock import Secret
from paddock.openai_agents import PaddockSandboxClient, PaddockSandboxClientOptions
from toolbox import toolbox

set_tracing_disabled(True)

PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new\n*** End Patch\n"


def client_of(**settings):
    return PaddockSandboxClient(manage=BINARY, **{"image": images.debian()} | settings)


@asynccontextmanager
async def session_of(client, **arguments):
    session = await client.create(**arguments)
    try:
        yield session
    finally:
        await client.delete(session)


async def sh(session, script):
    result = await session.exec(script)
    assert result.ok(), result.stderr
    return result.stdout.decode()


def shell(call_id, cmd, **arguments):
    return [function_call("exec_command", {"cmd": cmd, **arguments}, call_id=call_id)]


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def of_sessions():
    return {name for name in backend.find("volume") if "agents-" in name}


def test_an_agent_works_on_its_manifest_with_the_sdks_tools(manage, monkeypatch):
    monkeypatch.chdir(manage.cwd)
    manage.write("project/run.sh", "#!/bin/sh\necho $GREETING from $PWD\n").chmod(0o755)
    manifest = Manifest(
        entries={"notes.txt": File(content=b"old\n"), "repo": LocalDir(src=Path("project"))},
        environment={"value": {"GREETING": "hello"}},
    )

    def answer(call):
        number = int(re.findall(r"session ID (\d+)", str(call.input))[-1])
        typed = {"session_id": number, "chars": "Ada\n", "yield_time_ms": 30_000}
        return [function_call("write_stdin", typed, call_id="4")]

    patch = {"type": "custom_tool_call", "name": "apply_patch", "call_id": "1", "input": PATCH}
    steps = [
        [ResponseCustomToolCall(**patch)],
        shell("2", "repo/run.sh; cat notes.txt; exit 3"),
        shell("3", "test -t 0 && read name && echo hi, $name", tty=True, yield_time_ms=250),
        ModelStep.respond(answer),
        shell("5", "yes | head -c 3000000; echo the end", max_output_tokens=50),
        [assistant_message("done")],
    ]
    agent = SandboxAgent(name="a", model=ScriptedModel(steps), default_manifest=manifest)
    snapshot = LocalSnapshotSpec(base_path=manage.cwd / "snapshots")
    config = SandboxRunConfig(client=client_of(image=toolbox()), snapshot=snapshot)
    before = of_sessions()
    result = asyncio.run(Runner.run(agent, "go", run_config=RunConfig(sandbox=config)))
    _, ran, _, typed, long = outputs(result)
    assert ran.endswith("exited with code 3\nOutput:\nhello from /workspace\nnew\n")
    assert "exited with code 0" in typed and "hi, Ada" in typed
    assert "output are left out" in long and long.endswith("the end\n")
    assert of_sessions() == before


def test_a_run_that_waited_for_approval_goes_on_from_its_snapshot(tmp_path):
    async def asks(context, arguments, call_id):
        return call_id == "2"

    def configure(tools):
        tools.exec_command.needs_approval = asks

    make = "echo kept >a; ln a b; ln -s /bin/sh link; mkfifo pipe; echo x >'s*'; echo y >sx"
    steps = [
        shell("1", make),
        shell("2", "cat a b 's*' sx; readlink link"),
        [assistant_message(".")],
    ]
    agent = SandboxAgent(
        name="a",
        model=ScriptedModel(steps),
        capabilities=[Filesystem(), Shell(configure_tools=configure)],
        default_manifest=Manifest(entries={"s*": File(content=b"fresh\n", ephemeral=True)}),
    )

    def config():
        client = client_of(secrets={"KEY": Secret("not-for-the-state", ["api.lab.example"])})
        snapshot = LocalSnapshotSpec(base_path=tmp_path)
        return RunConfig(sandbox=SandboxRunConfig(client=client, snapshot=snapshot))

    async def main():
        stored = (await Runner.run(agent, "go", run_config=config())).to_state().to_string()
        assert "not-for-the-state" not in stored
        state = await RunState.from_string(agent, stored)
        state.approve(*state.get_interruptions())
        return await Runner.run(agent, state, run_config=config())

    assert outputs(asyncio.run(main()))[-1].endswith("Output:\nkept\nkept\nfresh\ny\n/bin/sh\n")


def test_a_closed_session_resumes_on_its_files_but_not_with_other_settings():
    client = client_of(allow=["api.lab.example"])
    reach = "curl -so /dev/null -w %{http_connect} --cacert /lab-ca.pem https://api.lab.example"

    async def main():
        manifest = Manifest(root="/srv/my work", entries={"a": File(content=b"first\n")})
        async with session_of(client, manifest=manifest) as session:
            async with session:
                await sh(session, "echo second >a")
            assert backend.find("container", instance=session.state.instance) == []
            stored = json.dumps(client.serialize_session_state(session.state))
            with pytest.raises(ValueError, match="other settings"):
                await client_of().resume(client.deserialize_session_state(json.loads(stored)))
            async with await client.resume(
                client.deserialize_session_state(json.loads(stored))
            ) as again:
                assert await sh(again, f"cat a; {reach}") == "second\n200"
            with pytest.raises(ValueError, match="not the sandbox of a session"):
                await client.resume(session.state.model_copy(update={"instance": "my-app"}))

    asyncio.run(main())


def test_a_session_in_a_stack_keeps_the_sdks_rules(manage):
    options = PaddockSandboxClientOptions(exposed_ports=(8000,))
    grants = (SandboxPathGrant(path="/tmp", read_only=True),)
    manifest = Manifest(extra_path_grants=grants, users=[User(name="1000")])
    outside = io.BytesIO()
    with tarfile.open(fileobj=outside, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))

    idle = {"image": images.debian(), "command": "sleep 600"}
    stack = manage.write("compose.yaml", {"services": {"db": idle, "work": idle}})

    async def main():
        client = client_of(image=None, compose=stack, service="work")
        async with session_of(client, options=options, manifest=manifest) as session:
            await session.start()
            await session.write(Path("deep/page"), io.BytesIO(b"served"), user="1000")
            serve = "python3 -u -m http.server -b 127.0.0.1 8000"
            update = await session.pty_exec_start(serve, yield_time_s=0)
            await sh(session, "until curl -s http://127.0.0.1:8000; do sleep .1; done")
            url = (await session.resolve_exposed_port(8000)).url_for("http")
            assert urllib.request.urlopen(f"{url}deep/page", timeout=30).read() == b"served"
            await sh(session, "ln -s /etc/passwd link")
            for error, call in [
                (errors.ExposedPortUnavailableError, session.resolve_exposed_port(8001)),
                (errors.WorkspaceReadNotFoundError, session.read(Path("missing"))),
                (errors.InvalidManifestPathError, session.read(Path("link"))),
                (errors.WorkspaceArchiveWriteError, session.write(Path("/tmp/a"), io.BytesIO())),
                (errors.WorkspaceArchiveWriteError, session.hydrate_workspace(rewound(outside))),
                (errors.ExecTimeoutError, session.exec("sleep 60", timeout=0.2)),
                (RuntimeError, session.pty_write_stdin(session_id=update.process_id, chars="a")),
                (ValueError, session.exec("true", user="root")),
                (ValueError, session.read(Path("deep/page"), user="root")),
                (ValueError, session.pty_exec_start("true", user=User(name="nobody"))),
            ]:
                with pytest.raises(error):
                    await call

            await sh(session, "head -c 5000000 /dev/urandom >big; sha256sum big >sum")
            snapshot = await session.persist_workspace()
            await sh(session, "rm big")
            await session.hydrate_workspace(snapshot)
            await sh(session, "sha256sum -c sum")

            manage("stop", session.state.instance)
            for _ in range(2):
                with pytest.raises(errors.WorkspaceStartError, match="has ended"):
                    await session.start()

    def rewound(stream):
        stream.seek(0)
        return stream

    asyncio.run(main())


@pytest.mark.parametrize(
    ("run_as", "settings", "complaint"),
    [
        ("reviewer", {}, "cannot act as the user 'reviewer'"),
        (None, {"workspace": "project"}, "a `workspace` would go with the session"),
    ],
)
def test_what_shows_at_the_start_is_refused_before_the_model_is_called(
    manage, run_as, settings, complaint
):
    manage.write("project/file", "")
    file = manage.write("sandbox.yaml", {"command": ["sleep", "600"]} | settings)
    agent = SandboxAgent(name="a", model=ScriptedModel(), run_as=run_as)
    config = RunConfig(
        sandbox=SandboxRunConfig(client=client_of(image=images.busybox(), file=file))
    )
    before = of_sessions()
    with pytest.raises(ValueError, match=complaint):
        asyncio.run(Runner.run(agent, "go", run_config=config))
    assert of_sessions() == before


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ({"root": "/"}, "the root '/'"),
        ({"groups": [{"name": "staff", "users": []}]}, "the group 'staff'"),
        ({"entries": {"a": File(content=b"", group=User(name="b"))}}, "the group of a"),
        ({"extra_path_grants": [{"path": "/a", "host_path": "/srv"}]}, "the host_path of /a"),
        (
            {
                "entries": {
                    "a": S3Mount(
                        bucket="b", mount_strategy=DockerVolumeMountStrategy(driver="rclone")
                    )
                }
            },
            "mount",
        ),
    ],
)
def test_a_manifest_that_cannot_be_kept_is_refused(manifest, complaint):
    with pytest.raises((ValueError, errors.MountConfigError), match=complaint):
        asyncio.run(client_of().create(manifest=Manifest(**manifest)))


def test_a_setting_that_would_not_apply_is_refused():
    with pytest.raises(ValueError, match="network_mode"):
        PaddockSandboxClientOptions(network_mode="none")
    with pytest.raises(ValueError, match="workspace"):
        client_of(workspace=".")
    with pytest.raises(TypeError, match="alow"):
        client_of(alow=["api.lab.example"])
