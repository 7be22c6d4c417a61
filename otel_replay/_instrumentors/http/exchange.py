"""The one description of an HTTP exchange. Each client's instrumentor adds only its adapter.

A step's parts are an `http.Head` and then the body's chunks as they came, still compressed.
"""

from __future__ import annotations

import hashlib
import re
import string
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from otel_replay._boundary import Call, Form, OpenStep, Scope, begin, current, enter, leave, read, replaying
from otel_replay._data import http
from otel_replay._instrumentors.http import housekeeping, model_calls

T = TypeVar("T")
Headers = Sequence[tuple[str, str]]

LARGEST_UPLOAD = 8 << 20  # a larger one is keyed by its start and its digest
_START = 64 << 10
_BRACE = ord("{")
_WORD = (string.ascii_letters + string.digits + "-_./+=").encode()
_BOUNDARY = re.compile(r'multipart/.*?boundary="?([^";]+)', re.IGNORECASE)
_PROJECT = re.compile(r"/projects/[^/]+(?=/locations/)")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")


def describe(
    method: str, host: str, port: int | None, path: str, headers: Headers, body: bytes | None
) -> Call:
    """`path` includes the query. `body` is None if it is streamed; an `Upload` then fills it in."""
    place, route, suspected = _recognise(method, host, port, path)
    if body and body[0] != _BRACE:
        body = _plain(body, headers)
    call = Call("http", "", "", body or b"")
    call.http, call.headers, call.dropped = True, headers, housekeeping.ACCEPTED
    if route and (model := route.request(body)):
        call.name, call.attributes = model
        # Google's project comes with the credentials, which a replay may lack, so it does not count.
        call.target = f"{method} {_PROJECT.sub('/projects/-', path) if '/projects/' in path else path}"
        call.kind, call.facts = "model", model_calls.response
        return call
    call.name = f"{method} {place or 'localhost'}{path.partition('?')[0]}"
    call.target = f"{method} {place}{path}"
    call.read_only = method in ("GET", "HEAD")
    if dummy := housekeeping.dummy(suspected, headers, call.body):
        # A step that runs live needs real credentials, but telemetry is dropped even then.
        call.dummy, call.read_only = dummy, dummy not in housekeeping.DROPPED
    call.attributes = {"http.request.method": method, "server.address": host}
    if len(call.body) > LARGEST_UPLOAD:
        call.body = _digested(call.body, hashlib.sha256(call.body))
    return call


@lru_cache(maxsize=256)
def _recognise(
    method: str, host: str, port: int | None, path: str
) -> tuple[str, model_calls.Route | None, housekeeping.Housekeeping | None]:
    # A test's server has another port on each run.
    place = "" if _LOOPBACK.fullmatch(host) else host if port in (None, 80, 443) else f"{host}:{port}"
    path = path.partition("?")[0]
    route = model_calls.route(host, path) if method == "POST" else None
    return place, route, housekeeping.recognise(f"{method} {host}{path}")


def _boundary(headers: Headers) -> bytes:
    match = _BOUNDARY.match(http.header(headers, "content-type"))
    return f"--{match[1]}".encode("latin-1", "replace") if match else b""


def _plain(body: bytes, headers: Headers) -> bytes:
    """A body without what differs from one sending to the next: gzip's date, a multipart boundary."""
    if encoding := http.header(headers, "content-encoding"):
        with suppress(Exception):  # then it is keyed as it was sent
            body = b"".join(http.decoded(encoding, [body]))
    return body.replace(boundary, b"--boundary") if (boundary := _boundary(headers)) else body


def _start(body: bytes) -> bytes:
    # Half a secret would escape redaction, and half a boundary would never match.
    return body[:_START].rstrip(_WORD)


def _digested(start: bytes, digest: Any) -> bytes:
    return b"%b\n[the whole has SHA-256 %b]" % (_start(start), digest.hexdigest().encode())


