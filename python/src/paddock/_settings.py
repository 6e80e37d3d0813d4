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
    """Those with no comment are the flags of `manage run` with the same names."""

    image: str | None
    file: AnyPath | None
    compose: AnyPath | Iterable[AnyPath] | None
    #: Values for `${NAME}` in a Compose file. Unlike `env`, each reaches only where it is named.
    variables: Mapping[str, str] | None
    #: The folder whose files a Compose file may use, in place of its own or its repository.
    project: AnyPath | None
    workspace: AnyPath | None
    include: Iterable[str]
    pass_env: Iterable[str]
    writable: Iterable[str]
    memory: str | None
    cpus: float | None
    pids: int | None
    disk: str | None
    runtime: str | None


_NOT_FLAGS = Grants.__optional_keys__ | {"variables", "project"}
_PATHS = ("file", "compose", "workspace")


def describe(settings: Settings) -> dict[str, Any]:
    """With the folder and the environment as they are now, since the child has its own."""
    _check_names(settings, Settings.__optional_keys__)
    flags = [
        f"--{key.replace('_', '-')}={os.path.abspath(value) if key in _PATHS else value}"
        for key, given in settings.items()
        if key not in _NOT_FLAGS
        for value in several(given)
    ]
    # JSON cannot carry a value that is not UTF-8, and `manage` would not read one.
    environment = {name: text for name, text in os.environ.copy().items() if _is_text(name + text)}
    place: dict[str, Any] = {"folder": None, "environment": environment}
    with suppress(FileNotFoundError):
        place["folder"] = folder if _is_text(folder := os.getcwd()) else None
    project = settings.get("project")
    program = {
        "grants": _grants(settings),
        "variables": _texts(settings.get("variables")),
        "project": None if project is None else os.path.abspath(project),
    }
    return {"flags": flags, "program": program, **place}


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
        "env": _texts(grants.get("env")),
        "ttl": None if ttl is None else str(ttl),
    }


def _texts(values: Mapping[str, object] | None) -> dict[str, str]:
    values = values or {}
    for name in (name for name, value in values.items() if value is None):
        raise TypeError(f"the value of {name} is None")
    return {name: str(value) for name, value in values.items()}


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
