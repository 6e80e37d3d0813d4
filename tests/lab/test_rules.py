"""`rules`, with real git and curl against an origin that would take anything."""

import json
import os

import pytest
from harness import images, lab
from harness.origin import Echo
from harness.shell import run, wait_for
from verifying import checks, verify

RULES = ["GET /team/app.git/info/refs", "POST /team/app.git/git-upload-pack", "GET /docs/*"]
GIT = ["git", "-c", "user.name=lab", "-c", "user.email=lab@lab.example"]


class Forge(Echo):
    """git's own smart HTTP, open to every push."""

    root = None

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if ".git/" not in path:
            return super().do_GET()
        self.server.record(event="request", method=self.command, path=self.path)
        request = {
            **{"GIT_PROJECT_ROOT": str(self.root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "me"},
            **{"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query},
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = run("git", "http-backend", env=os.environ | request, input=sent).stdout_bytes
        head, _, body = answer.partition(b"\r\n\r\n")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%b\r\nContent-Length: %d\r\n\r\n" % (head, len(body)))
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture(scope="module")
def forge(module_site, tmp_path_factory):
    Forge.root = tmp_path_factory.mktemp("forge")
    for name in ("app.git", "app.git-evil.git"):
        run(*GIT, "init", Forge.root / "team" / name)
        run(*GIT, "-C", Forge.root / "team" / name, "commit", "--allow-empty", "--message", name)
    return module_site.serve(Forge)


@pytest.fixture(scope="module")
def box(module_manage, module_site, forge):
    config = {
        "image": images.debian(),
        "command": ["sleep", "999"],
        "env": {"URL": f"https://{module_site.name}"},
        "rules": {module_site.name: RULES},
        "extra_ca": str(lab.CA),
    }
    return module_manage.start(config=config)


def requests(forge):
    return [f"{it['method']} {it['path']}" for it in forge.events if it["event"] == "request"]


def test_verify_tries_the_rules_and_neither_the_origin_nor_the_audit_hears_of_it(box, forge):
    before = list(forge.events), box.manage("egress", box, "--json").stdout
    row = checks(verify(box))["egress", "rules"]
    assert row["status"] == "pass" and "another method, another path" in row["saw"]
    assert (forge.events, box.manage("egress", box, "--json").stdout) == before


def test_git_clones_one_repository_and_can_neither_push_nor_clone_its_neighbour(box, forge):
    clone = "git clone -q $URL/team/app.git /tmp/app; git -C /tmp/app log --format=%s"
    assert box.sh(clone).stdout == "app.git\n"
    push = f"cd /tmp/app; {' '.join(GIT)} commit -q --allow-empty -m new; git push origin HEAD:new"
    assert "403" in box.sh(push, code=1).stderr
    other = box.sh("git clone $URL/team/app.git-evil.git /tmp/evil", code=128)
    assert "remote: egress: no rule allows this GET request" in other.stderr
    assert not [it for it in requests(forge) if "evil" in it or "/git-receive-pack" in it]
    assert "no rule allows this POST" in box.manage("egress", box).stdout


def test_no_spelling_gets_round_a_rule_and_the_audit_has_rules_but_no_paths(box, forge):
    forge.events.clear()
    script = """ask() { curl -s --path-as-is -o /dev/null -w '%{http_code} ' "$@"; }
    for path in ../private %2e%2e/private ..%2fprivate /private 'a?_method=PUT'; do
        ask "$URL/docs/$path"
    done
    ask -H 'X-Original-URL: /private' $URL/docs/a
    ask --noproxy '*' $URL/private
    ask "$URL/docs/guide?token=hunter2"
    """
    assert box.sh(script).stdout.split() == ["403"] * 7 + ["200"]
    assert requests(forge) == ["GET /docs/guide?token=hunter2"]

    wait_for(lambda: "rule GET /docs/*" in box.manage("egress", box).stdout, "the rule's row")
    audit = box.manage("egress", box, "--json").stdout
    assert not any(word in audit for word in ("hunter2", "guide", "private", "evil"))
    records = map(json.loads, audit.splitlines())
    assert sum(it["count"] for it in records if it["reason"] == "ambiguous") == 6
