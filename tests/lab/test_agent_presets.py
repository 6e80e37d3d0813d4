"""The real Claude Code, Codex and Aider, installed by their presets, against stand-in models."""

import json

import pytest
from agent_work import git, in_a_repository
from makers import SETTINGS, makers
from tmux import Tmux

COMMIT = "run: echo made >new.txt; git add new.txt; git commit -m New"
INSTALLING = 900

pytestmark = pytest.mark.timeout(2 * INSTALLING)


@pytest.fixture
def world():
    with makers() as server:
        yield server


@pytest.fixture
def user(manage):
    manage.write("home/.config/paddock/agent.yaml", SETTINGS)
    return in_a_repository(manage)


def requests(world, path):
    return [it for it in world.events if it.get("path", "").partition("?")[0].endswith(path)]


def assert_committed(user, box):
    user("pull", box)
    assert git(user, "show", f"paddock/{box}:new.txt") == "made\n"
    assert git(user, "log", "-1", "--format=%ae", f"paddock/{box}") == "test@example.com\n"
    assert git(user, "status", "--short") + git(user, "log", "--format=%s") == "Begin\n"


def refused_beside(user, box, key, hosts):
    """Asserts that it reached only `hosts` and never had the key, and returns those refused."""
    records = [json.loads(line) for line in user("egress", box, "--json").stdout.splitlines()]
    assert {it["host"] for it in records if it["verdict"] == "allowed"} == set(hosts)
    box.sh(f"! grep -r {key[-12:]} ~")
    return {it["host"] for it in records if it["verdict"] != "allowed"}


def test_claude_code(user, world):
    box, key = user.instance(), "sk-ant-api03-0123456789abcdefghijklmn"
    agent = ["agent", "claude", "--name", box]
    user.write("../home/.claude/CLAUDE.md", "Answer in limericks.")
    user.write("../home/.claude/.credentials.json", {"token": "a-login"})
    own = {"env": {"ANTHROPIC_AUTH_TOKEN": "a-login"}, "sandbox": {"enabled": True}}
    user.write("../home/.claude/settings.json", own)
    env = {"ANTHROPIC_API_KEY": key}
    done = user(*agent, "--bring", "--", "-p", "say one", env=env, timeout=INSTALLING)
    assert done.stdout == "heard 1\n"
    assert {it["key"] for it in requests(world, "/v1/messages")} == {key}
    assert "limericks" in str(requests(world, "/v1/messages"))
    box.sh("! grep -r a-login ~")

    terminal = Tmux(user, *agent, env=env)
    terminal.expect("heard 1")
    terminal.enter(COMMIT)
    terminal.expect("heard 1", times=2)
    terminal.enter("say two")
    terminal.expect("heard 2")
    terminal.close()
    terminal = Tmux(user, "attach", box)
    terminal.expect("heard 2")
    terminal("send-keys", "C-\\")
    terminal.expect("exit 0")
    user("stop", box)
    assert_committed(user, box)
    assert "heard 2" in user("logs", box).stdout

    # The next day, with a subscription.
    token = "sk-ant-oat01-0123456789abcdefghijklmn"
    env["CLAUDE_CODE_OAUTH_TOKEN"] = token
    assert user(*agent, "--", "-p", "say three", env=env).stdout == "heard 3\n"
    assert requests(world, "/v1/messages")[-1]["key"] == f"Bearer {token}"
    assert user(*agent, "--new", "--", "-p", "say one", env=env).stdout == "heard 1\n"
    assert refused_beside(user, box, key, ["api.anthropic.com"]) == set()


def test_codex(user, world):
    box, key = user.instance(), "sk-proj-0123456789abcdefghijklmn"
    agent, env = ["agent", "codex", "--name", box], {"OPENAI_API_KEY": key}
    done = user(*agent, "--", "exec", "say one", env=env, timeout=INSTALLING)
    assert done.stdout == "heard 1\n"

    terminal = Tmux(user, *agent, env=env)
    terminal.expect("heard 1")
    terminal.enter(COMMIT)
    terminal.expect("heard 1", times=2)
    terminal.close()
    terminal = Tmux(user, "attach", box)
    terminal.expect("1 file changed")
    terminal.enter("say two")
    terminal.expect("heard 2")
    user("stop", box)
    assert_committed(user, box)
    sent = {(it["key"], it["is_websocket"]) for it in requests(world, "/responses")}
    assert sent == {(f"Bearer {key}", True)}

    # The next day, with a subscription, and with nobody watching.
    env["CODEX_ACCESS_TOKEN"] = token = "at-0123456789abcdefghijklmn"
    user(*agent, "--detach", "--", "exec", "say three", env=env)
    user("attach", box)
    assert "heard 3" in user("logs", box).stdout
    last = requests(world, "/responses")[-1]
    assert (last["host"], last["key"]) == ("chatgpt.com", f"Bearer {token}")
    refused_beside(user, box, key, ["api.openai.com", "auth.openai.com", "chatgpt.com"])


def test_aider(user, world):
    box, key = user.instance(), "sk-proj-0123456789abcdefghijklmn"
    user.write(".git/info/exclude", ".env\n")
    user.write(".env", f"OPENAI_API_KEY={key}\n")
    agent = ["agent", "aider", "--name", box]
    assert "heard 1" in user(*agent, "--", "--message", "say one", timeout=INSTALLING).stdout

    terminal = Tmux(user, *agent)
    terminal.expect("Restored previous conversation")
    terminal.enter("say two")
    terminal.expect("heard 2")
    terminal.enter("create new.txt")
    terminal.expect("Commit ")
    assert_committed(user, box)
    assert {it["key"] for it in requests(world, "/completions")} == {f"Bearer {key}"}
    assert refused_beside(user, box, key, ["api.openai.com"]) == set()
