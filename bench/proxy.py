"""The driver of bench/proxy, which gives it a network namespace of its own.

A round starts the proxies afresh on one core, and loads them from another in short turns, so that
all meet the same noise. Ratios are taken within a round, and the tables hold the medians.
"""

import argparse
import fcntl
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from clocks import cpu_seconds

HOST = "origin.bench.example"
# Public to the policy, but in this namespace it is on the loopback device.
ORIGIN = "100.128.0.10"
SET_UPS, BULK_MIB, IDLE_TUNNELS, ROUND_TRIPS = 8192, 4096, 5000, 5000
TURNS = 8
PIPE_BYTES = 1 << 20
# As in a container. Root would be exempt from the kernel's quota of pipe pages.
USER = 64999
LOAD_CORE, PROXY_CORE = sorted(os.sched_getaffinity(0))[:2]
OURS, SQUID, TINYPROXY, HAPROXY = "egress-proxy", "Squid", "Tinyproxy", "HAProxy, no policy"
PUBLISHED = "A published port"
PORTS = {OURS: 3128, SQUID: 3129, TINYPROXY: 3130, HAPROXY: 3131, PUBLISHED: 3132}

SQUID_CONFIG = f"""
http_port 127.0.0.1:{PORTS[SQUID]}
acl listed dstdomain -n {HOST}
acl tls port 443
acl private dst 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16
http_access allow CONNECT tls listed !private
http_access deny all
cache deny all
access_log stdio:FOLDER/{SQUID}.log
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname bench
max_filedescriptors 16384
"""
TINYPROXY_CONFIG = f"""
Listen 127.0.0.1
Port {PORTS[TINYPROXY]}
MaxClients {2 * IDLE_TUNNELS}
ConnectPort 443
Filter "FOLDER/filter"
FilterDefaultDeny Yes
LogLevel Connect
"""
HAPROXY_CONFIG = f"""
global
  nbthread 1
  maxconn {IDLE_TUNNELS + 500}
  tune.pipesize {PIPE_BYTES}
  log stdout format raw local0
listen relay
  bind 127.0.0.1:{PORTS[HAPROXY]}
  log global
  option tcplog
  option splice-request
  option splice-response
  option tcp-smart-accept
  option tcp-smart-connect
  timeout connect 10s
  timeout client 1h
  timeout server 1h
  server origin {ORIGIN}:443
"""

SET_UP, BULK = "CPU per tunnel set-up, µs", "CPU per GiB over 8 tunnels, ms"
MEMORY, DESCRIPTORS = "Memory per idle tunnel, KiB", "Descriptors per idle tunnel"
ROUND_TRIP = "64-byte round trip, µs"
# The most that ours may take: of what HAProxy does, and in KiB.
RATIO_TARGETS, MEMORY_TARGET = {SET_UP: 1.0, BULK: 1.0}, 1.2

