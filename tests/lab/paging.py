"""`manage ui`, and its page in the lab's Chromium.

The page reaches into every instance of the engine, so its tests run alone.
"""

import json
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import images
from harness.browser import url_of
from harness.manage import Instance, Manage
from harness.shell import run
from playwright.sync_api import Browser, Locator, Page, expect

PATIENCE = 60_000
REPOSITORY = """
git init -b main; git config user.name Test; git config user.email test@example.com
seq 20 >numbers; echo 0 >notes; git add .; git commit -m first
"""
#: Asks the proxy for so many unlisted hosts, each once.
FLOOD = """
import os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
address = (socket.gethostbyname(proxy.hostname), proxy.port)
for number in range(int(sys.argv[1])):
    with socket.create_connection(address) as client:
        client.sendall(b"CONNECT f%d.%s.lab.example:443 HTTP/1.1\\r\\n\\r\\n" % (number, b"x" * 60))
        client.recv(999)
"""


@dataclass
class Ui:
    process: "subprocess.Popen[bytes]"
    url: str

    @property
    def origin(self) -> str:
        return self.url.partition("/#")[0]

    @property
    def token(self) -> str:
        return self.url.partition("#token=")[2]

    def call(self, call: str, /, **arguments: object) -> Any:
        """As the page does."""
        headers = {"Origin": self.origin, "Authorization": f"Bearer {self.token}"}
        body = json.dumps({call: arguments}).encode()
        request = urllib.request.Request(f"{self.origin}/call", body, headers)
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)


@contextmanager
def serving(manage: Manage) -> Iterator[Ui]:
    process = manage.spawn("ui")
    assert process.stdout
    ui = Ui(process, process.stdout.readline().decode().strip())
    port = urlsplit(ui.url).port
    assert port, process.communicate()
    with url_of(port, there=port):
        yield ui
    process.terminate()
    process.wait(60)


@contextmanager
def opened(browser: Browser, ui: Ui) -> Iterator[Page]:
    """It fails if a script has thrown, or the page has asked any other origin for anything."""
    expect.set_options(timeout=PATIENCE)
    faults: list[object] = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda it: faults.extend({it.url.rpartition("/")[0]} - {ui.origin}))
        page.goto(ui.url)
        yield page
    assert not faults


def show(page: Page, box: Instance, tab: str) -> None:
    page.evaluate("hash => { location.hash = hash }", f"/{box}/{tab}")
    expect(page.get_by_role("heading", name=box.name, exact=True)).to_be_visible()
    expect(page.locator("[aria-current]")).to_contain_text(tab.capitalize())


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def press(page: Page, name: str) -> None:
    """By key, which unlike a click cannot miss a button that moves."""
    button(page, name).press("Enter")


def with_repository(manage: Manage, *options: object, **settings: object) -> tuple[Instance, Path]:
    project = manage.cwd / "project"
    project.mkdir()
    run("sh", "-ec", REPOSITORY, cwd=project)
    config = {"image": images.debian(), "command": ["sleep", "999"], **settings}
    return manage.start("--workspace", project, *options, config=config), project


def work(box: Instance, script: str) -> None:
    box.sh(f"cd /home/agent/workspace; {script}")


def curl(host: str) -> list[str]:
    return ["curl", "-sSf", "--cacert", "/lab-ca.pem", "-o", "/dev/null", f"https://{host}/"]
