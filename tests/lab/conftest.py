"""Fixtures for the tests that need a real engine. Run them with tests/run."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import lab
from harness.manage import Manage
from harness.origin import Site, spare_site

WHOLE_FILES = {
    "cluster": ["cluster*"],
    "docker": [
        *("builds*", "pulls", "stack_owner", "remote", "faults", "lab", "install", "disk"),
        *("supervisor", "runtime*", "verify_weakened", "mounts", "forwards"),
    ],
}


def pytest_configure() -> None:
    if not lab.is_here():
        raise pytest.UsageError("these tests run only in the sealed lab; use tests/run")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leaves out the tests that are about the other back end."""
    for item in items:
        for marker, patterns in WHOLE_FILES.items():
            if any(item.path.match(f"test_{pattern}.py") for pattern in patterns):
                item.add_marker(marker)
    other = "docker" if lab.ON_CLUSTER else "cluster"
    config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker(other)])
    items[:] = [it for it in items if not it.get_closest_marker(other)]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.fail("this test would disturb the others; run it without -n")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keeps the undo store and the agents' settings out of the home of whoever runs the tests."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def manage(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Manage]:
    with _runner(tmp_path, local=bool(request.node.get_closest_marker("local"))) as runner:
        yield runner


@pytest.fixture(scope="module")
def module_manage(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Manage]:
    """For an instance that a module's tests share."""
    with _runner(tmp_path_factory.mktemp("module")) as runner:
        yield runner


@pytest.fixture
def site() -> Iterator[Site]:
    with spare_site() as spare:
        yield spare


@pytest.fixture(scope="module")
def module_site() -> Iterator[Site]:
    with spare_site() as spare:
        yield spare


@contextmanager
def _runner(folder: Path, local: bool = False) -> Iterator[Manage]:
    with ExitStack() as cleanup:
        runner = Manage(folder, cleanup)
        yield runner.remote() if os.environ.get("LAB_REMOTE") and not local else runner