# By measure, then by proxy.
Round = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Running:
    """A proxy, and the way to put load on it."""

    name: str
    pid: int
    log: Path
    load: list[str]

    def route(self) -> str:
        is_relay = self.name in (HAPROXY, PUBLISHED)
        return f"127.0.0.1:{PORTS[self.name]}" + ("" if is_relay else f"/{HOST}")

    def share(self, count: int) -> int:
        """Tinyproxy is too slow for the whole load."""
        return count // (8 if self.name == TINYPROXY else 1)

    def run(self, job: str, count: int) -> None:
        subprocess.run([*self.load, job, str(count), self.route()], check=True)

    def check_it_worked_as_configured(self) -> None:
        lines = self.log.read_bytes().count(b"\n")
        wanted = self.share(SET_UPS) * {OURS: 2, PUBLISHED: 0}.get(self.name, 1)
        assert lines >= wanted, f"{self.name} logged {lines} lines"
        if self.name == HAPROXY:
            assert PIPE_BYTES in self.pipe_sizes(), "HAProxy's pipes did not grow"

    def pipe_sizes(self) -> Iterator[int]:
        for path in filter(Path.is_fifo, Path(f"/proc/{self.pid}/fd").iterdir()):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                yield fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)

    def kibibytes_and_descriptors(self) -> tuple[int, int]:
        resident = Path(f"/proc/{self.pid}/smaps_rollup").read_text().partition("Rss:")[2]
        return int(resident.split()[0]), len(os.listdir(f"/proc/{self.pid}/fd"))

    def cost_of_an_idle_tunnel(self) -> tuple[float, float]:
        before = self.kibibytes_and_descriptors()
        # An instance has a lower bound on its connections.
        count = 1000 if self.name == PUBLISHED else IDLE_TUNNELS
        argv = [*self.load, "idle", str(count), self.route()]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout and holder.stdout.readline() == b"open\n"
            after = self.kibibytes_and_descriptors()
        return (after[0] - before[0]) / count, (after[1] - before[1]) / count


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/proxy")
    parser.add_argument("built", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    parser.add_argument("--quick", action="store_true", help="leave out Squid and Tinyproxy")
    arguments = parser.parse_args()
    load = [str(arguments.built / "proxy-load"), f"{ORIGIN}:443"]
    with tempfile.TemporaryDirectory() as name, stand_in_internet(Path(name)):
        folder = Path(name)
        proxies = configure(folder, arguments.built / "egress-proxy")
        if arguments.quick:
            del proxies[SQUID], proxies[TINYPROXY]
        results = []
        for _ in range(arguments.rounds):
            results.append(run_round(proxies, load, folder))
            # It takes longer than the rest together, and no ratio needs it.
            proxies.pop(TINYPROXY, None)
    report(results)


@contextmanager
def stand_in_internet(folder: Path) -> Iterator[None]:
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"])
    assert not links, "this needs an empty network namespace; run bench/proxy"
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    for command in (
        ["ip", "link", "set", "lo", "up"],
        ["ip", "address", "add", f"{ORIGIN}/32", "dev", "lo"],
        ["mount", "--bind", str(folder / "resolv.conf"), "/etc/resolv.conf"],
    ):
        subprocess.run(command, check=True)
    # Sockets in TIME_WAIT would slow the port search of whichever proxy came next.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    # The host's choice may pace packets, whose timers would outweigh the proxies' own work.
    Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")
    resource.setrlimit(resource.RLIMIT_NOFILE, (16384, 16384))
    os.sched_setaffinity(0, {LOAD_CORE})
    dnsmasq = ["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file="]
    zone = ["--no-resolv", "--local=/#/", "--local-ttl=300", f"--host-record={HOST},{ORIGIN}"]
    with background([*dnsmasq, *zone], Path(os.devnull), port=53):
        yield


def configure(folder: Path, ours: Path) -> dict[str, list[str]]:
    def config(name: str, text: str) -> str:
        (folder / name).write_text(text.replace("FOLDER", str(folder)))
        return str(folder / name)

    # Squid opens its log as another user.
    folder.chmod(0o755)
    Path(config(f"{SQUID}.log", "")).chmod(0o666)
    config("filter", f"^{HOST}$\n")
    unprivileged = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
    alone = ["env", f"SANDBOX_EGRESS_HOSTS={HOST}", str(shutil.copy(ours, folder))]
    return {
        OURS: [*unprivileged, *alone, "--max-tunnels", str(2 * IDLE_TUNNELS)],
        SQUID: ["squid", "-N", "-n", "bench", "-f", config("squid", SQUID_CONFIG)],
        TINYPROXY: ["tinyproxy", "-d", "-c", config("tinyproxy", TINYPROXY_CONFIG)],
        HAPROXY: ["haproxy", "-db", "-f", config("haproxy", HAPROXY_CONFIG)],
        PUBLISHED: publishing_instance(folder / "instance", ours),
    }


def publishing_instance(root: Path, ours: Path) -> list[str]:
    """`egress` as an instance has it, with the origin as its app."""
    for name in ("dev", "state", ".paddock/control"):
        (root / name).mkdir(parents=True)
        os.chown(root / name, USER, USER)
    subprocess.run(["cp", "--archive", "/dev/random", "/dev/urandom", root / "dev"], check=True)
    shutil.copy(ours, root / "egress-proxy")
    provision = {
        **dict.fromkeys(("uplink", "gateway"), "127.0.0.1"),
        **{key: [] for key in ("hosts", "internal", "forwards")},
        "ingress": [{"relay_port": PORTS[PUBLISHED], "to": f"{ORIGIN}:443"}],
        "record": "{}",
        "transparent": False,
        "dns": ["127.0.0.1"],
        "published_files": {},
    }
    program = f'chroot --userspec={USER}:{USER} "$0" /egress-proxy'
    script = f"""echo "$1" | {program} control &
        exec {program} instance --until $(($(date +%s) + 3600))"""
    return ["sh", "-c", script, str(root), json.dumps({"provision": provision})]


def run_round(proxies: dict[str, list[str]], load: list[str], folder: Path) -> Round:
    with ExitStack() as cleanup:
        running = []
        for name, argv in proxies.items():
            pinned, log = ["taskset", "--cpu-list", str(PROXY_CORE), *argv], folder / f"{name}.log"
            pid = cleanup.enter_context(background(pinned, log, PORTS[name]))
            running.append(Running(name, pid, log, load))
        return measure(running, load)


def measure(running: list[Running], load: list[str]) -> Round:
    routes = {proxy.name: proxy.route() for proxy in running}
    times = subprocess.check_output([*load, "round-trip", str(ROUND_TRIPS), *routes.values()])
    figures: Round = {
        SET_UP: cpu_for_each(running, "set-up", SET_UPS, scale=1e6),
        BULK: cpu_for_each(running, "bulk", BULK_MIB, scale=1024 * 1e3),
        MEMORY: {},
        DESCRIPTORS: {},
        ROUND_TRIP: {name: int(ns) / 1e3 for name, ns in zip(routes, times.split(), strict=True)},
    }
    for proxy in running:
        proxy.check_it_worked_as_configured()
        name = proxy.name
        figures[MEMORY][name], figures[DESCRIPTORS][name] = proxy.cost_of_an_idle_tunnel()
        print(name, *(f"{row[name]:.2f}" for row in figures.values()), sep="\t", file=sys.stderr)
    return figures


def cpu_for_each(running: list[Running], job: str, count: int, scale: float) -> dict[str, float]:
    """The seconds that one of `count` takes, times `scale`."""
    for proxy in running:
        proxy.run(job, 80)
    before = [cpu_seconds(proxy.pid) for proxy in running]
    for _ in range(TURNS):
        for proxy in running:
            proxy.run(job, proxy.share(count) // TURNS)
    time.sleep(0.1)  # for the last closes and log lines
    return {
        proxy.name: (cpu_seconds(proxy.pid) - start) / proxy.share(count) * scale
        for proxy, start in zip(running, before, strict=True)
    }


@contextmanager
def background(argv: list[str], log: Path, port: int) -> Iterator[int]:
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as process:
        try:
            while not subprocess.check_output(["ss", "-Htln", f"sport = {port}"]):
                assert process.poll() is None, f"{argv} ended: {log.read_text()}"
                time.sleep(0.05)
            yield process.pid
        finally:
            process.kill()


def report(rounds: list[Round]) -> None:
    def values(title: str, name: str) -> list[float]:
        return [each[title][name] for each in rounds if name in each[title]]

    def ratios(title: str, name: str, other: str) -> list[float]:
        return [each[title][name] / each[title][other] for each in rounds]

    names = list(rounds[0][SET_UP])
    pairs = [(OURS, HAPROXY), (PUBLISHED, HAPROXY), *([(SQUID, OURS)] if SQUID in names else [])]
    heading = ["", *names, *(f"{name} ÷ {other.partition(',')[0]}" for name, other in pairs)]
    rows = [
        [title]
        + [f"{median(values(title, name)):,.1f}" for name in names]
        + [f"{median(ratios(title, *pair)):.2f}" for pair in pairs]
        for title in rounds[0]
    ]
    print_table(heading, rows)

    judged = [
        (f"{title.partition(',')[0]}, ÷ HAProxy", ratios(title, OURS, HAPROXY), target)
        for title, target in RATIO_TARGETS.items()
    ]
    judged.append((MEMORY, values(MEMORY, OURS), MEMORY_TARGET))
    print_table([OURS, "Median", "Range", "Target", ""], [verdict(*each) for each in judged])


def verdict(title: str, found: list[float], target: float) -> list[str]:
    middle, spread = median(found), f"{min(found):.2f} to {max(found):.2f}"
    return [title, f"{middle:.2f}", spread, f"{target}", "met" if middle <= target else "missed"]


def print_table(heading: list[str], rows: list[list[str]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(row), "|")
    print()


if __name__ == "__main__":
    main()
