"""Calls a WSGI application for a server, and keeps what passes between the two.

It passes everything on whatever happens, and hands its own faults to `Exchange.lose`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import Any

from otel_replay._boundary import enter, failsafe, leave, untracked
from otel_replay._runs.request_run import request
from otel_replay._web.exchange import Exchange

_END = "the end of a web request"


def serve_wsgi(exchange: Exchange, app: Callable[..., Any], start_response: Callable[..., Any]) -> Any:
    """Call a WSGI application in the run of `exchange`, and return the body of its response."""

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
            exchange.client.sends += 1
            try:
                with untracked():
                    return write(data)
            except Exception as refusal:
                with failsafe("a web request"):
                    exchange.client.note_refusal(exchange.client.sends, refusal)
                raise

        return writing

    environ = exchange.given
    try:
        if "wsgi.input" in environ:
            environ["wsgi.input"] = _Input(environ["wsgi.input"], exchange)
    except Exception as error:
        exchange.lose(error)
    token, served = enter(exchange.scope), request.set(exchange.recording)
    try:
        body = app(environ, starting)
    except BaseException as raised:
        with failsafe(_END):
            exchange.finish(raised)
        raise
    finally:
        request.reset(served)
        leave(token)
    try:
        if (watched := _watch(body, exchange)) is not None:
            return watched
    except Exception as error:
        exchange.lose(error)
    with failsafe(_END):
        exchange.finish(None)
    return body


def _watch(body: Any, exchange: Exchange) -> _Body | None:
    """Keep a WSGI body that is complete already, or return a stand-in that keeps it as it is read."""
    # A server sends its own kind of file faster, and counts the length of a list.
    if isinstance(body, list | tuple):
        for chunk in body:
            exchange.sent.add(chunk)
    elif isinstance(wrapper := exchange.given.get("wsgi.file_wrapper"), type) and isinstance(body, wrapper):
        exchange.sent.whole = False
    else:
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
        line = self._read(next, self._lines)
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
            got = self._read(found, *args, **kwargs)
            try:
                self._exchange.received.add(_as_bytes(got, args))
            except Exception as error:
                self._exchange.lose(error)
            return got

        return reading

    def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Read from the server, outside the run, and remember a failure of the connection."""
        try:
            with untracked():
                return read(*args, **kwargs)
        except (StopIteration, TypeError):  # neither comes from the client
            raise
        except Exception as error:
            self._exchange.client.broken = error
            raise


def _as_bytes(got: Any, args: tuple[Any, ...]) -> bytes:
    """Return what a read gave: bytes, a list of lines, or a count of the bytes put into its argument."""
    if isinstance(got, int):
        return bytes(memoryview(args[0]).cast("B")[:got])
    return b"".join(got) if isinstance(got, list) else got or b""


class _Body:
    """A response's body, which is made inside the request's run. The server may close it before its end."""

    def __init__(self, body: Any, exchange: Exchange) -> None:
        self._body, self._exchange = body, exchange
        self._chunks: Iterator[bytes] | None = None
        self._error: BaseException | None = None
        self._taken: int | None = 0  # the chunks so far; None once there are no more

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        taken, self._taken = self._taken or 0, None
        if self._chunks is None:
            self._chunks = self._inside(iter, self._body)
        try:
            chunk: bytes = self._inside(next, self._chunks)
        except BaseException:
            if self._exchange.is_test:
                with failsafe(_END):
                    self._finish()
            raise
        self._taken = taken + 1
        try:
            self._exchange.sent.add(chunk)
            if self._exchange.is_test and self._exchange.is_sent_in_full():
                self._finish()
        except Exception as error:
            self._exchange.lose(error)
        return chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._inside(self._body.close)
        finally:
            with failsafe(_END):
                self._finish()

    def __del__(self) -> None:
        """End the run of a body that was dropped without being closed."""
        if "_taken" in self.__dict__ and not self._exchange.over:
            with failsafe(_END):
                self._finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def _finish(self) -> None:
        error, self._error = self._error, None
        self._exchange.client.left_after = self._taken
        self._exchange.finish(error)

    def _inside(self, action: Callable[..., Any], *args: Any) -> Any:
        """Run some of the application's code in the request's run, and remember what it raises."""
        token, served = enter(self._exchange.scope), request.set(self._exchange.recording)
        try:
            return action(*args)
        except StopIteration:
            raise
        except BaseException as error:
            self._error = error
            raise
        finally:
            request.reset(served)
            leave(token)


class _SizedBody(_Body):
    """A body that has a length, from which a server may work out the Content-Length."""

    def __len__(self) -> int:
        return len(self._body)
