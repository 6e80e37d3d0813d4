"""What a cell shows."""

from __future__ import annotations

from json import dumps
from typing import Any

from paddock_figures import Figures
from paddock_formats import encoded, formats, is_a

# The host has the same limits, and trusts none of these.
MOST_DISPLAYS = 100
MOST_BYTES = 16 << 20
LONGEST_TEXT = 1 << 20
PLAIN = "text/plain"


class Displays:
    def __init__(self) -> None:
        self.figures = Figures(self.add)
        self.parts: list[tuple[str, str]] = []
        self.count = self.size = 0
        self.truncated = False

    def display(self, *things: object, raw: bool = False, **_: object) -> None:
        """Shows each object as a notebook would. With `raw`, each is a dict by media type."""
        for thing in things:
            if self.count >= MOST_DISPLAYS:
                self.truncated = True
            elif raw:
                self.add({PLAIN: "", **encoded(thing)})
            elif is_a(thing, "matplotlib.figure", "Figure"):
                self.figures.show(thing)
            else:
                self.add({**encoded({PLAIN: repr(thing)}), **formats(thing)})

    def show_value(self, value: object, text: str) -> None:
        if is_a(value, "matplotlib.figure", "Figure"):
            return self.figures.show_once(value)
        found = formats(value)
        if found.keys() - {PLAIN}:
            self.add({PLAIN: text, **found})

    def add(self, bundle: dict[str, str]) -> None:
        text = bundle.pop(PLAIN)
        self.truncated |= len(text) > LONGEST_TEXT
        parts: list[tuple[str, str]] = []
        for part in [(PLAIN, text[:LONGEST_TEXT]), *bundle.items()]:
            size = len(dumps(part))
            if self.count < MOST_DISPLAYS and self.size + size <= MOST_BYTES:
                self.size += size
                parts.append(part)
                continue
            self.truncated = True
            if not parts:
                return
        self.count += 1
        self.parts += parts

    def take(self) -> tuple[list[tuple[str, str]], bool]:
        """One list, in which each display begins with its plain text, and whether any was cut."""
        taken = self.parts, self.truncated
        self.parts, self.count, self.size, self.truncated = [], 0, 0, False
        self.figures.in_this_cell.clear()
        return taken

    def adapt_pillow(self, module: Any) -> None:
        module.Image.show = lambda image, *_, **__: self.display(image)

    def adapt_ipython(self, module: Any) -> None:
        module.display = self.display
