"""The page of `manage ui` against an app's own page, in one browser, and against the app's text."""

import shlex

import pytest
from harness import images
from harness.browser import chromium, url_of
from harness.shell import wait_for
from paging import button, curl, opened, serving, show, with_repository, work
from playwright.sync_api import expect

pytestmark = pytest.mark.alone

EVIL = "evil.origin.lab.example"
MARKUP = "<img src=x onerror=alert(1)><script>alert(1)<\\script>"
#: Serves a page, and logs the headers of each request.
APP = f"""import http.server as web
print({MARKUP!r}, "\\x1b]0;title\\x07 \\u202e\\u200b", flush=True)
class Handler(web.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        print(self.requestline, dict(self.headers), flush=True)
web.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
#: Each way in which a page can send a request.
ATTEMPTS = """async ([origin, token, body]) => {
  const post = (options) => fetch(`${origin}/call`, { method: "POST", body, ...options });
  const load = (tag) => new Promise((onload, onerror) => {
    const src = `${origin}/${tag === "img" ? "icon.svg" : "words.js"}`;
    document.body.append(Object.assign(document.createElement(tag), { src, onload, onerror }));
  });
  const headers = { Authorization: `Bearer ${token}` };
  const all = [
    post({ headers }),
    post({ headers, mode: "no-cors", credentials: "include" }),
    post({ mode: "no-cors", referrerPolicy: "no-referrer" }),
    fetch(`${origin}/`),
    load("img"),
    load("script"),
    navigator.serviceWorker.register(`${origin}/words.js`),
  ];
  return (await Promise.allSettled(all)).map((it) => it.status);
}"""
OWN_CALL = """([token, body]) =>
  fetch("/call", { method: "POST", body, headers: { Authorization: `Bearer ${token}` } })"""


@pytest.fixture(scope="module")
def box(module_manage):
    box, _ = with_repository(module_manage, "--ask", command=["python3", "-c", APP], port=8000)
    return box


@pytest.fixture(scope="module")
def ui(module_manage):
    with serving(module_manage) as ui:
        yield ui


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, ui, box):
    with opened(browser, ui) as page:
        expect(page.get_by_role("link", name=box.name)).to_be_visible()
        yield page


@pytest.fixture
def app(page, box):
    """The app's page, in another tab beside ours."""
    with url_of(box.ports()[0]) as url:
        app = page.context.new_page()
        app.goto(url)
        yield app
        app.close()


def hosts(box):
    return box.manage("status", box, "--json").json()["egress"]


def test_the_token_is_in_no_cookie_address_or_log_and_each_run_has_its_own(box, ui, page, app):
    requests = []
    page.on("request", lambda it: requests.append(it))
    page.reload()
    show(page, box, "logs")
    app.reload()
    expect(page.get_by_role("log")).to_contain_text("GET /")
    assert not page.context.cookies()
    seen = app.evaluate("JSON.stringify([document.cookie, {...localStorage}, {...sessionStorage}])")
    assert seen == '["",{},{}]'
    addresses = [page.url, *(it.url + it.headers.get("referer", "") for it in requests)]
    assert requests and ui.token not in "".join(addresses) + box.manage("logs", box).stdout

    with serving(box.manage) as other:
        other.call("allow", name=box.name, host="once.lab.example")
        other.call("revoke", name=box.name, host="once.lab.example")
        stranger = page.context.new_page()
        stranger.goto(f"{other.origin}/#token={ui.token}")
        expect(stranger.get_by_role("alert")).to_contain_text("lacks the token")
        assert box.name not in stranger.content()
    assert len(other.token) == 32 and other.token.encode() not in b"".join(
        (other.process.stdout.read(), other.process.stderr.read())
    )


def test_an_apps_page_gets_nothing_done_even_with_the_token(box, ui, page, app):
    body = f'{{"allow": {{"name": "{box}", "host": "{EVIL}"}}}}'
    assert set(app.evaluate(ATTEMPTS, [ui.origin, ui.token, body])) == {"rejected"}
    form = (
        f"<form method=post enctype=text/plain action={ui.origin}/call><button>Go</button></form>"
    )
    app.set_content(form)
    with app.expect_navigation() as navigation:
        button(app, "Go").click()
    assert navigation.value.status == 403
    assert EVIL not in hosts(box)
    # The control: the same call works from our own origin.
    page.evaluate(OWN_CALL, [ui.token, body])
    assert EVIL in hosts(box)
    box.manage("revoke", box, EVIL)


