"""httpx and httpx2, which carry most model clients.

The seam is the choice of a transport, so mounts, custom transports and each hop of a redirect are seen.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

from otel_replay._boundary import RAW, Call, Form, OpenStep, Patcher, begin, current, replaying, untracked
from otel_replay._data.http import Head
from otel_replay._instrumentors.http.exchange import Upload, closing, describe, elapsed

# These call an application in this process. Its code is part of the run, and makes its own steps.
_IN_PROCESS = {"ASGITransport", "WSGITransport", "_TestClientTransport", "ASGIWebSocketTransport"}
_STREAMS = re.compile(rf"(httpx|httpcore)2?\.|(openai|anthropic|groq)\._streaming|{__name__}")


def install(module: Any, patch: Patcher) -> None:
    bases = (module.SyncByteStream, module.AsyncByteStream)
    sending = type("Sending", (_Sending, *bases), {})
    receiving: Any = type("Receiving", (_Receiving, *bases), {})
    head = Form(_store, partial(_rebuild, module))

    class Transport:
        def __init__(self, real: Any) -> None:
            self.real = real

        def __getattr__(self, name: str) -> Any:
            return getattr(self.real, name)

        def handle_request(self, request: Any) -> Any:
            call = _describe(request)
            fetch = partial(self.real.handle_request, request)
            if not hasattr(request, "_content"):
                upload = Upload(call)
                chunks = (upload.drain if replaying() else upload.watch)(request.stream)
                fetch = _uploading(request, sending(chunks), upload)(fetch)
            step = begin(call)
            return receiving.attach(step, step.pull(fetch, head))

        async def handle_async_request(self, request: Any) -> Any:
            call = _describe(request)
            fetch: Any = partial(self.real.handle_async_request, request)
            if not hasattr(request, "_content"):
                upload = Upload(call)
                chunks = await upload.adrain(request.stream) if replaying() else upload.awatch(request.stream)
                fetch = partial(_within, _uploading(request, sending(chunks), upload), fetch)
            step = begin(call)
            return receiving.attach(step, await step.apull(fetch, head))

    def choosing(choose: Any) -> Any:
        @wraps(choose)
        def transport_for_url(client: Any, url: Any) -> Any:
            real = choose(client, url)
            return real if current() is None or type(real).__name__ in _IN_PROCESS else Transport(real)

        return transport_for_url

    for client in module.Client, module.AsyncClient:
        patch.set(client, "_transport_for_url", choosing(client._transport_for_url))
    patch.wrap(module.AsyncClient, "aclose", closing)
    patch.wrap(module.AsyncClient, "__aexit__", closing)
    patch.later("asyncio", _finalize_streams_untracked)
    timed = module.Response.elapsed
    patch.set(module.Response, "elapsed", timed.getter(lambda response: elapsed(timed.fget(response))))


def _finalize_streams_untracked(asyncio: Any, patch: Patcher) -> None:
    """A stream that is left is closed when it is collected, which is not at the same moment on replay."""

    def finalize(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> None:
        frame = args[0].ag_frame
        with untracked() if frame and _STREAMS.match(str(frame.f_globals.get("__name__"))) else nullcontext():
            wrapped(*args)

    patch.wrap(asyncio.BaseEventLoop, "_asyncgen_finalizer_hook", finalize)


def _describe(request: Any) -> Call:
    url, body = request.url, getattr(request, "_content", None)
    return describe(request.method, url.host, url.port, url.raw_path.decode(), _text(request.headers), body)


def _text(headers: Any) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers.raw]


def _store(response: Any) -> bytes:
    headers = _text(response.headers)
    if response.is_closed and "content-encoding" in response.headers:  # only its decoded content is left
        headers = [pair for pair in headers if pair[0].lower() not in ("content-encoding", "content-length")]
    return Head(response.status_code, headers, response.reason_phrase, response.http_version).dumps()


def _rebuild(module: Any, data: bytes) -> Any:
    head = Head.loads(data)
    extensions = {"http_version": head.version.encode(), "reason_phrase": head.reason.encode()}
    return module.Response(
        head.status, headers=head.raw, stream=module.ByteStream(b""), extensions=extensions
    )


@contextmanager
def _uploading(request: Any, stream: Any, upload: Upload) -> Iterator[None]:
    original, request.stream = request.stream, stream
    try:
        yield
    finally:
        upload.settle()
        if request.stream is stream:  # a redirect or a retry starts from the program's own
            request.stream = original


async def _within(block: Any, fetch: Any) -> Any:
    with block:
        return await fetch()


class _Sending:
    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks

    def __iter__(self) -> Any:
        return self._chunks

    __aiter__ = __iter__


class _Receiving:
    """A response's body, pulled through its step."""

    def __init__(self, step: OpenStep, stream: Any) -> None:
        self._step = step
        self._stream = stream
        self._waiting = False

    @classmethod
    def attach(cls, step: OpenStep, response: Any) -> Any:
        if response.is_closed:  # a mock or a custom transport has read it already
            step.pull(lambda: getattr(response, "_content", b""), RAW, last=True)
        else:
            response.stream = cls(step, response.stream)
        return response

    def __iter__(self) -> Iterator[bytes]:
        pull, fetch = self._step.pull, iter(self._stream).__next__
        while True:
            self._waiting = True
            try:
                chunk = pull(fetch, RAW)
            except StopIteration:
                return
            finally:
                self._waiting = False
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pull, chunks = self._step.apull, aiter(self._stream)
        try:
            while True:
                self._waiting = True
                chunk = await pull(chunks.__anext__, RAW)
                self._waiting = False
                yield chunk
        except StopAsyncIteration:
            return
        finally:
            self._waiting = False
            if isinstance(chunks, AsyncGenerator):
                with untracked():
                    await chunks.aclose()

    def _leave(self) -> None:
        # If another task closes it during a read, how that read ends is how the step ends.
        if not self._waiting:
            self._step.close()

    def close(self) -> None:
        self._leave()
        self._stream.close()

    async def aclose(self) -> None:
        self._leave()
        await closing(self._stream.aclose, None, (), {})
