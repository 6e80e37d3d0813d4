"""The `manage` crate as a library."""

from harness import images
from harness.manage import BINARY
from harness.shell import run


def test_the_example_uses_every_tool(manage):
    box = manage.start("--image", images.debian(), "--", "sleep", "600")
    run(*manage.prefix, BINARY.parent / "examples/library", box, env=manage.env)
    assert box.sh("cat /tmp/example/copy").stdout == "echo hello $WHO; cat"
