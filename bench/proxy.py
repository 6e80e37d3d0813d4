"""The driver of bench/proxy, which gives it a network namespace of its own.

A round starts the proxies afresh on one core, and loads one at a time from another. Ratios are
taken within a round, and the table holds the medians.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from clocks import cpu_seconds

HOST = "origin.bench.example"
# Public to the policy, but in this namespace it is on the loopback device.
ORIGIN = "100.128.0.10"
SET_UPS, BULK_MIB, IDLE_TUNNELS, ROUND_TRIPS = 4000, 2048, 5000, 5000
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
  log stdout format raw local0
listen relay
  bind 127.0.0.1:{PORTS[HAPROXY]}
  log global
  option tcplog
  option splice-request
  option splice-response
  timeout connect 10s
  timeout client 1h
  timeout server 1h
  server origin {ORIGIN}:443
"""


@dataclass(frozen=True)
class Figures:
    set_up: float
    bulk: float
    memory: float
    descriptors: float
    round_trip: float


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

    def measure(self, round_trip: float) -> Figures:
        set_ups = SET_UPS // (10 if self.name == TINYPROXY else 1)
        self.cpu_seconds_for("set-up", 80)
        set_up = self.cpu_seconds_for("set-up", set_ups) / set_ups * 1e6
        lines = self.log.read_bytes().count(b"\n")
        assert lines >= set_ups * {OURS: 2, PUBLISHED: 0}.get(self.name, 1), (
            f"{self.name}: {lines} lines"
        )
        bulk = self.cpu_seconds_for("bulk", BULK_MIB) / (BULK_MIB / 1024) * 1e3
        figures = Figures(set_up, bulk, *self.cost_of_an_idle_tunnel(), round_trip)
        print(self.name, figures, file=sys.stderr)
        return figures

    def cpu_seconds_for(self, job: str, count: int) -> float:
        before = cpu_seconds(self.pid)
        subprocess.run([*self.load, job, str(count), self.route()], check=True)
        time.sleep(0.1)  # for its last closes and log lines
        return cpu_seconds(self.pid) - before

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


def main(ours: str, load: str, rounds: str) -> None:
    with tempfile.TemporaryDirectory() as name, stand_in_internet(Path(name)):
        folder = Path(name)
        proxies = configure(folder, ours)
        results = []
        for _ in range(int(rounds)):
            results.append(run_round(proxies, [load, f"{ORIGIN}:443"], folder))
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
    resource.setrlimit(resource.RLIMIT_NOFILE, (16384, 16384))
    os.sched_setaffinity(0, {LOAD_CORE})
    dnsmasq = ["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file="]
    zone = ["--no-resolv", "--local=/#/", "--local-ttl=300", f"--host-record={HOST},{ORIGIN}"]
    with background([*dnsmasq, *zone], Path(os.devnull), port=53):
        yield


def configure(folder: Path, ours: str) -> dict[str, list[str]]:
    def config(name: str, text: str) -> str:
        (folder / name).write_text(text.replace("FOLDER", str(folder)))
        return str(folder / name)

    # Squid opens its log as another user.
    folder.chmod(0o755)
    Path(config(f"{SQUID}.log", "")).chmod(0o666)
    config("filter", f"^{HOST}$\n")
    listed = ["env", f"SANDBOX_EGRESS_HOSTS={HOST}"]
    return {
        OURS: [*listed, ours, "--max-tunnels", str(2 * IDLE_TUNNELS)],
        SQUID: ["squid", "-N", "-n", "bench", "-f", config("squid", SQUID_CONFIG)],
        TINYPROXY: ["tinyproxy", "-d", "-c", config("tinyproxy", TINYPROXY_CONFIG)],
        HAPROXY: ["haproxy", "-db", "-f", config("haproxy", HAPROXY_CONFIG)],
        PUBLISHED: publishing_instance(folder / "instance", ours),
    }


def publishing_instance(root: Path, ours: str) -> list[str]:
    """`egress` as an instance has it, with the origin as its app."""
    for name in ("dev", "state", ".paddock/control"):
        (root / name).mkdir(parents=True)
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
    script = """echo "$1" | chroot "$0" /egress-proxy control &
        exec chroot "$0" /egress-proxy instance --until $(($(date +%s) + 3600))"""
    return ["sh", "-c", script, str(root), json.dumps({"provision": provision})]


def run_round(proxies: dict[str, list[str]], load: list[str], folder: Path) -> dict[str, Figures]:
    with ExitStack() as cleanup:
        running = []
        for name, argv in proxies.items():
            pinned, log = ["taskset", "--cpu-list", str(PROXY_CORE), *argv], folder / f"{name}.log"
            pid = cleanup.enter_context(background(pinned, log, PORTS[name]))
            running.append(Running(name, pid, log, load))
        routes = [proxy.route() for proxy in running]
        times = subprocess.check_output([*load, "round-trip", str(ROUND_TRIPS), *routes]).split()
        pairs = zip(running, times, strict=True)
        return {proxy.name: proxy.measure(int(nanoseconds) / 1e3) for proxy, nanoseconds in pairs}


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


def report(rounds: list[dict[str, Figures]]) -> None:
    rows: list[tuple[str, Callable[[Figures], float], str]] = [
        ("CPU per tunnel set-up, µs", lambda figures: figures.set_up, SQUID),
        ("CPU per GiB over 8 tunnels, ms", lambda figures: figures.bulk, SQUID),
        (f"memory per idle tunnel ({IDLE_TUNNELS:,}), KiB", lambda figures: figures.memory, SQUID),
        ("descriptors per idle tunnel", lambda figures: figures.descriptors, SQUID),
        ("64-byte round trip, µs", lambda figures: figures.round_trip, HAPROXY),
    ]
    names = list(rounds[0])
    print("| |", " | ".join(names), "| Peer ÷ ours | HAProxy ÷ the port |")
    print("|---" * (len(names) + 3) + "|")
    for title, figure, peer in rows:
        columns = [[figure(each[name]) for each in rounds if name in each] for name in names]
        cells = [f"{median(column):,.1f}" for column in columns]
        ratio = median(figure(each[peer]) / figure(each[OURS]) for each in rounds)
        relayed = median(figure(each[HAPROXY]) / figure(each[PUBLISHED]) for each in rounds)
        cells += [f"{ratio:.2f} ({peer.partition(',')[0]})", f"{relayed:.2f}"]
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
