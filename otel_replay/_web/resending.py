"""Plays the web server in a replay: sends a recorded request to an ASGI or WSGI application."""

from __future__ import annotations

import asyncio
import inspect
import io
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from otel_replay._boundary import current, enter, leave
from otel_replay._replay.session import Replay
from otel_replay._web import capture
from otel_replay._web.comparing import compare
from otel_replay._web.exchange import Exchange, Protocol
from otel_replay._web.lifespan import Background, lifespan
from otel_replay._web.recorded import Answer, Request, read_answer, read_request
from otel_replay.errors import UsageError
from otel_replay.tape import Tape


def sender(
    tape: Tape,
    app: Any,
    headers: Mapping[str, str],
    background: Background,
    response: Callable[[int, bytes], object],
) -> Callable[[], Any]:
    """Return the function, async for ASGI, for a player to run: it sends the tape's request to `app`.

    That function compares the answer with the recorded one, and returns `response(status, body)`. An
    exception of the application gets out of it, to be compared as the run's outcome.
    """
    request, recorded = read_request(tape, headers), read_answer(tape)
    _check(app, request.protocol)

    def judged(replay: Replay, exchange: Exchange) -> object:
        body = exchange.response_body(replay.matcher.redactor)
        if replay.error is None and recorded:
            headers = exchange.response_headers(replay.matcher.redactor)
            compare(replay, request, recorded, Answer(exchange.status, headers, body))
        return response(exchange.status, body)

    def over_wsgi() -> object:
        exchange = Exchange(_environ(request), resent=True)
        with _FromTheStart() as replay:
            _send_wsgi(exchange, app)
        return judged(replay, exchange)

    async def over_asgi() -> object:
        async with lifespan(app, background) as state:
            exchange = Exchange(_scope(request, state), resent=True)
            with _FromTheStart() as replay:
                await _send_asgi(exchange, app, request.body)
            return judged(replay, exchange)

    return over_asgi if request.protocol is Protocol.ASGI else over_wsgi


class _FromTheStart:
    """A block in which the current replay starts over, forgetting what the application's start-up read."""

    def __enter__(self) -> Replay:
        scope = current()
        assert scope is not None and isinstance(scope.session, Replay)
        replay = scope.session
        replay.rewind(recorded_run=False)
        self._token = enter(replay.root)
        return replay

    def __exit__(self, *exc_info: object) -> None:
        leave(self._token)


def _check(app: Any, protocol: Protocol) -> None:
    """Raise `UsageError` unless `app` can be called as an application of that protocol."""
    try:
        inspect.signature(app).bind(*range(3 if protocol is Protocol.ASGI else 2))
    except TypeError:
        raise UsageError(
            f"This request was served over {protocol.name}, and what was named "
            "is no such application. Name the object that the server is given."
        ) from None


def _scope(request: Request, state: dict[str, Any]) -> dict[str, Any]:
    """Return the request as an ASGI scope."""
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


def _environ(request: Request) -> dict[str, Any]:
    """Return the request as a WSGI environment."""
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


def _send_wsgi(exchange: Exchange, app: Any) -> None:
    """Call the application and read its response to the end. The exchange keeps it."""

    def start_response(*args: object, **kwargs: object) -> Callable[[bytes], None]:
        return lambda data: None

    body = capture.serve_wsgi(exchange, app, start_response)
    try:
        for _ in body:
            pass
    finally:
        if hasattr(body, "close"):
            body.close()


async def _send_asgi(exchange: Exchange, app: Any, body: bytes) -> None:
    """Call the application as a client that stays until the response is complete. The exchange keeps it."""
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
