"""The images that take minutes to make. As a program, it makes them all ahead of the tests."""

import sys
from pathlib import Path

from harness import images, lab, programs
from harness.shell import run
from makers import wheels
from toolbox import toolbox

PACKAGES = [
    *("anthropic==2.25.0", "httpx==0.29.0", "openai==3.76.1"),
    *("requests==2.34.2", "websockets==17.4"),
]


def servers() -> str:
    return images.debian_with("nginx-light", "postgresql", "redis-server")


def clients() -> str:
    python = ("python3-aiohttp", "python3-httplib2", "python3-urllib3")
    return images.debian_with("bubblewrap", "wget", *python)


def sdks() -> str:
    return with_python_packages(*PACKAGES)


def notebook() -> str:
    return with_python_packages("matplotlib==3.11.2", "pandas==3.1.2")


def with_python_packages(*packages: str) -> str:
    def pack(out: Path) -> None:
        folder = out.with_name("packages")
        target = ["--target", folder, "--python-version=3.11", "--only-binary=:all:"]
        install = [sys.executable, "-m", "pip", "install", "--no-compile", *target, *packages]
        run(*lab.OUTSIDE, *install, timeout=images.SLOW)
        run("tar", "-C", folder, "-cf", out, ".")

    layer = images.cached("sdks.tar", " ".join(packages), pack)
    dockerfile = f"FROM {images.debian()}\nADD sdks.tar /opt/sdks\nENV PYTHONPATH=/opt/sdks"
    return images.build(dockerfile, {"sdks.tar": layer})


if __name__ == "__main__":
    for make in (toolbox, servers, sdks, notebook, clients, wheels, programs.gvisor):
        make()
