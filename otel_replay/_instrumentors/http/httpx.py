"""Records httpx and httpx2, which carry most model clients.

It stands where a client chooses its transport, so it sees mounts, custom transports and each hop of a
redirect.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from otel_replay._boundary import (
    RAW,
    Call,
    Form,
    OpenStep,
    Patcher,
    afail_open,
    begin,
    current,
    fail_open,
    failsafe,
    fault,
    replaying,
    require,
    require_parameters,
    untracked,
)
from otel_replay._data.http import Head, text_headers
from otel_replay._instrumentors.http import httpx_streams, inflation, redacted_reads, uploads
from otel_replay._instrumentors.http.exchange import closing, elapsed
from otel_replay._instrumentors.http.keys import describe_request

# These call an application in this process. Its code is part of the run, and makes its own steps.
_IN_PROCESS = {"ASGITransport", "WSGITransport", "_TestClientTransport", "ASGIWebSocketTransport"}
# The modules whose async generators carry a response's body.
_STREAMS = re.compile(rf"(httpx|httpcore)2?\.|(openai|anthropic|groq)\._streaming|{httpx_streams.__name__}")


def install(module: Any, patch: Patcher) -> None:
    require(module, "ASGITransport", "WSGITransport", "ByteStream", "Request._content", "Response._content")
    require(module, "Response._get_content_decoder", "Response._decoder", "_decoders.IdentityDecoder")
    exchanges = _Exchanges(module)
    for client in module.Client, module.AsyncClient:
        require_parameters(client._transport_for_url, "url")
        patch.set(client, "_transport_for_url", _choosing(client._transport_for_url, exchanges))
    patch.wrap(module.AsyncClient, "aclose", closing)
    patch.wrap(module.AsyncClient, "__aexit__", closing)
    patch.set(module.Response, "elapsed", _recorded_duration(module.Response.elapsed))
    patch.wrap(module.Response, "_get_content_decoder", _get_decoder, unless=inflation.is_ordinary)
    readers = ("__getitem__", "__repr__", "get_list", "items", "multi_items", "raw", "values")
    redacted_reads.watch(patch, module.Headers, *readers)
    patch.later("asyncio", _finalize_streams_untracked)


def _choosing(choose: Callable[[Any, Any], Any], exchanges: _Exchanges) -> Callable[[Any, Any], Any]:
    """Return a `_transport_for_url` which, within a run, puts a `_Transport` before the one chosen."""

    @wraps(choose)
    def transport_for_url(client: Any, url: Any) -> Any:
        real = choose(client, url)
        if current() is None or type(real).__name__ in _IN_PROCESS:
            return real
        try:
            return _Transport(real, exchanges)
        except Exception as error:
            fault(error, "a request")
            return real

    return transport_for_url


def _get_decoder(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    decoder = wrapped(*args, **kwargs)
    if type(decoder).__name__ != "IdentityDecoder":
        inflation.note_inflating(response)
    return decoder


def _recorded_duration(original: property) -> property:
    def get(response: Any) -> Any:
        value = original.__get__(response)
        with failsafe("a response's duration"):
            value = elapsed(value)
        return value

    return property(get, original.fset, original.fdel, original.__doc__)


def _finalize_streams_untracked(asyncio: Any, patch: Patcher) -> None:
    """Keep the closing of an abandoned stream out of the run's order, since the collector decides when."""

    def finalize(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
        frame = args[0].ag_frame
        if frame is None or not _STREAMS.match(str(frame.f_globals.get("__name__"))):
            return wrapped(*args)
        with untracked():
            return wrapped(*args)

    patch.wrap(asyncio.BaseEventLoop, "_asyncgen_finalizer_hook", finalize)


class _Transport:
    """Stands before a client's real transport for one request, and fails open."""

    __slots__ = ("_exchanges", "_real")

    def __init__(self, real: Any, exchanges: _Exchanges) -> None:
        self._real = real
        self._exchanges = exchanges

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def handle_request(self, request: Any) -> Any:
        return fail_open(self._exchanges.make, self._real.handle_request, None, (request,), {})

    def handle_async_request(self, request: Any) -> Any:
        return afail_open(self._exchanges.amake, self._real.handle_async_request, None, (request,), {})


class _Exchanges:
    """Makes steps of the requests of one library, httpx or httpx2, whose own classes it has to use."""

    def __init__(self, module: Any) -> None:
        bases = (module.SyncByteStream, module.AsyncByteStream)
        self._sending: Any = type("Sending", (httpx_streams.Sending, *bases), {})
        self._receiving: Any = type("Receiving", (httpx_streams.Receiving, *bases), {})
        self._head = Form(_store_head, partial(_rebuild_head, module))

    def make(self, handle: Any, _: None, args: Any, kwargs: Any) -> Any:
        """Make a step of the request in `args`, which `handle` sends if the step is live."""
        (request,) = args
        call, fetch = _describe(request), partial(handle, request)
        if not hasattr(request, "_content"):
            upload = uploads.Upload(call)
            body = upload.drain(request.stream) if replaying() else request.stream
            fetch = partial(self._sending(body, upload).send, handle, request)
        step = begin(call)
        return self._attach(step, call, step.pull(fetch, redacted_reads.noting(self._head)))

    async def amake(self, handle: Any, _: None, args: Any, kwargs: Any) -> Any:
        """Do as `make` does, for an async client."""
        (request,) = args
        call, fetch = _describe(request), partial(handle, request)
        if not hasattr(request, "_content"):
            upload = uploads.Upload(call)
            body = await upload.adrain(request.stream) if replaying() else request.stream
            fetch = partial(self._sending(body, upload).asend, handle, request)
        step = begin(call)
        return self._attach(step, call, await step.apull(fetch, redacted_reads.noting(self._head)))

    def _attach(self, step: OpenStep, call: Call, response: Any) -> Any:
        if response.is_closed:  # a mock or a custom transport has read it already
            step.pull(lambda: getattr(response, "_content", b""), RAW, last=True)
        else:
            response.stream = self._receiving(step, response.stream)
            if step.live:
                inflation.watch(response, call)
        return response


def _describe(request: Any) -> Call:
    url, headers, body = request.url, text_headers(request.headers.raw), getattr(request, "_content", None)
    return describe_request(request.method, url.host, url.port, url.raw_path.decode(), headers, body)


def _store_head(response: Any) -> bytes:
    headers = text_headers(response.headers.raw)
    if response.is_closed and "content-encoding" in response.headers:  # only its decoded content is left
        headers = [pair for pair in headers if pair[0].lower() not in ("content-encoding", "content-length")]
    head = Head(response.status_code, headers, response.reason_phrase, response.http_version)
    return inflation.stored(response, head)


def _rebuild_head(module: Any, data: bytes) -> Any:
    head = Head.loads(data)
    extensions = {"http_version": head.version.encode(), "reason_phrase": head.reason.encode()}
    response = module.Response(
        head.status, headers=head.as_sent().raw, stream=module.ByteStream(b""), extensions=extensions
    )
    if head.is_inflated:
        response._decoder = module._decoders.IdentityDecoder()
        inflation.note_rebuilt(response)
    return response
