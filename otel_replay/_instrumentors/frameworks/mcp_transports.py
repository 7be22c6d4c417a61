"""MCP transports, which a replay opens only if a request has to run for real."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from otel_replay._boundary import Call, aperform, current, perform, replaying, untracked
from otel_replay._instrumentors.common.tool_steps import mark_inexact


async def connect(original: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """Takes the place of a transport's generator. Its process or HTTP traffic makes no steps."""
    streams: tuple[Any, ...] = ()

    def transport() -> Any:
        return asynccontextmanager(original)(*args, **kwargs)

    async def enter(manager: Any) -> None:
        nonlocal streams
        with untracked():
            streams = await manager.__aenter__()

        async def close(*failure: Any) -> Any:
            try:
                with untracked():
                    return await manager.__aexit__(*failure)
            except Exception:
                if not isinstance(failure[1], Exception):
                    mark_inexact("the failure of a connection to an MCP server")
                raise

        stack.push_async_exit(close)

    async with AsyncExitStack() as stack:
        call = Call("mcp", "connect", original.__name__, read_only=True)
        # Even a fork starts no server before it needs one.
        await aperform(call, _nothing if replaying() else lambda: enter(transport()))
        if not streams:
            await enter(_on_demand(transport))
        has_id = "get_session_id" in original.__code__.co_names
        yield (*streams[:2], _session_id(streams)) if has_id else streams


async def _nothing() -> None:
    pass


def _session_id(streams: tuple[Any, ...]) -> Callable[[], Any]:
    """The third item that the HTTP transport yields in 1.x."""
    get = streams[2] if len(streams) > 2 else lambda: None
    return lambda: get() if current() is None else perform(Call("mcp", "session id", read_only=True), get)


@asynccontextmanager
async def _on_demand(transport: Callable[[], Any]) -> AsyncIterator[tuple[Any, Any]]:
    anyio = sys.modules["anyio"]
    to_session, incoming = anyio.create_memory_object_stream(0)
    outgoing, from_session = anyio.create_memory_object_stream(0)

    async def listen(read: Any) -> None:
        with to_session:
            async for message in read:
                await to_session.send(message)

    async def serve() -> None:
        async for first in from_session:
            async with transport() as (read, write, *_), anyio.create_task_group() as listener:
                listener.start_soon(listen, read)
                await write.send(first)
                async for message in from_session:
                    await write.send(message)
                listener.cancel_scope.cancel()

    with to_session, incoming, from_session:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            with outgoing:
                yield incoming, outgoing
