"""An MCP host on a thread of its own, so that tests can be plain functions."""

import json
from concurrent.futures import Future
from typing import Any

from anyio.from_thread import start_blocking_portal
from harness.manage import Manage
from mcp import Client, StdioServerParameters


class Host:
    def __init__(self, manage: Manage, *arguments: object, mode: str = "auto") -> None:
        command, *rest = manage.argv("mcp", *arguments)
        server = StdioServerParameters(command=command, args=rest, env=manage.env, cwd=manage.cwd)
        enter = manage.cleanup.enter_context
        self.portal = enter(start_blocking_portal())
        self.client = enter(self.portal.wrap_async_context_manager(Client(server, mode=mode)))

    def begin(self, tool: str, **arguments: object) -> "Future[Any]":
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def __call__(self, tool: str, *, fails: bool = False, **arguments: object) -> Any:
        return self.with_images(tool, fails=fails, **arguments)[0]

    def with_images(self, tool: str, *, fails: bool = False, **arguments: object) -> Any:
        result = self.begin(tool, **arguments).result(120)
        assert bool(result.is_error) == fails, result
        text, *images = result.content
        assert json.loads(text.text) == result.structured_content
        assert len(text.text.encode()) <= 40_000
        return result.structured_content, images

    def bash(self, command: str, **options: Any) -> Any:
        return self("bash_execute", command=command, **options)
