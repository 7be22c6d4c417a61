"""`http.client`'s response, which urllib, urllib3, requests and botocore all read from.

It stays the class that it is. Only the file under it changes, to one that pulls the body through the step.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from http.client import HTTPResponse, IncompleteRead
from types import SimpleNamespace
from typing import Any

from otel_replay._boundary import RAW, Form, OpenStep
from otel_replay._data.http import Head


def content(data: Any) -> bytes | Iterator[bytes]:
    """A request's body as http.client reads it: a file, bytes or an iterable."""
    if hasattr(data, "read"):
        return _blocks(data)
    if data is None or isinstance(data, str):
        return (data or "").encode("latin-1")
    with suppress(TypeError):
        return bytes(memoryview(data))
    chunks: Iterator[bytes] = iter(data)
    return chunks


def _blocks(file: Any) -> Iterator[bytes]:
    while block := file.read(8192):
        yield block.encode("latin-1") if isinstance(block, str) else block


def head(method: str) -> Form[Any]:
    return Form(store, partial(rebuild, method))


def store(response: Any) -> bytes:
    version = "HTTP/1.0" if response.version == 10 else "HTTP/1.1"
    return Head(response.status, response.headers.items(), response.reason, version).dumps()


def rebuild(method: str, data: bytes) -> Any:
    head = Head.loads(data)
    lines = [f"{head.version} {head.status} {head.reason}", *map(": ".join, head.headers), "", ""]
    file = io.BytesIO("\r\n".join(lines).encode("latin-1", "replace"))
    socket: Any = SimpleNamespace(makefile=lambda mode: file)
    response = HTTPResponse(socket, method=method)
    response.begin()
    return response


def attach(step: OpenStep, response: Any) -> None:
    if not isinstance(response, HTTPResponse):  # a mock's, or HTTP/2's: a replay that reads it diverges
        step.close()
    elif response.length == 0 or response.fp is None:
        step.pull(bytes, RAW, last=True)
    else:
        response.fp = io.BufferedReader(_Body(step, response))


class _Body(io.RawIOBase):
    """The body in HTTP's framing, as the socket would give it. The tape holds it without."""

    def __init__(self, step: OpenStep, response: Any) -> None:
        self._source: Any = HTTPResponse.__new__(HTTPResponse)  # a twin, which keeps the real file
        vars(self._source).update(vars(response))
        self._file = response.fp
        self._step = step
        self._left = response.length
        self._ready = memoryview(b"")
        self._ended = False

    @property
    def _sock(self) -> Any:
        return self._file.raw._sock  # Docker's client, for one, reaches for it

    def fileno(self) -> int:
        return int(self._file.fileno())

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and not self._ended:
            self._ready = memoryview(self._pull())
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def close(self) -> None:
        super().close()
        self._step.close()
        self._source.close()

    def _pull(self) -> bytes:
        try:
            chunk = self._step.pull(self._fetch, RAW)
        except (StopIteration, IncompleteRead) as end:  # each reader has its own error for a cut
            self._ended = True
            return b"0\r\n\r\n" if self._source.chunked and isinstance(end, StopIteration) else b""
        if self._source.chunked:
            return chunk and b"%x\r\n%b\r\n" % (len(chunk), chunk)
        if self._left:
            self._left -= len(chunk)
            if not self._left:  # the reader will not ask again
                self._pull()
        return chunk

    def _fetch(self) -> bytes:
        source = self._source
        # Programs rely on getting each chunk as the server framed it.
        chunk: bytes = source.read(source._get_chunk_left()) if source.chunked else source.read1(1 << 16)
        if not chunk:
            raise StopIteration
        return chunk
