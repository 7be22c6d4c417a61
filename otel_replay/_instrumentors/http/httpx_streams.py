"""The streams that stand in for the bodies of httpx's requests and responses.

Each is mixed with the stream classes of httpx or of httpx2, since a client checks for its own.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from otel_replay._boundary import RAW, OpenStep, afail_open, current, failsafe, fault, untracked
from otel_replay._instrumentors.http import uploads
from otel_replay._instrumentors.http.exchange import RESPONSE_BODY, closing


class Sending:
    """A request's stream while a transport sends it. A transport that retries may pass over it again."""

    def __init__(self, body: Any, upload: uploads.Upload) -> None:
        self._body = body
        self._upload = upload

    def __iter__(self) -> Iterator[bytes]:
        with failsafe(uploads.WHAT, self._upload.session):
            self._upload.restart()
        return self._upload.watch(iter(self._body))

    def __aiter__(self) -> AsyncIterator[bytes]:
        with failsafe(uploads.WHAT, self._upload.session):
            self._upload.restart()
        return self._upload.awatch(aiter(self._body))

    def send(self, handle: Any, request: Any) -> Any:
        """Return `handle(request)`, during which this is the request's stream."""
        original, request.stream = request.stream, self
        try:
            return handle(request)
        finally:
            if request.stream is self:  # a redirect starts from the program's own
                request.stream = original
            self._upload.settle()

    async def asend(self, handle: Any, request: Any) -> Any:
        """Do as `send` does, for an async transport."""
        original, request.stream = request.stream, self
        try:
            return await handle(request)
        finally:
            if request.stream is self:
                request.stream = original
            self._upload.settle()


class Receiving:
    """A response's body, pulled through its step. If the step fails, the rest comes unrecorded.

    The real body is read as a generator, since a generator shows whether an error came out of it: it has
    then lost its frame. That tells the program's errors from our faults at no cost for each chunk.
    """

    def __init__(self, step: OpenStep, stream: Any) -> None:
        scope = current()
        self._session = scope.session if scope else None
        self._step = step
        self._stream = stream
        self._waiting = False

    def __iter__(self) -> Iterator[bytes]:
        source = iter(self._stream)
        chunks: Any = source if isinstance(source, GeneratorType) else (chunk for chunk in source)
        pull, fetch = self._step.pull, chunks.__next__
        while True:
            self._waiting = True
            try:
                chunk = pull(fetch, RAW)
            except StopIteration:
                return
            except Exception as error:
                if chunks.gi_frame is None or not self._step.live:
                    raise
                fault(error, RESPONSE_BODY, self._session)
                break
            finally:
                self._waiting = False
            yield chunk
        yield from chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        source = aiter(self._stream)
        chunks: Any = source if isinstance(source, AsyncGeneratorType) else (chunk async for chunk in source)
        pull, fetch = self._step.apull, chunks.__anext__
        try:
            while True:
                self._waiting = True
                try:
                    chunk = await pull(fetch, RAW)
                except StopAsyncIteration:
                    return
                except Exception as error:
                    if chunks.ag_frame is None or not self._step.live:
                        raise
                    fault(error, RESPONSE_BODY, self._session)
                    break
                finally:
                    self._waiting = False
                yield chunk
            async for chunk in chunks:
                yield chunk
        finally:
            # Closing a body that was never read would start it, which warns if the loop is shutting down.
            if self._step.live:
                with untracked():
                    await chunks.aclose()

    def close(self) -> None:
        with failsafe(RESPONSE_BODY, self._session):
            self._leave()
        self._stream.close()

    async def aclose(self) -> None:
        with failsafe(RESPONSE_BODY, self._session):
            self._leave()
        await afail_open(closing, self._stream.aclose, None, (), {})

    def _leave(self) -> None:
        # If another task closes it during a read, how that read ends is how the step ends.
        if not self._waiting:
            self._step.close()
