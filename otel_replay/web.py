"""Sends a recorded web request to the application again, inside a replay, and compares the response."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import io
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import unquote, unquote_to_bytes

import orjson

from otel_replay._api.player import Player
from otel_replay._boundary import current, enter, leave
from otel_replay._data.difference import differences, parse
from otel_replay._data.text import line
from otel_replay._redaction import has_placeholder
from otel_replay._replay.session import Replay
from otel_replay._report import divergence
from otel_replay._report.divergence import Divergence
from otel_replay._web import capture
from otel_replay._web.exchange import LONGEST_REQUEST, Exchange, Headers
from otel_replay.errors import DamagedTape, Diverged, UsageError
from otel_replay.tape import Tape


@dataclass(slots=True)
class Response:
    """What the application answered on replay. The body is decoded and redacted, as a recorded one is."""

    status: int
    body: bytes


@dataclass(slots=True)
class _Request:
    protocol: str
    method: str
    scheme: str
    root: str
    path: str
    query: str
    headers: Headers
    client: list[Any]
    server: list[Any]
    body: bytes


def is_request(tape: Tape) -> bool:
    """Whether the run is a web request that `resend` can send again."""
    return "request" in tape.notes


def resend(player: Player, app: Any, headers: Mapping[str, str] | None = None) -> Response:
    """Replay a request's run by sending it to `app`, the ASGI or WSGI application that served it.

    `headers` replace recorded ones, such as a credential that was redacted.
    """
    request = _request(player.tape, headers or {})
    recorded = _response(player.tape)
    _check(app, request.protocol)

    def over_wsgi() -> Response:
        exchange = _exchange(_environ(request))
        with _comparing(exchange, request, recorded) as response:
            body = capture.serve_wsgi(exchange, app, lambda *_, **__: lambda data: None)
            try:
                for _ in body:
                    pass
            finally:
                getattr(body, "close", lambda: None)()
        return response

    async def over_asgi() -> Response:
        async with _lifespan(player, app) as state:
            exchange = _exchange(_scope(request, state))
            with _comparing(exchange, request, recorded) as response:
                await _send(exchange, app, request.body)
        return response

    return cast(Response, player.run(over_asgi if request.protocol == "asgi" else over_wsgi))


def _request(tape: Tape, replaced: Mapping[str, str]) -> _Request:
    if not is_request(tape):
        raise UsageError(f"Trace {tape.trace_id} is not the run of a web request.")
    body = tape.notes.get("request_body", b"")
    try:
        head = orjson.loads(tape.notes["request"])
        path, _, query = head["target"].partition("?")
        dropped = {name.lower() for name in replaced}
        headers = [(name.lower(), value) for name, value in head["headers"] if name.lower() not in dropped]
        headers += [(name.lower(), value) for name, value in replaced.items()]
        headers += [("content-length", str(len(body)))] if body else []
        "".join([query, *(name + value for name, value in headers)]).encode("latin-1")
        words = [str(head[name]) for name in ("protocol", "method", "scheme", "root")]
        client, server = list(head["client"]), list(head["server"])
        whole = head["whole"]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedTape(f"Trace {tape.trace_id} holds a web request that cannot be read.") from error
    if not whole:
        raise UsageError(
            f"The request's body was not kept: it is over {LONGEST_REQUEST >> 20} MiB, or its encoding is "
            "unknown. Call the application yourself inside `with otel_replay.replay(...)`."
        )
    return _Request(words[0], words[1], words[2], words[3], path, query, headers, client, server, body)


def _response(tape: Tape) -> tuple[int, bytes | None] | None:
    """The recorded status and, if it was kept, the body. A tape that was never closed has neither."""
    if "response" not in tape.notes:
        return None
    try:
        head = orjson.loads(tape.notes["response"])
        return int(head["status"]), tape.notes.get("response_body", b"") if head["whole"] else None
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedTape(f"Trace {tape.trace_id} holds a web response that cannot be read.") from error


def _check(app: Any, protocol: str) -> None:
    try:
        inspect.signature(app).bind(*range(3 if protocol == "asgi" else 2))
    except TypeError:
        raise UsageError(
            f"This request was served over {'ASGI' if protocol == 'asgi' else 'WSGI'}, and what was named "
            "is no such application. Name the object that the server is given."
        ) from None


def _exchange(given: dict[str, Any]) -> Exchange:
    exchange = Exchange(given)
    exchange.resent = True
    return exchange


@contextlib.contextmanager
def _comparing(
    exchange: Exchange, request: _Request, recorded: tuple[int, bytes | None] | None
) -> Iterator[Response]:
    scope = current()
    assert scope is not None
    replay, response = cast(Replay, scope.session), Response(0, b"")
    replay.rewind(recorded_run=False)
    token = enter(replay.root)
    try:
        yield response  # an exception that gets out is compared as the run's outcome
    finally:
        leave(token)
    response.status, response.body = exchange.status, exchange.response_body(replay.matcher.redactor)
    found = divergence.simple(replay.tape, "outcome", None, "", "")
    if replay.error is None and recorded and _differs(found, replay, *recorded, response, request):
        if replay.options.strict:
            replay.fail(Diverged(str(found), found))
        else:
            replay.report.divergences.append(found)


def _differs(
    found: Divergence, replay: Replay, status: int, body: bytes | None, now: Response, request: _Request
) -> bool:
    """Fills in `found` if the response is not the recorded one."""
    if status != now.status:
        found.what, found.recorded, found.now = "the response's status differs", str(status), str(now.status)
        hidden = [name for name, value in request.headers if has_placeholder(value.encode())]
        if hidden and now.status in (401, 403):
            found.advice = (
                f"The request's {line(hidden[0], 60)} header was redacted. Turn that check off for the "
                "replay, or give a header to otel_replay.web.resend(player, app, headers=...)."
            )
    elif body is None:
        replay.mark_inexact("the response's body was not kept, so only its status was compared")
    elif body != now.body and not replay.matcher.redactor.same_but_for_secrets(body, now.body):
        found.what = "the response's body differs"
        if first := next(iter(differences(parse(body), parse(now.body))), None):
            found.recorded, found.now = first.windows()
    return bool(found.what)


def _scope(request: _Request, state: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": request.root,
        "path": unquote(request.path),
        "raw_path": request.path.encode(),
        "query_string": request.query.encode("latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in request.headers],
        "client": tuple(request.client) or None,
        "server": tuple(request.server) or None,
        "state": dict(state),
    }


def _environ(request: _Request) -> dict[str, Any]:
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.root,
        "PATH_INFO": unquote_to_bytes(request.path).decode("latin-1"),
        "QUERY_STRING": request.query,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": False,
        "wsgi.run_once": True,
    }
    environ |= zip(("REMOTE_ADDR", "REMOTE_PORT"), request.client, strict=False)
    environ |= zip(("SERVER_NAME", "SERVER_PORT"), request.server, strict=False)
    for name, value in request.headers:
        key = name.upper().replace("-", "_")
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
    return environ


async def _send(exchange: Exchange, app: Any, body: bytes) -> None:
    unread, answered = [{"type": "http.request", "body": body}], asyncio.Event()

    async def receive() -> dict[str, Any]:
        if unread:
            return unread.pop()
        await answered.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body"):
            answered.set()

    await capture.serve_asgi(exchange, app, receive, send)


@contextlib.asynccontextmanager
async def _lifespan(player: Player, app: Any) -> AsyncIterator[dict[str, Any]]:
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

    with player.background():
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
        with player.background():
            if not task.done():
                await ask("shutdown")
            task.cancel()
