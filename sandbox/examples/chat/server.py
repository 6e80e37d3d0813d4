"""A chat in which each user's messages run as Python, in a sandbox of their own.

    pip install paddock-*.whl starlette uvicorn httpx
    python server.py

With CHAT_MODEL_URL, CHAT_MODEL_KEY and CHAT_MODEL set, a model writes the code: see model.py.
"""

import argparse
import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import model
import uvicorn
from paddock import AsyncPool
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from users import User, Users

HERE = Path(__file__).parent
#: Takes the kind of an event and its text.
Send = Callable[[str, str], Awaitable[None]]


async def answer(user: User, message: str, pool: AsyncPool, send: Send) -> None:
    sandbox = await user.live_sandbox(pool)
    if not user.history:
        await send("notice", f"You have a new sandbox, {sandbox.name}, with no variables yet.")
    user.history.append({"role": "user", "content": message})
    code = await model.write_code(user.history)
    user.history.append({"role": "assistant", "content": code})
    if model.URL:
        await send("code", code)

    result = await sandbox.repl(
        code,
        timeout=60,
        on_stdout=lambda text: send("stdout", text),
        on_stderr=lambda text: send("stderr", text),
    )
    # Pictures and plain text only: HTML from a sandbox would run in the user's browser.
    for display in result.displays:
        if "image/png" in display.data:
            await send("png", display.data["image/png"])
        elif display.text:
            await send("value", display.text)
    if result.value and all(result.value != display.text for display in result.displays):
        await send("value", result.value)
    if result.error or result.timed_out:
        await send("error", "The code took too long." if result.timed_out else str(result.error))
    if result.state_lost:
        await send("notice", "Python was restarted, and its variables are gone.")
    outcome = result.stdout + (result.value or "") + (result.error or "")
    user.history.append({"role": "user", "content": f"That gave:\n{outcome[-2000:]}"})


async def events(user: User, message: str, pool: AsyncPool) -> AsyncIterator[str]:
    """A line of JSON for each event, as it happens. If the user leaves, the code is interrupted."""
    lines: asyncio.Queue[str | None] = asyncio.Queue(maxsize=16)

    async def send(kind: str, text: str) -> None:
        await lines.put(json.dumps({"kind": kind, "text": text}) + "\n")

    async def work() -> None:
        async with user.turn:
            try:
                await answer(user, message, pool, send)
            except Exception:
                logging.exception("a message was not answered")
                await send("error", "The model or the sandbox failed. The server's log says why.")
            finally:
                user.last_seen = time.monotonic()
        await lines.put(None)

    task = asyncio.create_task(work())
    try:
        while line := await lines.get():
            yield line
    finally:
        task.cancel()


async def chat(request: Request) -> Response:
    # Another site's page cannot send a header of its own choice, so it cannot run code here.
    if "Session" not in request.headers:
        return Response("Send the header Session, which is empty at first.", 400)
    message = (await request.body()).decode(errors="replace")
    if not (user := request.state.users.admit(request.headers["Session"])):
        return Response("There are too many users. Try again later.", 503)
    stream = events(user, message, request.state.pool)
    return StreamingResponse(stream, 200, {"Session": user.session}, "application/x-ndjson")


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
    users = Users(most=options.users)
    async with AsyncPool(size=2, file=options.file) as pool:
        sweeper = asyncio.create_task(users.close_idle(options.idle))
        yield {"pool": pool, "users": users}
        sweeper.cancel()
        await users.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A chat with a sandbox for each user.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--file", default=HERE / "sandbox.yaml", help="the sandboxes' settings")
    parser.add_argument("--users", type=int, default=20, help="how many at once")
    parser.add_argument("--idle", type=float, default=600, help="seconds until a user is forgotten")
    options = parser.parse_args()

    routes = [
        Route("/", lambda _: FileResponse(HERE / "page.html")),
        Route("/model", lambda _: JSONResponse({"is_set": bool(model.URL)})),
        Route("/chat", chat, methods=["POST"]),
    ]
    # There is no login, so it serves this machine alone, and under no other site's name.
    local = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app = Starlette(routes=routes, middleware=[local], lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=options.port)
