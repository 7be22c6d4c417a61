"""Starts and stops an ASGI application in a replay, as its server did."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any

from otel_replay._data.text import line
from otel_replay.errors import UsageError

# Makes a block that is guarded, but reads nothing from the tape.
Background = Callable[[], AbstractContextManager[None]]


@contextlib.asynccontextmanager
async def lifespan(app: Any, background: Background) -> AsyncIterator[dict[str, Any]]:
    """Start and stop the application as a server does, guarded but off the tape."""
    state: dict[str, Any] = {}
    inbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()

    async def serve() -> None:
        try:
            with contextlib.suppress(Exception):  # the way to say that it has no lifespan
                scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}
                await app(scope, inbox.get, outbox.put)
        finally:
            outbox.put_nowait({"type": "ended"})

    async def ask(event: str) -> dict[str, Any]:
        inbox.put_nowait({"type": f"lifespan.{event}"})
        return await outbox.get()

    with background():
        task = asyncio.ensure_future(serve())
        reply = await ask("startup")
        if task.done():
            task.result()
    if reply["type"] == "lifespan.startup.failed":
        cause = str(reply.get("message", "")).strip().rpartition("\n")[2]
        raise UsageError(f"The application failed to start: {line(cause, 300)}")
    try:
        yield state
    finally:
        with background():
            if not task.done():
                await ask("shutdown")
            task.cancel()
