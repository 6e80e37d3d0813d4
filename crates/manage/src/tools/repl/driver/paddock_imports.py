"""Adapts a library when the code imports it, so that the driver need import none itself."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable  # noqa: UP035

Adapter = Callable[[Any], None]


def after_import(adapters: dict[str, Adapter]) -> None:
    for name in adapters.keys() & sys.modules.keys():
        adapters[name](sys.modules[name])
    sys.meta_path.insert(0, Finder(adapters))


class Finder:
    def __init__(self, adapters: dict[str, Adapter]) -> None:
        self.adapters = adapters
        # Another finder of this kind may ask this one in turn.
        self.seeking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.adapters or name in self.seeking:
            return None
        self.seeking.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(
                filter(None, (it.find_spec(name, path, target) for it in finders)), None
            )
        finally:
            self.seeking.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = Loader(spec.loader, self.adapters[name])
        return spec


class Loader:
    def __init__(self, original: Any, adapt: Adapter) -> None:
        self.original, self.adapt = original, adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.original
        self.original.exec_module(module)
        # It may be a file of the user's with the library's name.
        with contextlib.suppress(AttributeError):
            self.adapt(module)
