"""kubelet and kube-proxy take a machine for their own. A node's mounts leave them none of this one.

It does not hold a privileged pod, which is root on the real machine.
"""

from pathlib import Path

from ..shell import run

#: What they insist on. They are shown these values in files of the node's own.
PRETENDED = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "net/netfilter/nf_conntrack_max": 262_144,
}


def put_up(disk: Path) -> None:
    """Only for the first process of new mount, PID and cgroup namespaces."""
    run("mount", "-t", "proc", "proc", "/proc")
    _own_files(disk)
    _own_cgroups()
    _own_settings()
    run("mount", "--make-rshared", "/")


def _own_files(disk: Path) -> None:
    resolver = Path("/etc/resolv.conf").resolve()
    servers = resolver.read_text()
    run("mount", "-t", "tmpfs", "-o", "mode=755", "node", "/run")
    if resolver.is_relative_to("/run"):
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.write_text(servers)
    for name in ("lib", "log"):
        (disk / name).mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", disk / name, f"/var/{name}")
    run("mount", "-t", "tmpfs", "node", "/tmp")
    run("mount", "-o", "remount,bind,ro", "/")


def _own_cgroups() -> None:
    """Mounted anew, each hierarchy starts at the node's group."""
    listing = run("findmnt", "--types=cgroup", "--noheadings", "--raw", "-o", "FS-OPTIONS,TARGET")
    run("umount", "--recursive", "/sys")
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    run("mount", "-t", "tmpfs", "-o", "mode=755", "cgroup", "/sys/fs/cgroup")
    for options, target in map(str.split, listing.stdout.splitlines()):
        run("mount", "--mkdir", "-t", "cgroup", "-o", options, "cgroup", target)


def _own_settings() -> None:
    """Only those of the node's own network can be written."""
    for folder in ("/proc/sys", "/proc/sys/net"):
        run("mount", "--bind", folder, folder)
    run("mount", "-o", "remount,bind,ro", "/proc/sys")
    for name, value in PRETENDED.items():
        stand_in = Path("/run", name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    # The kernel gives a user namespace a /proc only while a whole one is mounted somewhere.
    run("mount", "--mkdir", "-t", "proc", "proc", "/run/covered/proc")
    run("mount", "-t", "tmpfs", "-o", "ro", "cover", "/run/covered")
