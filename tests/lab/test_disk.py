"""`limits.disk`, the floor of the engine's disk, and a disk that something else has filled."""

import json
import os
import shutil
import signal

import pytest
import small_disk
from building import under_way
from harness import engine, images, lab
from harness.manage import BINARY
from harness.shell import run, wait_for
from paddock import Sandbox, SandboxError
from small_disk import MIB, WRITER, filled

pytestmark = pytest.mark.alone

SIZE, INODES = 2048, 131072
FLOOR = SIZE * MIB // 8
OVER_LIMIT = "its data outgrew the disk limit"
HOST = "disk.origin.lab.example"
ENDLESS = "while head -c 1048576 /dev/zero >>/home/agent/big; do :; done"

#: It holds more than the writer will, keeps a log, and cannot be measured, as `ssh-agent` cannot.
NEIGHBOUR = """
import ctypes, os, time
os.chdir("/home/agent")
with open("large", "wb") as large:
    large.write(bytes(100 << 20))
PR_SET_DUMPABLE = 4
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
while True:
    with open("log", "a") as log:
        log.write("still here")
    time.sleep(0.1)
"""

#: It keeps the kernel busy and writes nothing, beside an idle process that cannot be measured.
BUSY = """
import ctypes, os, signal
if os.fork() == 0:
    PR_SET_DUMPABLE = 4
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
    open("/home/agent/ready", "w").close()
    signal.pause()
while True:
    os.system("true")
"""

OTHER_WAYS_TO_ALLOCATE = """
import ctypes, errno, fcntl, os, struct
def outcome(call):
    try:
        call()
        return "done"
    except OSError as error:
        return errno.errorcode[error.errno]
file = os.open("/home/agent/file", os.O_CREAT | os.O_RDWR)
for size in (4 << 20, 150 << 20, 1 << 30):
    print(outcome(lambda: os.posix_fallocate(file, 0, size)))
FS_IOC_RESVSP64 = 0x4030582A
print(outcome(lambda: fcntl.ioctl(file, FS_IOC_RESVSP64, struct.pack("hhqq24x", 0, 0, 0, 1 << 30))))
print(ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120)))
print(os.fstat(file).st_blocks // 2048)
"""


@pytest.fixture(scope="module", autouse=True)
def disk():
    with small_disk.mounted(SIZE, INODES):
        yield


def idle(manage, *flags, image=None):
    return manage.start("--image", image or images.busybox(), *flags, "--", "sleep", "999")


def status(box):
    return box.manage("status", box, "--json").json()


def await_end(box):
    assert engine.docker("wait", box.container(), timeout=90).stdout.strip() == "122"


def curl(box, *options):
    argv = ["curl", "-so/dev/null", "-w%{http_connect}", "--cacert", "/home/agent/ca.pem"]
    return box.exec(*argv, *options, f"https://{HOST}/", code=None).stdout


def audit(box):
    lines = box.manage("egress", box, "--json").stdout.splitlines()
    return [record for record in map(json.loads, lines) if record.get("host") == HOST]


def connected(manage):
    box = idle(manage, "--allow", HOST, image=images.debian())
    box.sh("cat >/home/agent/ca.pem; head -c 5000000 /dev/zero >/tmp/up", input=lab.CA.read_text())
    return box


@pytest.mark.parametrize(
    "way",
    [
        *("plain", "deleted", "mapped", "in-transit", "closed-folder", "deep-folder"),
        *("closed-process", "closed-and-synced", "no-descriptors"),
        *("fallocate", "fallocate-mapped", "empty-files"),
    ],
)
def test_a_writer_cannot_hide_from_its_limit(manage, way):
    options = ["--image", images.debian(), "--disk", "32m"]
    result = manage("run", *options, "--", "python3", "-c", WRITER, way, 600, code=125)
    cause = "more files than the disk limit" if way == "empty-files" else OVER_LIMIT
    assert cause in result.stderr and "--disk" in result.stderr
    assert 24 <= int(result.stdout.split()[-1]) < 500


