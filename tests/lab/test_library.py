"""The `manage` crate as a library, and the seam below it."""

from harness import images
from harness.manage import BINARY
from harness.shell import run


def test_the_example_uses_every_tool(manage):
    box = manage.start("--image", images.debian(), "--", "sleep", "600")
    run(*manage.prefix, BINARY.parent / "examples/library", box, env=manage.env)
    assert box.sh("cat /tmp/example/copy").stdout == "echo hello $WHO; cat"


def test_it_passes_the_suite_of_every_back_end(manage):
    program = BINARY.parent / "examples/backend_suite"
    suite = run(*manage.prefix, program, env=manage.env, timeout=600)
    assert suite.stdout.count("ok ") == 9
