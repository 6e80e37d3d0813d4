"""`manage agent` and `attach`, with shell scripts as the agents."""

import json

import pytest
from agent_work import git, in_a_repository, named
from harness import backend, lab
from harness.shell import wait_for
from tmux import Tmux

KEY = "sk-proj-0123456789abcdefghijklmn"


@pytest.fixture
def user(manage):
    return in_a_repository(manage)


def test_an_agent_outlives_its_terminal_and_its_screen_comes_back(user):
    box = user.instance()
    script = r"""
        echo once >>~/runs; seq 60; printf '\033[?2004h\033[31mred 界\033[m\033[3Cgap\n'
        read line; echo "got $line at $(stty size)"; printf '\033]52;c;eA==\007'
        read line; printf '\033[?1049h\033[5;7Hfull screen'; read line; printf '\033[?1049l'; exit 3
    """
    first = Tmux(user, "agent", "custom", "--name", box, "--", "sh", "-c", script)
    first.expect("red 界   gap")
    shown = first.screen("-e")
    first.close()

    second = Tmux(user, "attach", box)
    second("set-option", "set-clipboard", "on")
    second.expect("gap")
    assert second.screen("-e") == shown
    assert "\n1\n2\n" in "\n" + second.screen("-S", "-40")
    second("resize-window", "-x", "100", "-y", "30")
    wait_for(lambda: "30 100" in box.sh("stty size -F /dev/pts/0").stdout, "the new size")
    second.enter("a word")
    second.expect("got a word at 30 100")
    second.enter("next")
    second.expect("full screen")
    assert second("list-buffers") == ""

    # On a cluster the repair would replace the whole pod.
    if not lab.ON_CLUSTER:
        backend.kill(box.egress())
    third = Tmux(user, "agent", "custom", "--name", box)
    second.expect("Another terminal has attached")
    third.expect("full screen")
    assert user("status", box, "--json").json()["state"] == "running"
    assert third.screen() == "\n" * 4 + " " * 6 + "full screen"
    assert "still at work" in user("agent", "custom", "--name", box, "--", "true", code=1).stderr
    third("send-keys", "C-\\")
    third.expect("exit 0")
    assert third("display-message", "-p", "#{alternate_on}") == "0\n"

    last = Tmux(user, "attach", box)
    last.expect("full screen")
    last("send-keys", "Enter")
    last.expect("exit 3")
    log = user("logs", box).stdout
    assert "\n59\n60\nred 界   gap\na word\ngot a word at 30 100\n" in log and "\033" not in log
    assert user("status", box, "--json").json()["services"][0]["agent"] == {"exit_code": 3}
    assert "exited with 3" in user("attach", box, code=3).stderr

    user("stop", box)
    user("start", box)
    assert box.sh("cat ~/runs").stdout == "once\n"
    # On a busy machine it may fail only after it has been left.
    left = user("agent", "custom", "--name", box, "--detach", "--", "missing", code=None)
    assert "exited with 127" in (left if left.code else user("attach", box, code=127)).stderr


def test_a_detached_agent_is_answered_by_its_terminal_and_warns_of_the_deadline(user):
    script = r"""stty -echo; printf 'ab\033[6n'; read -rd R at; echo " at ${at:2}"; sleep 600"""
    done = user("agent", "custom", "--detach", "--ttl", "4m", "--", "bash", "-c", script)
    box = named(user, done.stdout.strip())
    assert box.name.startswith("custom-repository-") and "ends in 3m" in done.stderr
    for line in ("ab at 1;3\n", "this sandbox ends in"):
        wait_for(lambda: line in user("logs", box).stdout, line)  # noqa: B023
    terminal = Tmux(user, "attach", box)
    terminal.expect(f"`manage extend {box} 1h`")
    user("stop", box)
    terminal.expect("stopped from outside")


def test_a_host_that_waits_is_told_of_and_never_asked_about_beside_the_agent(user):
    box = user.instance()
    get = ["curl", "-sf", "--cacert", "/lab-ca.pem", "https://other.lab.example"]
    terminal = Tmux(user, "agent", "custom", "--name", box, "--ask", "--", *get)
    terminal.expect("other.lab.example waits for an answer")
    terminal("send-keys", "y")
    assert user("status", box, "--json").json()["egress"] == []
    user("allow", box, "other.lab.example")
    terminal.expect("exit 0")

    one_off = user.spawn("run", "--ask", "--", *get)
    notice = next(line for line in one_off.stderr if b"waits for an answer" in line)
    user(*notice.decode().split("`")[1].split()[1:])
    assert one_off.wait(60) == 0


