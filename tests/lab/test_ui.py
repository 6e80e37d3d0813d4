"""What a user does on the page of `manage ui`. No test reloads it to see a change."""

import re
import signal
import socket
from urllib.parse import urlsplit

import pytest
from harness import images, programs
from harness.browser import chromium
from harness.manage import BINARY, Instance
from harness.shell import run, wait_for
from paddock import Sandbox
from paging import FLOOD, button, curl, opened, press, serving, show, with_repository, work
from playwright.sync_api import expect

pytestmark = pytest.mark.alone

LISTED, WANTED, UNWANTED = "api.lab.example", "wanted.origin.lab.example", "no.origin.lab.example"
TALKER = "echo started; until [ -e /tmp/go ]; do sleep .1; done; echo went on; exec sleep 999"
#: The least contrast of any text against what lies behind it.
CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => ((value / 255 + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const ground = (node) => {
    const colour = channels(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? ground(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((it) => it.nodeType === 3);
  const shown = [...document.querySelectorAll("body *")].filter((it) => it.offsetParent);
  return Math.min(...shown.filter(hasText).map((node) => {
    const ratio = light(channels(getComputedStyle(node).color)) / light(ground(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def ui(manage):
    with serving(manage) as ui:
        yield ui


@pytest.fixture
def page(browser, ui):
    with opened(browser, ui) as page:
        yield page


def status(box):
    return box.manage("status", box, "--json").json()


def tab_to(page, target):
    for _ in range(40):
        if target.evaluate("it => it === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def test_from_an_empty_page_to_a_stop_by_keyboard_and_the_page_ends_with_the_command(
    manage, ui, page
):
    for leftover in manage("ls", "--json").json():
        manage("rm", leftover["name"], "--yes")
    expect(page.get_by_text("manage start demo")).to_be_visible()
    box = manage.start()
    row = page.get_by_role("row").filter(has_text=box.name)
    expect(row).to_contain_text("running")

    tab_to(page, button(page, f"Extend {box} by 30m"))
    page.keyboard.press("Enter")
    expect(row).to_contain_text(re.compile(r"1h [23]\dm"))
    assert status(box)["seconds_left"] > 3600
    page.keyboard.press("/")
    page.keyboard.type("no-such")
    expect(row).to_be_hidden()
    page.keyboard.press("Control+A")
    page.keyboard.type(box.name)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")

    tab_to(page, page.get_by_label("A host to allow"))
    page.keyboard.type("*.lab.example\n")
    expect(page.get_by_role("region", name="Allowed").get_by_role("alert")).to_be_visible()
    page.keyboard.press("Control+A")
    page.keyboard.type(f"{LISTED}\n")
    tab_to(page, button(page, f"Revoke {LISTED}"))
    assert status(box)["egress"] == [LISTED]
    page.keyboard.press("Space")
    expect(button(page, f"Revoke {LISTED}")).to_be_hidden()
    tab_to(page, page.get_by_role("link", name="Verify"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No check failed")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="capabilities").first).to_contain_text("pass")

    tab_to(page, button(page, f"Stop {box}"))
    for keys, state in ((["Enter"], "running"), (["Tab", "Enter"], "stopped")):
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(f"Stop {box}?")
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("dialog")).to_have_count(0)
        expect(page.locator(".state")).to_have_text(state)
    assert status(box)["state"] == "stopped"

    ui.process.send_signal(signal.SIGINT)
    assert ui.process.wait(60) == 0
    expect(page.get_by_role("alert")).to_contain_text("has ended")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(ui.url).port))


def test_an_agent_is_answered_watched_and_reviewed_and_again_once_it_is_stopped(manage, page):
    settings = {"egress": [LISTED], "command": ["sh", "-c", TALKER]}
    box, project = with_repository(manage, "--ask", "--memory", "300m", **settings)
    box.exec(*curl(LISTED))
    wanted, unwanted = (manage.spawn("exec", box, "--", *curl(it)) for it in (WANTED, UNWANTED))
    expect(page).to_have_title("(2) Paddock")
    page.get_by_role("link", name="2 hosts waiting").click()
    press(page, f"Refuse {UNWANTED}")
    press(page, f"Allow {WANTED}")
    assert wanted.wait(60) == 0 and unwanted.wait(60) != 0
    expect(page.get_by_role("region", name="Refused")).to_contain_text(UNWANTED)
    for host in (LISTED, WANTED):
        expect(page.locator(".legend li").filter(has_text=host)).to_contain_text("KiB")
    expect(page.locator(".plot i").first).to_be_attached()
    press(page, f"Revoke {LISTED}")
    expect(button(page, f"Allow {LISTED}")).to_be_visible()
    assert status(box)["egress"] == [WANTED]
    expect(page.locator("[data-label=Memory]")).to_contain_text("of 300 MiB")

    show(page, box, "grants")
    origins = {"memory 300m": "--memory", WANTED: "manage allow", LISTED: "manage revoke"}
    for value, origin in {**origins, "lab-built": "sandbox.yaml"}.items():
        expect(page.get_by_role("row").filter(has_text=value)).to_contain_text(origin)
    show(page, box, "logs")
    expect(page.get_by_role("log")).to_have_text("started")
    box.exec("touch", "/tmp/go")
    expect(page.get_by_role("log")).to_contain_text("went on")

    show(page, box, "changes")
    expect(page.get_by_role("heading", name="Nothing to pull")).to_be_visible()
    # In one step, as the page may look at any moment.
    work(box, "echo ls >/home/agent/draft; mv /home/agent/draft .envrc")
    held = page.locator("details").filter(has_text=".envrc")
    expect(held.locator(".tag")).to_have_text("held")
    show(page, box, "grants")
    work(box, "sed -i s/^9/nine/ numbers; git commit -qam Spell; echo 1 >notes")
    show(page, box, "changes")
    expect(page.locator(".commit")).to_contain_text("Spell")
    expect(page.locator(".added code")).to_have_text(["ls", "nine", "1"])

    work(box, "echo evil >.envrc")
    expect(button(page, "Show newer work")).to_be_visible()
    expect(held.locator(".added code")).to_have_text("ls")
    press(page, "Pull .envrc")
    expect(page.get_by_text("Nothing was pulled")).to_be_visible()
    expect(held.locator(".added code")).to_have_text("evil")
    button(page, "Pull").click()
    expect(page.locator(".box.good")).to_contain_text(f"git merge paddock/{box}")
    state = f"git status --short; git log -1 --format=%s paddock/{box}"
    assert run("sh", "-ec", state, cwd=project).stdout == " M notes\nSpell\n"

    expect(page.locator(".added code")).to_have_text(["evil"])
    work(box, "echo later >notes")
    manage("stop", box)
    expect(page.get_by_text("of data")).to_be_visible()
    expect(page.locator(".added code")).to_have_text(["evil"])
    press(page, "Show newer work")
    expect(page.locator(".added code")).to_have_text(["evil", "later"])
    press(page, "Pull .envrc")
    expect(held).to_be_hidden()
    assert [(project / it).read_text() for it in (".envrc", "notes")] == ["evil\n", "1\n"]
    show(page, box, "logs")
    expect(page.get_by_role("log")).to_contain_text("went on")
    show(page, box, "network")
    press(page, f"Allow {UNWANTED}")
    expect(button(page, f"Revoke {UNWANTED}")).to_be_visible()
    manage("rm", box, "--yes")
    expect(page.get_by_text("There is no instance of that name")).to_be_visible()
    assert not box.resources("container") + box.resources("volume")


def test_each_service_has_its_meters_and_its_log(manage, ui, page):
    def service(script):
        return {"image": images.busybox(), "command": ["sh", "-c", script]}

    hog = "echo hungry; head -c 40m /dev/zero >/tmp/held; yes >/dev/null"
    manage.write("compose.yaml", {"services": {"calm": service(TALKER), "hog": service(hog)}})
    limits = {"cpus": 0.25, "memory": "200m", "disk": "50m"}
    box = manage.start(config={"compose": "compose.yaml", "limits": limits})

    def usage():
        (row,) = [it for it in ui.call("instances") if it["name"] == box.name]
        return {it["name"]: it["usage"] for it in row["services"] if it["usage"]}

    def holds(name, resource, least, most):
        used = usage().get(name, {}).get(resource, {}).get("used")
        return used is not None and least <= used <= most

    expected = [("hog", "cpu", 0.1, 0.3), ("hog", "memory", 40 << 20, 60 << 20)]
    expected += [("calm", "memory", 1, 20 << 20), ("calm", "disk", 0, 1 << 20)]
    for bounds in expected:
        wait_for(lambda it=bounds: holds(*it), f"{bounds}")
    assert [it["limit"] for it in usage()["hog"].values()] == [0.25, 200 << 20, 50 << 20]
    box.sh("head -c 9m /dev/zero >~/file", service="calm")
    row = page.get_by_role("row").filter(has_text=box.name)
    expect(row.locator("[data-label=Disk]")).to_have_text("9 MiB of 50 MiB · calm")
    expect(row.locator("[data-label=CPU]")).to_contain_text("of 0.25 cores · hog")
    box.sh("rm ~/file", service="calm")
    wait_for(lambda: holds("calm", "disk", 0, 1 << 20), "the disk to empty")

    show(page, box, "logs")
    expect(page.get_by_role("log")).to_contain_text("hog hungry")
    page.get_by_label("Service").select_option("calm")
    expect(page.get_by_role("log")).to_have_text("started")
    box.exec("killall", "yes", service="hog", code=None)
    expect(page.locator(".box.warn")).to_contain_text("hog exited with code 143")


def test_a_programs_sandbox_is_shown_for_as_long_as_it_lasts(manage, page):
    with Sandbox(image=images.busybox(), allow=[LISTED], manage=BINARY) as sandbox:
        box = Instance(sandbox.name, manage)
        signs = {"network": LISTED, "changes": "by itself", "logs": "keeps no log"}
        for tab, sign in signs.items():
            show(page, box, tab)
            expect(page.locator("main")).to_contain_text(sign)
        assert "keeps no log" in manage("logs", box, code=1).stderr
    expect(page.get_by_text("There is no instance of that name")).to_be_visible()


@pytest.mark.docker
def test_an_app_under_gvisor_has_its_meters_too(manage, page):
    programs.gvisor()
    hog = "head -c 40m /dev/zero >/tmp/held; yes >/dev/null"
    options = ["--runtime", "runsc", "--memory", "200m", "--cpus", "0.5"]
    box = manage.start(*options, "--image", images.busybox(), "--", "sh", "-c", hog)
    show(page, box, "logs")
    expect(page.locator("[data-label=Memory]")).to_have_text(re.compile(r"[4-9]\d MiB of 200 MiB"))
    expect(page.locator("[data-label=CPU]")).to_have_text(re.compile(r"0\.[1-9]\d? of 0.5 cores"))


def test_floods_leave_the_page_small_and_every_tab_fits_a_phone_in_light_and_dark(manage, page):
    noisy = "seq 99999; echo the end; exec sleep 999"
    box, _ = with_repository(manage, egress=[LISTED], command=["sh", "-c", noisy])
    work(box, f"echo {'x' * 300} >{'long' * 50}; git add .; git commit -qm {'y' * 300}; >.envrc")
    show(page, box, "network")
    box.exec(*curl(LISTED))
    expect(page.get_by_role("region", name="Allowed")).to_contain_text("1 connection")
    box.exec("python3", "-c", FLOOD, 4000)
    box.exec(*curl(LISTED))
    refused = page.get_by_role("region", name="Refused")
    expect(refused).to_contain_text("dropped to keep the audit bounded")
    expect(refused.get_by_role("listitem")).to_have_count(50)
    expect(page.get_by_role("region", name="Allowed")).to_contain_text("2 connections")
    page.get_by_label("Filter refused hosts").fill("f7.")
    expect(refused.get_by_role("listitem")).to_have_count(1)

    page.set_viewport_size({"width": 360, "height": 700})
    signs = {"network": "f7.", "logs": "the end", "changes": "held", "grants": "limits"}
    for tab, sign in {**signs, "verify": "capabilities", "": "1 running"}.items():
        show(page, box, tab) if tab else page.get_by_role("link", name="All instances").click()
        expect(page.locator("main")).to_contain_text(sign)
        assert page.locator("*").count() < 3000
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, tab
        grounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(CONTRAST) >= 4.5, (tab, scheme)
            grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(grounds) == 2
