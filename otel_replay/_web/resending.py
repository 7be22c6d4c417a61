"""Plays the web server in a replay: sends a recorded request to an ASGI or WSGI application."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from otel_replay._boundary import Scope, current, enter, leave, untracked
from otel_replay._instrumentors.concurrency.generators import discard_generators
from otel_replay._replay.session import Replay
from otel_replay._runs import leftovers
from otel_replay._runs.request_run import resending
from otel_replay._web import credentials
from otel_replay._web.asgi import serve_asgi
from otel_replay._web.client import TASK as CLIENT_TASK
from otel_replay._web.client import Client, read_client
from otel_replay._web.comparing import compare
from otel_replay._web.exchange import Exchange, Protocol
from otel_replay._web.lifespan import Background, lifespan
from otel_replay._web.recorded import Answer, Request, read_answer, read_request
from otel_replay._web.replayed_client import AsgiClient, wsgi_input
from otel_replay._web.wsgi import serve_wsgi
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
    client = read_client(tape)

    def judged(replay: Replay, exchange: Exchange) -> object:
        body = exchange.response_body(replay.matcher.redactor)
        if replay.error is None and recorded:
            headers = exchange.response_headers(replay.matcher.redactor)
            compare(replay, request, recorded, Answer(exchange.status, headers, body))
        return response(exchange.status, body)

    def over_wsgi() -> object:
        with _FromTheStart() as replay:
            exchange = Exchange(_environ(_as_sent(request, client, replay), client), replay.root)
            try:
                _send_wsgi(exchange, app, client)
            finally:
                _answered(replay, exchange)
                leftovers.wait(replay)
        return judged(replay, exchange)

    async def over_asgi() -> object:
        async with lifespan(app, background) as state:
            with _FromTheStart() as replay:
                sent = _as_sent(request, client, replay)
                exchange = Exchange(_scope(sent, client, state), replay.root)
                caller = AsgiClient(client, sent.body, Scope(replay, CLIENT_TASK))
                try:
                    await serve_asgi(exchange, app, caller.receive, caller.send)
                finally:
                    _answered(replay, exchange)
                    await leftovers.wait_async(replay)
                    if client.left_after is not None or client.refusals:
                        discard_generators(replay)
            return judged(replay, exchange)

    return over_asgi if request.protocol is Protocol.ASGI else over_wsgi


class _FromTheStart:
    """A block in which the current replay starts over, forgetting what the application's start-up read."""

    def __enter__(self) -> Replay:
        scope = current()
        assert scope is not None and isinstance(scope.session, Replay)
        replay = scope.session
        replay.rewind(recorded_run=False)
        self._token, self._resending = enter(replay.root), resending.set(True)
        return replay

    def __exit__(self, *exc_info: object) -> None:
        resending.reset(self._resending)
        leave(self._token)


def _as_sent(request: Request, client: Client, replay: Replay) -> Request:
    """Return the request with its credentials, and announcing the part of its body that was never read."""
    request = credentials.restored(request, replay)
    if not client.unread:
        return request
    others = [header for header in request.headers if header[0] != "content-length"]
    length = str(len(request.body) + client.unread)
    return dataclasses.replace(request, headers=[*others, ("content-length", length)])


def _answered(replay: Replay, exchange: Exchange) -> None:
    """Expect no more of the client, and give a fork's tape its own response."""
    replay.rest(Scope(replay, CLIENT_TASK), ended=True)
    if not replay.offline or replay.options.replaced:
        with untracked():
            for name, content in exchange.closing_notes(replay.matcher.redactor).items():
                replay.note(name, content)


def _check(app: Any, protocol: Protocol) -> None:
    """Raise `UsageError` unless `app` can be called as an application of that protocol."""
    try:
        inspect.signature(app).bind(*range(3 if protocol is Protocol.ASGI else 2))
    except TypeError:
        raise UsageError(
            f"This request was served over {protocol.name}, and what was named "
            "is no such application. Name the object that the server is given."
        ) from None


def _scope(request: Request, client: Client, state: dict[str, Any]) -> dict[str, Any]:
    """Return the request as an ASGI scope."""
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": client.spec},
        "http_version": client.http_version,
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


def _environ(request: Request, client: Client) -> dict[str, Any]:
    """Return the request as a WSGI environment."""
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.root,
        "PATH_INFO": unquote_to_bytes(request.path).decode("latin-1"),
        "QUERY_STRING": request.query,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": wsgi_input(client, request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": False,
        "wsgi.run_once": True,
    }
    if client.terminated:
        environ["wsgi.input_terminated"] = True
    environ |= zip(("REMOTE_ADDR", "REMOTE_PORT"), request.client, strict=False)
    environ |= zip(("SERVER_NAME", "SERVER_PORT"), request.server, strict=False)
    for name, value in request.headers:
        key = name.upper().replace("-", "_")
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
    return environ


def _send_wsgi(exchange: Exchange, app: Any, client: Client) -> None:
    """Call the application, and read as much of its response as the client did. The exchange keeps it."""

    def write(data: bytes) -> None:
        if refusal := client.refusal(exchange.client.sends):
            raise refusal

    body = serve_wsgi(exchange, app, lambda *args, **kwargs: write)
    try:
        for _ in itertools.islice(body, client.left_after and min(abs(client.left_after), sys.maxsize)):
            pass
    finally:
        if hasattr(body, "close"):
            body.close()
