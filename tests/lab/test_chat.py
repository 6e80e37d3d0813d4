"""The chat example, through its page and its one call."""

import base64
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import large_images
import pytest
import yaml
from harness import backend, browser, lab
from harness.manage import BINARY
from harness.shell import wait_for
from playwright.sync_api import expect

EXAMPLE = lab.REPO / "sandbox/examples/chat"
PLOT = """import matplotlib.pyplot as plt
plt.plot(range(10), [n ** 2 for n in range(10)], marker="o")
plt.title("Squares")
plt.show()"""
UNTIL_TOLD = """import os, time
print("begun")
while not os.path.exists("/tmp/go"): time.sleep(0.05)
print("ended")"""


class Visitor:
    def __init__(self, url, session=""):
        self.url, self.session, self.sandbox = url, session, None

    def events(self, message):
        request = {"content": message, "headers": {"Session": self.session}, "timeout": 120}
        with httpx.stream("POST", f"{self.url}/chat", **request) as response:
            self.session = response.raise_for_status().headers["Session"]
            for event in map(json.loads, response.iter_lines()):
                if event["kind"] == "notice" and "new sandbox" in event["text"]:
                    self.sandbox = event["text"].split(", ")[1]
                else:
                    yield event["kind"], event["text"]

    def say(self, message):
        said = {}
        for kind, text in self.events(message):
            said[kind] = said.get(kind, "") + text
        return said


@contextmanager
def serving(manage, *options, **env):
    """With the example's settings, but an image that the lab can make."""
    settings = yaml.safe_load((EXAMPLE / "sandbox.yaml").read_text())
    del settings["build"]
    file = manage.write("chat.yaml", settings | {"image": large_images.notebook()})
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    env |= {"PYTHONPATH": os.pathsep.join(sys.path), "PADDOCK_MANAGE": str(BINARY)}
    argv = [sys.executable, EXAMPLE / "server.py", f"--port={port}", f"--file={file}", *options]
    url = f"http://127.0.0.1:{port}"

    def answers():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(url).is_success

    with subprocess.Popen(argv, env=manage.env | env, cwd=manage.cwd) as server:
        try:
            wait_for(answers, "the chat", timeout=300)
            yield url
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def url(module_manage):
    with serving(module_manage) as url:
        yield url


@pytest.fixture
def model():
    """Answers with the last message in a block of code, and refuses one that says so."""
    requests = []

    class Completions(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], body))
            asked = body["messages"][-1]["content"]
            message = {"role": "assistant", "content": f"Here:\n```python\nprint({asked})\n```"}
            self.send_response(500 if asked == "refuse" else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def test_two_users_have_a_sandbox_each_and_output_comes_as_it_is_written(url, manage):
    ann, bob = Visitor(url), Visitor(url, session="chosen")
    assert ann.say("x = 6") == {}
    assert "NameError" in bob.say("x")["error"] and bob.session != "chosen"

    waiting = ann.events(UNTIL_TOLD)
    assert next(waiting)[1].startswith("begun")
    assert bob.say("1 + 1") == {"value": "2"}
    manage("exec", ann.sandbox, "--", "touch", "/tmp/go")
    assert "ended" in "".join(text for _, text in waiting)
    assert ann.say("x * 7") == {"value": "42"}

    ended = ann.sandbox
    manage("stop", ended)
    assert "NameError" in ann.say("x")["error"] and ann.sandbox not in (ended, bob.sandbox)


def test_a_user_who_leaves_interrupts_the_code_and_keeps_the_variables(url):
    visitor = Visitor(url)
    waiting = visitor.events(f"x = 6\n{UNTIL_TOLD}")
    next(waiting)
    waiting.close()
    left = time.monotonic()
    assert visitor.say("x") == {"value": "6"}
    assert time.monotonic() - left < 45, "the code ran until its timeout"


def test_another_sites_page_cannot_run_code(url):
    assert httpx.post(f"{url}/chat", content="1").status_code == 400
    renamed = {"Session": "", "Host": "chat.example.com"}
    assert httpx.post(f"{url}/chat", content="1", headers=renamed).status_code == 400


def test_the_page_shows_a_plot_and_keeps_text_as_text(url, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    rich = f"type('A', (), dict(_repr_html_=lambda _: {markup!r}, __repr__=lambda _: 'plain'))()"
    with browser.chromium() as chromium, browser.url_of(httpx.URL(url).port) as there:
        page = chromium.new_page()
        page.goto(there)
        expect(page.locator("#mode")).to_contain_text("your message is itself the code")
        for message in (f"print({markup!r})\n{rich}", PLOT):
            page.get_by_label("Message").fill(message)
            page.get_by_role("button").click()
            expect(page.get_by_role("button")).to_be_enabled(timeout=120_000)
        expect(page.locator(".stdout")).to_have_text(markup)
        expect(page.locator(".value")).to_have_text(["plain"])
        plot = page.locator("img")
        expect(plot).to_have_count(1)
        assert plot.evaluate("it => it.decode().then(() => it.naturalWidth)") > 300
        png = base64.b64decode(plot.get_attribute("src").removeprefix("data:image/png;base64,"))
        assert png.startswith(b"\x89PNG")
        # For whoever wants to look.
        (tmp_path / "plot.png").write_bytes(png)
        page.screenshot(path=tmp_path / "page.png", full_page=True)


def test_a_model_writes_the_code_and_an_idle_user_makes_room(manage, model):
    model_url, requests = model
    settings = {"CHAT_MODEL_URL": model_url, "CHAT_MODEL_KEY": "sk-chat", "CHAT_MODEL": "small"}
    with serving(manage, "--users=1", "--idle=5", **settings) as url:
        ann, bob = Visitor(url), Visitor(url)
        assert ann.say("6 * 7") == {"code": "print(6 * 7)", "stdout": "42\n"}
        with pytest.raises(httpx.HTTPStatusError, match="503"):
            bob.say("1")
        assert list(ann.say("refuse")) == ["error"]
        path, authorization, body = requests[-1]
        assert (path, authorization) == ("/v1/chat/completions", "Bearer sk-chat")
        assert body["model"] == "small" and "42" in body["messages"][-2]["content"]

        wait_for(lambda: not backend.find("container", instance=ann.sandbox), "its sandbox to go")
        assert bob.say("'sk-chat' in str(__import__('os').environ)")["stdout"] == "False\n"
    assert not backend.find("container", instance=bob.sandbox)
