"""The multi-tenant example."""

import os
import runpy
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from harness import lab
from harness.manage import BINARY
from harness.shell import run
from paddock import Changes
from toolbox import toolbox

SCRIPT = lab.REPO / "sandbox/examples/tenants/tenants.py"
tenants = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture
def db(tmp_path, monkeypatch):
    toolbox()
    monkeypatch.setenv("PADDOCK_MANAGE", str(BINARY))
    with closing(sqlite3.connect(tmp_path / "files.db", isolation_level=None)) as db:
        db.execute(tenants.SCHEMA)
        rows = [(name, path, name.encode()) for name in "ab" for path in ("name", f"only/{name}")]
        db.executemany("INSERT INTO files VALUES (?, ?, ?, 0)", rows)
        yield db


def test_two_tenants_at_once_never_mix(db, tmp_path):
    command = "find . -type f | sort | xargs; cat name name >twice; rm only/*; chmod +x name; false"
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda name: tenants.run(tmp_path / "files.db", name, command), "ab")
    assert [result.stdout for result in results] == ["./name ./only/a\n", "./name ./only/b\n"]
    assert tenants.select(db, "a") == {"name": (b"a", True), "twice": (b"aa", False)}
    assert tenants.select(db, "b") == {"name": (b"b", True), "twice": (b"bb", False)}


def test_a_link_brings_nothing_into_the_table(db, tmp_path):
    database = tmp_path / "files.db"
    command = f"ln -s {database} out; ln -s name in; echo done"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert run(sys.executable, SCRIPT, database, "a", command, env=env).stdout == "done\n"
    assert sorted(tenants.select(db, "a")) == ["name", "only/a"]


@pytest.mark.parametrize("path", ["../b/name", "/etc/name"])
def test_a_stored_path_cannot_lead_out(tmp_path, path):
    with pytest.raises(ValueError, match="plain relative"):
        tenants.unpack({path: (b"", False)}, tmp_path)


def test_a_run_does_not_overwrite_what_another_saved_meanwhile(db, tmp_path):
    loaded = tenants.select(db, "a")
    db.execute("UPDATE files SET content = 'newer' WHERE tenant = 'a' AND path = 'name'")
    with pytest.raises(tenants.ConflictError):
        tenants.save(db, "a", loaded, tmp_path, Changes(deleted=["only/a", "name"]))
    assert tenants.select(db, "a") == loaded | {"name": (b"newer", False)}