def test_an_apps_page_can_neither_frame_nor_open_nor_rename_ours(box, ui, page, app):
    app.set_content(f"<iframe src='{ui.url}'></iframe>")
    (frame,) = app.main_frame.child_frames
    assert frame.url.startswith("chrome-error:")
    with app.expect_popup() as opening:
        app.evaluate("url => { window.ours = open(url) }", ui.url)
    expect(opening.value.locator("body")).to_contain_text("no other page may lead here")
    app.wait_for_function("window.ours.closed")
    # Chromium leads every such name to 127.0.0.1, as a name that was rebound would.
    assert opening.value.goto(ui.url.replace("127.0.0.1", "rebound.localhost")).status == 403

    # For a browser that does not say where a request comes from.
    file = page.context.new_page()
    headers = file.goto(f"{ui.origin}/icon.svg").headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert headers["x-frame-options"] == "DENY"


def test_an_apps_cookies_do_not_lock_the_user_out(box, page, app):
    app.evaluate("for (let n = 0; n < 50; n++) document.cookie = `c${n}=${'x'.repeat(4000)}`")
    wait_for(lambda: len(page.context.cookies()) == 50, "the cookies")
    page.reload()
    expect(page.get_by_role("link", name=box.name)).to_be_visible()


def test_the_policy_stops_markup_scripts_and_other_origins(ui, box, app):
    page = app.context.new_page()
    page.goto(ui.url)
    outcomes = page.evaluate(
        """async (url) => {
          const attempts = [
            async () => { document.body.innerHTML = "<b>" },
            async () => { document.createElement("script").text = "1" },
            async () => trustedTypes.createPolicy("any", {}),
            () => fetch(`${url}leak`, { mode: "no-cors" }),
            () => import(`${url}leak`),
            () => Object.assign(new Image(), { src: `${url}leak` }).decode(),
          ];
          return (await Promise.allSettled(attempts.map((it) => it()))).map((it) => it.status);
        }""",
        app.url,
    )
    assert set(outcomes) == {"rejected"}
    app.evaluate("fetch('/control')")
    log = wait_for(lambda: "/control" in (text := box.manage("logs", box).stdout) and text)
    assert "/leak" not in log


def test_the_apps_text_stays_text(box, page):
    quoted = shlex.quote(MARKUP)
    commit = f"git add .; git -c user.name={quoted} commit -qm {quoted}"
    work(box, f"echo {quoted} >{quoted}; {commit}; echo 'a\u202eb\rc\ufe01' >notes")
    request = b"CONNECT <b>x</b>.lab.example:443 HTTP/1.1\r\n\r\n"
    ask = f"import socket; s = socket.create_connection(('egress', 3128)); s.send({request!r})"
    box.exec("python3", "-c", f"{ask}; s.recv(9)")
    signs = {
        "logs": [MARKUP, r"\u{202e}⟨U+200B⟩"],
        "changes": [f"{MARKUP}created", f"+{MARKUP}", "a⟨U+202E⟩b⟨CR⟩c⟨U+FE01⟩"],
        "network": ["bad request"],
    }
    for tab, texts in signs.items():
        show(page, box, tab)
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main :is(img, script)")).to_have_count(0)
    expect(page.get_by_role("region", name="Refused").locator("b")).to_have_count(0)


def test_a_button_that_the_app_has_just_put_under_the_pointer_takes_no_click(box, page):
    host = "sudden.origin.lab.example"
    show(page, box, "network")
    page.evaluate(
        """(label) => new MutationObserver((_, observer) => {
          const button = document.querySelector(`[aria-label='${label}']`);
          button?.dispatchEvent(new MouseEvent("click", { detail: 1 }));
          if (button) observer.disconnect();
        }).observe(document.body, { childList: true, subtree: true })""",
        f"Allow {host}",
    )
    waiter = box.manage.spawn("exec", box, "--", *curl(host))
    expect(page.get_by_role("status")).to_contain_text("only just moved")
    assert host not in hosts(box)
    button(page, f"Allow {host}").click()
    assert waiter.wait(60) == 0


@pytest.mark.docker
def test_a_stack_cannot_ask_for_a_port_of_the_page(manage):
    web = {"image": images.busybox(), "command": "httpd -fp 8000", "ports": ["61799:8000"]}
    manage.write("compose.yaml", {"services": {"web": web}})
    assert manage.start().ports()[0] not in range(61700, 61800)
