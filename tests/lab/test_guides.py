"""The steps of docs/guides, with stand-ins for what needs the internet."""

import base64
import hashlib
import io
import json
import tarfile
from http.server import BaseHTTPRequestHandler

from harness import lab
from harness.shell import run, wait_for
from toolbox import toolbox

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]


def test_a_coding_agent_on_a_repository(manage):
    def git(*arguments):
        return run(*GIT, *arguments, cwd=repository).stdout

    repository = manage.write("repository/app.py", "print(1)\n").parent
    git("init")
    git("add", ".")
    git("commit", "--message=Begin")
    secrets = {"MODEL_API_KEY": {"hosts": ["api.lab.example"]}}
    file = manage.write("agent.yaml", {"secrets": secrets, "extra_ca": str(lab.CA)})
    settings = ["-f", file, "--image", toolbox(), "--workspace", ".", "--ttl", "4h"]
    box = manage.start(*settings, env={"MODEL_API_KEY": "a-key-of-the-model"}, cwd=repository)
    manage("verify", box)

    agent = f"""
        curl -sf -H "Authorization: Bearer $MODEL_API_KEY" https://api.lab.example
        sed -i s/1/2/ app.py; {" ".join(GIT)} commit --all --message='Print two'
    """
    box.sh(agent)
    wait_for(lambda: "api.lab.example" in manage("egress", box).stdout, "the audit")
    manage("allow", box, "other.lab.example")
    manage("extend", box, "1h")
    patch = box.exec("git", "format-patch", "--stdout", git("rev-parse", "HEAD").strip()).stdout

    assert "+1 -1  changed app.py" in manage("pull", box, "--stat").stdout
    assert "-print(1)\n+print(2)\n" in manage("pull", box, "--dry-run").stdout
    manage("stop", box)
    assert "changed app.py" in manage("pull", box).stdout
    assert git("status", "--short") == " M app.py\n"
    assert git("log", "--format=%s") == "Begin\n"

    manage("undo", cwd=repository)
    git("am", manage.write("agent.patch", patch))
    assert git("log", "--format=%s") == "Print two\nBegin\n"
    manage("rm", box, "--yes")


def test_an_untrusted_build(manage, site):
    package = io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:gz") as archive:
        files = {"package.json": b'{"name": "dep", "version": "1.0.0"}', "index.js": b"exports.n=7"}
        for name, content in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(package.getvalue())))
            self.end_headers()
            self.wfile.write(package.getvalue())

    site.serve(Registry)
    digest = base64.b64encode(hashlib.sha512(package.getvalue()).digest()).decode()
    locked = {"resolved": f"https://{site.name}/dep.tgz", "integrity": f"sha512-{digest}"}
    project = {"dependencies": {"dep": "1.0.0"}}
    packages = {"": project, "node_modules/dep": {"version": "1.0.0", **locked}}
    test = """node -p "require('dep').n + (process.env.CI_TOKEN ?? '')" >result.txt"""
    manage.write("change/package.json", json.dumps(project | {"scripts": {"test": test}}))
    manage.write("change/package-lock.json", {"lockfileVersion": 3, "packages": packages})
    manage.write("change/.npmrc", f"registry=https://{site.name}/\ncafile=ca.pem\naudit=false\n")
    manage.write("change/.gitignore", "node_modules\n")
    manage.write("change/ca.pem", lab.CA.read_bytes())

    toolbox()
    job = ["run", "--workspace", "change", "--include", "node_modules", "--timeout", "5m"]
    manage(*job, "--allow", site.name, "--", "npm", "ci")
    limits = ["--memory", "4g", "--cpus", "2", "--pids", "512"]
    manage(*job, *limits, "--", "npm", "test", env={"CI_TOKEN": "secret"})
    assert (manage.cwd / "change/result.txt").read_text() == "7\n"
