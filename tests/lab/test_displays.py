"""Figures, images and tables of the real libraries, through `manage repl` and MCP."""

import base64
import json

import large_images
import pytest
from mcp_host import Host

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def box(module_manage):
    return module_manage.start("--image", large_images.notebook(), "--", "sleep", "999")


@pytest.fixture(scope="module")
def host(module_manage, box):
    host = Host(module_manage, box.name)
    setup = "import matplotlib.pyplot as plt; from PIL import Image; import os; os.chdir('/tmp')"
    host("python_repl", code=setup, timeout_ms=120_000)
    return host


def shown(host, code, fails=False):
    """The text of each display, all of which must be pictures."""
    result, images = host.with_images("python_repl", code=code, fails=fails, timeout_ms=120_000)
    assert [it["image"] for it in result["displays"]] == list(range(1, len(images) + 1))
    assert all(base64.b64decode(image.data).startswith(PNG) for image in images)
    return [it.get("text", result["value"]) for it in result["displays"]]


def figure(width):
    return f"<Figure size {width}00x100 with 1 Axes>"


def test_each_figure_is_shown_once_and_in_order(host):
    code = """
def draw(width):
    figure = plt.figure(figsize=(width, 1))
    plt.plot([1, 2])
    return figure
draw(1); plt.show()
draw(2).show(); plt.show()
draw(3)
draw(4)"""
    assert shown(host, code) == [figure(1), figure(2), figure(4), figure(3)]
    assert shown(host, "1") == []
    assert shown(host, "plt.title('changed'); 1 / 0", fails=True) == [figure(4)]
    assert shown(host, "plt.close('all')") == []


def test_savefig_and_children_are_unharmed(host):
    assert len(shown(host, "plt.figure(figsize=(1, 1)); plt.plot([1, 2]);")) == 1
    assert shown(host, "plt.savefig('later.png')") == []
    assert shown(host, "plt.show(); plt.savefig('shown.png')") == [figure(1)]
    colours = "[Image.open(it).convert('L').getextrema() for it in ('later.png', 'shown.png')]"
    assert host("python_repl", code=colours)["value"] == "[(0, 255), (0, 255)]"
    assert host("python_repl", code="os.system('env | grep MPL')")["stdout"] == ""


def test_an_image_is_shown_at_a_size_that_models_accept(host):
    code = "Image.new('RGB', (9, 9)).show(); Image.new('1', (9000, 90))"
    _, (_, scaled) = host.with_images("python_repl", code=code)
    assert int.from_bytes(base64.b64decode(scaled.data)[16:20]) == 2000


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_fs_read_knows_a_picture_by_its_bytes(host, kind):
    host("python_repl", code=f"Image.new('RGB', (3, 2), 'red').save('picture', '{kind}')")
    result, [image] = host.with_images("fs_read", path="/tmp/picture")
    assert (image.mime_type, result["pixels"]) == (f"image/{kind}", [3, 2])
    assert image.data not in json.dumps(result)
    assert host("fs_read", path="/tmp/picture", start=result["nextStart"])["content"] == image.data


def test_a_table_is_html_for_a_program_and_text_at_the_prompt(box):
    code = "import pandas; pandas.DataFrame({'a': [7]})"
    table = box.manage("repl", box, "--json", "--timeout", "2m", input=code).json()
    [display] = table["displays"]
    assert display["text/plain"] == table["value"] and "<td>7</td>" in display["text/html"]
    plain = box.manage("repl", box, input="display({'text/html': '<p>'}, raw=True); display(2)")
    assert plain.stdout.endswith("2\n") and "shown as text/html" in plain.stderr
