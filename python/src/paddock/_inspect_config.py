"""What an Inspect task's sandbox configuration means to Paddock."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_dockerfile

from ._settings import Settings, several

DEFAULT = "default"
_COMPOSE_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
#: In the order in which they are sought.
CONFIG_FILES = ["sandbox.yaml", *_COMPOSE_FILES, "Dockerfile"]
_APP_KEYS = {"image", "build"}
#: A sample that outlived the usual hour would go on without its sandbox, and be scored.
_TTL = "24h"


@dataclass(frozen=True)
class Plan:
    settings: Settings
    #: The service that `sandbox()` is. A single app has none to choose from.
    default: str | None = None


@contextmanager
def plan_of(
    config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]
) -> Iterator[Plan]:
    """The files that it names last until the block ends."""
    if config is None:
        config = next(filter(os.path.isfile, CONFIG_FILES), None)
    if config is not None and os.environ.get("SANDBOX_IMAGE"):
        raise PrerequisiteError("SANDBOX_IMAGE would replace the task's own image; unset it")
    with tempfile.TemporaryDirectory(prefix="paddock-inspect-") as scratch:
        if config is None:
            yield Plan(_lifetime({}))
        elif isinstance(config, ComposeConfig):
            yield _of_compose_config(config, scratch)
        elif not isinstance(config, str):
            raise PrerequisiteError(
                f"Paddock takes a file or a ComposeConfig, not a {type(config).__name__}"
            )
        elif is_dockerfile(config):
            yield _of_dockerfile(Path(config).absolute(), scratch)
        elif config.endswith(("sandbox.yaml", "sandbox.yml")):
            yield _of_settings(Path(config), metadata)
        else:
            yield _of_stack(Path(config), metadata)


def _of_stack(file: Path, metadata: Mapping[str, object]) -> Plan:
    default = _default_service([file])
    settings: Settings = {"compose": [file], "project": _installed_package(file)}
    settings["variables"] = _variables([file], metadata)
    return Plan(settings | _lifetime({}), default)


def _installed_package(file: Path) -> Path | None:
    """The tasks of a package share files, and no repository says so once it is installed."""
    sites = ("site-packages", "dist-packages")
    return next((it for it in file.resolve().parents if it.parent.name in sites), None)


def _of_compose_config(config: ComposeConfig, scratch: str) -> Plan:
    """It has no folder, so its project is what it builds, or else the current one."""
    stack = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    contexts, sources = [], []
    for service in stack["services"].values():
        if (build := service.get("build")) is not None:
            build = service["build"] = {"context": build} if isinstance(build, str) else build
            build["context"] = os.path.abspath(build.get("context", "."))
            contexts.append(build["context"])
        sources += several(service.get("env_file"))
        sources += filter(None, map(_bind_source, service.get("volumes", [])))
    project = Path(os.path.commonpath(contexts or [os.getcwd()])).resolve()
    for source in sources:
        # A bind from elsewhere would become an empty volume.
        if not (os.path.isabs(source) and Path(source).resolve().is_relative_to(project)):
            raise PrerequisiteError(f"{source} must be an absolute path under {project}")
    return _of_generated(stack, project if contexts or sources else None, scratch)


def _of_dockerfile(file: Path, scratch: str) -> Plan:
    context, name = (str(it).replace("$", "$$") for it in (file.parent, file.name))
    service = {
        "build": {"context": context, "dockerfile": name},
        "command": ["tail", "-f", "/dev/null"],
        "network_mode": "none",
    }
    return _of_generated({"services": {DEFAULT: service}}, file.parent, scratch)


def _of_generated(stack: Mapping[str, Any], project: Path | None, scratch: str) -> Plan:
    file = Path(scratch, "compose.yaml")
    file.write_text(yaml.safe_dump(stack, sort_keys=False), encoding="utf-8")
    settings: Settings = {"compose": [file], "project": project}
    return Plan(settings | _lifetime({}), _default_service([file]))


def _bind_source(volume: str | Mapping[str, str]) -> str | None:
    if not isinstance(volume, str):
        return volume.get("source") if volume.get("type") == "bind" else None
    source, is_pair, _ = volume.partition(":")
    return source if is_pair and source.startswith((".", "/", "~", "$")) else None


def _of_settings(file: Path, metadata: Mapping[str, object]) -> Plan:
    keys = _read(file)
    if keys.get("workspace"):
        raise PrerequisiteError(
            f"{file} has a `workspace`, whose changes would go with each sample; "
            "give the sample `files`"
        )
    settings: Settings = {"file": file}
    settings |= _lifetime(keys)
    if stack := _stack_files(file.parent, keys):
        default = _default_service(stack)
        settings["variables"] = _variables(stack, metadata)
        return Plan(settings, default)
    return Plan(settings)


def _stack_files(folder: Path, keys: Mapping[str, Any]) -> list[Path]:
    named = keys.get("compose")
    if named is None and not keys.keys() & _APP_KEYS:
        named = next((name for name in _COMPOSE_FILES if (folder / name).is_file()), None)
    files = [folder / str(name) for name in several(named)]
    if isinstance(named, str) and files[0].name in _COMPOSE_FILES:
        files += sorted(files[0].parent.glob(f"{files[0].stem}.override.y*ml"))
    return files


def _default_service(files: list[Path]) -> str:
    """Inspect's rule: the last one with `x-default`, or else the one named `default`."""
    documents = [_read(file) for file in files]
    services: dict[str, dict[str, Any]] = {}
    for document in documents:
        for name, keys in _mapping(document.get("services")).items():
            services.setdefault(str(name), {}).update(_mapping(keys))
    if marked := [name for name, keys in services.items() if keys.get("x-default")]:
        return marked[-1]
    if DEFAULT in services or any("include" in document for document in documents):
        return DEFAULT
    raise PrerequisiteError(
        f"{files[0]} has no default service; name one `default`, or give one `x-default: true`"
    )


def _variables(files: list[Path], metadata: Mapping[str, object]) -> dict[str, str]:
    """Not `env`, which would give the agent's service what is meant for another."""
    text = "".join(file.read_text(errors="replace") for file in files)
    named = set(re.findall(r"SAMPLE_METADATA_\w+", text, re.ASCII))
    keys = {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": key for key in metadata}
    return {name: str(metadata[key]) for name, key in keys.items() if name in named}


def _lifetime(keys: Mapping[str, Any]) -> Settings:
    return {} if "ttl" in keys or os.environ.get("SANDBOX_TTL") else {"ttl": _TTL}


class _Loader(yaml.SafeLoader):
    """Takes Compose's tags, such as `!reset`."""


def _untagged(loader: _Loader, tag: str, node: yaml.Node) -> object:
    if tag == "reset":
        return None
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    return yaml.safe_load(node.value)


yaml.add_multi_constructor("!", _untagged, Loader=_Loader)


def _read(file: Path) -> dict[str, Any]:
    """Only for a look at a few keys. `manage` judges the file."""
    try:
        return _mapping(yaml.load(file.read_bytes(), _Loader))
    except (OSError, yaml.YAMLError) as error:
        raise PrerequisiteError(f"cannot read {file}: {error}") from error


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
