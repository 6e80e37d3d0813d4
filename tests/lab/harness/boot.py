"""The lab's first process. It furnishes its fresh namespaces, and the lab ends when it does."""

import os
import signal
import sys
from pathlib import Path

from . import engine, lab, programs
from .origin import Echo, Server
from .shell import locked, run


def main(outside_net: str, outside_mnt: str) -> None:
    hide_the_machine()
    (lab.RUN / "outside-net").symlink_to(f"/proc/1/fd/{outside_net}")
    (lab.RUN / "outside-mnt").symlink_to(f"/proc/1/fd/{outside_mnt}")
    lay_cables()
    make_certificates()
    start_dns()
    for address in (lab.ORIGIN_IP, lab.PRIVATE_IP):
        log = lab.DIR / f"{address}.log"
        log.write_text("")
        Server((address, 443), Echo, tls=True, log=log)
    programs.install()
    engine.start()
    (lab.RUN / "namespace").write_text(os.readlink("/proc/self/ns/net"))

    # Orphans come to this process, and ignoring the signal reaps those that end from now on.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    while True:
        signal.pause()


def hide_the_machine() -> None:
    """An empty /run takes the machine's own engine out of reach."""
    resolver = Path("/etc/resolv.conf").resolve()
    run("mount", "-t", "tmpfs", "-o", "mode=755", "lab", "/run")
    lab.RUN.mkdir()
    if resolver.is_relative_to("/run"):
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.touch()
    (lab.RUN / "resolv.conf").write_text(f"nameserver {lab.DNS_IP}\n")
    run("mount", "--bind", lab.RUN / "resolv.conf", resolver)


def lay_cables() -> None:
    public = [lab.ROUTER_IP, lab.DNS_IP, lab.ORIGIN_IP, lab.MAKERS_IP]
    public += (f"100.128.0.{n}" for n in lab.SITES)
    private = [lab.PRIVATE_IP, *(f"10.99.0.{n}" for n in lab.SITES)]
    host = [
        "netns add world",
        "netns add neighbour",
        "link add uplink up type veth peer name host netns world",
        f"address add {lab.HOST_IP}/24 dev uplink",
    ]
    world = [
        "link add lan up type bridge",
        "link add neighbour up master lan type veth peer name uplink netns neighbour",
        "link set host up master lan",
        *(f"address add {address}/24 dev lan" for address in public),
        *(f"address add {address}/32 dev lan" for address in private),
    ]
    neighbour = ["link set uplink up", f"address add {lab.NEIGHBOUR_IP}/24 dev uplink"]
    host.append(f"route add default via {lab.ROUTER_IP}")
    neighbour.append(f"route add default via {lab.HOST_IP}")
    for prefix, lines in [([], host), (lab.at("world"), world), (lab.at("neighbour"), neighbour)]:
        run(*prefix, "ip", "-batch", "-", input="\n".join(["link set lo up", *lines, ""]))
    run(*lab.at("world"), "sysctl", "net.ipv4.ip_forward=0")
    # The laxest setting that hosts really have, so that only Paddock's own seal stops a packet.
    run("sysctl", *(f"net.ipv4.conf.{link}.rp_filter=0" for link in ("all", "default", "uplink")))


def make_certificates() -> None:
    folder = lab.CA.parent
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
    with locked(folder / "lock"):
        if lab.CERTIFICATE.exists():
            return
        run(
            *request.split(),
            *("-subj", "/CN=Paddock lab CA", "-addext", "keyUsage=critical,keyCertSign"),
            *("-keyout", folder / "ca.key", "-out", lab.CA),
        )
        run(
            *request.split(),
            *("-subj", "/CN=Paddock lab origin", "-CA", lab.CA, "-CAkey", folder / "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=serverAuth"),
            *("-addext", "subjectAltName=DNS:*.lab.example,DNS:*.origin.lab.example"),
            *("-keyout", lab.KEY, "-out", lab.CERTIFICATE),
        )


def start_dns() -> None:
    records = [
        ("api", lab.ORIGIN_IP),
        ("other", lab.ORIGIN_IP),
        ("private", lab.PRIVATE_IP),
        ("mixed", lab.ORIGIN_IP),
        ("mixed", lab.PRIVATE_IP),
        ("loopback", "127.0.0.1"),
        ("host", lab.HOST_IP),
        ("registry", lab.HOST_IP),
        *((f"site{n}", f"100.128.0.{n}") for n in lab.SITES),
        *((f"lan{n}", f"10.99.0.{n}") for n in lab.SITES),
    ]
    (lab.DIR / "dns.log").write_text("")
    run(
        *lab.at("world"),
        *("dnsmasq", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--user=root"),
        *("--bind-interfaces", f"--listen-address={lab.DNS_IP}", "--local=/#/", "--local-ttl=30"),
        *("--log-queries", f"--log-facility={lab.DIR}/dns.log"),
        *(f"--host-record={name}.lab.example,{address}" for name, address in records),
        *(f"--host-record={name},{lab.MAKERS_IP}" for name in lab.MAKERS),
        f"--address=/origin.lab.example/{lab.ORIGIN_IP}",
        "--cname=alias.lab.example,api.lab.example",
        "--cname=alias-private.lab.example,private.lab.example",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
