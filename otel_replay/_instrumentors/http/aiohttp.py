"""Records aiohttp's client, with a middleware below the program's own: each hop of a redirect is a step."""

from __future__ import annotations

import copy
import inspect
from functools import partial
from http.cookies import Morsel
from types import SimpleNamespace
from typing import Any

from otel_replay._boundary import (
    RAW,
    Form,
    OpenStep,
    Patcher,
    afail_open,
    begin,
    current,
    enter,
    failsafe,
    fault,
    leave,
    replaying,
    require,
    untracked,
)
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._data.http import Head, text_headers
from otel_replay._instrumentors.common.credentials import offline
from otel_replay._instrumentors.http import redacted_reads, uploads
from otel_replay._instrumentors.http.exchange import RESPONSE_BODY, closing
from otel_replay._instrumentors.http.keys import describe_request
from otel_replay._redaction import has_placeholder

_HEADER_READERS = ("__getitem__", "__repr__", "get", "getall", "getone", "items", "values")
_NO_PROTOCOL = SimpleNamespace(pause_reading=lambda: None, resume_reading=lambda **_: None)


def install(module: Any, patch: Patcher) -> None:
    require(module, "ClientMiddlewareType")  # new in 3.12
    require(module, "BytesPayload._value", "Payload.write_with_length")
    require(module.client_reqrep, "CIMultiDict", "CIMultiDictProxy")
    require(module.ClientSession, "_auto_decompress", "_read_bufsize", "_middlewares", "_timeout")
    require(module.ClientRequest, "_timer", "_traces", "_session", "loop", "original_url", "response_class")
    require(module.ClientResponse, "_loop", "_headers", "_raw_headers")
    require(module.StreamReader, "_wait", "_http_chunk_splits")
    patch.wrap(module.ClientSession, "_request", _Exchanges(module).add_middleware)
    patch.wrap(module.ClientSession, "close", closing)
    patch.wrap(module.ClientResponse, "_wait_released", closing)
    patch.wrap(module.ClientResponse, "wait_for_close", closing)
    patch.wrap(module.ClientResponse, "release", _release)
    patch.wrap(module.ClientResponse, "close", _release)
    redacted_reads.watch(patch, module.ClientResponse, "raw_headers")
    redacted_reads.watch(patch, Morsel, "value", "coded_value")