def test_the_repository_grants_nothing_and_gives_only_the_key(user):
    user.write("sandbox.yaml", {"egress": ["other.lab.example"], "pass_env": ["KEY"]})
    user.write(".env", f"KEY={KEY}\nSANDBOX_EGRESS_HOSTS=other.lab.example\nSANDBOX_IMAGE=none\n")
    user.write("../home/.config/paddock/agent.yaml", f"# Mine\nextra_ca: {lab.CA}\n")
    user.write("../home/.helper/rules.md", "Be brief.")
    user.write("../home/.helper/.npmrc", "fund=false\n//example.com/:_authToken=a-login\n")
    preset = user("agent", "custom", "--show-preset").stdout
    preset += "keys: [KEY: api.lab.example]\nbring: [.helper]\n"
    user.write("../home/.config/paddock/agents/helper.yaml", preset)
    below = user.write("below/file", "").parent

    script = 'cat; echo "$KEY"; curl -sf -H "X-Api-Key: $KEY" https://api.lab.example/mine >&2'
    done = user("agent", "helper", "--bring", "--", "sh", "-c", script, input="piped\n", cwd=below)
    box = named(user, done.stderr.split("Starting ")[1].split()[0])
    assert done.stdout.startswith("piped\nsk-proj-paddock-placeholder-") and KEY not in done.stderr
    mine = [it for it in lab.origin_log() if it.get("path") == "/mine"]
    assert mine[-1]["headers"]["x-api-key"] == KEY
    assert box.sh("cat ~/.helper/rules.md ~/.helper/.npmrc").stdout == (
        "Be brief.fund=false\n//example.com/:_authToken=\n"
    )
    user("stop", box)
    user("start", box)
    assert user("status", box, "--json").json()["egress"] == ["api.lab.example"]
    user("verify", box)

    # A host that is saved once holds for every agent.
    user("allow", box, "index.lab.example", "--save")
    other = user.instance()
    user("agent", "custom", "--name", other, "--", "true")
    assert user("status", other, "--json").json()["egress"] == ["index.lab.example"]
    assert "not one of" in user("agent", "helper", "--name", other, code=1).stderr

    (user.cwd / ".env").unlink()
    missing = user("agent", "helper", "--name", user.instance(), code=1)
    assert "none of these is set: KEY" in missing.stderr


def test_a_repository_can_neither_quote_the_shell_nor_edit_the_agents_settings(user):
    dot_files = user.write("paddock/agent.yaml", "pass_env: [WANTED]\n").parent
    (user.write("../home/.config/other", "").parent / "paddock").symlink_to(dot_files)
    user.write(".env", "WANTED=${PRIVATE:-unset}\n")
    box = user.instance()
    script = "echo $WANTED; cd paddock; mkdir agents; echo 'run: x' | tee agents/a.yaml >agent.yaml"
    done = user("agent", "custom", "--name", box, "--", "sh", "-c", script, env={"PRIVATE": KEY})
    assert done.stdout == "unset\n"
    user("pull", box)
    assert [(it.name, it.read_text()) for it in dot_files.iterdir()] == [
        ("agent.yaml", "pass_env: [WANTED]\n")
    ]


def test_the_next_run_has_the_hosts_changes_and_spares_a_server_that_was_left(user):
    box = user.instance()
    agent = ["agent", "custom", "--name", box, "--", "sh", "-c"]
    user(*agent, "sed -i s/1/2/ app.py; git commit -qam Two; nohup sleep 600 >/dev/null 2>&1 &")
    user("pull", box)
    assert git(user, "log", "-1", "--format=%an %ae %s", f"paddock/{box}") == (
        "Test test@example.com Two\n"
    )
    git(user, "merge", f"paddock/{box}")
    user.write("new.txt", "new")
    assert user(*agent, "cat new.txt; pkill -x sleep").stdout == "new"

    user.write("new.txt", "newer")
    again = user(*agent[:4], "--env", "MODE=b", *agent[4:], "cat new.txt; echo $MODE")
    assert again.stdout == "newerb\n"
    assert json.loads(user("config", box, "--json").stdout)["agent"] == "custom"
