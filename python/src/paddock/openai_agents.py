"""A sandbox client for the OpenAI Agents SDK. It needs the `openai-agents` extra.

>>> client = PaddockSandboxClient(allow=["api.example.com"])
>>> await Runner.run(agent, task, run_config=RunConfig(sandbox=SandboxRunConfig(client=client)))
"""

import hashlib
import json
import os
import re
import secrets
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, cast

from agents.sandbox.manifest import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    BaseSandboxClientOptions,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from pydantic import ConfigDict
from typing_extensions import Unpack

from ._instances import Instances
from ._openai_session import NO_WORKSPACE, PaddockSandboxSession, PaddockSandboxSessionState
from ._sandbox import AsyncSandbox
from ._settings import AnyPath, Settings, describe, several

__all__ = [
    "PaddockSandboxClient",
    "PaddockSandboxClientOptions",
    "PaddockSandboxSession",
    "PaddockSandboxSessionState",
]

#: Narrow, so that a stored state can name no instance that a person made.
_NAME = re.compile("agents-(?P<settings>[0-9a-f]{16})-[0-9a-f]{16}")


class PaddockSandboxClientOptions(BaseSandboxClientOptions):
    """What a sandbox is made with and may reach is the client's to say."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["paddock"] = "paddock"
    #: Those that `resolve_exposed_port` may be asked for.
    exposed_ports: tuple[int, ...] = ()


class PaddockSandboxClient(BaseSandboxClient[PaddockSandboxClientOptions | None]):
    """Each session is an instance with these settings, which are those of `Sandbox`."""

    backend_id = "paddock"
    supports_default_options = True

    def __init__(
        self,
        *,
        service: str | None = None,
        manage: AnyPath | None = None,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if settings.get("workspace") is not None:
            raise ValueError(NO_WORKSPACE)
        # Each session reads them anew.
        lasting = {
            key: list(it) if isinstance(it, Iterator) else it for key, it in settings.items()
        }
        self._service, self._settings = service, cast(Settings, lasting)
        # A wrong name is an error now, and not at the first run.
        describe(self._settings)
        self._instances = Instances(manage)
        self._instrumentation, self._dependencies = instrumentation, dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: PaddockSandboxClientOptions | None = None,
    ) -> SandboxSession:
        if not isinstance(options, PaddockSandboxClientOptions | None):
            raise TypeError(f"Paddock cannot keep the settings of a {type(options).__name__}")
        session_id = uuid.uuid4()
        state = PaddockSandboxSessionState(
            session_id=session_id,
            instance=self._new_name(),
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports if options else (),
        )
        return self._session(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Goes on in the same instance, or if that is gone in a new one, from the snapshot."""
        if not isinstance(state, PaddockSandboxSessionState):
            raise TypeError(f"Paddock cannot resume a {type(state).__name__}")
        state.assert_path_grants_rebound()
        if not (name := _NAME.fullmatch(state.instance)):
            raise ValueError(f"{state.instance!r} is not the sandbox of a session")
        if state.instance not in await self._instances.names():
            state.instance = self._new_name()
        elif name["settings"] != _digest(self._service, self._settings):
            raise ValueError(
                f"{state.instance} was made with other settings, which it would keep; "
                f"resume it with those, or run `manage rm {state.instance}` to use its snapshot"
            )
        return self._session(state)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(session._inner, PaddockSandboxSession):
            raise TypeError(f"Paddock cannot delete a {type(session._inner).__name__}")
        await session._inner.shutdown()
        await self._instances.remove(session._inner.state.instance)
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PaddockSandboxSessionState)

    def _new_name(self) -> str:
        return f"agents-{_digest(self._service, self._settings)}-{secrets.token_hex(8)}"

    def _session(self, state: PaddockSandboxSessionState) -> SandboxSession:
        session = PaddockSandboxSession(state, self._sandbox_for, self._instances)
        return self._wrap_session(session, instrumentation=self._instrumentation)

    def _sandbox_for(self, state: PaddockSandboxSessionState) -> AsyncSandbox:
        settings = self._settings.copy()
        root = f"{self._service}:{state.manifest.root}" if self._service else state.manifest.root
        settings["writable"] = [*several(settings.get("writable")), root]
        return AsyncSandbox(
            state.instance,
            start=True,
            service=self._service,
            manage=self._instances.manage,
            **settings,
        )


def _digest(service: str | None, settings: Settings) -> str:
    """Of all but the values of keys, which may be renewed, and the time allowed."""
    keys = {name: replace(it, value="") for name, it in (settings.get("secrets") or {}).items()}
    described = describe(settings | {"secrets": keys, "ttl": None})
    exported = {name: it for name, it in os.environ.items() if name.startswith("SANDBOX_")}
    exported.pop("SANDBOX_TTL", None)
    described |= {"flags": sorted(described["flags"]), "folder": None, "environment": exported}
    text = json.dumps([service, described], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
