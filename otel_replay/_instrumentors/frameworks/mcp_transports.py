"""Makes a step of opening an MCP transport. A replay opens one only if a request has to run for real."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from otel_replay._boundary import (
    Call,
    Patcher,
    Scope,
    afail_open,
    aperform,
    current,
    fail_open,
    failsafe,
    perform,
    replaying,
    untracked,
)
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.common.seams import Detour
from otel_replay._instrumentors.common.tool_effects import mark_inexact
from otel_replay._instrumentors.frameworks.mcp_servers import Server
from otel_replay.errors import Refused


def install(client: Any, patch: Patcher) -> None:
    """Patch a transport's function, such as `stdio_client`, under every name that it has been given.

    `asynccontextmanager` has made it a closure over an async generator, and that variable is rebound.
    """
    generator, closure = inspect.unwrap(client), client
    while getattr(closure, "__wrapped__", generator) is not generator:  # another library's wrapper
        closure = closure.__wrapped__
    cells = [cell for cell in closure.__closure__ or () if cell.cell_contents is generator]
    if not cells or not inspect.isasyncgenfunction(generator):
        raise Moved(f"{generator.__name__} is no longer made by asynccontextmanager")
    cells[0].cell_contents = Detour(generator, _create)
    patch.on_undo(lambda: setattr(cells[0], "cell_contents", generator))
    patch.patched.append(f"{generator.__module__}.{generator.__qualname__}")


def _create(wrapped: Any, _instance: None, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    generator = wrapped(*args, **kwargs)  # this checks the arguments, and runs none of its body
    transport = _Untracked(asynccontextmanager(lambda: generator)())
    # The HTTP transport of 1.x yields a third item, a function that gives the session's id.
    has_id = "get_session_id" in wrapped.function.__code__.co_names
    return _connect(transport, Server(args, kwargs), wrapped.function.__name__, has_id)


async def _connect(transport: _Untracked, server: Server, name: str, has_id: bool) -> AsyncIterator[Any]:
    """Takes the place of a transport's generator, and yields its streams."""
    async with AsyncExitStack() as stack:
        streams = await afail_open(_open, stack.enter_async_context, (server, name), (transport,), {})
        if streams is None:
            streams = await stack.enter_async_context(_Untracked(_on_demand(transport.manager, current())))
        stack.enter_context(server.behind(streams[1]))
        if has_id:
            get_id = streams[2] if len(streams) > 2 else lambda: None
            streams = (*streams[:2], functools.partial(fail_open, _session_id, get_id, server, (), {}))
        yield streams


async def _open(wrapped: Any, opening: tuple[Server, str], args: Any, _kwargs: Any) -> Any:
    """Open the transport as a step. A replay gets None: even a fork starts no server before it needs one."""
    server, name = opening
    streams, offline = None, replaying()

    async def fetch() -> None:
        nonlocal streams
        if not offline:
            streams = await wrapped(*args)

    await aperform(Call("mcp", "connect", name, read_only=True, context=server.context()), fetch)
    return streams


def _session_id(wrapped: Any, server: Server, _args: Any, _kwargs: Any) -> Any:
    return perform(Call("mcp", "session id", read_only=True, context=server.context()), wrapped)


class _Untracked:
    """Enters and leaves a transport so that its process or HTTP traffic makes no steps."""

    def __init__(self, manager: AbstractAsyncContextManager[Any]) -> None:
        self.manager = manager

    async def __aenter__(self) -> Any:
        with untracked():
            return await self.manager.__aenter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool | None:
        try:
            with untracked():
                return await self.manager.__aexit__(kind, error, trace)
        except Exception:
            if not isinstance(error, Exception):
                with failsafe("the failure of a connection to an MCP server"):
                    mark_inexact("the failure of a connection to an MCP server")
            raise


@asynccontextmanager
async def _on_demand(
    transport: AbstractAsyncContextManager[Any], scope: Scope | None
) -> AsyncIterator[tuple[Any, Any]]:
    """Give streams that enter `transport` when the first message is written, and then relay to it.

    Where no step can run live, a message has got past the session's patches, and ends the replay.
    """
    anyio = sys.modules["anyio"]
    to_session, incoming = anyio.create_memory_object_stream(0)
    outgoing, from_session = anyio.create_memory_object_stream(0)

    async def listen(read: Any) -> None:
        with to_session:
            async for message in read:
                await to_session.send(message)

    async def serve() -> None:
        async for first in from_session:
            if scope and scope.session.offline:
                scope.session.abort(
                    Refused("Replay refused to send a message that is no step to an MCP server")
                )
            async with transport as (read, write, *_), anyio.create_task_group() as listener:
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
