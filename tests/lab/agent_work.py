"""A user with a repository and a home of their own, for the tests of `manage agent`."""

from dataclasses import replace

from harness import engine
from harness.manage import Instance, Manage
from harness.shell import run
from toolbox import toolbox


def in_a_repository(manage: Manage) -> Manage:
    """Runs in a new repository with one commit. The home lies beside it."""
    toolbox()
    home = manage.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n").parent
    repository = manage.write("repository/app.py", "print(1)\n").parent
    env = {name: value for name, value in manage.env.items() if not name.endswith(("KEY", "TOKEN"))}
    env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home / ".config")}
    user = replace(manage, cwd=repository, env=env)
    git(user, "init", "--initial-branch=main")
    git(user, "add", ".")
    git(user, "commit", "--message=Begin")
    return user


def git(user: Manage, *arguments: str) -> str:
    return run("git", *arguments, cwd=user.cwd, env=user.env).stdout


def named(user: Manage, name: str) -> Instance:
    """The instance that `manage agent` chose, to be removed with the fixture."""
    user.cleanup.callback(engine.remove_all, instance=name)
    return Instance(name, user)
