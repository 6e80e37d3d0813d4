"""Finds `manage`."""

import csv
import os
from functools import cache
from pathlib import Path


def find(named: str | os.PathLike[str] | None) -> str:
    program = os.fspath(named or os.environ.get("PADDOCK_MANAGE") or _of_the_wheel() or "manage")
    return os.path.abspath(program) if os.sep in program else program


@cache
def _of_the_wheel() -> Path | None:
    """Its folder is on `PATH` only while the environment is activated."""
    site = Path(__file__).parent.parent
    # `importlib.metadata` would leave out a file that is not where the record says.
    for record in site.glob("paddock-*.dist-info/RECORD"):
        for path, _, size in csv.reader(record.read_text(encoding="utf-8").splitlines()):
            if Path(path).name != "manage":
                continue
            # `pip install --target` moves it into `bin` after recording it. The recorded path
            # then leads out of the folder, perhaps to another program of that name.
            for program in (site / "bin/manage", site / path):
                if program.is_file() and str(program.stat().st_size) == size:
                    return program.resolve()
    return None
