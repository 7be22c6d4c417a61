"""Calls an ASGI application for a server, and keeps what passes between the two.

It passes everything on whatever happens, and hands its own faults to `Exchange.lose`. The server's side of
`receive` and `send` is outside the run, as a step's is: where one of them has to wait, the moment at which
the application goes on is a sync point.
"""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from otel_replay._boundary import current, enter, leave
from otel_replay._instrumentors.concurrency.generators import follow_generators
from otel_replay._runs.request_run import request
from otel_replay._web.client import RECEIVE, SEND, point
from otel_replay._web.exchange import Exchange


async def serve_asgi(
    exchange: Exchange, app: Callable[..., Awaitable[Any]], receive: Any, send: Callable[[Any], Any]
) -> Any:
    """Call an ASGI application in the run of `exchange`, keeping there what it receives and sends."""
    client = exchange.client

    async def receiving() -> Any:
        client.receives = number = client.receives + 1
        message = await _outside(exchange, RECEIVE, number, _call(receive))
        try:
            exchange.note_received(number, message)
        except Exception as error:
            exchange.lose(error)
        return message

    async def sending(message: Any) -> Any:
        client.sends = number = client.sends + 1
        try:
            exchange.note_sent(message)
        except Exception as error:
            exchange.lose(error)
        try:
            return await _outside(exchange, SEND, number, _call(send, message))
        except Exception as refusal:
            try:
                client.note_refusal(number, refusal)
            except Exception as error:
                exchange.lose(error)
            raise

    try:
        follow_generators()
    except Exception as error:
        exchange.lose(error)
    token, served, raised = enter(exchange.scope), request.set(exchange.recording), None
    try:
        return await app(exchange.given, receiving, sending)
    except BaseException as error:
        raised = error
        raise
    finally:
        try:
            exchange.finish(raised)
        except Exception as error:
            exchange.lose(error)
        del raised  # its traceback holds this frame
        leave(token)
        try:  # noqa: SIM105 - this runs for every request
            request.reset(served)
        except ValueError:  # the garbage collector is closing this coroutine, in some other context
            pass


async def _call(function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    """Make a coroutine of whatever sort of awaitable a server has."""
    return await function(*args)


@types.coroutine
def _outside(
    exchange: Exchange, kind: str, number: int, call: Coroutine[Any, Any, Any]
) -> Generator[Any, Any, Any]:
    """Await `call` outside the run. If it had to wait, take a position when it returns or raises."""
    if exchange.scope.session.format < 3:
        return (yield from call.__await__())
    token, waited = enter(exchange.outside), False
    go_on: Callable[[Any], Any] = call.send
    given = None
    try:
        while True:
            try:
                awaited = go_on(given)
            except StopIteration as done:
                return done.value
            waited = True
            try:
                go_on, given = call.send, (yield awaited)
            except BaseException as thrown:
                go_on, given = call.throw, thrown
    finally:
        given = awaited = None  # a traceback holds this frame
        leave(token)
        try:
            if waited and (scope := current()) and scope.session is exchange.scope.session and not scope.root:
                scope.session.reach(scope, point(kind, number))
        except Exception as error:
            exchange.lose(error)
