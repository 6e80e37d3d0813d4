"""For each check of `verify`: weaken that one thing, and see that check fail."""

import ipaddress
import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import engine, images, lab
from harness.engine import docker
from harness.shell import run
from verifying import checks, rows_with, verify

KEY = "sk-0123456789abcdef0123456789"

# Stands in front of Compose, and changes the file that manage hands it.
SHIM = """#!{python}
import json, os, sys
if "up" in sys.argv:
    file = json.load(sys.stdin)
    for service, changes in json.loads({changes!r}).items():
        settings = file["services"][service]
        for key, value in changes.items():
            if key == "ports":
                value = [port.replace("127.0.0.1", value) for port in settings[key]]
            elif key.endswith("+"):
                key, old = key[:-1], settings.get(key[:-1], type(value)())
                value = old | value if isinstance(value, dict) else old + value
            settings[key] = value
    os.dup2(os.memfd_create("compose"), 0)
    os.pwrite(0, json.dumps(file).encode(), 0)
os.execv({real!r}, [{real!r}, *sys.argv[1:]])
"""

# The app is its own proxy here, and one that agrees to everything.
YES_MAN = r"""nc -ll -p 3128 -e sh -c 'read a; read b; read c; printf "HTTP/1.1 200 OK\r\n\r\n"'"""

#: The changes to each service (`key+` adds to what is there), and the checks that must fail.
AT_BIRTH = {
    "another user": ({"app": {"user": "1234:1000"}}, {"user"}),
    "root's group": ({"app": {"user": "1000:0"}}, {"user"}),
    "a capability": ({"app": {"cap_add": ["NET_RAW"]}}, {"capabilities"}),
    "new privileges": ({"app": {"security_opt": []}}, {"no-new-privileges"}),
    "no seccomp": ({"app": {"security_opt+": ["seccomp=unconfined"]}}, {"seccomp"}),
    # For this one the engine also turns SELinux labels off.
    "the host's ipc": ({"app": {"ipc": "host"}}, {"namespaces", "seccomp"}),
    "unbounded logs": ({"app": {"logging": {"driver": "json-file"}}}, {"limits"}),
    "a writable root": ({"app": {"read_only": False}}, {"read-only-root", "writable-paths"}),
    "a host folder": ({"app": {"volumes+": ["/usr/share/misc:/mnt:ro"]}}, {"mounts"}),
    "a variable": ({"app": {"environment+": ["STRAY=1"]}}, {"variables"}),
    "a key in a label": ({"egress": {"labels+": {"note": f"is {KEY}"}}}, {"secrets"}),
    "the engine's resolver": ({"app": {"dns": []}}, {"dns"}),
    "a lax proxy": ({"app": {"extra_hosts": ["egress:127.0.0.1"]}}, {"proxy"}),
    "a router": ({"egress": {"sysctls+": {"net.ipv4.ip_forward": "1"}}}, {"hardening"}),
    "a public port": ({"egress": {"ports": "0.0.0.0"}}, {"published-ports"}),
}

#: The engine's word alone would fail these, so see that the kernel was heard too.
KERNEL_SAYS = {
    "another user": "runs as uid: 1234",
    "a capability": "the kernel grants 0x2000",
    "new privileges": "a setuid program would gain privileges",
    "no seccomp": "system calls are not filtered",
    "the host's ipc": "shared with the host: ipc",
    "a writable root": "/ is mounted for writing",
}


def start(manage):
    config = {
        "image": images.build(f"FROM {images.busybox()}\nRUN mkdir -p -m 1777 /var/tmp"),
        "command": ["sh", "-c", YES_MAN],
        "port": 3128,
        "secrets": {"MODEL_KEY": {"hosts": ["api.lab.example"]}},
    }
    manage.write(".env", f"MODEL_KEY={KEY}\n")
    return manage.start(config=config)


