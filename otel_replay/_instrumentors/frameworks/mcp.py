"""MCP clients, 1.x and 2.x. Each request is a step, taken above ids, trace headers and the transport."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, replaying, tool_call, untracked
from otel_replay._instrumentors.common.tool_steps import ToolRun, effect, repeat
from otel_replay._instrumentors.frameworks.mcp_transports import connect

_HANDSHAKE = ("initialize", "notifications/initialized", "logging/setLevel")
_READS = ("/list", "/read", "/get", "/discover", "/complete", "ping", *_HANDSHAKE)
_TRANSPORTS = {"stdio": "stdio_client", "streamable_http": "streamable_http_client", "sse": "sse_client"}

Send = Callable[..., Awaitable[Any]]


@dataclass
class _Link:
    """What is known of one client session."""

    opener: Scope | None = None
    read_only: set[str] = field(default_factory=set)  # tools, by the server's hints
    waiting: list[ToolRun] = field(default_factory=list)
    owed: list[Send] = field(default_factory=list)  # the handshake, if a replay has skipped it
    catching_up: Any = field(default_factory=lambda: sys.modules["anyio"].Lock())


def install(module: Any, patch: Patcher) -> None:
    name = module.__name__.rpartition(".")[2]
    if name in _TRANSPORTS:
        patch.redirect(getattr(module, _TRANSPORTS[name]).__wrapped__, connect)
        return
    session = module.ClientSession
    patch.wrap(session, "__aenter__", _open)
    patch.wrap(session, "send_notification", _notify)
    repeat("Progress.report", lambda report, *args: report(*args))
    if hasattr(session, "_run_middleware"):
        _install_2(session, patch)
    else:
        _install_1(session, module.types, patch)


def _install_1(session: Any, types: Any, patch: Patcher) -> None:
    async def send_request(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if current() is None:
            return await wrapped(*args, **kwargs)
        names = ("request", "result_type", "request_read_timeout_seconds", "metadata", "progress_callback")
        given = dict(zip(names, args, strict=False)) | kwargs

        async def send(progress: Any) -> Any:
            result = await wrapped(**given | {"progress_callback": progress})
            return result.model_dump(by_alias=True, mode="json", exclude_unset=True)

        data = given["request"].model_dump(by_alias=True, mode="json", exclude_none=True)
        result = await _request(
            instance, data["method"], data.get("params"), send, given.get("progress_callback")
        )
        return given["result_type"].model_validate(result)

    def hear(method: str) -> None:
        async def heard(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            if not isinstance(args[0], types.ServerNotification):
                return await wrapped(*args, **kwargs)
            data = args[0].model_dump(by_alias=True, mode="json", exclude_unset=True)
            with effect(_hearers(instance, data["method"]), f"Session.{method}", data):
                return await wrapped(*args, **kwargs)

        patch.wrap(session, method, heard)
        parse = types.ServerNotification.model_validate
        repeat(f"Session.{method}", lambda instance, data: getattr(instance, method)(parse(data)))

    patch.wrap(session, "send_request", send_request)
    hear("_received_notification")
    hear("_handle_incoming")


def _install_2(session: Any, patch: Patcher) -> None:
    def run_middleware(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        *request, write = args

        def step(method: str, params: Any, options: Any) -> Any:
            def send(progress: Any) -> Any:
                return write(method, params, options | {"on_progress": progress} if progress else options)

            return _request(instance, method, params, send, options.get("on_progress"))

        return wrapped(*request, write if current() is None else step)

    async def heard(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        with effect(_hearers(instance, args[1]), "Session.notify", *args[1:]):
            return await wrapped(*args, **kwargs)

    def route(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        with effect(_hearers(instance, args[0]) if instance._listen_routes else [], "Session.route", *args):
            return wrapped(*args, **kwargs)

    patch.wrap(session, "_run_middleware", run_middleware)
    patch.wrap(session, "_on_notify", heard)
    patch.wrap(session, "_intercept_notification", route)
    repeat("Session.notify", lambda instance, method, params: instance._on_notify(None, method, params))
    repeat("Session.route", lambda instance, method, params: instance._intercept_notification(method, params))


def _link(session: Any) -> _Link:
    link: _Link = vars(session).get("_otel_replay") or vars(session).setdefault("_otel_replay", _Link())
    return link


async def _open(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    _link(session).opener = current()
    # What the server asks of the client during a call, such as sampling, is part of that call.
    with untracked():
        return await wrapped(*args, **kwargs)


async def _notify(wrapped: Any, session: Any, args: Any, kwargs: Any) -> None:
    if not replaying():
        with untracked():
            await wrapped(*args, **kwargs)
    elif (link := _link(session)).owed:
        link.owed.append(lambda _: wrapped(*args, **kwargs))


def _hearers(session: Any, method: str) -> list[ToolRun]:
    """The request that a notification from the server is stored with."""
    link = _link(session)
    runs = [run for run in link.waiting if run.ran][:1]
    opener = link.opener and link.opener.session
    if not runs and opener and not opener.replaying and not opener.ended:
        opener.mark_inexact(f"{method}, which an MCP server sent between calls")
    return runs


async def _request(session: Any, method: str, params: Any, send: Send, progress: Send | None) -> Any:
    link = _link(session)
    arguments = {name: value for name, value in (params or {}).items() if name != "_meta"}
    if method == "tools/call":
        name = arguments.pop("name")
        call = tool_call(name, (arguments.pop("arguments", None) or {}) | arguments, name in link.read_only)
    else:
        # The handshake names the client's release, which is no reason to diverge.
        call = tool_call(method, {} if method == "initialize" else arguments, method.endswith(_READS))
        call.kind = "mcp"
    call.arguments = None
    run = ToolRun(call, handles={"Session": session, "Progress": progress})

    async def report(*args: Any) -> None:
        with effect([run], "Progress.report", *args):
            await progress(*args)  # type: ignore[misc]

    async def fetch() -> Any:
        with untracked():
            if link.owed:
                async with link.catching_up:
                    while link.owed:
                        await link.owed[0](None)
                        del link.owed[0]
            return await send(progress and report)

    link.waiting.append(run)
    try:
        result = await run.arun(fetch)
    finally:
        link.waiting.remove(run)
    if method in _HANDSHAKE and not run.ran:
        link.owed.append(send)
    for tool in result.get("tools", ()) if method == "tools/list" else ():
        hinted = (tool.get("annotations") or {}).get("readOnlyHint") is True
        (link.read_only.add if hinted else link.read_only.discard)(tool.get("name"))
    return result
