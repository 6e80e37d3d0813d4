"""Runs a command on one tenant's files, which live in a SQLite table.

    python tenants.py files.db acme 'echo hello > notes.txt'

Each run has a private folder and a container of its own, so two tenants never meet.
"""

import argparse
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from paddock import Changes, Result, Sandbox

SCHEMA = """
CREATE TABLE IF NOT EXISTS files (
    tenant TEXT NOT NULL,
    path TEXT NOT NULL,
    content BLOB NOT NULL,
    executable INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, path)
)
"""

#: The content and the executable bit of each path.
Files = dict[str, tuple[bytes, bool]]


class ConflictError(Exception):
    """Another run of the same tenant saved one of these files first. Nothing was saved."""


def run(database: Path, tenant: str, command: str, timeout: float = 30) -> Result:
    """Loads the tenant's files, runs the command, and saves its changes even if it fails."""
    with closing(sqlite3.connect(database, timeout=30)) as db, tempfile.TemporaryDirectory() as at:
        db.execute(SCHEMA)
        folder = Path(at)
        loaded = select(db, tenant)
        unpack(loaded, folder)
        # A tenant's .gitignore must not keep its files from being saved.
        with Sandbox(workspace=folder, include=["."]) as sandbox:
            result = sandbox.execute(command, timeout=timeout)
        save(db, tenant, loaded, folder, result.changes)
        return result


def select(db: sqlite3.Connection, tenant: str) -> Files:
    query = "SELECT path, CAST(content AS BLOB), executable FROM files WHERE tenant = ?"
    return {path: (content, bool(bit)) for path, content, bit in db.execute(query, [tenant])}


def unpack(files: Files, folder: Path) -> None:
    for path, (content, executable) in files.items():
        if any(name in ("", ".", "..") for name in path.split("/")):
            raise ValueError(f"the stored path {path!r} is not a plain relative one")
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o755 if executable else 0o644)


def save(
    db: sqlite3.Connection, tenant: str, loaded: Files, folder: Path, changes: Changes
) -> None:
    written = changes.created + changes.changed
    with db:
        db.execute("BEGIN IMMEDIATE")
        current = select(db, tenant)
        for path in written + changes.deleted:
            if current.get(path) != loaded.get(path):
                raise ConflictError(path)
            db.execute("DELETE FROM files WHERE tenant = ? AND path = ?", [tenant, path])
        # The table holds no links.
        for path in written:
            file = folder / path
            if file.is_file() and not file.is_symlink():
                row = [tenant, path, file.read_bytes(), bool(file.stat().st_mode & 0o100)]
                db.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run a command on one tenant's files.")
    parser.add_argument("database", type=Path)
    parser.add_argument("tenant")
    parser.add_argument("command")
    arguments = parser.parse_args()
    result = run(arguments.database, arguments.tenant, arguments.command)
    sys.stdout.buffer.write(result.stdout_bytes)
    sys.stderr.buffer.write(result.stderr_bytes)
    return result.exit_code


if __name__ == "__main__":
    sys.exit(main())
