"""A preset's `install`, under whichever builder the lab has."""

import secrets

from harness import images
from harness.engine import docker


def test_an_agent_is_installed_once_on_any_base_until_it_is_updated(manage):
    preset = f"t{secrets.token_hex(4)}"
    script = 'echo "$WORD $(cat /proc/sys/kernel/random/uuid)" >/installed'
    manage.write(f"own/paddock/agents/{preset}.yaml", {"install": script, "run": 'exec "$@"'})
    manage.write("base/Dockerfile", f'FROM {images.busybox()}\nUSER 4000\nENTRYPOINT ["false"]')
    settings = {"build": {"context": str(manage.cwd / "base"), "args": {"WORD": "a 'b'"}}}
    manage.write("own/paddock/agent.yaml", settings)
    folder = manage.write("project/file", "").parent

    def installed(box, *flags):
        command = ["--", "sh", "-c", "id -u; cat /installed"]
        env = {"XDG_CONFIG_HOME": str(manage.cwd / "own")}
        return manage("agent", preset, "--name", box, *flags, *command, cwd=folder, env=env).stdout

    box = manage.instance()
    manage.cleanup.callback(docker, "rmi", f"paddock-build:{box}_app", code=None)
    first = installed(box)
    assert first.startswith("4000\na 'b' ")
    assert installed(manage.instance()) == first
    updated = installed(box, "--update")
    assert updated != first and installed(box) == updated
    assert preset not in docker("images", "paddock-base").stdout
