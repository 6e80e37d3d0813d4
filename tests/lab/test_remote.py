"""An engine on another machine. With LAB_REMOTE=1 every other test uses one too."""

import socket
import subprocess
from dataclasses import replace

import pytest
from harness import images, lab
from harness.shell import run, wait_for

CERTIFY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


@pytest.fixture
def secured(manage):
    """`manage` on the neighbour, and the engine behind TLS that wants a client's certificate."""
    folder = manage.cwd
    authority = "-subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    server = f"-subj /CN=engine -addext subjectAltName=IP:{lab.HOST_IP} -keyout s.key -out s.pem"
    client = "-subj /CN=client -keyout key.pem -out cert.pem"
    for options in [authority, f"{signed} {server}", f"{signed} {client}"]:
        run(*CERTIFY.split(), *options.split(), cwd=folder)
    listen = f"OPENSSL-LISTEN:2376,bind={lab.HOST_IP},reuseaddr,fork,nodelay"
    keys = "cert=s.pem,key=s.key,cafile=ca.pem,verify=1"
    front = ["socat", "-t", "60", f"{listen},{keys}", "UNIX-CONNECT:/run/docker.sock"]
    process = subprocess.Popen(front, cwd=folder, stderr=subprocess.DEVNULL)
    manage.cleanup.callback(process.wait)
    manage.cleanup.callback(process.terminate)
    wait_for(lambda: socket.socket().connect_ex((lab.HOST_IP, 2376)) == 0, "socat")
    tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
    env = {**manage.env, **tls, "DOCKER_HOST": f"tcp://{lab.HOST_IP}:2376"}
    return replace(manage.remote(), env=env)


def test_the_main_job_works_over_tls(secured):
    secured.write("app/Dockerfile", f"FROM {images.busybox()}\nRUN echo built > /note")
    box = secured.start(config={"build": "app", "command": "sleep 600"})
    assert box.exec("cat", "/note", "-", input="piped").stdout == "built\npiped"
    secured("verify", box)
    secured("rm", box, "--yes")
    (secured.cwd / "ca.pem").write_bytes(lab.CA.read_bytes())
    assert "cannot reach the Docker engine" in secured("ls", code=1).stderr


def test_mounts_are_refused_before_anything_is_created(manage):
    manage.write("shown/file", "")
    settings = {"image": images.busybox(), "mounts": [{"from": "shown", "to": "/opt/shown"}]}
    box = manage.remote().start(config=settings, code=1)
    assert "needs this machine's disk" in box.started.stderr and box.resources("volume") == []
