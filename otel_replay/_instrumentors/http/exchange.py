"""What the HTTP clients' instrumentors share in making a step of a request and its response.

A step's parts are an `http.Head` and then the body's chunks as they came, mostly still compressed.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from otel_replay._boundary import (
    Call,
    Form,
    OpenStep,
    Scope,
    begin,
    current,
    enter,
    failsafe,
    leave,
    read,
    replaying,
)
from otel_replay._instrumentors.http import inflation, uploads
from otel_replay._instrumentors.http.keys import Destination, Headers, describe_request

T = TypeVar("T")

RESPONSE_BODY = "a response's body"


def send_whole(
    destination: Destination, headers: Headers, body: bytes, transmit: Callable[[], T], head: Form[T]
) -> tuple[OpenStep, T]:
    """Begin the step of a blocking request whose body is at hand, and pull the response's head."""
    return _send(describe_request(*destination, headers, body), transmit, head)


def _send(call: Call, fetch: Callable[[], T], head: Form[T]) -> tuple[OpenStep, T]:
    step = begin(call)
    response = step.pull(fetch, head)
    if step.live:
        with failsafe(RESPONSE_BODY):
            inflation.watch(response, call)
    return step, response


def send_streamed(
    destination: Destination, headers: Headers, body: Any, transmit: Callable[[Any], T], head: Form[T]
) -> tuple[OpenStep, T]:
    """Do as `send_whole` does, for a file or an iterable. `transmit` is given what to send in its place."""
    call = describe_request(*destination, headers, None)
    upload = uploads.Upload(call)
    stand_in = upload.drain(uploads.chunks_of(body)) if replaying() else uploads.watched(body, upload)

    def fetch() -> T:
        try:
            return transmit(stand_in)
        finally:
            with failsafe(uploads.WHAT, upload.session):
                upload.settle()

    return _send(call, fetch, head)


async def closing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """Wrap an awaited close, so that the task goes on at the same place in the run's order on replay.

    Closing a real socket takes more iterations of the event loop than closing a replay's response.
    """
    scope = current()
    # Neither side counts the iterations in here, but a replay has to let them through before the run's own.
    token = enter(Scope(scope.session, "closing") if scope and replaying() else None)
    try:
        result = await wrapped(*args, **kwargs)
    finally:
        leave(token)
    await closed()
    return result


async def closed() -> None:
    """Reach the sync point that follows an awaited close."""
    if scope := current():
        point = scope.name("http.closed")
        scope.session.expect(scope, point)
        await scope.session.areach(scope, point)


def elapsed(actual: Any) -> Any:
    """Return a response's duration as a recorded value. It is on the tape only if the program looks at it."""
    if type(actual) is not timedelta:  # the program has put something else there
        return actual
    seconds = actual.total_seconds()
    seen = read("elapsed", seconds, lambda _, last: last or 0.0)
    return actual if seen == seconds else timedelta(seconds=seen)