def test_one_call_cannot_take_the_disk(manage):
    with filled(bytes_left=FLOOR + 100 * MIB):
        options = ["--image", images.debian(), "--disk", "200m"]
        result = manage("run", *options, "--", "python3", "-c", OTHER_WAYS_TO_ALLOCATE)
    assert result.stdout.split() == ["done", "ENOSPC", "EDQUOT", "ENOTSUP", "-1", "4"]


def test_links_holes_rewrites_and_read_only_mounts_cost_nothing(manage):
    # From the volumes' own disk, so that its device does not tell it from them.
    (source := small_disk.VOLUMES / "shared").mkdir()
    manage.cleanup.callback(shutil.rmtree, source)
    (source / "large").write_bytes(bytes(40 * MIB))
    (shared := manage.cwd / "shared").mkdir()
    run("mount", "--bind", source, shared)
    manage.cleanup.callback(run, "umount", shared)
    manage.write("sandbox.yaml", {"mounts": [{"from": str(shared), "to": "/home/agent/shared"}]})
    box = idle(manage, "--disk", "32m")
    box.sh("""
        cd; mkdir closed; chmod 0 closed; truncate -s 1G holes
        head -c 12000000 /dev/zero >file; for n in 1 2 3 4 5; do ln file link$n; done
        for n in 1 2 3 4 5 6; do head -c 12000000 /dev/zero >again; sleep 0.1; rm again; done
    """)
    assert box.sh("sleep 0.2; stat -c %a ~/closed").stdout == "0\n"
    assert 12_000_000 < wait_for(lambda: status(box)["disk_bytes"]) < 13_000_000
    assert OVER_LIMIT in box.sh("head -c 22000000 /dev/zero >~/more; sleep 20", code=125).stderr


def test_an_ended_app_keeps_its_data_says_why_and_can_be_cleaned_up(manage):
    box = idle(manage, "--disk", "32m")
    box.sh("echo precious >~/kept")
    assert OVER_LIMIT in box.sh(ENDLESS, code=125).stderr
    await_end(box)
    problems = [f"app was ended: {OVER_LIMIT}"]
    assert (status(box)["state"], status(box)["problems"]) == ("exited", problems)
    manage("stop", box)
    assert (status(box)["state"], status(box)["problems"]) == ("stopped", problems)
    assert f"manage fs rm {box}" in manage("status", box).stdout

    manage("start", box)
    assert box.sh("cat ~/kept; echo little >~/more").stdout == "precious\n"
    assert OVER_LIMIT in box.sh(ENDLESS, code=125).stderr
    await_end(box)
    manage("fs", "rm", box, "/home/agent/big")
    manage("start", box)
    box.sh("head -c 20000000 /dev/zero >~/big; sleep 0.3")
    manage("stop", box)
    assert status(box)["problems"] == []


def test_a_one_off_at_its_limit_still_brings_its_work_back(manage):
    project = manage.write("project/old", "").parent
    options = ["--image", images.busybox(), "--disk", "32m", "--workspace", project]
    result = manage("run", *options, "--", "sh", "-c", f"echo work >new; {ENDLESS}", code=125)
    assert OVER_LIMIT in result.stderr
    assert (project / "new").read_text() == "work\n"


def test_a_client_may_clean_up_after_its_limit_but_not_write_on(manage):
    settings = manage.write("limits.yaml", {"image": images.debian(), "limits": {"disk": "32m"}})
    with Sandbox(file=settings, manage=BINARY) as sandbox:
        for _ in range(2):
            with pytest.raises(SandboxError, match=f"processes killed: {OVER_LIMIT}"):
                sandbox.execute(f"rm -f ~/big; sleep 0.2; {ENDLESS}")
        with pytest.raises(SandboxError, match=f"was ended: {OVER_LIMIT}"):
            sandbox.execute(ENDLESS)