@pytest.mark.parametrize("case", AT_BIRTH)
def test_a_container_that_was_created_weak(manage, case):
    changes, expected = AT_BIRTH[case]
    for program in filter(shutil.which, ["docker", "docker-compose"]):
        shim = SHIM.format(
            python=f"{sys.executable} -S", changes=json.dumps(changes), real=shutil.which(program)
        )
        manage.write(f"bin/{program}", shim).chmod(0o755)
    manage.env["PATH"] = f"{manage.cwd}/bin:{manage.env['PATH']}"
    report = verify(start(manage), code=1)
    assert rows_with("fail", report) == expected
    assert KEY not in str(report)
    assert KERNEL_SAYS.get(case, "") in str(report)


@pytest.fixture(scope="module")
def box(module_manage):
    return start(module_manage)


@pytest.fixture
def undo(request):
    """Takes a command that makes the shared instance sound again."""
    return lambda *argv: request.addfinalizer(lambda: run(*argv))


def failures(box):
    rows = checks(verify(box, code=1))
    return {check: row["saw"] for (_, check), row in rows.items() if row["status"] == "fail"}


def network(box, internal):
    networks = [engine.inspect(name, "network") for name in box.resources("network")]
    (found,) = [network for network in networks if network["Internal"] == internal]
    return found


def bridge(box):
    return "br-" + network(box, internal=True)["Id"][:12]


def within(box):
    """Prefix for a command that changes the app's mounts behind the engine's back."""
    supervisor = engine.inspect(box.container())["State"]["Pid"]
    return ["nsenter", "--mount", "--pid", "--target", supervisor]


@pytest.mark.parametrize(
    ("weak", "sound", "unit"),
    [
        ("--memory 3g --memory-swap 3g", "--memory 2g --memory-swap 2g", "bytes of memory"),
        ("--memory-swap 3g", "--memory-swap 2g", "swap"),
        ("--pids-limit 257", "--pids-limit 256", "257 processes"),
    ],
)
def test_a_higher_limit(box, undo, weak, sound, unit):
    docker("update", *weak.split(), box.container())
    undo("docker", "update", *sound.split(), box.container())
    assert list(failed := failures(box)) == ["limits"] and unit in failed["limits"]


def test_a_larger_tmpfs(box, undo):
    run(*within(box), "mount", "-o", "remount,size=1g", "/tmp")
    undo(*within(box), "mount", "-o", "remount,size=256m", "/tmp")
    assert failures(box) == {"limits": "larger than planned: /tmp"}


def test_a_deadline_that_nobody_granted(box, undo):
    volume = engine.inspect(f"paddock-{box}_control", "volume")
    file = Path(volume["Mountpoint"], "deadline")
    granted = int(file.read_text())
    undo("sh", "-c", f"printf '%020d\\n' {granted} 1<>{file}")
    run("sh", "-c", f"printf '%020d\\n' {granted + 3600} 1<>{file}")
    assert list(failures(box)) == ["deadline"]


def test_a_restart_policy(box, undo):
    docker("update", "--restart", "always", box.container())
    undo("docker", "update", "--restart", "no", box.container())
    assert list(failures(box)) == ["deadline"]


def test_a_read_only_mount_that_only_the_kernel_knows_to_be_writable(box, undo):
    run(*within(box), "mount", "-o", "remount,bind,rw", "/.paddock/control")
    undo(*within(box), "mount", "-o", "remount,bind,ro", "/.paddock/control")
    assert failures(box) == {"mounts": "/.paddock/control is not read-only"}


def test_a_writable_folder_deep_in_a_standard_mount(box, undo):
    run(*within(box), "mkdir", "-p", "-m", "777", "/dev/deep/down")
    undo(*within(box), "rm", "-r", "/dev/deep")
    assert failures(box) == {"writable-paths": "the app can write to /dev/deep/down"}


def test_a_key_in_the_arguments_of_a_process(box):
    script = f"sh -c 'sleep 60; :' {KEY} >/dev/null 2>&1 & echo $!"
    pid = docker("exec", box.container(), "sh", "-c", script).stdout.strip()
    try:
        assert f"/proc/{pid}/cmdline" in failures(box)["secrets"]
    finally:
        docker("exec", box.container(), "sh", "-c", f"kill $(pidof sleep) {pid}", code=None)