class Upload:
    """Keys a call by its streamed body as that passes, holding no more than LARGEST_UPLOAD of it."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._headers = list(call.headers)
        self._scope = current()
        self._held = bytearray()
        self._start = b""
        self._digest = hashlib.sha256()
        call.partial = True

    def add(self, chunk: bytes | str) -> None:
        self._held += chunk.encode() if isinstance(chunk, str) else chunk
        if len(self._held) > LARGEST_UPLOAD:
            boundary = _boundary(self._headers)
            held = self._held.replace(boundary, b"--boundary") if boundary else self._held
            cut = len(held) - len(boundary)  # the next chunk may complete a boundary
            self._start = self._start or bytes(held[:_START])
            self._digest.update(held[:cut])
            self._held = held[cut:]

    def settle(self, whole: bool = False) -> None:
        """Put into the call what has passed so far: all of the body, if `whole`."""
        if not self._call.partial:
            return
        rest = _plain(bytes(self._held), self._headers)
        if not whole:
            self._call.body = _start(self._start or rest)
        elif self._start:
            self._digest.update(rest)
            self._call.body = _digested(self._start, self._digest)
        else:
            self._call.body = rest
        self._call.partial = not whole

    def watch(self, source: Iterable[Any]) -> Iterator[Any]:
        chunks = iter(source)
        while True:
            token = enter(self._scope)  # the generator is the program's code, though the client runs it
            try:
                chunk = next(chunks)
            except StopIteration:
                return self.settle(whole=True)
            finally:
                leave(token)
            self.add(chunk)
            yield chunk

    async def awatch(self, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
        chunks = aiter(source)
        while True:
            token = enter(self._scope)
            try:
                chunk = await anext(chunks)
            except StopAsyncIteration:
                self.settle(whole=True)
                return
            finally:
                leave(token)
            self.add(chunk)
            yield chunk

    def drain(self, source: Iterable[Any]) -> Iterator[Any]:
        """Read it all now, since a replay needs the key first. The result serves if the step runs live."""
        chunks: list[Any] = []
        try:
            for chunk in self.watch(source):
                chunks.append(chunk)
        except Exception as error:
            self.settle()
            return _again(chunks, error)
        return iter(chunks)

    async def adrain(self, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
        chunks: list[Any] = []
        try:
            async for chunk in self.awatch(source):
                chunks.append(chunk)
        except Exception as error:
            self.settle()
            return _asynchronous(_again(chunks, error))
        return _asynchronous(chunks)


def _again(chunks: list[Any], error: Exception) -> Iterator[Any]:
    yield from chunks
    raise error


async def _asynchronous(chunks: Iterable[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk


def send(
    where: tuple[str, str, int | None, str],
    headers: Headers,
    body: bytes | Iterable[bytes],
    transmit: Callable[[Any], T],
    head: Form[T],
) -> tuple[OpenStep, T]:
    """Begin a blocking client's step and pull its head. `transmit` is given the body to send."""
    if isinstance(body, bytes):
        step = begin(describe(*where, headers, body))
        return step, step.pull(partial(transmit, body), head)
    call = describe(*where, headers, None)
    upload = Upload(call)
    chunks = upload.drain(body) if replaying() else upload.watch(body)

    def fetch() -> T:
        try:
            return transmit(chunks)
        finally:
            upload.settle()

    step = begin(call)
    return step, step.pull(fetch, head)


def locate(method: str, host: str, port: int | None, target: str) -> tuple[str, str, int | None, str]:
    """Where a request line goes: to the connection's host, or through it if that is a proxy."""
    if not target.startswith("/") and (url := urlsplit(target)).hostname:
        return method, url.hostname, url.port, f"{url.path or '/'}?{url.query}".removesuffix("?")
    return method, host, port, target


def text(headers: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
    return [(_latin(name), _latin(value)) for name, value in headers]


def _latin(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


async def closing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """Wraps a close. A real socket takes more turns of the event loop, so the task goes on at a mark."""
    scope = current()
    # Neither side counts the turns in here, but a replay has to let them through before the run's own.
    token = enter(Scope(scope.session, "closing") if scope and replaying() else None)
    try:
        result = await wrapped(*args, **kwargs)
    finally:
        leave(token)
    await closed()
    return result


async def closed() -> None:
    if scope := current():
        point = scope.name("http.closed")
        scope.session.expect(scope, point)
        await scope.session.areach(scope, point)


def elapsed(actual: timedelta) -> timedelta:
    """A response's duration, which goes on the tape only if the program looks at it."""
    return timedelta(seconds=read("elapsed", actual.total_seconds(), lambda _, last: last or 0.0))
