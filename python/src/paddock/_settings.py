"""What a sandbox is made with, and how that is told to `manage`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Secret:
    """A key that stays outside. The sandbox gets a placeholder, which is filled in for `hosts`."""

    value: str = field(repr=False)
    hosts: Sequence[str]
    #: Headers that it is filled into, beside those that carry credentials.
    headers: Sequence[str] = ()


class Grants(TypedDict, total=False):
    """The settings that `Pool.take` can still make."""

    #: Exact host names. Even an empty list gives the sandbox a proxy, so `allow` can add to it.
    allow: Iterable[str] | None
    secrets: Mapping[str, Secret] | None
    env: Mapping[str, str] | None
    #: Such as "30m".
    ttl: str | None


class Settings(Grants, total=False):
    """The others are the flags of `manage run` with the same names."""

    image: str | None
    file: AnyPath | None
    compose: AnyPath | Iterable[AnyPath] | None
    workspace: AnyPath | None
    include: Iterable[str]
    pass_env: Iterable[str]
    writable: Iterable[str]
    memory: str | None
    cpus: float | None
    pids: int | None
    disk: str | None


_PATHS = ("file", "compose", "workspace")


def describe(settings: Settings) -> dict[str, Any]:
    """With the folder and the environment as they are now, since the child has its own."""
    _check_names(settings, Settings.__optional_keys__)
    flags = [
        f"--{key.replace('_', '-')}={os.path.abspath(value) if key in _PATHS else value}"
        for key, given in settings.items()
        if key not in Grants.__optional_keys__
        for value in several(given)
    ]
    # JSON cannot carry a value that is not UTF-8, and `manage` would not read one.
    environment = {name: text for name, text in os.environ.copy().items() if _is_text(name + text)}
    place: dict[str, Any] = {"folder": None, "environment": environment}
    with suppress(FileNotFoundError):
        place["folder"] = folder if _is_text(folder := os.getcwd()) else None
    return {"flags": flags, "grants": _grants(settings), **place}


def describe_grants(grants: Grants) -> dict[str, Any]:
    _check_names(grants, Grants.__optional_keys__)
    return _grants(grants)


def several(given: Any) -> list[Any]:
    """A lone string is one value, not its letters."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def _grants(grants: Grants) -> dict[str, Any]:
    allow, ttl = grants.get("allow"), grants.get("ttl")
    return {
        "allow": None if allow is None else several(allow),
        "secrets": {name: _secret(name, it) for name, it in (grants.get("secrets") or {}).items()},
        "env": {name: str(value) for name, value in (grants.get("env") or {}).items()},
        "ttl": None if ttl is None else str(ttl),
    }


def _secret(name: str, secret: Secret) -> dict[str, Any]:
    if not (isinstance(secret, Secret) and isinstance(secret.value, str)):
        raise TypeError(f"secrets[{name!r}] must be Secret(text, hosts=[...])")
    hosts, headers = several(secret.hosts), several(secret.headers)
    return {"value": secret.value, "hosts": hosts, "headers": headers}


def _check_names(given: Mapping[str, object], known: frozenset[str]) -> None:
    for name in given.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}; known: {', '.join(sorted(known))}")


def _is_text(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
