"""The built-in demo, driven in headless Chromium."""

import re
import urllib.error
import urllib.request

import pytest
from harness import lab
from harness.browser import chromium, url_of
from playwright.sync_api import expect

LISTED = "demo.origin.lab.example"


@pytest.fixture(scope="module")
def demo(module_manage):
    config = {"egress": [LISTED, "private.lab.example"], "extra_ca": str(lab.CA), "ttl": "30m"}
    return module_manage.start(config=config)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, demo):
    errors = []
    with url_of(demo.ports()[0]) as url, browser.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
    assert errors == []


def try_host(page, host):
    page.get_by_label("Host").fill(host)
    page.get_by_role("button", name="Try this host").click()
    return page.locator("#attempts li").first


def test_the_clock_counts_down_and_follows_extend(page, demo):
    clock = page.get_by_role("timer")
    expect(clock).to_have_text(re.compile(r"^(30|2\d):\d\d$"))
    expect(clock).not_to_have_text(clock.inner_text())
    demo.manage("extend", demo, "2h")
    expect(clock).to_have_text(re.compile(r"^2:\d\d:\d\d$"))


@pytest.mark.parametrize(
    ("host", "verdict", "why"),
    [
        (f"https://{LISTED}/a/page", "allowed", "proved its name"),
        ("other.lab.example", "denied", "not on the allowlist"),
        ("private.lab.example", "denied", "10.0.0.0/8"),
        (f"{LISTED}:8443", "denied", "port 8443"),
        ("<img src=x>", "failed", "no spaces"),
    ],
)
def test_trying_a_host_shows_the_verdict_and_its_reason(page, host, verdict, why):
    attempt = try_host(page, host)
    expect(attempt.locator(".badge")).to_have_text(verdict)
    expect(attempt.locator("strong")).to_have_text(host)
    expect(attempt).to_contain_text(why)


def test_the_allowed_hosts_follow_allow_and_revoke(page, demo):
    hosts = page.locator("#hosts li")
    expect(hosts).to_have_text([LISTED, "private.lab.example"])
    demo.manage("allow", demo, "api.lab.example")
    demo.manage("revoke", demo, "private.lab.example")
    expect(hosts).to_have_text(["api.lab.example", LISTED])


def test_a_report_can_be_downloaded_and_outlasts_stop(page, demo):
    def download():
        with page.expect_download() as started:
            page.get_by_role("link", name="report-1.txt").click()
        return started.value.path().read_text()

    expect(try_host(page, "other.lab.example")).to_contain_text("denied")
    page.get_by_role("button", name="Write a report").click()
    report = download()
    assert LISTED in report and "other.lab.example:443: denied" in report

    demo.manage("stop", demo)
    expect(page.locator("#clock-note")).to_have_text("the instance has ended")
    demo.manage("start", demo)
    with url_of(demo.ports()[0]) as url:
        page.goto(url)
        assert download() == report


@pytest.mark.parametrize(
    ("path", "form", "status"),
    [("/reports/../../../etc/passwd", None, 404), ("/api/reports", b"from=another+site", 415)],
)
def test_it_serves_no_other_file_and_takes_no_form(demo, path, form, status):
    with pytest.raises(urllib.error.HTTPError, match=str(status)):
        urllib.request.urlopen(f"http://127.0.0.1:{demo.ports()[0]}{path}", form)