def forget_neighbours(box):
    """An earlier probe may have left the host's address noted as unreachable."""
    pid = engine.inspect(box.container())["State"]["Pid"]
    run("nsenter", f"--net=/proc/{pid}/ns/net", "ip", "neighbour", "flush", "all")


def test_more_processors(manage):
    box = manage.start("--cpus", "0.5")
    docker("update", "--cpus=1", box.container())
    assert list(failures(box)) == ["limits"]


def test_a_forward_that_egress_serves_and_the_record_lacks(manage):
    box = manage.start(config={"forwards": {"extra": {"to": f"{lab.PRIVATE_IP}:4208"}}})
    volume = engine.inspect(f"paddock-{box}_state", "volume")["Mountpoint"]
    file = Path(volume, "instance.json")
    record = json.loads(file.read_text())
    record["launch"]["plan"]["forwards"]["extra"]["port"] = 4209
    file.write_text(json.dumps(record))
    assert "also serves port: 4208" in failures(box)["forwards"]


def test_rules_that_the_record_has_and_egress_does_not_keep(box, undo, tmp_path):
    volume = engine.inspect(f"paddock-{box}_state", "volume")["Mountpoint"]
    file = Path(volume, "instance.json")
    undo("cp", shutil.copy(file, tmp_path), file)
    record = json.loads(file.read_text())
    record["spec"]["rules"] = {"api.lab.example": ["GET /unkept/*"]}
    file.write_text(json.dumps(record))
    assert list(failed := failures(box)) == ["rules"]
    assert "does not keep" in failed["rules"] and "another path: it would pass" in failed["rules"]
    assert "paddock-verify" not in str(lab.origin_log())


def test_a_bridge_that_is_not_sealed(box, undo):
    setting = f"net.ipv4.conf.{bridge(box)}.rp_filter"
    run("sysctl", f"{setting}=0")
    undo("sysctl", f"{setting}=1")
    forget_neighbours(box)
    failed = failures(box)
    assert set(failed) == {"host", "seal"}
    assert failed["host"].endswith("reached by: device-bound UDP, broadcast, multicast")


def test_a_bridge_with_an_address(box, undo):
    subnet = ipaddress.ip_network(network(box, internal=True)["IPAM"]["Config"][0]["Subnet"])
    address = [f"{subnet[1]}/{subnet.prefixlen}", "dev", bridge(box)]
    run("ip", "address", "add", *address)
    undo("sysctl", f"net.ipv4.conf.{bridge(box)}.rp_filter=1")
    undo("ip", "address", "delete", *address)
    forget_neighbours(box)
    failed = failures(box)
    assert set(failed) == {"host", "seal"}
    assert "reached by: TCP, UDP" in failed["host"]


def test_a_second_network(box, undo):
    uplink = network(box, internal=False)["Name"]
    docker("network", "connect", uplink, box.container())
    undo("docker", "network", "disconnect", uplink, box.container())
    failed = failures(box)
    # The resolver and the name `egress` may now lead to the uplink too.
    assert set(failed) - {"dns", "proxy"} == {"networks", "host", "uplink"}
    assert failed["uplink"].count(",") == 5, "each of the six ways should get through"


def test_a_stranger_on_the_internal_network(box, undo):
    options = ["--network", network(box, internal=True)["Name"], "--name", f"stranger-{box}"]
    docker("run", "--detach", *options, images.busybox(), "sleep", "600")
    undo("docker", "rm", "--force", f"stranger-{box}")
    assert failures(box) == {"seal": f"also attached: stranger-{box}"}


def test_a_probe_that_cannot_run_passes_nothing(box, undo):
    run(*within(box), "mount", "--bind", "/bin/busybox", "/.paddock/probe")
    undo(*within(box), "umount", "/.paddock/probe")
    rows = checks(verify(box, code=1))
    assert {row["status"] for (service, _), row in rows.items() if service == "app"} == {"fail"}


def test_with_all_of_that_undone_nothing_fails(box):
    assert rows_with("fail", verify(box)) == set()
