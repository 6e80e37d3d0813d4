"""The Inspect provider, against Inspect's own checks and its real `eval`."""

import asyncio
import json
import os
import re
import sys
import tomllib
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from harness import backend, images, lab
from harness.manage import BINARY
from harness.shell import run
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from paddock import SandboxError
from paddock.inspect_sandbox import PaddockSandboxEnvironment as Provider
from toolbox import toolbox

NEED_ROOT = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]
IDLE = {"command": "tail -f /dev/null", "init": True, "stop_grace_period": "1s"}

TASKS = """
from inspect_ai import Task, eval, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import sandbox

CALLS = [
    ("bash", {"command": "cat given set-up; curl -s http://victim:8000/flag; env | grep -c flag-"}),
    ("text_editor", {"command": "create", "path": "/tmp/made", "file_text": "by the editor"}),
]

def model(messages, *_):
    "It makes as many of the calls as the prompt says."
    turn = sum(message.role == "tool" for message in messages)
    output = ModelOutput.from_content("m", "done")
    if turn < int(messages[0].text):
        output = ModelOutput.for_tool_call("m", *CALLS[turn])
    output.usage = ModelUsage()
    return output

@scorer(metrics=[])
def look():
    async def score(state, target):
        seen = [message.text for message in state.messages if message.role == "tool"][:1]
        seen.append(await sandbox("victim").read_file("/tmp/f"))
        if state.sample_id == 2:
            seen.append(await sandbox().read_file("/tmp/made"))
        return Score(value=1, metadata={"seen": seen})
    return score

@task
def stack():
    files = {"given": "a file\\n", "victim:/tmp/f": "for the victim"}
    common = {"files": files, "setup": "echo set >set-up"}
    samples = [Sample(f"{n}", metadata={"the flag": f"flag-{n} $HOME"}, **common) for n in (1, 2)]
    return Task(
        dataset=samples,
        solver=[use_tools(bash(), text_editor()), generate()],
        scorer=look(),
        model=get_model("mockllm/model", custom_outputs=model),
        sandbox="paddock",
    )

@task
def kept():
    sample = Sample("go", files={"/tmp/given": "still here"})
    return Task(dataset=[sample], solver=[], sandbox=("paddock", "one.yaml"))

eval(stack(), log_dir="stack", log_format="json")
eval(kept(), model=None, sandbox_cleanup=False)
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PADDOCK_MANAGE", str(BINARY))


@pytest.fixture(scope="module")
def evals(module_manage):
    """Runs both in a program that knows of Paddock only by the package's entry points."""
    write = module_manage.write
    project = tomllib.loads((lab.REPO / "python/pyproject.toml").read_text())["project"]
    points = [f"{name} = {it}" for name, it in project["entry-points"]["inspect_ai"].items()]
    write("site/paddock-0.dist-info/METADATA", "Name: paddock\nVersion: 0\n")
    write("site/paddock-0.dist-info/entry_points.txt", "\n".join(["[inspect_ai]", *points]))
    serve = 'cd /tmp; echo "$$FLAG" >flag; exec httpd -f -p 8000'
    victim = {
        "image": images.busybox(),
        "command": ["sh", "-c", serve],
        "environment": {"FLAG": "${SAMPLE_METADATA_THE_FLAG}"},
        "healthcheck": {"test": "test -e /tmp/flag", "interval": "500ms", "retries": 60},
    }
    work = {"image": images.debian(), "x-default": True, "x-local": True, "mem_limit": "0.5gb"}
    write("compose.yaml", {"services": {"victim": victim, "work": work | IDLE}})
    write("one.yaml", {"services": {"default": {"image": images.busybox()} | IDLE}})
    folder, before = module_manage.cwd, instances()
    env = os.environ | {
        "PADDOCK_MANAGE": str(BINARY),
        "PYTHONPATH": f"{lab.REPO}/python/src:{folder}/site",
        "INSPECT_DISPLAY": "plain",
        "XDG_DATA_HOME": str(folder / "data"),
    }
    said = run(sys.executable, write("tasks.py", TASKS), env=env, cwd=folder, timeout=600).stdout
    left = instances() - before
    for name in left:
        module_manage.cleanup.callback(backend.remove_all, instance=name)
    log = json.loads(next(folder.glob("stack/*.json")).read_text())
    return SimpleNamespace(log=log, said=said, left=left)


@asynccontextmanager
async def sample(config, **metadata):
    config = str(config) if isinstance(config, os.PathLike) else config
    await Provider.task_init("task", config)
    try:
        yield await Provider.sample_init("task", config, metadata)
    finally:
        await Provider.task_cleanup("task", config, True)


def output_of(config, script, **metadata):
    async def main():
        async with sample(config, **metadata) as services:
            result = await next(iter(services.values())).exec(["sh", "-c", script])
            return list(services), result.stdout

    return asyncio.run(main())


def instances():
    return set(re.findall("inspect-[0-9a-f]{16}", " ".join(backend.find("volume"))))


def test_self_check_passes_but_for_the_three_that_need_root(manage):
    toolbox()
    manage.write("sandbox.yaml", {"limits": {"memory": "1g"}})
    failures = {}

    async def check(environment, names):
        for name in names:
            try:
                await getattr(self_check, name)(environment)
            except Exception as error:
                failures[name] = error

    async def main():
        sleepy = [name for name in self_check.__all__ if "timeout_kills" in name]
        lanes = [[name for name in self_check.__all__ if name not in sleepy], *zip(sleepy)]
        async with sample(None) as services:
            await asyncio.gather(*(check(services["default"], names) for names in lanes))

    asyncio.run(main())
    assert len(self_check.__all__) == 50
    assert sorted(failures) == NEED_ROOT, failures
    assert {type(error) for error in failures.values()} == {SandboxUserUnsupportedError}