def test_at_the_floor_the_writer_is_ended_and_its_neighbour_is_not(manage):
    neighbour = manage.start(
        "--image", images.debian(), "--disk", "150m", "--", "python3", "-c", NEIGHBOUR
    )
    wait_for(lambda: neighbour.sh("test -e ~/log", code=None).code == 0, "its large file")
    with filled(bytes_left=FLOOR + 50 * MIB):
        writer = idle(manage)
        writer.sh(ENDLESS, code=125)
        await_end(writer)
        assert 0 < small_disk.free_bytes() < FLOOR
        assert "while the engine's disk was almost full" in status(writer)["problems"][0]
        manage("rm", writer, "--yes")

    # It takes about half of the floor and then waits, so no race with the watcher decides.
    maker = ["run", "--image", images.debian(), "--", "python3", "-c", WRITER, "empty-files", 40]
    with filled(inodes_left=INODES // 8 + 2000):
        assert "almost out of inodes" in manage(*maker, code=125).stderr
    assert ((report := status(neighbour))["state"], report["problems"]) == ("running", [])


def test_an_app_that_takes_the_whole_floor_between_two_looks_is_ended(manage):
    box = idle(manage)
    supervisor = engine.inspect(box.container())["State"]["Pid"]
    with filled(inodes_left=INODES // 8 + 2000):
        os.kill(supervisor, signal.SIGSTOP)
        try:
            script = f"cd /home/agent; seq {INODES // 4} | xargs touch"
            engine.docker("exec", box.container(), "sh", "-c", script, code=None)
            assert small_disk.free_inodes() == 0
        finally:
            os.kill(supervisor, signal.SIGCONT)
        await_end(box)
    assert "almost out of inodes" in status(box)["problems"][0]
    manage("rm", box, "--yes")


def test_a_busy_app_is_not_charged_for_what_others_write(manage):
    box = manage.start("--image", images.debian(), "--disk", "150m", "--", "python3", "-c", BUSY)
    wait_for(lambda: box.sh("test -e ~/ready", code=None).code == 0, "its idle process")
    manage("run", "--image", images.busybox(), "--", "sh", "-c", "head -c 900000000 /dev/zero >~/a")
    assert ((report := status(box))["state"], report["problems"]) == ("running", [])


@pytest.mark.parametrize("lacking", ["space", "inodes"])
def test_a_full_disk_is_named_and_a_revocation_holds(manage, lacking):
    box = idle(manage, "--allow", HOST)
    with filled(**{"bytes_left" if lacking == "space" else "inodes_left": 0}):
        shortage = f"the engine's disk is short of {lacking}"
        assert shortage in manage.start("--image", images.busybox(), code=1).started.stderr
        assert shortage in manage("doctor", code=1).stdout
        report = status(box)
        assert report["state"] == "running" and shortage in report["problems"][0]
        manage("revoke", box, HOST)
        manage("stop", box)
    manage("start", box)
    assert status(box)["egress"] == []


def test_on_a_full_disk_a_tunnel_is_recorded_or_refused(manage):
    used, unused = connected(manage), connected(manage)
    assert curl(used) == "200"
    with filled(bytes_left=0):
        assert curl(used, "--data-binary", "@/tmp/up") == "200"
        curl(unused)
        assert curl(unused) == "503"
        manage("stop", used)
    assert sum(record.get("sent", 0) for record in audit(used)) > 5_000_000
    wait_for(lambda: curl(unused) == "200", "the audit to have room again")
    refused = [record for record in audit(unused) if record["reason"] == "unrecorded"]
    assert sum(record["count"] for record in refused) >= 2


def test_a_build_is_ended_at_the_floor(manage, site):
    box, process = under_way(manage, site)
    with filled(bytes_left=FLOOR // 2):
        assert "was ended, as the engine's disk" in process.communicate(timeout=120)[1].decode()
    wait_for(lambda: "sleep 600" not in engine.docker("ps", "--no-trunc").stdout, "the step to end")
    assert process.returncode == 1 and box.resources("volume") == []
