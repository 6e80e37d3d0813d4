"""What it costs to fill a key in and mask it: egress beside mitmproxy. Run bench/intercept.

curl asks one origin directly and through each proxy in turn. The origin answers only the real key.
"""

import json
import random
import shutil
import socket
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from clocks import cpu_seconds
from harness import lab
from harness.origin import Echo, spare_site
from harness.shell import run, wait_for

# The search for a key is slowest in text of the key's own letters.
LETTERS = "".join(random.Random(1).choices(string.ascii_letters + string.digits + "-_", k=1 << 20))
KEY = "sk-" + LETTERS[:48][::-1]
PLACEHOLDER = "paddock-placeholder-" + "0" * 32
PORT = 3128
ROUNDS = 3
KEPT_ALIVE_REQUESTS = 1000
CONNECTIONS = 100
BULK_BYTES = 256 << 20
PIECE = LETTERS.encode()


@dataclass(frozen=True)
class Route:
    """One way to the origin."""

    curl_options: list[str]
    key: str
    proxy_pid: int | None = None

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.proxy_pid) if self.proxy_pid else 0.0


@dataclass(frozen=True)
class Cost:
    """Seconds for one request: as curl saw it, and of the proxy's CPU."""

    latency: float
    cpu: float


class Origin(Echo):
    # One segment for a small response, as a real server sends it.
    wbufsize = 64 << 10

    def do_GET(self) -> None:
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, len(PIECE)))):
            left -= len(piece)
        size = BULK_BYTES if self.path == "/bulk" else 1024
        self.send_response(200 if self.headers["X-Key"] == KEY else 401)
        self.send_header("Content-Length", str(size))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        for start in range(0, size, len(PIECE)):
            self.wfile.write(PIECE[: size - start])

    do_PUT = do_GET


def main(egress: Path, mitmdump: str) -> None:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        keyed, plain = (cleanup.enter_context(spare_site()) for _ in range(2))
        keyed.serve(Origin)
        plain.serve(Origin)
        upload = folder / "upload"
        with upload.open("wb") as file:
            file.truncate(BULK_BYTES)

        ours = start_instance(cleanup, egress, folder / "root", keyed.name, plain.name)
        beside_keys = replace(ours, key=KEY)
        theirs = start_mitmproxy(cleanup, mitmdump, folder / "mitmproxy")
        direct = Route(["--cacert", str(lab.CA)], KEY)
        keyless = start_alone(cleanup, egress, plain.name)

        version = run(mitmdump, "--version").stdout.split()[1]
        intercepted = measure(keyed.name, upload, [direct, ours, theirs])
        report(("On a host with a key", "egress", f"mitmproxy {version}"), intercepted)
        tunnelled = measure(plain.name, upload, [direct, beside_keys, keyless])
        report(("A plain tunnel", "egress with keys", "egress without"), tunnelled)


def measure(host: str, upload: Path, routes: list[Route]) -> dict[str, list[Cost]]:
    """For each load, the median cost on each route. Routes take turns, so drift hits all alike."""
    loads = {
        "kept": [f"https://{host}/[1-{KEPT_ALIVE_REQUESTS}]"],
        "new": ["--no-sessionid", "-HConnection: close", f"https://{host}/[1-{CONNECTIONS}]"],
        "down": [f"https://{host}/bulk"],
        "up": ["-HExpect:", "--upload-file", str(upload), f"https://{host}/"],
    }
    costs = {}
    for name, load in loads.items():
        rounds = [[request(route, load) for route in routes] for _ in range(ROUNDS)]
        costs[name] = [
            Cost(median(cost.latency for cost in each), median(cost.cpu for cost in each))
            for each in zip(*rounds, strict=True)
        ]
    return costs


def request(route: Route, load: list[str]) -> Cost:
    curl = ["curl", "-sS", "--http1.1", "-o/dev/null", "-w%{http_code} %{time_total}\n"]
    # OpenSSL's usual first choice, which a machine's own settings can change.
    curl += ["--curves", "X25519"]
    before = route.cpu_seconds()
    lines = run(*curl, f"-HX-Key: {route.key}", *route.curl_options, *load).stdout.splitlines()
    cpu = route.cpu_seconds() - before
    statuses, times = zip(*map(str.split, lines), strict=True)
    assert set(statuses) == {"200"}, f"the origin answered {set(statuses)}"
    return Cost(median(map(float, times)), cpu / len(lines))


