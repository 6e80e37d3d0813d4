"""Ordinary clients work with no setting, and one that cannot is told why."""

import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from harness import lab
from large_images import clients

URL = "https://api.lab.example/"
GET = {
    "wget": f"wget -qO- {URL}",
    "apt": f"/usr/lib/apt/apt-helper download-file {URL} /tmp/got >&2; cat /tmp/got",
    "httplib2": f"python3 -c \"import httplib2; print(httplib2.Http().request('{URL}')[1])\"",
    # These ignore the proxy.
    "urllib3": f"""python3 -c "
import ssl, urllib3
print(urllib3.PoolManager(ssl_context=ssl.create_default_context()).urlopen('GET', '{URL}').data)"
    """,
    "aiohttp": f"""python3 -c "
import aiohttp, asyncio
async def get():
    async with aiohttp.ClientSession() as session:
        print(await (await session.get('{URL}')).text())
asyncio.run(get())" """,
    "node": f"""node -e "const https = require('https');
        https.get('{URL}', {{agent: new https.Agent()}}, it => it.pipe(process.stdout))" """,
}


@pytest.fixture(scope="module")
def box(module_manage):
    config = {"image": clients(), "command": "python3 -m http.server 8000", "port": 8000}
    config["extra_ca"] = str(lab.CA)
    flags = ["--secret", "KEY=api.lab.example"]
    return module_manage.start(*flags, config=config, env={"KEY": "a-key-of-the-lab"})


@pytest.mark.parametrize("client", GET)
def test_a_client_reaches_a_host_with_a_key(box, client):
    assert '"host": "api.lab.example"' in box.sh(GET[client]).stdout


@pytest.mark.parametrize("host", ["0.0.0.0", "$HOSTNAME", "$(hostname)", "$(hostname -i)"])
def test_an_app_reaches_its_own_server(box, host):
    assert "Directory listing" in box.sh(f"curl -sS http://{host}:8000/").stdout


def test_a_program_that_needs_namespaces_is_told_so_even_if_that_is_swallowed(box):
    assert "own sandbox off" in box.sh("bwrap --dev-bind / / --unshare-user true || true").stderr


def test_a_one_off_installs_a_wheel_that_is_larger_than_its_tmp(manage, site):
    info = "large-1.0.dist-info"
    with zipfile.ZipFile(manage.cwd / "large-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("large/data", bytes(70 << 20))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: large\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    site.serve(partial(SimpleHTTPRequestHandler, directory=manage.cwd))
    run = ["run", "--image", clients(), "--allow", site.name, "--", "sh", "-ec"]
    pip = "pip install --cert /lab-ca.pem --no-index --target ~/lib"
    manage(*run, f"{pip} --find-links https://{site.name}/ large; touch /var/tmp/file")
    assert "limits: {tmp:" in manage(*run, "head -c 70M /dev/zero >/tmp/file", code=1).stderr
