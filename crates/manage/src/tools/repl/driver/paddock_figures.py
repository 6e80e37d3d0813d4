"""Shows matplotlib's figures, whichever back end draws them. No setting of its own is changed."""

from __future__ import annotations

import functools
import io
import sys
import weakref
from typing import Any, Callable  # noqa: UP035

from paddock_formats import LONGEST_SIDE, encoded


class Figures:
    def __init__(self, add: Callable[[dict[str, str]], None]) -> None:
        self.add = add
        self.digests: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # Drawing a figure clears its `stale`, which would hide a change.
        self.drawn: weakref.WeakSet[Any] = weakref.WeakSet()
        self.in_this_cell: weakref.WeakSet[Any] = weakref.WeakSet()

    def show(self, figure: Any, *, if_changed: bool = False) -> None:
        known = figure in self.digests
        if if_changed and known and not figure.stale and figure not in self.drawn:
            return
        if not known:
            self.digests[figure] = 0
            figure.canvas.mpl_connect("draw_event", lambda it: self.drawn.add(it.canvas.figure))
        try:
            png = render(figure)
        except Exception as error:
            print(f"cannot draw {figure!r}: {type(error).__name__}: {error}", file=sys.stderr)
            self.in_this_cell.add(figure)
            return
        finally:
            # Also when it fails or is interrupted, or every later cell would try again.
            figure.stale = False
            self.drawn.discard(figure)
        if not if_changed or self.digests[figure] != hash(png):
            self.digests[figure] = hash(png)
            self.in_this_cell.add(figure)
            self.add(encoded({"text/plain": repr(figure), "image/png": png}))

    def show_once(self, figure: Any) -> None:
        self.show(figure, if_changed=figure in self.in_this_cell)

    def show_changed(self) -> None:
        """They stay open, so that a later cell can add to one or save it."""
        for figure in sorted(open_figures(), key=lambda it: getattr(it, "number", 0)):
            # The one child of an empty figure is its background.
            if len(figure.get_children()) > 1:
                self.show(figure, if_changed=True)

    def adapt_figure(self, module: Any) -> None:
        module.Figure.show = lambda figure, warn=True: self.show_once(figure)

    def adapt_pyplot(self, pyplot: Any) -> None:
        original_close, original_savefig = pyplot.close, pyplot.savefig
        just_shown: list[Any] = []

        @functools.wraps(pyplot.show)
        def show(block: bool | None = None, **_: object) -> None:
            current = open_figures()[-1:]
            self.show_changed()
            if current and not self.in_this_cell:
                self.show(current[0])
            if current and block is not False:
                just_shown[:] = current
                original_close("all")

        @functools.wraps(original_close)
        def close(*arguments: Any, **options: Any) -> None:
            just_shown.clear()
            original_close(*arguments, **options)

        @functools.wraps(original_savefig)
        def savefig(*arguments: Any, **options: Any) -> Any:
            # After `show`, the original would save a new and blank figure.
            if just_shown and not open_figures():
                return just_shown[0].savefig(*arguments, **options)
            return original_savefig(*arguments, **options)

        pyplot.show, pyplot.close, pyplot.savefig = show, close, savefig


def open_figures() -> list[Any]:
    """The current one is last."""
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    return [it.canvas.figure for it in registry.get_all_fig_managers()] if registry else []


def render(figure: Any) -> bytes:
    file = io.BytesIO()
    dpi = min(figure.dpi, LONGEST_SIDE / max(figure.get_size_inches()))
    figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
    return file.getvalue()
