"""No login of the operator's enters with a workspace, a copy or a mount, and `verify` looks."""

import base64
import secrets

import pytest
from harness import images, lab
from harness.origin import Echo
from harness.shell import run
from verifying import checks, verify

KEY = f"sk-{secrets.token_hex(16)}"
#: A login that is under no `secrets`.
STRAY = f"stray-{secrets.token_hex(8)}"
WORKSPACE = "/home/agent/workspace"
NETRC = f"machine example.com login me password {STRAY}\n"


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class Forge(Echo):
    """Lists one branch, to the real key alone."""

    def do_GET(self):
        is_known = self.headers.get("Authorization") == basic(f"me:{KEY}")
        body = f"{'1' * 40}\trefs/heads/main\n".encode() if is_known else b""
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="lab"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def make_project(manage, host):
    """With each login where its own tool puts it."""
    project = manage.write("project/README", "hello\n").parent
    git = ["git", "-C", project]
    run(*git, "init", "-q")
    run(*git, "remote", "add", "origin", f"https://me:{KEY}@{host}/app")
    run(*git, "remote", "add", "mirror", f"https://{STRAY}@example.com/app")
    header = f"AUTHORIZATION: {basic(f'x-access-token:{STRAY}')}"
    run(*git, "config", "http.https://example.com/.extraheader", header)
    manage.write("project/.npmrc", f"save-exact=true\n//example.com/:_authToken={STRAY}\n")
    manage.write("project/.netrc", f"{NETRC}machine {host}\n  login me\n  password {KEY}\n")
    manage.write("project/web/.netrc", NETRC)
    manage.write("project/.aws/credentials", f"[default]\naws_secret_access_key = {STRAY}\n")
    manage.write("project/id_rsa", STRAY)
    (project / "notes.txt").hardlink_to(manage.write("project/.env", f"OTHER={STRAY}\n"))
    return project


def search(folder):
    """A script that prints the files there which hold a login, plainly or as a header does."""
    logins = [KEY, STRAY, basic(f"x-access-token:{STRAY}")]
    patterns = " ".join(f"-e '{login}'" for login in logins)
    return f"grep -rlF {patterns} {folder} || test $? = 1"


@pytest.fixture(scope="module")
def project(module_manage, module_site):
    module_site.serve(Forge)
    return make_project(module_manage, module_site.name)


@pytest.fixture(scope="module")
def box(module_manage, module_site, project):
    module_manage.write(".env", f"KEY={KEY}\n")
    config = {
        "image": images.debian(),
        "command": ["sleep", "999"],
        "secrets": {"KEY": {"hosts": [module_site.name]}},
        "extra_ca": str(lab.CA),
    }
    return module_manage.start("--workspace", project, config=config)


def test_a_workspace_holds_no_login_and_keeps_its_other_settings(box, project):
    assert len(run("sh", "-c", search(project)).stdout.split()) == 8
    assert box.sh(search(WORKSPACE)).stdout == ""
    settings = f"cd {WORKSPACE}; git remote get-url mirror; head -1 .npmrc"
    assert box.sh(settings).stdout.split() == ["https://example.com/app", "save-exact=true"]


def test_git_and_curl_log_in_with_the_placeholders_in_their_files(box, module_site):
    assert "refs/heads/main" in box.sh(f"git -C {WORKSPACE} ls-remote origin").stdout
    curl = f"curl -sSf --netrc-file {WORKSPACE}/.netrc https://{module_site.name}"
    assert "refs/heads/main" in box.sh(curl).stdout


def test_a_pull_leaves_the_hosts_logins_as_they_are(box, project):
    def logins():
        return [(project / name).read_text() for name in (".npmrc", ".netrc", "id_rsa")]

    before = logins()
    box.manage("pull", box)
    assert logins() == before and KEY in (project / ".git/config").read_text()


def test_cp_lets_no_login_in(box, project):
    box.manage("cp", project, f"{box}:/tmp/copy")
    box.manage("cp", project / ".netrc", f"{box}:/tmp/copy/single")
    assert box.sh(search("/tmp/copy")).stdout == ""
    assert "hello" in box.sh("cat /tmp/copy/README").stdout
    assert "paddock-placeholder-" in box.sh("cat /tmp/copy/single").stdout
    for name in ("id_rsa", "notes.txt", "web/.netrc"):
        assert "never enter" in box.manage("cp", project / name, f"{box}:/tmp/x", code=1).stderr


@pytest.mark.parametrize(
    ("name", "text", "status", "words"),
    [
        ("new.txt", "hello\n", "pass", "no login in"),
        ("deep.txt", f"a {KEY} b", "fail", "KEY in deep.txt"),
        ("web/.netrc", NETRC, "fail", "web/.netrc"),
        ("web/.netrc", "machine example.com login app password its-own", "warn", "web/.netrc"),
    ],
    ids=["nothing", "a secret", "the host's login", "the app's login"],
)
def test_verify_looks_through_the_workspace(box, name, text, status, words):
    path = f"{WORKSPACE}/{name}"
    box.manage("fs", "write", box, path, input=text)
    try:
        report = verify(box, code=int(status == "fail"))
    finally:
        box.exec("rm", path)
    row = checks(report)["app", "secrets"]
    assert row["status"] == status and words in row["saw"]
    assert KEY not in str(report) and STRAY not in str(report)


def test_verify_warns_of_a_login_that_git_may_have_kept(box, project):
    run("git", "-C", project, "add", "README", "web/.netrc")
    row = checks(verify(box))["app", "secrets"]
    run("git", "-C", project, "read-tree", "--empty")
    assert row["status"] == "warn" and "web/.netrc" in row["saw"] and "README" not in row["saw"]


def test_run_lets_in_only_the_login_that_include_names(manage, project):
    flags = ["--image", images.busybox(), "--workspace", project, "--include", "id_rsa"]
    assert manage("run", *flags, "--", "sh", "-c", search(".")).stdout == "./id_rsa\n"


def test_no_copy_is_made_while_the_guard_lacks_a_keys_value(manage):
    file = manage.write("project/settings.py", f"key = '{KEY}'\n")
    config = {"image": images.busybox(), "secrets": {"KEY": {"hosts": ["api.lab.example"]}}}
    box = manage.start(
        "--workspace", "project", "--", "sleep", "999", config=config, env={"KEY": KEY}
    )
    box.sh(f"echo 'more = 1' >> {WORKSPACE}/settings.py")
    for command in (["cp", file, f"{box}:/tmp/copy"], ["pull", box]):
        assert "KEY is not set" in manage(*command, code=1).stderr
    manage("cp", file, f"{box}:/tmp/copy", env={"KEY": KEY})
    assert box.sh(search("/tmp")).stdout == "" and file.read_text() == f"key = '{KEY}'\n"


@pytest.mark.local
@pytest.mark.docker
def test_a_folder_with_a_login_is_not_mounted(manage):
    folder = manage.write("shared/deep/.netrc", NETRC).parents[1]
    config = {"image": images.busybox(), "mounts": [{"from": str(folder), "to": "/opt/x"}]}
    assert ".netrc holds a login" in manage.start(config=config, code=1).started.stderr
