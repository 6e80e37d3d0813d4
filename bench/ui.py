"""The driver of bench/ui. It runs in the lab. Rounds alternate, and figures are medians."""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from clocks import cpu_seconds, seconds
from harness import backend, engine
from harness.browser import chromium
from harness.manage import Instance, Manage
from harness.shell import run
from paging import Ui, opened, serving
from playwright.sync_api import Browser
from ratios import HEADING, row

ROUNDS = 9
WATCHED_SECONDS = 15
#: Just short of the size at which `egress` merges it.
FULL_AUDIT = (4 << 20) - 4096
#: The time that the page's thread has been busy.
BUSY = "TaskDuration"


def has_all_meters(ui: Ui) -> bool:
    usages = [service["usage"] for it in ui.call("instances") for service in it["services"]]
    return all(usage and usage["cpu"]["used"] is not None for usage in usages)


def until_all_meters(ui: Ui) -> None:
    while not has_all_meters(ui):
        time.sleep(1)


def many_instances(manage: Manage, browser: Browser, count: int) -> None:
    apps = [manage.start().container() for _ in range(count)]
    first_looks = []
    for _ in range(3):
        with serving(manage) as ui:
            ours = seconds(partial(until_all_meters, ui))
        time.sleep(5)  # The engine clears up the sessions.
        first_looks.append((ours, seconds(partial(engine.docker, "stats", "--no-stream", *apps))))
    row(f"Every meter of {count}, from the start", "`docker stats --no-stream`", first_looks, 1)

    with serving(manage) as ui, opened(browser, ui) as page:
        until_all_meters(ui)
        time.sleep(10)  # Then each `egress` has been asked once.
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")

        def busy() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return float(next(it["value"] for it in metrics if it["name"] == BUSY))

        before = busy()
        watching = cost_of_watching(ui.process.pid)
        drawing = (busy() - before) / WATCHED_SECONDS
        listing, ps = partial(ui.call, "instances"), partial(engine.docker, "ps")
        refreshes = [(seconds(listing), seconds(ps)) for _ in range(ROUNDS)]
    time.sleep(5)
    with subprocess.Popen(["docker", "stats", *apps], stdout=subprocess.DEVNULL) as stats:
        time.sleep(5)
        peer = cost_of_watching(stats.pid)
        stats.kill()  # It outlives SIGTERM.
    row(f"A refresh of {count}", "`docker ps`", refreshes, 1)
    row("CPU for each second of watching them", "`docker stats`", [(watching, peer)], 1)
    print(f"\nThe browser's thread for that page is busy {drawing:.1%} of the time.")


def cost_of_watching(client: int) -> float:
    """Seconds of CPU a second: the client's, the engine's and the supervisors'."""
    parts = run("pgrep", "--ns", client, "--nslist", "net", "dockerd|containerd").stdout.split()
    pids = [client, *map(int, parts), *(app.pid for app in backend.apps())]
    before = sum(map(cpu_seconds, pids))
    time.sleep(WATCHED_SECONDS)
    return (sum(map(cpu_seconds, pids)) - before) / WATCHED_SECONDS


def fill_audit(box: Instance) -> int:
    """Each refusal names another host, which is the worst case. Returns their number."""
    lines: list[str] = []
    size, now = 0, int(time.time() * 1000)
    while size < FULL_AUDIT:
        subject = {"host": f"h{len(lines)}.lab.example", "port": 443, "verdict": "denied"}
        record = {"v": 1, "time": now - size, "count": 1, "event": "decision", **subject}
        lines.append(json.dumps({**record, "reason": "not_listed"}, separators=(",", ":")) + "\n")
        size += len(lines[-1])
    proxy = backend.container(box.egress()).pid
    Path(f"/proc/{proxy}/root/state/audit.jsonl").write_text("".join(reversed(lines)))
    return len(lines)


def flooded_audit(manage: Manage) -> None:
    box = manage.start()
    hosts, first_looks, refreshes = fill_audit(box), [], []
    for _ in range(ROUNDS):
        with serving(manage) as ui:
            (listed,) = [it for it in ui.call("instances") if it["name"] == box.name]
            of: dict[str, Any] = {"name": box.name, "revision": listed["revision"]}
            look = partial(ui.call, "traffic", of=of, span=None, search="", afresh=False)
            first, again, peer = map(seconds, (look, look, partial(manage, "egress", box)))
            assert look()["more_refused"] == hosts - 50
        first_looks.append((first, peer))
        refreshes.append((again, peer))
    row(f"The first look at an audit of {hosts:,} hosts", "`manage egress`", first_looks, 1)
    row("Each later one", "`manage egress`", refreshes, faster=10)
    manage("rm", box, "--yes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=100, help="0 skips that part")
    count = parser.parse_args().instances
    print(HEADING)
    with ExitStack() as cleanup:
        manage = Manage(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        flooded_audit(manage)
        if count:
            many_instances(manage, cleanup.enter_context(chromium()), count)


if __name__ == "__main__":
    main()
