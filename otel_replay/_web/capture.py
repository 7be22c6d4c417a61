"""Keeps a web request and its response with the run of its server span, for ASGI and WSGI."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from types import GeneratorType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Role, classify, current, enter, leave
from otel_replay._runs.span_runs import request
from otel_replay._web.exchange import Exchange

# Each module's class of applications. The middlewares stand for every framework that is not named.
APPS = {
    "starlette.applications": ("Starlette", "asgi"),
    "fastapi.applications": ("FastAPI", "asgi"),
    "flask.app": ("Flask", "wsgi"),
    "django.core.handlers.asgi": ("ASGIHandler", "asgi"),
    "django.core.handlers.wsgi": ("WSGIHandler", "wsgi"),
    "opentelemetry.instrumentation.asgi": ("OpenTelemetryMiddleware", "asgi"),
    "opentelemetry.instrumentation.wsgi": ("OpenTelemetryMiddleware", "wsgi"),
}

# Django's handler races its tasks outside the server span, so no run holds which of them won.
classify(Role.RETRY, "django.core.handlers.asgi")


def install(module: ModuleType, patch: Patcher) -> None:
    name, protocol = APPS[module.__name__]
    cls = getattr(module, name)
    call = cls.__call__

    async def asgi(self: Any, scope: Any, receive: Any, send: Any) -> Any:
        if _passes() or scope["type"] != "http":
            return await call(self, scope, receive, send)
        return await serve_asgi(Exchange(scope), functools.partial(call, self), receive, send)

    def wsgi(self: Any, environ: Any, start_response: Any) -> Any:
        if _passes():
            return call(self, environ, start_response)
        return serve_wsgi(Exchange(environ), functools.partial(call, self), start_response)

    patch.set(cls, "__call__", functools.wraps(call)(asgi if protocol == "asgi" else wsgi))


def _passes() -> bool:
    """For an application inside another, and for a request that is part of some larger run."""
    exchange = request.get()
    if exchange is not None and not exchange.over:
        return True
    scope = current()
    return scope is None or getattr(scope.session, "kind", "") != "process"


async def serve_asgi(
    exchange: Exchange, app: Callable[..., Awaitable[Any]], receive: Any, send: Callable[[Any], Any]
) -> Any:
    async def receiving() -> Any:
        message = await receive()
        exchange.received.add(message.get("body", b""))
        return message

    async def sending(message: Any) -> None:
        if message["type"] == "http.response.body":
            exchange.sent.add(message.get("body", b""))
        elif message["type"] == "http.response.start":
            exchange.status = message["status"]
            if isinstance(headers := message.get("headers"), list | tuple):
                exchange.headers = headers
        await send(message)

    token = request.set(exchange)
    try:
        result = await app(exchange.given, receiving, sending)
    except BaseException as error:
        exchange.finish(error)
        raise
    else:
        exchange.finish(None)
        return result
    finally:
        _reset(token)


def serve_wsgi(exchange: Exchange, app: Callable[..., Any], start_response: Callable[..., Any]) -> Any:
    def starting(status: str, headers: Any, *args: Any, **kwargs: Any) -> Any:
        exchange.status, exchange.headers = int(status[:3]) if status[:3].isdigit() else 0, headers
        write = start_response(status, headers, *args, **kwargs)

        def writing(data: bytes) -> Any:
            exchange.sent.add(data)
            return write(data)

        return writing

    environ = exchange.given
    if "wsgi.input" in environ:
        environ["wsgi.input"] = _Input(environ["wsgi.input"], exchange)
    token = request.set(exchange)
    try:
        body = app(environ, starting)
    except BaseException as error:
        exchange.finish(error)
        raise
    finally:
        _reset(token)
    # A server sends its own kind of file faster, and counts the length of a list.
    if isinstance(body, list | tuple):
        for chunk in body:
            exchange.sent.add(chunk)
    elif type(body) is environ.get("wsgi.file_wrapper"):
        exchange.sent.whole = False
    elif exchange.span_run or exchange.resent or isinstance(body, GeneratorType):  # which has yet to run
        return _Body(body, exchange)
    exchange.finish(None)
    return body


def _reset(token: Any) -> None:
    try:  # noqa: SIM105 - this runs for every request
        request.reset(token)
    except ValueError:  # the garbage collector is closing a coroutine, in some other context
        pass


class _Input:
    """`wsgi.input`, keeping what the application reads."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._add = stream, exchange.received.add

    def read(self, *args: Any) -> Any:
        self._add(data := self._stream.read(*args))
        return data

    def readline(self, *args: Any) -> Any:
        self._add(data := self._stream.readline(*args))
        return data

    def readlines(self, *args: Any) -> Any:
        self._add(b"".join(lines := self._stream.readlines(*args)))
        return lines

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("read"):  # readinto and the like would pass us by, and callers can do without
            raise AttributeError(name)
        return getattr(self._stream, name)


class _Body:
    """A response's body, made inside the request's run though its span may have ended."""

    def __init__(self, body: Iterable[bytes], exchange: Exchange) -> None:
        self._body, self._exchange = body, exchange
        self._chunks: Iterator[bytes] | None = None
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if self._chunks is None:
            self._chunks = iter(self._body)
        chunk: bytes = self._inside(self._chunks.__next__)
        self._exchange.sent.add(chunk)
        return chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._inside(self._body.close)
        finally:
            self._exchange.finish(self._error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def _inside(self, action: Callable[[], Any]) -> Any:
        span_run = self._exchange.span_run
        token = enter(span_run.run.scope) if span_run and span_run.run else None
        pending = request.set(self._exchange)
        try:
            return action()
        except StopIteration:
            raise
        except BaseException as error:
            self._error = error
            raise
        finally:
            _reset(pending)
            if token:
                leave(token)
