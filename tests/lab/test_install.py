"""The release archive, used as a team would use it."""

import os
import tempfile
from pathlib import Path

from harness import lab
from harness.shell import run

MAIN_JOB = """
    test -z "$(ls -A "$CHECKOUT")"
    url=$(manage start "$0")
    curl -sS --noproxy '*' "$url" | grep -c Paddock
    manage verify "$0" --json
    manage stop "$0"
    manage rm "$0" --yes
"""


def test_the_archive_runs_the_main_job_for_an_ordinary_user_with_no_checkout(manage):
    home = Path(manage.cleanup.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o755)
    packing = {**os.environ, "MANAGE": manage.argv()[-1]}
    archive = run(lab.REPO / "scripts/release", home, env=packing).stdout.strip()
    run("tar", "-C", home, "--strip-components=1", "-xf", archive)
    assert "verify" in (home / "completions/manage.bash").read_text()
    (home / "empty").mkdir()

    hide_checkout = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs - "$CHECKOUT" && exec "$@"']
    docker_group = os.stat("/run/docker.sock").st_gid
    as_user = ["setpriv", "--reuid=4242", "--regid=4242", f"--groups={docker_group}"]
    env = {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home), "CHECKOUT": str(lab.REPO)}
    box = manage.instance()
    job = ["sh", "-ec", MAIN_JOB, box]
    assert '"pass"' in run(*hide_checkout, "-", *as_user, *job, env=env, cwd=home / "empty").stdout
    assert box.resources("volume") == []
