"""The steps of docs/guides, with stand-ins for what needs the internet."""

import base64
import hashlib
import io
import json
import tarfile
from http.server import BaseHTTPRequestHandler

from agent_work import git, in_a_repository
from harness import lab
from harness.shell import wait_for
from toolbox import toolbox


def test_a_coding_agent_on_a_repository(manage):
    user = in_a_repository(manage)
    box = user.instance()
    agent = ["agent", "custom", "--name", box, "--detach", "--", "sh", "-ec"]
    user(*agent, "sed -i s/1/2/ app.py; git commit -qam Two; echo draft >notes.txt; sleep 600")
    wait_for(lambda: box.sh("ls notes.txt", code=None).code == 0, "the agent's work")
    user("extend", box, "2h")

    user("pull", box)
    assert git(user, "log", "--format=%s", f"HEAD..paddock/{box}") == "Two\n"
    assert git(user, "status", "--short") == "?? notes.txt\n"
    git(user, "merge", f"paddock/{box}")

    user.write("app.py", "print(3)\n")
    git(user, "commit", "--all", "--message=Three")
    user("push", box)
    assert box.sh("git log --format=%s; git status --short").stdout == (
        "Three\nTwo\nBegin\n?? notes.txt\n"
    )

    user("stop", box)
    user.write("other.py", "")
    git(user, "add", "other.py")
    git(user, "commit", "--message=Overnight")
    user(*agent, "sed -i s/3/4/ app.py; git commit -qam Four")
    user("attach", box)
    user("stop", box)
    user("pull", box)
    git(user, "merge", "--ff-only", f"paddock/{box}")
    assert git(user, "log", "--format=%s") == "Four\nOvernight\nThree\nTwo\nBegin\n"
    assert git(user, "status", "--short") == "?? notes.txt\n"
    user("rm", box, "--yes")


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
