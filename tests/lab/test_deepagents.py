"""The deepagents backend, against LangChain's own suite."""

import asyncio
import os
import sys
from xml.etree import ElementTree

import pytest
from deepagents import create_deep_agent
from harness.manage import BINARY
from harness.shell import run
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from paddock import AsyncSandbox, Sandbox, SandboxError
from paddock.deepagents import PaddockBackend
from toolbox import toolbox

SUITE = """
import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests as Suite
from paddock import Sandbox
from paddock.deepagents import PaddockBackend

class TestPaddock(Suite):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with Sandbox() as sandbox:
            yield PaddockBackend(sandbox)
"""


#: They expect what deepagents itself did before 0.7: that `write` replaces no file, and that `glob`
#: gives relative paths, which would now slip past its `deny` rules.
OUTDATED = {
    "test_write_existing_file_fails",
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
}


def test_the_86_standard_tests_pass_but_for_those_that_deepagents_has_outgrown(tmp_path):
    """In a pytest of its own, to count them: the suite skips itself if an import is missing."""
    toolbox()
    (tmp_path / "test_suite.py").write_text(SUITE)
    env = os.environ | {
        "PADDOCK_MANAGE": str(BINARY),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = ["-p", "pytest_asyncio.plugin", "--asyncio-mode=auto", "--junitxml=report.xml"]
    run(sys.executable, "-m", "pytest", *options, env=env, cwd=tmp_path, timeout=600, code=1)
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "skipped", "errors")] == ["86", "0", "0"]
    assert {case.get("name") for case in suite.findall("testcase[failure]")} == OUTDATED


@pytest.fixture(scope="module")
def backend():
    with Sandbox(image=toolbox(), manage=BINARY) as sandbox:
        yield PaddockBackend(sandbox)


def test_write_replaces_a_file_and_glob_gives_absolute_paths(backend):
    for name in ("a1.py", "a2.py", "b1.txt", ".hidden", "folder/c.py", "a1.py"):
        assert backend.write(f"/tmp/glob/{name}", name).error is None
    for pattern, names in {
        "a?.py": ["a1.py", "a2.py"],
        "[ab]1.*": ["a1.py", "b1.txt"],
        ".*": [".hidden"],
        "folder/*": ["folder/c.py"],
    }.items():
        found = sorted(match["path"] for match in backend.glob(pattern, "/tmp/glob").matches)
        assert found == [f"/tmp/glob/{name}" for name in names]


def test_the_two_streams_keep_their_order(backend):
    response = backend.execute("echo 1; echo 2 >&2; echo 3; exit 7")
    assert (response.output, response.exit_code) == ("1\n2\n3\n", 7)


def test_a_syntax_error_is_shown(backend):
    assert "syntax error" in backend.execute("if then").output


def test_a_timeout_is_told_with_the_output_so_far(backend):
    response = backend.execute("echo begun; sleep 60", timeout=3)
    assert response.output == "begun\n\n[the command timed out after 3 seconds]"
    assert response.exit_code == 124


def test_an_edit_too_long_for_one_argument_works(backend):
    backend.write("/tmp/long", "x")
    assert backend.edit("/tmp/long", "x", "é" * 24_000).occurrences == 1
    assert backend.download_files(["/tmp/long"])[0].content == "é".encode() * 24_000


def test_cancelling_an_async_call_ends_its_command(backend):
    async def main():
        call = asyncio.create_task(backend.aexecute("sleep 987; true"))
        await backend.aexecute("until pgrep -x sleep; do :; done")
        call.cancel()
        return await backend.aexecute("while pgrep -x sleep >/dev/null; do :; done", timeout=30)

    assert asyncio.run(main()).exit_code == 0


def test_an_async_delete_takes_its_path_as_text(backend):
    path = "/tmp/it's $(here)"
    backend.write(f"{path}/file", "x")
    assert asyncio.run(backend.adelete(path)).path == path
    assert "not found" in asyncio.run(backend.adelete(path)).error


def test_an_agent_runs_on_an_async_sandbox_once_that_is_open():
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    calls = [
        ("write_file", {"file_path": "/tmp/a.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "python /tmp/a.py"}),
    ]
    turns = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": n}]) for n, a in calls]

    async def main():
        sandbox = AsyncSandbox(image=toolbox(), manage=BINARY)
        with pytest.raises(SandboxError, match="not open yet"):
            PaddockBackend(sandbox)
        async with sandbox:
            backend = PaddockBackend(sandbox)
            agent = create_deep_agent(Model(messages=iter([*turns, "done"])), backend=backend)
            messages = (await agent.ainvoke({"messages": "go"}))["messages"]
            assert messages[-2].text.startswith("42\n")
            assert backend.download_files(["/tmp/a.py"])[0].content == b"print(6 * 7)"

    asyncio.run(main())