def report(heading: tuple[str, str, str], costs: dict[str, list[Cost]]) -> None:
    def row(label: str, load: str, figure: Callable[[Cost], float], rate: bool = False) -> None:
        ours, theirs = map(figure, costs[load][1:])
        ratio = ours / theirs if rate else theirs / ours
        print(f"| {label} | {ours:,.0f} | {theirs:,.0f} | {ratio:.1f}× |")

    def per_request(label: str, load: str) -> None:
        row(f"CPU per {label} (µs)", load, lambda cost: cost.cpu * 1e6)
        direct = costs[load][0].latency
        row(f"Added latency per {label} (µs)", load, lambda cost: (cost.latency - direct) * 1e6)

    print(f"| {' | '.join(heading)} | Advantage |\n|---|---:|---:|---:|")
    per_request("kept-alive request", "kept")
    per_request("request on a new connection", "new")
    for label, load in [("Download", "down"), ("Upload", "up")]:
        direct_rate = BULK_BYTES / costs[load][0].latency / 1e6
        label_with_unit = f"{label} (MB/s; {direct_rate:,.0f} with no proxy)"
        row(label_with_unit, load, lambda cost: BULK_BYTES / cost.latency / 1e6, rate=True)
        row(f"{label}, CPU per GB (ms)", load, lambda cost: cost.cpu / BULK_BYTES * 1e12)
    print()


def start_instance(cleanup: ExitStack, egress: Path, root: Path, keyed: str, plain: str) -> Route:
    """Runs egress as an instance does, but in a folder in place of a container."""
    for folder in ("state", ".paddock/control", "etc", "dev"):
        (root / folder).mkdir(parents=True)
    shutil.copy(egress, root)
    run("cp", "--archive", "/dev/random", "/dev/urandom", root / "dev")
    shutil.copy("/etc/resolv.conf", root / "etc")
    program = ["chroot", str(root), "/egress-proxy"]
    pid = spawn(cleanup, [*program, "instance", "--until", str(int(time.time()) + 3600)])

    address = "127.0.0.2"
    keys = [{"placeholder": PLACEHOLDER, "value": KEY, "hosts": [keyed]}]
    provision = {
        **{"record": "", "hosts": [keyed, plain], "ingress": [], "forwards": [], "dns": []},
        **{"internal": [address], "uplink": address, "gateway": address, "transparent": False},
        "interception": {"keys": keys, "extra_ca": lab.CA.read_text()},
        "published_files": {"roots.pem": lab.CA.read_text()},
    }
    reply = run(*program, "control", input=json.dumps({"provision": provision}) + "\n").json()
    assert "Ok" in reply, reply
    return Route(through(address, root / ".paddock/control/roots.pem"), PLACEHOLDER, pid)


def start_alone(cleanup: ExitStack, egress: Path, host: str) -> Route:
    address = "127.0.0.3"
    argv = ["env", f"SANDBOX_EGRESS_HOSTS={host}", str(egress), f"--listen={address}:{PORT}"]
    pid = spawn(cleanup, argv)
    return Route(through(address, lab.CA), KEY, pid)


def start_mitmproxy(cleanup: ExitStack, mitmdump: str, folder: Path) -> Route:
    address = "127.0.0.4"
    settings = {
        "confdir": folder,
        "listen_host": address,
        "listen_port": PORT,
        "modify_headers": f"/~q/X-Key/{KEY}",
        "ssl_verify_upstream_trusted_ca": lab.CA,
        "stream_large_bodies": "1m",
        "http2": "false",
    }
    pid = spawn(cleanup, [mitmdump, "--quiet", *(f"--set={k}={v}" for k, v in settings.items())])
    return Route(through(address, folder / "mitmproxy-ca-cert.pem"), PLACEHOLDER, pid)


def through(address: str, roots: Path) -> list[str]:
    """curl's options for a proxy, once it listens."""

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((address, PORT)) == 0

    wait_for(listens, f"the proxy at {address}")
    return ["--proxy", f"{address}:{PORT}", "--cacert", str(roots)]


def spawn(cleanup: ExitStack, argv: list[str]) -> int:
    process = cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL))
    cleanup.callback(process.kill)
    return process.pid


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
