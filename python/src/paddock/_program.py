"""Finds `manage`."""

import os
from functools import cache
from importlib import metadata
from pathlib import Path


def find(named: str | os.PathLike[str] | None) -> str:
    program = os.fspath(named or os.environ.get("PADDOCK_MANAGE") or _of_the_wheel() or "manage")
    return os.path.abspath(program) if os.sep in program else program


@cache
def _of_the_wheel() -> Path | None:
    """Its folder is on `PATH` only while the environment is activated."""
    site = Path(__file__).parent.parent
    for installed in metadata.distributions(name="paddock", path=[str(site)]):
        for file in installed.files or []:
            if file.name == "manage" and (path := Path(file.locate())).exists():
                return path
    return None
