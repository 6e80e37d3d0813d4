"""The blocking classes. Each runs the methods of its async twin on the caller's thread."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from ._pool import AsyncPool
from ._process import AsyncInput, AsyncProcess
from ._results import Output
from ._sandbox import AsyncSandbox
from ._settings import AnyPath, Grants, Settings
from ._waiting import block, finish, suspend

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
Twin = TypeVar("Twin")


class _Blocking(Generic[Twin]):
    _twin: Twin

    @classmethod
    def _of(cls, twin: Twin) -> Self:
        wrapper = cls.__new__(cls)
        wrapper._twin = twin
        return wrapper


def _converted(
    method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]], convert: Callable[[T], U]
) -> Callable[Concatenate[_Blocking[Twin], P], U]:
    @wraps(method)
    def run(self: _Blocking[Twin], /, *arguments: P.args, **keywords: P.kwargs) -> U:
        return convert(finish(method(self._twin, *arguments, **keywords)))

    return run


def _blocking(
    method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking[Twin], P], T]:
    return _converted(method, lambda value: value)


class Input(_Blocking[AsyncInput]):
    """The stdin of a process."""

    write = _blocking(AsyncInput.write)
    close = _blocking(AsyncInput.close)


class Process(_Blocking[AsyncProcess]):
    """From `spawn`. It runs until it exits, is killed, or its sandbox is closed."""

    wait = _blocking(AsyncProcess.wait)
    kill = _blocking(AsyncProcess.kill)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def stdin(self) -> Input:
        return Input._of(self._twin.stdin)

    @property
    def is_running(self) -> bool:
        return self._twin.is_running

    def output(self) -> Generator[Output, None, None]:
        """Goes on from where the last loop over it stopped, until the process has ended."""
        try:
            while chunk := finish(self._twin._next_output()):
                yield chunk
        finally:
            self._twin._feed.leave()


class Sandbox(_Blocking[AsyncSandbox]):
    """One container, from now until `close`. Any number of threads may use it at once.

    With no `name` it is a new one, which keeps nothing. With a `name` it is that running instance,
    which `close` leaves running, and `start=True` first creates or resumes it. Relative paths in
    the sandbox start at its working directory.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        service: str | None = None,
        start: bool = False,
        manage: AnyPath | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        twin = AsyncSandbox(name, service=service, start=start, manage=manage, **settings)
        self._twin = finish(twin._waiting_by(block).__aenter__())

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _blocking(AsyncSandbox.close)
    execute = _blocking(AsyncSandbox.execute)
    spawn = _converted(AsyncSandbox.spawn, Process._of)
    url = _blocking(AsyncSandbox.url)
    repl = _blocking(AsyncSandbox.repl)
    ls = _blocking(AsyncSandbox.ls)
    read = _blocking(AsyncSandbox.read)
    write = _blocking(AsyncSandbox.write)
    edit = _blocking(AsyncSandbox.edit)
    grep = _blocking(AsyncSandbox.grep)
    glob = _blocking(AsyncSandbox.glob)
    upload_files = _blocking(AsyncSandbox.upload_files)
    download_files = _blocking(AsyncSandbox.download_files)
    allow = _blocking(AsyncSandbox.allow)
    revoke = _blocking(AsyncSandbox.revoke)
    audit = _blocking(AsyncSandbox.audit)
    verify = _blocking(AsyncSandbox.verify)
    extend = _blocking(AsyncSandbox.extend)
    stop = _blocking(AsyncSandbox.stop)
    remove = _blocking(AsyncSandbox.remove)

    def fork(self, name: str, **settings: Unpack[Settings]) -> Sandbox:
        """Starts a new instance with a copy of this one's data and settings, but not its keys."""
        return Sandbox._of(finish(self._twin.fork(name, **settings)))

    @property
    def name(self) -> str:
        """As `manage ls` shows it."""
        return self._twin.name

    @property
    def service(self) -> str:
        return self._twin.service

    @property
    def services(self) -> list[str]:
        return self._twin.services


class Pool(_Blocking[AsyncPool]):
    """Keeps `size` containers started, from now until `close`.

    Each has a proxy, and runs nothing and reaches nothing until it is taken.
    """

    def __init__(
        self, size: int = 4, *, manage: AnyPath | None = None, **settings: Unpack[Settings]
    ) -> None:
        self._twin = AsyncPool(size, manage=manage, **settings)
        self._twin._wait = block
        finish(self._twin.__aenter__())

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def take(self, **grants: Unpack[Grants]) -> Sandbox:
        """A sandbox that nobody has used, which is the caller's to close. Its `ttl` begins now.

        `allow` and `ttl` replace the pool's, and `secrets` and `env` those of the same names.
        """
        return Sandbox._of(finish(self._twin.take(**grants)))

    close = _blocking(AsyncPool.close)


def both_views(sandbox: Sandbox | AsyncSandbox) -> tuple[Sandbox, AsyncSandbox]:
    """For a framework that calls an open sandbox both ways."""
    twin = sandbox._twin if isinstance(sandbox, Sandbox) else sandbox
    return Sandbox._of(twin._waiting_by(block)), twin._waiting_by(suspend)
