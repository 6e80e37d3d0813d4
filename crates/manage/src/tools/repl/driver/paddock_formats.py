"""An object by media type, from the methods that notebooks know."""

from __future__ import annotations

import binascii
import contextlib
import io
import sys
from json import dumps, loads
from typing import Any

METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "application/pdf": "_repr_pdf_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
}
# What models accept of a picture.
LONGEST_SIDE = 2000
LARGEST_PNG = 3_500_000


def formats(thing: object) -> dict[str, str]:
    if is_a(thing, "PIL.Image", "Image"):
        with contextlib.suppress(Exception):
            return encoded(picture(thing))
    found = encoded(call(thing, "_repr_mimebundle_", include=None, exclude=None))
    missing = {kind: call(thing, method) for kind, method in METHODS.items() if kind not in found}
    return {**found, **encoded(missing)}


def is_a(thing: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(thing), kind)


def encoded(bundle: Any) -> dict[str, str]:
    """Leaves out what does not suit its type."""
    result = {}
    for kind, content in bundle.items() if isinstance(bundle, dict) else ():
        with contextlib.suppress(Exception):
            if content is not None:
                result[kind] = encode(kind, content)
    return result


def encode(kind: str, content: Any) -> str:
    if kind.endswith(("/json", "+json")):
        return dumps(loads(content) if isinstance(content, str) else content, allow_nan=False)
    if kind.startswith("text/") or kind.endswith(("/xml", "+xml", "/javascript")):
        text = content.decode() if isinstance(content, bytes) else content
        return str.encode(text, errors="backslashreplace").decode()
    binary = binascii.a2b_base64(content) if isinstance(content, str) else content
    return binascii.b2a_base64(binary, newline=False).decode()


def call(thing: object, method: str, **arguments: object) -> object:
    try:
        # Asking the type passes over a class, and a mock that claims every attribute.
        result = getattr(thing, method)(**arguments) if hasattr(type(thing), method) else None
    except Exception:
        return None
    # The second of a pair is metadata.
    return result[0] if isinstance(result, tuple) and len(result) == 2 else result


def picture(image: Any) -> dict[str, bytes]:
    def saved(image: Any, kind: str) -> bytes:
        file = io.BytesIO()
        image.save(file, kind)
        return file.getvalue()

    if max(image.size) > LONGEST_SIDE:
        scale = LONGEST_SIDE / max(image.size)
        image = image.resize([max(1, round(side * scale)) for side in image.size])
    # PNG cannot hold every mode.
    with contextlib.suppress(OSError):
        png = saved(image, "PNG")
        if len(png) <= LARGEST_PNG:
            return {"image/png": png}
    return {"image/jpeg": saved(image.convert("RGB"), "JPEG")}
