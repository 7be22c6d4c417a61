"""Starts and stops an ASGI application in a replay, as its server did."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any

from otel_replay._boundary import current, untracked
from otel_replay._data.text import line
from otel_replay._replay.session import Replay
from otel_replay.errors import Abort, UsageError

_GRACE = 2.0  # seconds that an application has to shut down

# Makes a block that runs as the start-up of the replayed process.
Background = Callable[[], AbstractContextManager[None]]


@contextlib.asynccontextmanager
async def lifespan(app: Any, background: Background) -> AsyncIterator[dict[str, Any]]:
    """Start and stop the application as a server does, with its start-up from the tape."""
    scope = current()
    replay = scope.session if scope and isinstance(scope.session, Replay) else None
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
        with untracked():
            inbox.put_nowait({"type": f"lifespan.{event}"})
            return await outbox.get()

    with background():
        task = asyncio.ensure_future(serve())
        reply = await ask("startup")
        if task.done():
            task.result()
        if replay and replay.error:  # the application has caught it
            await _stop(task)
            raise Abort(replay.error)
    if reply["type"] == "lifespan.startup.failed":
        cause = str(reply.get("message", "")).strip().rpartition("\n")[2]
        raise UsageError(f"The application failed to start: {line(cause, 300)}")
    if replay:
        await replay.let_startup_finish()
    try:
        yield state
    finally:
        if replay and replay.startup:
            replay.startup.shuts_down = True
            replay.startup.end()
        with untracked():
            if not task.done():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ask("shutdown"), _GRACE)
        await _stop(task)


async def _stop(task: asyncio.Future[None]) -> None:
    """Cancel the lifespan's task, and keep asyncio from printing a refusal that it has ended with."""
    with untracked():
        task.cancel()
        await asyncio.wait([task], timeout=_GRACE)
    if task.done() and not task.cancelled():
        task.exception()