def _release(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    with untracked():  # the callbacks that a real socket schedules are no part of the run's order
        return wrapped(*args, **kwargs)


class _Exchanges:
    """Makes steps of aiohttp's requests, and rebuilds their responses."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._reader: Any = type("StreamReader", (_Reader, module.StreamReader), {})
        self._takes_stream_writer = "stream_writer" in inspect.signature(module.ClientResponse).parameters
        # aiohttp's native parser gives the headers that it knows its own spelling.
        native = module.http_parser.HttpResponseParser is not module.http_parser.HttpResponseParserPy
        known = [name for name in vars(module.hdrs).values() if type(name) is module.hdrs.istr]
        self._spellings = {name.lower(): name for name in known} if native else {}

    def add_middleware(self, wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        """Wrap `ClientSession._request`, so that within a run our middleware is the innermost."""
        if current() is None:
            return wrapped(*args, **kwargs)

        def setting(name: str) -> Any:
            return getattr(session, f"_{name}") if kwargs.get(name) is None else kwargs[name]

        make = partial(self._make, setting("auto_decompress"), setting("read_bufsize"))

        def middleware(request: Any, handler: Any) -> Any:
            return afail_open(make, handler, None, (request,), {})

        changes: dict[str, Any] = {"middlewares": (*(setting("middlewares") or ()), middleware)}
        if offline():  # the tape says whether time ran out
            timeout = setting("timeout")
            is_whole = isinstance(timeout, self._module.ClientTimeout)
            changes["timeout"] = copy.copy(timeout if is_whole else session.timeout)
            object.__setattr__(changes["timeout"], "total", None)
        return wrapped(*args, **kwargs | changes)

    async def _make(self, inflating: bool, limit: int, handler: Any, _: None, args: Any, kwargs: Any) -> Any:
        """Make a step of the request in `args`, which `handler` sends if the step is live."""
        (request,) = args
        if current() is None or "Upgrade" in request.headers:
            return await handler(request)
        url, payload, headers = request.url, request.body, text_headers(request.headers.items())
        body = None if payload else b""
        if isinstance(payload, self._module.BytesPayload):
            body = bytes(payload._value)
        call = describe_request(request.method, url.host, url.port, url.raw_path_qs, headers, body)
        writing = _Writing(payload, uploads.Upload(call)) if body is None else None
        if writing and replaying():
            await writing.drain()

        async def fetch() -> Any:
            try:
                if writing:
                    payload.write_with_length = writing.write
                with request._timer:  # inside the step, so that it ends in a timeout, not a cancellation
                    return await handler(request)
            except TimeoutError as error:
                handler.raises(error)
                raise
            finally:
                if writing:
                    vars(payload).pop("write_with_length", None)
                    writing.upload.settle()

        step = begin(call)
        head = Form(partial(_store_head, inflating), partial(self._rebuild_head, request))
        response = await step.apull(fetch, redacted_reads.noting(head))
        response.content = self._reader(step, response, limit)
        return response

    def _rebuild_head(self, request: Any, data: bytes) -> Any:
        head, module = Head.loads(data).as_sent(), self._module
        known = {"request_info": request.request_info, "traces": request._traces, "loop": request.loop}
        known |= {"session": request._session, "writer": None, "continue100": None, "timer": None}
        if self._takes_stream_writer:
            known["stream_writer"] = SimpleNamespace(output_size=0)
        response = request.response_class(request.method, request.original_url, **known)
        response.status, response.reason = head.status, head.reason
        response.version = module.HttpVersion10 if head.version == "HTTP/1.0" else module.HttpVersion11
        raw = tuple(head.raw)
        decoded = [[part.decode("utf-8", "surrogateescape") for part in pair] for pair in raw]
        spelt = [(self._spellings.get(name.lower(), name), value) for name, value in decoded]
        response._raw_headers = raw
        proxy = module.client_reqrep.CIMultiDictProxy
        if has_placeholder(data):
            proxy = redacted_reads.watched_subclass(proxy, *_HEADER_READERS)
        response._headers = proxy(module.client_reqrep.CIMultiDict(spelt))
        response._raw_cookie_headers = tuple(response._headers.getall("Set-Cookie", ())) or None
        return response


def _store_head(inflating: bool, response: Any) -> bytes:
    """Return a response's head as bytes. aiohttp inflates a body before anyone sees it."""
    version = f"HTTP/{response.version.major}.{response.version.minor}"
    head = Head(response.status, text_headers(response.raw_headers), response.reason or "", version)
    return (head.of_inflated() if inflating else head).dumps()


class _Writing:
    """Keys a call by a payload that is streamed: as it is written, or on replay at once."""

    def __init__(self, payload: Any, upload: uploads.Upload) -> None:
        self.upload = upload
        self._write = payload.write_with_length
        self._drained: uploads.Drained | None = None

    async def write(self, writer: Any, length: int | None) -> None:
        """Stand in for the payload's `write_with_length`."""
        if self._drained is not None:
            for chunk in self._drained:
                await writer.write(chunk)
            return
        with failsafe(uploads.WHAT, self.upload.session):
            writer = _WatchedWriter(writer, self.upload)
        token = enter(self.upload.scope)
        try:
            await self._write(writer, length)
        finally:
            leave(token)
        with failsafe(uploads.WHAT, self.upload.session):
            self.upload.source_ended()

    async def drain(self) -> None:
        """Read the whole payload now, for a replay, and keep it to send if the step runs live."""
        drained = uploads.Drained()

        async def keep(chunk: Any = b"", **_: Any) -> None:
            drained.keep(chunk)

        try:
            await self.write(SimpleNamespace(write=keep, drain=keep), None)
        except Exception as error:
            drained.error = error
            self.upload.settle()
        self._drained = drained


class _WatchedWriter:
    """The writer that a payload is given. It is aiohttp's own, but takes note of each chunk."""

    def __init__(self, writer: Any, upload: uploads.Upload) -> None:
        self._writer = writer
        self._upload = upload

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_writer"), name)

    async def write(self, chunk: Any, **options: Any) -> Any:
        with failsafe(uploads.WHAT):
            self._upload.add(chunk)
        with untracked():  # the socket is the step's
            return await self._writer.write(chunk, **options)


class _Reader:
    """A response's content. When it runs dry it pulls from the step, where aiohttp's waits for the socket."""

    def __init__(self: Any, step: OpenStep, response: Any, limit: int) -> None:
        super().__init__(_NO_PROTOCOL, limit, loop=response._loop)  # type: ignore[call-arg]
        scope = current()
        self._session = scope.session if scope else None
        self._step, self._source = step, response.content
        self._held, self._pulling, self._fetched = b"", False, False
        if "chunked" in response.headers.get("Transfer-Encoding", ""):
            self.begin_http_chunk_receiving()

    async def _wait(self: Any, caller: str) -> None:
        """Feed the reader one more chunk, or the end. If the step fails, the rest comes unrecorded."""
        self._pulling, self._fetched = True, False
        try:
            chunk = await self._step.apull(self._fetch, RAW)
        except StopAsyncIteration:
            self.feed_eof()
        except Exception as error:
            if self._fetched or not self._step.live or self._step is UNRECORDED:
                raise
            fault(error, RESPONSE_BODY, self._session)
            self._step = UNRECORDED
            await self._wait(caller)
        else:
            self.feed_data(chunk)
            if self._http_chunk_splits is not None:
                self.end_http_chunk_receiving()
        finally:
            self._pulling = False

    async def _fetch(self: Any) -> bytes:
        """Read the next chunk as the server framed it. Whatever this raises is the program's to see."""
        self._fetched = True
        while True:
            data, ended = await self._source.readchunk()
            self._held += data
            if self._held and (ended or not data or self._http_chunk_splits is None):
                chunk, self._held = self._held, b""
                return bytes(chunk)
            # The reader that all empty bodies share reports the end of a chunk for ever.
            if not data and (not ended or self._source.at_eof()):
                raise StopAsyncIteration

    async def wait_eof(self: Any) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")

    def set_exception(self: Any, *args: Any) -> None:
        """End the step, as the response is released or closed. A read that is under way ends it itself."""
        super().set_exception(*args)  # type: ignore[misc]
        if self._source is not None and self._source.exception() is None:
            self._source.set_exception(*args)
        if not self._pulling:
            with failsafe(RESPONSE_BODY, self._session):
                self._step.close()
