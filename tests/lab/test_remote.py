"""An engine on another machine. With LAB_REMOTE=1 every other test uses one too."""

from dataclasses import replace

import pytest
from harness import engine, images, lab
from harness.shell import run

CERTIFY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


@pytest.fixture
def secured(manage):
    """`manage` on the neighbour, and an engine that wants a client's certificate."""
    folder = manage.cwd
    authority = "-subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    server = f"-subj /CN=engine -addext subjectAltName=IP:{lab.HOST_IP} -keyout s.key -out s.pem"
    client = "-subj /CN=client -keyout key.pem -out cert.pem"
    for options in [authority, f"{signed} {server}", f"{signed} {client}"]:
        run(*CERTIFY.split(), *options.split(), cwd=folder)
    files = {"cacert": "ca.pem", "cert": "s.pem", "key": "s.key"}
    engine.stop()
    manage.cleanup.callback(engine.restart)
    engine.start(["--tlsverify", *(f"--tls{key}={folder / name}" for key, name in files.items())])
    remote = manage.remote()
    return replace(
        remote, env={**remote.env, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
    )


@pytest.mark.alone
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