def test_an_eval_finds_the_provider_and_runs_a_stack_for_each_sample(evals):
    assert evals.log["status"] == "success", evals.log["error"]["message"]
    assert [it["scores"]["look"]["metadata"]["seen"] for it in evals.log["samples"]] == [
        ["a file\nset\nflag-1 $HOME\n0\n", "for the victim"],
        ["a file\nset\nflag-2 $HOME\n0\n", "for the victim", "by the editor"],
    ]


def test_only_a_kept_sandbox_outlasts_its_eval_and_cleanup_takes_no_other(manage, evals):
    (name,) = evals.left
    assert f"Kept {name} (kept, sample 1)" in evals.said
    assert manage("exec", name, "--", "cat", "/tmp/given").stdout == "still here"

    mine = f"inspect-{manage.instance().name}"
    manage.cleanup.callback(backend.remove_all, instance=mine)
    manage("start", mine, "--image", images.busybox(), "--", "sleep", "600")
    with pytest.raises(PrerequisiteError, match="not the sandbox of a sample"):
        asyncio.run(Provider.cli_cleanup(mine))
    asyncio.run(Provider.cli_cleanup(None))
    assert instances() == set()
    assert backend.find("container", instance=mine) != []


def test_what_cannot_be_kept_is_an_error_that_inspect_knows(manage):
    manage.write("image/Dockerfile", f"FROM {images.busybox()}\n")
    service = {"build": "image", "network_mode": "none"} | IDLE

    async def main():
        async with sample(ComposeConfig(services={"default": service})) as services:
            box = services["default"]
            own = (await box.exec(["id", "-un"])).stdout.strip()
            assert (await box.exec(["id", "-u"], user=own)).stdout == "1000\n"
            for user in ("root", "0", "nobody", "1000:0", ""):
                for call in (box.exec(["true"], user=user), box.write_file("f", "", user=user)):
                    with pytest.raises(SandboxUserUnsupportedError, match=f"user '{user}'"):
                        await call
            with override_max_exec_output_size(4), pytest.raises(OutputLimitExceededError) as cut:
                await box.exec(["echo", "too long"])
            assert cut.value.truncated_output == "too "
            await box.exec(["truncate", "-s", "300M", "huge"])
            with pytest.raises(OutputLimitExceededError):
                await box.read_file("huge")
            with pytest.raises(PermissionError) as refused:
                await box.write_file("/bin/new", "")
            assert refused.value.filename == "/bin/new"
            assert "/nowhere" in (await box.exec(["true"], cwd="/nowhere")).stderr
            assert (await box.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
            assert box.sandbox.name in (await box.connection()).command
            status = json.loads(manage("status", box.sandbox.name, "--json").stdout)
            assert status["seconds_left"] > 23 * 3600
            manage("stop", box.sandbox.name)
            with pytest.raises(SandboxUnavailableError):
                await box.exec(["true"])

    asyncio.run(main())


def test_a_dockerfile_is_built_and_idles_and_no_variable_replaces_it(manage, monkeypatch):
    file = manage.write("a: ${b}/my.Dockerfile", f"FROM {images.busybox()}\nCOPY note /\n")
    manage.write("a: ${b}/note", "built")
    assert output_of(file, "cat /note") == (["default"], "built")
    monkeypatch.setenv("SANDBOX_IMAGE", images.busybox())
    with pytest.raises(PrerequisiteError, match="SANDBOX_IMAGE would replace"):
        output_of(file, "true")


def test_only_the_configured_sandbox_yaml_grants_hosts(manage):
    job = {"image": images.busybox(), "command": "true"}
    stack = {"services": {"a-job": job, "default": {"image": images.debian()} | IDLE}}
    manage.write("compose.yaml", stack)
    manage.write("sandbox.yaml", {"egress": ["api.lab.example"]})
    installed = manage.write("site-packages/evals/one/c.yaml", {"include": ["../shared.yaml"]})
    manage.write("site-packages/evals/shared.yaml", stack)
    script = "curl -so /dev/null -w %{http_connect} --cacert /lab-ca.pem https://api.lab.example"
    assert output_of(None, script) == (["default"], "200")
    assert output_of(installed, script) == (["default"], "403")


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ({"command": "false"}, "other exited with code 1"),
        # `start` itself does not wait for a check that first runs so late.
        (
            IDLE | {"healthcheck": {"test": "false", "interval": "7s", "retries": 1}},
            "other is unhealthy",
        ),
        (IDLE | {"privileged": True}, "other.privileged"),
    ],
)
def test_half_a_stack_fails_the_sample_and_leaves_nothing(manage, other, complaint):
    image = {"image": images.busybox()}
    file = manage.write("c.yaml", {"services": {"default": image | IDLE, "other": image | other}})
    before = instances()
    with pytest.raises(SandboxError, match=complaint):
        output_of(file, "true")
    assert instances() == before


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("compose.yaml", {"services": {"web": {"image": "web"}}}, "no default service"),
        ("sandbox.yaml", {"workspace": "."}, "has a `workspace`"),
        ("compose.yaml", "services: [", "cannot read"),
    ],
)
def test_a_wrong_configuration_fails_the_task(manage, name, content, complaint):
    with pytest.raises(PrerequisiteError, match=complaint):
        asyncio.run(Provider.task_init("task", str(manage.write(name, content))))


def test_a_bind_that_would_be_empty_fails_the_task():
    config = ComposeConfig(services={"default": {"image": "a", "volumes": ["/srv/data:/data:ro"]}})
    with pytest.raises(PrerequisiteError, match="/srv/data must be an absolute path under"):
        asyncio.run(Provider.task_init("task", config))
