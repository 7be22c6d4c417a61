"""Patches MCP's client sessions, 1.x and 2.x, above their request ids, trace headers and transport."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, current, replaying, require, require_parameters, untracked
from otel_replay._instrumentors.common.seams import Detour
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, offer
from otel_replay._instrumentors.frameworks import mcp_transports
from otel_replay._instrumentors.frameworks.mcp_requests import PROGRESS, link_of

# The function that each transport's module has.
_TRANSPORTS = {
    "mcp.client.stdio": "stdio_client",
    "mcp.client.streamable_http": "streamable_http_client",
    "mcp.client.sse": "sse_client",
}
_REQUEST_1 = ("request", "result_type", "request_read_timeout_seconds", "metadata", "progress_callback")


def install(module: Any, patch: Patcher) -> None:
    """Patch `mcp.client.session`, or the module of one transport."""
    if module.__name__ in _TRANSPORTS:
        mcp_transports.install(getattr(module, _TRANSPORTS[module.__name__]), patch)
        return
    session = module.ClientSession
    offer(patch, PROGRESS)
    patch.wrap(session, "__aenter__", _open)
    patch.wrap(session, "send_notification", _notify)
    if hasattr(session, "notify"):  # for custom notifications, from 2.4
        patch.wrap(session, "notify", _notify)
    if hasattr(session, "_on_notify"):
        _install_2(session, patch)
    else:
        require_parameters(session.send_request, *_REQUEST_1)
        require(session, "_write_stream")
        patch.wrap(session, "send_request", _send_request_1)
        _watch_notifications_1(session, "_received_notification", module.types.ServerNotification, patch)
        _watch_notifications_1(session, "_handle_incoming", module.types.ServerNotification, patch)


async def _open(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    """Start the session's tasks untracked: what the server asks during a call is part of that call."""
    link_of(session).opener = current()
    with untracked():
        return await wrapped(*args, **kwargs)


async def _notify(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    """A notification to the server is no step. A replay sends one only as part of a late handshake."""
    if not replaying():
        with untracked():
            return await wrapped(*args, **kwargs)
    if (link := link_of(session)).owed:
        link.owed.append(lambda _progress: wrapped(*args, **kwargs))
    return None


async def _send_request_1(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    """In 1.x a request and its result are models. The tape has their JSON."""
    if current() is None:
        return await wrapped(*args, **kwargs)
    given = dict(zip(_REQUEST_1, args, strict=False)) | kwargs
    received = []

    async def send(progress: Any) -> Any:
        received.append(await wrapped(**given | {"progress_callback": progress}))
        return received[0].model_dump(by_alias=True, mode="json", exclude_unset=True)

    data = given["request"].model_dump(by_alias=True, mode="json", exclude_none=True)
    progress = given.get("progress_callback")
    stored = await link_of(session).request(session, data["method"], data.get("params"), send, progress)
    return received[0] if received else given["result_type"].model_validate(stored)


def _watch_notifications_1(cls: Any, method: str, notification: Any, patch: Patcher) -> None:
    """Make an effect of each notification from the server that a 1.x session passes to `method`."""

    def again(session: Any, data: Any) -> Any:
        return getattr(session, method)(notification.model_validate(data))

    async def hear(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(args[0], notification):
            return await wrapped(*args, **kwargs)
        data = args[0].model_dump(by_alias=True, mode="json", exclude_unset=True)
        with heard.happening(link_of(session).hearers(data["method"]), data):
            return await wrapped(*args, **kwargs)

    heard = Effect(Handle.MCP_SESSION, method, again)
    offer(patch, heard)
    patch.wrap(cls, method, hear)


def _install_2(cls: Any, patch: Patcher) -> None:
    """In 2.x the step is the write below any middleware of the user's, which thus runs on replay too."""
    require(cls, "_listen_routes", "_dispatcher")
    require_parameters(cls._on_notify, "dctx", "method", "params")
    require_parameters(cls._intercept_notification, "method", "params")
    heard = Effect(Handle.MCP_SESSION, "notify", lambda session, *sent: session._on_notify(None, *sent))
    routed = Effect(
        Handle.MCP_SESSION, "route", lambda session, *sent: session._intercept_notification(*sent)
    )

    async def hear(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        _, method, params = args
        with heard.happening(link_of(session).hearers(method), method, params):
            return await wrapped(*args, **kwargs)

    def route(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        method, params = args
        bodies = link_of(session).hearers(method) if session._listen_routes else []
        with routed.happening(bodies, method, params):
            return wrapped(*args, **kwargs)

    offer(patch, heard, routed)
    if hasattr(cls, "_run_middleware"):
        require_parameters(cls._run_middleware, "method", "params", "opts", "write")
        patch.wrap(cls, "_run_middleware", _run_middleware_2)
    else:
        _divert_dispatchers(cls, patch)
    patch.wrap(cls, "_on_notify", hear)
    patch.wrap(cls, "_intercept_notification", route)


def _divert_dispatchers(cls: Any, patch: Patcher) -> None:
    """Before 2.4 a session writes straight to its dispatcher, which may be of any class.

    So the dispatcher itself is given a detour, before each of the session's ways to a request.
    """

    async def write(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        if not patch.on or current() is None:
            return await wrapped(*args, **kwargs)
        return await _write_2(wrapped, session, args, kwargs)

    def divert(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        dispatcher = session._dispatcher
        if type(vars(dispatcher).get("send_raw_request")) is not Detour:
            dispatcher.send_raw_request = Detour(dispatcher.send_raw_request, write, session)
        return wrapped(*args, **kwargs)

    for name in ("send_request", "send_discover", "_register_listen_route"):
        require(cls, name)
        patch.wrap(cls, name, divert, outside_runs=False)


async def _run_middleware_2(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    if current() is None:
        return await wrapped(*args, **kwargs)
    method, params, options, write = args
    return await wrapped(method, params, options, Detour(write, _write_2, session), **kwargs)


async def _write_2(wrapped: Any, session: Any, args: Any, _kwargs: Any) -> Any:
    method, params, options = args

    def send(progress: Any) -> Any:
        return wrapped(method, params, options | {"on_progress": progress} if progress else options)

    return await link_of(session).request(session, method, params, send, options.get("on_progress"))
