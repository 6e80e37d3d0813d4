"""The driver of bench/instances. It runs in the lab. Rounds alternate, and figures are medians."""

import argparse
import re
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from clocks import seconds
from harness import engine, images
from harness.manage import Instance, Manage
from harness.shell import run

ROUNDS = 7
IDLE_SECONDS = 5
PLAIN_STACK = """
services:
  app: {{image: "{image}", command: [sleep, "600"], init: true, networks: [inside]}}
  proxy:
    image: "{image}"
    command: [sleep, "600"]
    init: true
    networks: [inside, outside]
    ports: ["127.0.0.1:15000:80"]
networks: {{inside: {{internal: true}}, outside: {{}}}}
"""


def row(what: str, ours: float, baseline: str, theirs: float, target: float) -> None:
    ratio = ours / theirs
    verdict = "met" if ratio <= target else "missed"
    print(
        f"| {what} | {ours * 1000:.0f} ms | {baseline}: {theirs * 1000:.0f} ms "
        f"| {ratio:.2f} | {target}, {verdict} |"
    )


def one_instance(manage: Manage) -> None:
    has_plugin = engine.docker("compose", "version", code=None).code == 0
    file = manage.write("plain/compose.yaml", PLAIN_STACK.format(image=images.busybox()))
    compose = [*(["docker", "compose"] if has_plugin else ["docker-compose"]), "-f", str(file)]
    manage("rm", manage.start(), "--yes")  # Loads and prepares the images.
    times: dict[str, list[float]] = {"up": [], "start": [], "verify": [], "stop": []}
    for _ in range(ROUNDS):
        times["up"].append(seconds(partial(run, *compose, "up", "-d")))
        run(*compose, "down")
        box = manage.instance()
        for command in ["start", "verify", "stop"]:
            times[command].append(seconds(partial(manage, command, box)))
        manage("rm", box, "--yes")
    up, start, verify, stop = (median(samples) for samples in times.values())
    row("`start`, until the demo answers", start, "`compose up -d`", up, 1.5)
    row("`verify`", verify, "that `start`", start, 1)
    row("`stop`", stop, "that `start`", start, 1)


def many_instances(manage: Manage, count: int) -> None:
    boxes = [manage.instance() for _ in range(count)]
    starts = [seconds(partial(manage, "start", box)) for box in boxes]
    first, last = median(starts[:3]), median(starts[-3:])
    row(f"`start`, the last three of {count}", last, "the first three", first, 1.5)
    listings = [
        (seconds(partial(manage, "ls")), seconds(partial(engine.docker, "ps"))) for _ in range(15)
    ]
    ours, theirs = (median(samples) for samples in zip(*listings, strict=True))
    row(f"`ls` of {count}", ours, "`docker ps`", theirs, 3)
    idle = idle_cost(boxes[0])
    verified = sum(manage("verify", box, code=None).code == 0 for box in boxes)
    print(f"\n{verified} of {count} instances verify. {idle}")


def idle_cost(box: Instance) -> str:
    pids = [engine.inspect(name)["State"]["Pid"] for name in (box.container(), box.egress())]

    def total(pattern: str, field: str) -> int:
        texts = [file.read_text() for pid in pids for file in Path(f"/proc/{pid}").glob(pattern)]
        return sum(int(value) for text in texts for value in re.findall(rf"{field}:\s+(\d+)", text))

    before = total("task/*/status", "ctxt_switches")
    time.sleep(IDLE_SECONDS)
    wakes = total("task/*/status", "ctxt_switches") - before
    resident, private = (total("status", field) / 1024 for field in ("VmRSS", "RssAnon"))
    return (
        f"Idle, the supervisor and `egress` together hold {resident:.1f} MiB ({private:.1f} MiB of "
        f"it their own, the rest shared program text) and woke {wakes} times in {IDLE_SECONDS} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=40, help="0 skips that part")
    count = parser.parse_args().instances
    print("| What | Ours | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    with ExitStack() as cleanup:
        manage = Manage(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        one_instance(manage)
        if count:
            many_instances(manage, count)


if __name__ == "__main__":
    main()
