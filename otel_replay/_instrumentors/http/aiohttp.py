"""aiohttp's client, through a middleware below the program's own: each hop of a redirect is a step."""

from __future__ import annotations

import copy
import inspect
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from otel_replay._boundary import (
    RAW,
    Form,
    OpenStep,
    Patcher,
    begin,
    current,
    enter,
    leave,
    replaying,
    untracked,
)
from otel_replay._data.http import Head
from otel_replay._instrumentors.common.credentials import offline
from otel_replay._instrumentors.http.exchange import Upload, closing, describe, text

# aiohttp inflates a body before anyone sees it, so on the tape its encoding goes by another name.
_INFLATED = "Inflated-"
_NO_PROTOCOL = SimpleNamespace(pause_reading=lambda: None, resume_reading=lambda **_: None)


def install(module: Any, patch: Patcher) -> None:
    reader = type("StreamReader", (_Reader, module.StreamReader), {})
    if not hasattr(module, "ClientMiddlewareType"):
        raise ImportError("aiohttp 3.12 or later is needed")

    async def exchange(inflating: bool, limit: int, request: Any, handler: Any) -> Any:
        if current() is None or "Upgrade" in request.headers:
            return await handler(request)
        url, payload = request.url, request.body
        body = bytes(payload._value) if isinstance(payload, module.BytesPayload) else None if payload else b""
        call = describe(
            request.method, url.host, url.port, url.raw_path_qs, text(request.headers.items()), body
        )
        upload = Upload(call) if body is None else None
        if upload:
            await _watch(payload, upload)

        async def fetch() -> Any:
            try:
                with request._timer:  # inside the step, so that it ends in a timeout, not a cancellation
                    return await handler(request)
            finally:
                if upload:
                    upload.settle()
                    del payload.write_with_length

        step = begin(call)
        response = await step.apull(
            fetch, Form(partial(_store, inflating), partial(_rebuild, module, request))
        )
        response.content = reader(step, response, limit)
        return response

    def request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
        if current() is None:
            return wrapped(*args, **kwargs)

        def setting(name: str) -> Any:
            return getattr(session, f"_{name}") if kwargs.get(name) is None else kwargs[name]

        ours = partial(exchange, setting("auto_decompress"), setting("read_bufsize"))
        changes: dict[str, Any] = {"middlewares": (*(setting("middlewares") or ()), ours)}
        if offline():  # the tape says whether time ran out
            timeout = setting("timeout")
            changes["timeout"] = copy.copy(timeout if hasattr(timeout, "total") else session.timeout)
            object.__setattr__(changes["timeout"], "total", None)
        return wrapped(*args, **kwargs | changes)

    patch.wrap(module.ClientSession, "_request", request)
    patch.wrap(module.ClientSession, "close", closing)
    patch.wrap(module.ClientResponse, "_wait_released", closing)
    patch.wrap(module.ClientResponse, "wait_for_close", closing)
    patch.wrap(module.ClientResponse, "release", _release)
    patch.wrap(module.ClientResponse, "close", _release)


def _release(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    with untracked():  # the callbacks that a real socket schedules are no part of the run's order
        return wrapped(*args, **kwargs)


async def _watch(payload: Any, upload: Upload) -> None:
    """Key the call by a payload that is streamed: as it is written, or on replay at once."""
    write, scope = payload.write_with_length, current()
    chunks: list[bytes] = []

    async def watched(writer: Any, length: int | None) -> None:
        async def seen(chunk: bytes) -> None:
            upload.add(chunk)
            await writer.write(chunk)

        token = enter(scope)  # a generator is the program's code, though aiohttp's own task runs it
        try:
            await write(SimpleNamespace(write=seen), length)
        finally:
            leave(token)
        upload.settle(whole=True)

    async def keep(chunk: bytes) -> None:
        chunks.append(chunk)

    async def again(writer: Any, length: int | None) -> None:
        for chunk in chunks:
            await writer.write(chunk)
        if failure:
            raise failure

    failure = None
    if replaying():
        try:
            await watched(SimpleNamespace(write=keep), None)
        except Exception as error:
            failure = error
            upload.settle()
    payload.write_with_length = again if replaying() else watched


def _store(inflating: bool, response: Any) -> bytes:
    headers = [
        (_INFLATED + name if inflating and name.lower() == "content-encoding" else name, value)
        for name, value in text(response.raw_headers)
    ]
    return Head(
        response.status, headers, response.reason or "", "HTTP/{}.{}".format(*response.version)
    ).dumps()


def _rebuild(module: Any, request: Any, data: bytes) -> Any:
    head, parts = Head.loads(data), module.client_reqrep
    known = {"request_info": request.request_info, "traces": request._traces, "loop": request.loop}
    known |= {"session": request._session, "writer": None, "continue100": None, "timer": None}
    if "stream_writer" in inspect.signature(module.ClientResponse).parameters:
        known["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **known)
    response.status, response.reason = head.status, head.reason
    response.version = module.HttpVersion10 if head.version == "HTTP/1.0" else module.HttpVersion11
    response._raw_headers = tuple((name.removeprefix(_INFLATED.encode()), value) for name, value in head.raw)
    decoded = [[part.decode("utf-8", "surrogateescape") for part in pair] for pair in response._raw_headers]
    spelt = _spellings(module)
    headers = parts.CIMultiDict((spelt.get(name.lower(), name), value) for name, value in decoded)
    response._headers = parts.CIMultiDictProxy(headers)
    response._raw_cookie_headers = tuple(response._headers.getall("Set-Cookie", ())) or None
    return response


@cache
def _spellings(module: Any) -> dict[str, str]:
    """aiohttp's native parser gives the headers that it knows its own spelling."""
    if module.http_parser.HttpResponseParser is module.http_parser.HttpResponseParserPy:
        return {}
    return {name.lower(): name for name in vars(module.hdrs).values() if type(name) is module.hdrs.istr}


class _Reader:
    """A response's content. When it runs dry it pulls from the step, where aiohttp's waits for the socket."""

    def __init__(self: Any, step: OpenStep, response: Any, limit: int) -> None:
        super().__init__(_NO_PROTOCOL, limit, loop=response._loop)  # type: ignore[call-arg]
        self._step, self._source = step, response.content
        self._held, self._pulling = b"", False
        if "chunked" in response.headers.get("Transfer-Encoding", ""):
            self.begin_http_chunk_receiving()

    async def _wait(self: Any, caller: str) -> None:
        self._pulling = True
        try:
            self.feed_data(await self._step.apull(self._fetch, RAW))
        except StopAsyncIteration:
            return self.feed_eof()  # type: ignore[no-any-return]
        finally:
            self._pulling = False
        if self._http_chunk_splits is not None:
            self.end_http_chunk_receiving()

    async def _fetch(self: Any) -> bytes:
        while True:  # until it has a chunk as the server framed it
            data, ended = await self._source.readchunk()
            self._held += data
            if self._held and (ended or not data or self._http_chunk_splits is None):
                chunk, self._held = self._held, b""
                return bytes(chunk)
            if not data and not ended:
                raise StopAsyncIteration

    async def wait_eof(self: Any) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")

    def set_exception(self: Any, *args: Any) -> None:
        """The response is released or closed. A read that is under way ends the step itself."""
        super().set_exception(*args)  # type: ignore[misc]
        if self._source is not None and self._source.exception() is None:
            self._source.set_exception(*args)
        if not self._pulling:
            self._step.close()
