"""The image that sandbox/Dockerfile builds."""

import json
import zipfile

import pytest
from harness import images
from harness.engine import docker
from toolbox import LOCAL_TAG, toolbox

TOOLS = "bash curl git jq rg ps tree tar unzip gzip python3 python bc sed gawk cc node npm pip"


@pytest.fixture(scope="module")
def box(module_manage):
    return module_manage.start("--image", toolbox())


def test_an_instance_stays_up_with_every_tool(box):
    box.sh(f"for tool in {TOOLS}; do command -v $tool; done")
    box.sh("test -s /etc/ssl/certs/ca-certificates.crt")
    assert box.sh("whoami; id -u; pwd").stdout.split() == ["agent", "1000", "/home/agent/workspace"]


def test_c_compiles_and_runs(box):
    source = '#include <stdio.h>\nint main(void) { puts("compiled"); }'
    assert box.sh("cc -x c -o /tmp/a -; /tmp/a", input=source).stdout == "compiled\n"


@pytest.mark.parametrize("flags", ["-c", "-lc"])
def test_local_programs_are_on_the_path(box, flags):
    path = box.exec("bash", flags, "echo $PATH").stdout.strip().split(":")
    assert {"/home/agent/workspace/node_modules/.bin", "/home/agent/.local/bin"} <= set(path)


def test_pip_installs_as_the_user(box, tmp_path):
    wheel = tmp_path / "greet-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", "def main(): print('from pip')")
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greet-1.dist-info/{name}", content)
    box.sh(f"cat >/tmp/{wheel.name}; pip install /tmp/{wheel.name}", input=wheel.read_bytes())
    assert box.exec("greet").stdout == "from pip\n"


def test_npm_installs_globally_as_the_user(box):
    package = json.dumps({"name": "hail", "version": "1.0.0", "bin": "hail.js"})
    script = """
        mkdir /tmp/package; cd /tmp; cat >package/package.json
        printf '#!/usr/bin/env node\\nconsole.log("from npm")' >package/hail.js
        tar -czf hail.tgz package; npm install -g --offline ./hail.tgz
    """
    box.sh(script, input=package)
    assert box.exec("hail").stdout == "from npm\n"


def test_it_is_the_default_image_of_run(manage):
    toolbox()
    assert manage("run", "--", "rg", "--version").stdout.startswith("ripgrep")


@pytest.mark.alone
def test_manage_builds_it_on_first_use_and_only_then(manage):
    """On a base that has the packages already, since the lab reaches no mirror."""
    toolbox()
    no_sources = "RUN rm -rf /etc/apt/sources.list /etc/apt/sources.list.d"
    base = images.build(f"FROM {LOCAL_TAG}\nUSER root\nWORKDIR /\n{no_sources}")
    docker("tag", base, "node:22-bookworm-slim")
    manage.cleanup.callback(docker, "image", "rm", "node:22-bookworm-slim")
    manage.cleanup.callback(toolbox.cache_clear)
    listing = ["image", "ls", "--format={{.Repository}}:{{.Tag}}", "paddock-toolbox"]
    docker("image", "rm", "--force", *docker(*listing).stdout.split())

    first, second = (manage("run", "--", "whoami") for _ in range(2))
    assert first.stdout == second.stdout == "agent\n"
    assert "apt-get update" in first.stderr
    assert second.stderr == ""
