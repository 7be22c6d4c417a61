"""Records `http.client`'s response, which urllib, urllib3, requests and botocore all read from.

It stays the class that it is. Only the file under it changes, to one that pulls the body through the step.
"""

from __future__ import annotations

import io
from functools import partial
from http.client import HTTPResponse, IncompleteRead
from types import SimpleNamespace
from typing import Any

from otel_replay._boundary import RAW, Form, OpenStep, current, failsafe, fault, require
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._data.http import Head
from otel_replay._instrumentors.http import redacted_reads
from otel_replay._instrumentors.http.exchange import RESPONSE_BODY


def require_names() -> None:
    """Raise `Moved` unless the response still has the undocumented names that this module uses."""
    require(HTTPResponse, "_get_chunk_left", "fp", "length", "chunked")


def head_form(method: str) -> Form[Any]:
    """Return how the head of a response to a request with that method is stored and rebuilt."""
    return redacted_reads.noting(Form(store_head, partial(rebuild_head, method)))


def store_head(response: Any) -> bytes:
    """Return a response's head as bytes."""
    return head_of(response).dumps()


def head_of(response: Any) -> Head:
    """Return a response's head. A mock's may have neither a version nor headers."""
    version = "HTTP/1.0" if getattr(response, "version", 11) == 10 else "HTTP/1.1"
    headers = list(getattr(response, "headers", {}).items())
    return Head(response.status, headers, response.reason, version)


def rebuild_head(method: str, data: bytes) -> Any:
    """Return a response that has parsed a stored head, and that has no body until `attach` gives it one."""
    head = Head.loads(data)
    lines = [f"{head.version} {head.status} {head.reason}", *map(": ".join, head.as_sent().headers), "", ""]
    file = io.BytesIO("\r\n".join(lines).encode("latin-1", "replace"))
    socket: Any = SimpleNamespace(makefile=lambda mode: file)
    response = HTTPResponse(socket, method=method)
    response.begin()
    if head.is_inflated and response.length:  # that is the length as it was sent
        response.length = None
    return response


def attach(step: OpenStep, response: Any) -> None:
    """Have the rest of `response` read through `step`. If this fails, the response is as it was."""
    if not isinstance(response, HTTPResponse):  # a mock's, or HTTP/2's: a replay that reads it diverges
        step.close()
    elif response.length == 0 or response.fp is None:
        step.pull(bytes, RAW, last=True)
    else:
        body = _Body(step, response)
        file: Any = io.BufferedReader(body)
        body.take_file(response)  # last, since from here on a body that is dropped closes the socket
        response.fp = file


class _Body(io.RawIOBase):
    """The body in HTTP's framing, as the socket would give it. The tape holds it without."""

    _source: Any = None  # a twin of the response, which keeps the real file

    def __init__(self, step: OpenStep, response: Any) -> None:
        scope = current()
        self._session = scope.session if scope else None
        self._file = response.fp
        self._step = step
        self._left = response.length  # None if the server gave no length
        self._ready = memoryview(b"")
        self._ended = self._fetched = False

    def take_file(self, response: Any) -> None:
        """Become the owner of the response's real file."""
        self._source = HTTPResponse.__new__(HTTPResponse)
        vars(self._source).update(vars(response))

    @property
    def _sock(self) -> Any:
        return self._file.raw._sock  # Docker's client, for one, reaches for it

    def fileno(self) -> int:
        return int(self._file.fileno())

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # The reader will not ask again after the last byte of a known length, so the end is pulled with it.
        while not self._ended and (not self._ready or self._left == 0):
            self._fetched = False
            try:
                chunk = self._step.pull(self._fetch, RAW)
            except StopIteration:
                self._ended, chunk = True, b"0\r\n\r\n" if self._source.chunked else b""
            except IncompleteRead:  # each reader has its own error for a body that is cut off
                self._ended, chunk = True, b""
            except Exception as error:
                if self._fetched or not self._step.live or self._step is UNRECORDED:
                    raise
                fault(error, RESPONSE_BODY, self._session)
                self._step = UNRECORDED
                continue
            else:
                if self._source.chunked:
                    chunk = chunk and b"%x\r\n%b\r\n" % (len(chunk), chunk)
                elif self._left is not None:
                    self._left -= len(chunk)
            self._ready = self._ready or memoryview(chunk)
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def close(self) -> None:
        super().close()
        if self._source is not None:
            with failsafe(RESPONSE_BODY, self._session):
                self._step.close()
            self._source.close()

    def _fetch(self) -> bytes:
        """Read the next chunk from the socket. Whatever this raises is the program's to see."""
        self._fetched, source = True, self._source
        # Programs rely on getting each chunk as the server framed it.
        chunk: bytes = source.read(source._get_chunk_left()) if source.chunked else source.read1(1 << 16)
        if not chunk:
            raise StopIteration
        return chunk
