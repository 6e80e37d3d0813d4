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
from ratios import HEADING, row

ROUNDS = 11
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
    up, start, verify, stop = times.values()
    row("`start`, until the demo answers", "`compose up -d`", [*zip(start, up, strict=True)], 1.05)
    row("`verify`", "that `start`", [*zip(verify, start, strict=True)], 1)
    row("`stop`", "that `start`", [*zip(stop, start, strict=True)], 1)


def many_instances(manage: Manage, count: int) -> None:
    boxes = [manage.instance() for _ in range(count)]
    starts = [seconds(partial(manage, "start", box)) for box in boxes]
    first, last = median(starts[:5]), median(starts[-5:])
    row(f"`start`, the last five of {count}", "the first five", [(last, first)], 1.5)
    listings = [
        (seconds(partial(manage, "ls")), seconds(partial(engine.docker, "ps"))) for _ in range(15)
    ]
    row(f"`ls` of {count}", "`docker ps`", listings, 3)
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
    parser.add_argument("--instances", type=int, default=120, help="0 skips that part")
    count = parser.parse_args().instances
    print(HEADING)
    with ExitStack() as cleanup:
        manage = Manage(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        one_instance(manage)
        if count:
            many_instances(manage, count)


if __name__ == "__main__":
    main()
