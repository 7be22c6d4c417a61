"""Keeps a web request and its response with the run of its server span, for ASGI and WSGI.

This code stands between the server and the application. It passes everything on whatever happens, and
hands its own faults to `Exchange.lose`.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterator, Sized
from types import GeneratorType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, enter, failsafe, fault, leave, require
from otel_replay._runs.span_runs import request
from otel_replay._web.exchange import Exchange, Protocol
from otel_replay.tape import RunKind

# Each module's class of applications. The middlewares stand for every framework that is not named.
APPS = {
    "starlette.applications": ("Starlette", Protocol.ASGI),
    "fastapi.applications": ("FastAPI", Protocol.ASGI),
    "flask.app": ("Flask", Protocol.WSGI),
    "django.core.handlers.asgi": ("ASGIHandler", Protocol.ASGI),
    "django.core.handlers.wsgi": ("WSGIHandler", Protocol.WSGI),
    "opentelemetry.instrumentation.asgi": ("OpenTelemetryMiddleware", Protocol.ASGI),
    "opentelemetry.instrumentation.wsgi": ("OpenTelemetryMiddleware", Protocol.WSGI),
}


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch the class of applications in `module`, which is one of `APPS`."""
    name, protocol = APPS[module.__name__]
    require(module, f"{name}.__call__")
    cls = getattr(module, name)
    call = cls.__call__

    async def asgi(self: Any, scope: Any, receive: Any, send: Any) -> Any:
        exchange = None
        try:
            if _is_outermost() and scope.get("type") == "http":
                exchange = Exchange(scope)
        except Exception as error:
            fault(error, "a web request")
        if exchange is None:
            return await call(self, scope, receive, send)
        return await serve_asgi(exchange, functools.partial(call, self), receive, send)

    def wsgi(self: Any, environ: Any, start_response: Any) -> Any:
        exchange = None
        try:
            if _is_outermost():
                exchange = Exchange(environ)
        except Exception as error:
            fault(error, "a web request")
        if exchange is None:
            return call(self, environ, start_response)
        return serve_wsgi(exchange, functools.partial(call, self), start_response)

    patch.set(cls, "__call__", functools.wraps(call)(asgi if protocol is Protocol.ASGI else wsgi))


def _is_outermost() -> bool:
    """Tell whether a request is neither passed on by another application nor part of some larger run."""
    served = request.get()
    if served is not None and not served.over:
        return False
    scope = current()
    return scope is not None and scope.session.kind is RunKind.PROCESS


async def serve_asgi(
    exchange: Exchange, app: Callable[..., Awaitable[Any]], receive: Any, send: Callable[[Any], Any]
) -> Any:
    """Call an ASGI application, keeping in `exchange` what it receives and sends."""

    async def receiving() -> Any:
        message = await receive()
        try:
            exchange.received.add(message.get("body", b""))
        except Exception as error:
            exchange.lose(error)
        return message

    async def sending(message: Any) -> None:
        try:
            if message["type"] == "http.response.body":
                exchange.sent.add(message.get("body", b""))
            elif message["type"] == "http.response.start":
                exchange.status = message["status"]
                if isinstance(headers := message.get("headers"), list | tuple):  # an iterator is the server's
                    exchange.headers = headers
        except Exception as error:
            exchange.lose(error)
        await send(message)

    token, raised = request.set(exchange), None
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
        try:  # noqa: SIM105 - this runs for every request
            request.reset(token)
        except ValueError:  # the garbage collector is closing this coroutine, in some other context
            pass


def serve_wsgi(exchange: Exchange, app: Callable[..., Any], start_response: Callable[..., Any]) -> Any:
    """Call a WSGI application, keeping in `exchange` what it reads and answers, and return its body."""

    def starting(status: str, headers: Any, *args: Any, **kwargs: Any) -> Any:
        write = start_response(status, headers, *args, **kwargs)
        try:
            exchange.status = int(status[:3]) if status[:3].isdigit() else 0
            if isinstance(headers, list | tuple):
                exchange.headers = headers
        except Exception as error:
            exchange.lose(error)

        def writing(data: bytes) -> Any:
            try:
                exchange.sent.add(data)
            except Exception as error:
                exchange.lose(error)
            return write(data)

        return writing

    environ = exchange.given
    try:
        if "wsgi.input" in environ:
            environ["wsgi.input"] = _Input(environ["wsgi.input"], exchange)
    except Exception as error:
        exchange.lose(error)
    token = request.set(exchange)
    try:
        body = app(environ, starting)
    except BaseException as raised:
        with failsafe("the end of a web request"):
            exchange.finish(raised)
        raise
    finally:
        request.reset(token)
    try:
        if (watched := _watch(body, exchange)) is not None:
            return watched
    except Exception as error:
        exchange.lose(error)
    with failsafe("the end of a web request"):
        exchange.finish(None)
    return body


def _watch(body: Any, exchange: Exchange) -> _Body | None:
    """Keep a WSGI body that is complete already, or return a stand-in that keeps it as it is read."""
    # A server sends its own kind of file faster, and counts the length of a list.
    if isinstance(body, list | tuple):
        for chunk in body:
            exchange.sent.add(chunk)
    elif type(body) is exchange.given.get("wsgi.file_wrapper"):
        exchange.sent.whole = False
    elif exchange.span_run or exchange.resent or isinstance(body, GeneratorType):  # which has yet to run
        return _SizedBody(body, exchange) if isinstance(body, Sized) else _Body(body, exchange)
    return None


class _Input:
    """`wsgi.input`, keeping what the application reads."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange
        self._lines: Iterator[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> Any:
        if self._lines is None:
            self._lines = iter(self._stream)
        line = next(self._lines)
        try:
            self._exchange.received.add(line)
        except Exception as error:
            self._exchange.lose(error)
        return line

    def __getattr__(self, name: str) -> Any:
        """Return the stream's own attribute, so that this has just the ways of reading that it has."""
        found = getattr(self._stream, name)
        if name not in ("read", "read1", "readall", "readline", "readlines", "readinto", "readinto1"):
            return found

        def reading(*args: Any, **kwargs: Any) -> Any:
            got = found(*args, **kwargs)
            try:
                self._exchange.received.add(_as_bytes(got, args))
            except Exception as error:
                self._exchange.lose(error)
            return got

        return reading


def _as_bytes(got: Any, args: tuple[Any, ...]) -> bytes:
    """Return what a read gave: bytes, a list of lines, or a count of the bytes put into its argument."""
    if isinstance(got, int):
        return bytes(memoryview(args[0]).cast("B")[:got])
    return b"".join(got) if isinstance(got, list) else got or b""


class _Body:
    """A response's body, made inside the request's run though its span may have ended."""

    def __init__(self, body: Any, exchange: Exchange) -> None:
        self._body, self._exchange = body, exchange
        self._chunks: Iterator[bytes] | None = None
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if self._chunks is None:
            self._chunks = iter(self._body)
        chunk: bytes = self._inside(self._chunks.__next__)
        try:
            self._exchange.sent.add(chunk)
        except Exception as error:
            self._exchange.lose(error)
        return chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._inside(self._body.close)
        finally:
            with failsafe("the end of a web request"):
                self._exchange.finish(self._error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def _inside(self, action: Callable[[], Any]) -> Any:
        """Run some of the application's code in the request's run, and remember what it raises."""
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
            request.reset(pending)
            if token:
                leave(token)


class _SizedBody(_Body):
    """A body that has a length, from which a server may work out the Content-Length."""

    def __len__(self) -> int:
        return len(self._body)
