"""Makes a step of each request of an MCP client, with the server's notifications as its effects."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from otel_replay._boundary import Call, Scope, tool_call, untracked
from otel_replay._instrumentors.common.seams import Detour
from otel_replay._instrumentors.common.tool_effects import Effect, Handle, ToolBody
from otel_replay._instrumentors.common.tool_runs import ToolRun
from otel_replay._instrumentors.common.tool_steps import describe_with
from otel_replay._instrumentors.frameworks.mcp_servers import Server, server_of

PROGRESS = Effect(Handle.MCP_PROGRESS, "report", lambda report, *args: report(*args))

_HANDSHAKE = ("initialize", "notifications/initialized", "logging/setLevel")
_READS = ("/list", "/read", "/get", "/discover", "/complete", "ping", *_HANDSHAKE)  # how their methods end

# Sends one message, given the callback for its progress or None, and gives the result as JSON data.
Send = Callable[[Any], Awaitable[Any]]


class Link:
    """What is known of one client session."""

    def __init__(self) -> None:
        self.opener: Scope | None = None
        self._server: Server | None = None
        self.owed: list[Send] = []  # the handshake, if a replay has skipped it
        self._read_only: set[str] = set()  # tools, by the server's hints
        self._waiting: list[ToolBody] = []  # requests that have no answer yet
        self._catching_up = sys.modules["anyio"].Lock()

    async def request(self, session: Any, method: str, params: Any, send: Send, progress: Any) -> Any:
        """Return what `send` gives, as a step. `progress` is the program's callback, or None."""
        run = describe_with(self._describe, session, method, params, progress)

        async def fetch() -> Any:
            with untracked():
                if self.owed:
                    await self._catch_up()
                return await send(progress and Detour(progress, _report, run.body))

        self._waiting.append(run.body)
        try:
            result = await run.arun(fetch)
        finally:
            self._waiting.remove(run.body)
        if method in _HANDSHAKE and run.skipped:
            self.owed.append(send)
        if method == "tools/list":
            self._learn_hints(result)
        return result

    def hearers(self, method: str) -> list[ToolBody]:
        """The request that a notification from the server is stored with: the oldest under way, if any."""
        bodies = [body for body in self._waiting if body.step][:1]
        opener = self.opener and self.opener.session
        if not bodies and opener and not opener.replaying and not opener.ended:
            opener.mark_inexact(f"{method}, which an MCP server sent between calls")
        return bodies

    def _describe(self, session: Any, method: str, params: Any, progress: Any) -> ToolRun:
        call = self._call(method, {name: value for name, value in (params or {}).items() if name != "_meta"})
        call.arguments = None  # a server can't change them
        self._server = self._server or server_of(session)
        call.context = self._server.context() if self._server else b""
        return ToolRun(call, handles={Handle.MCP_SESSION: session, Handle.MCP_PROGRESS: progress})

    def _call(self, method: str, params: dict[str, Any]) -> Call:
        if method == "tools/call":
            name = params.pop("name")
            return tool_call(name, (params.pop("arguments", None) or {}) | params, name in self._read_only)
        # The handshake names the client's release, which is no reason to diverge.
        call = tool_call(method, {} if method == "initialize" else params, method.endswith(_READS))
        call.kind = "mcp"
        return call

    async def _catch_up(self) -> None:
        """Send the handshake that a replay has skipped, before its first live request."""
        async with self._catching_up:
            while self.owed:
                await self.owed[0](None)
                del self.owed[0]

    def _learn_hints(self, listing: dict[str, Any]) -> None:
        for tool in listing.get("tools", ()):
            if (tool.get("annotations") or {}).get("readOnlyHint") is True:
                self._read_only.add(tool.get("name"))
            else:
                self._read_only.discard(tool.get("name"))


def link_of(session: Any) -> Link:
    """The `Link` of a client session, which holds it so that the two are freed together."""
    link: Link = vars(session).get("_otel_replay") or vars(session).setdefault("_otel_replay", Link())
    return link


async def _report(wrapped: Any, body: ToolBody, args: Any, kwargs: Any) -> Any:
    with PROGRESS.happening([body], *args):
        return await wrapped(*args, **kwargs)
