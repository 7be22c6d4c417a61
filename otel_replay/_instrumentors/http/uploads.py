"""Request bodies that are streamed, and so can be keyed only as they pass.

While recording, the client reads the program's body through a watcher, when and how it would without
us. A replay needs the key before it can answer, so it reads the whole body first.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Any

from otel_replay._boundary import Call, current, enter, failsafe, fault, leave
from otel_replay._instrumentors.http import keys

WHAT = "a request's body"


class Upload:
    """Keys a call by its streamed body as that passes, holding no more than LARGEST_UPLOAD of it."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._headers = list(call.headers)
        self.scope = current()  # the body is the program's code, though the client runs it inside a step
        self.session = self.scope.session if self.scope else None
        self.source_failed = False  # the program's own generator or file has raised
        call.partial = True
        self.restart()

    def restart(self) -> None:
        """Forget what has passed, because the client begins the body again."""
        self._held = bytearray()
        self._start = b""
        self._digest = hashlib.sha256()

    def add(self, chunk: Any) -> None:
        """Take note of a chunk. One that is neither text nor bytes is for the client to skip or refuse."""
        try:
            self._held += chunk.encode() if isinstance(chunk, str) else chunk
        except (TypeError, ValueError, BufferError):
            return
        if len(self._held) > keys.LARGEST_UPLOAD:
            boundary = keys.boundary_of(self._headers)
            held = self._held.replace(boundary, keys.FIXED_BOUNDARY) if boundary else self._held
            cut = len(held) - len(boundary)  # the next chunk may complete a boundary
            self._start = self._start or bytes(held[: keys.START_SIZE])
            self._digest.update(held[:cut])
            self._held = held[cut:]

    def source_ended(self) -> None:
        """Take note that the program's generator or file has no more to give."""
        self.settle(whole=True)

    def settle(self, whole: bool = False) -> None:
        """Put into the call what has passed so far, which is all of the body if `whole`."""
        if not self._call.partial:
            return
        rest = keys.normalised(bytes(self._held), self._headers)
        if not whole:
            self._call.body = keys.start_of(self._start or rest)
        elif self._start:
            self._digest.update(rest)
            self._call.body = keys.abridged(self._start, self._digest.hexdigest())
        else:
            self._call.body = rest
        self._call.partial = not whole

    def watch(self, chunks: Iterator[Any]) -> Iterator[Any]:
        """Yield each of `chunks` as it is, having taken note of it."""
        while True:
            token = enter(self.scope)
            try:
                chunk = next(chunks)
            except StopIteration:
                break
            except Exception:
                self.source_failed = True
                raise
            finally:
                leave(token)
            try:
                self.add(chunk)
            except Exception as error:
                fault(error, WHAT, self.session)
            yield chunk
        with failsafe(WHAT, self.session):
            self.source_ended()

    async def awatch(self, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Do as `watch` does, for chunks that are awaited."""
        while True:
            token = enter(self.scope)
            try:
                chunk = await anext(chunks)
            except StopAsyncIteration:
                break
            finally:
                leave(token)
            try:
                self.add(chunk)
            except Exception as error:
                fault(error, WHAT, self.session)
            yield chunk
        with failsafe(WHAT, self.session):
            self.source_ended()

    def drain(self, source: Iterable[Any]) -> Drained:
        """Read the whole body now, for a replay. The result is the body to send if the step runs live."""
        drained = Drained()
        try:
            for chunk in self.watch(iter(source)):
                drained.keep(chunk)
        except Exception as error:
            drained.error = error
            self.settle()
        return drained

    async def adrain(self, source: AsyncIterable[Any]) -> Drained:
        """Do as `drain` does, for chunks that are awaited."""
        drained = Drained()
        try:
            async for chunk in self.awatch(aiter(source)):
                drained.keep(chunk)
        except Exception as error:
            drained.error = error
            self.settle()
        return drained


class WatchedChunks:
    """An iterable body as the client gets it while recording. Each pass over it is a pass over `source`."""

    def __init__(self, source: Any, upload: Upload) -> None:
        self._source = source
        self._upload = upload

    def __iter__(self) -> Iterator[Any]:
        token = enter(self._upload.scope)
        try:
            chunks = iter(self._source)
        finally:
            leave(token)
        return self._upload.watch(chunks)


class WatchedFile:
    """A file body as http.client gets it while recording. Each read of it is the same read of `file`."""

    def __init__(self, file: Any, upload: Upload) -> None:
        self._file = file
        self._upload = upload

    def read(self, size: int = -1) -> Any:
        upload = self._upload
        token = enter(upload.scope)
        try:
            block = self._file.read(size)
            if block and isinstance(self._file, io.TextIOBase):  # http.client can't see that it is one
                block = block.encode("iso-8859-1")
        except Exception:
            upload.source_failed = True
            raise
        finally:
            leave(token)
        with failsafe(WHAT, upload.session):
            if block:
                upload.add(block)
            elif size:
                upload.source_ended()
        return block


class Drained:
    """A body that a replay has read. It gives the same chunks, and then the same error, on each pass."""

    def __init__(self) -> None:
        self._chunks: list[Any] = []
        self.error: Exception | None = None

    def keep(self, chunk: Any) -> None:
        """Add a chunk, as a copy if the program could fill its buffer again."""
        with suppress(TypeError):
            chunk = chunk if isinstance(chunk, bytes) else bytes(memoryview(chunk))
        self._chunks.append(chunk)

    def __iter__(self) -> Iterator[Any]:
        yield from self._chunks
        if self.error is not None:
            raise self.error

    async def __aiter__(self) -> AsyncIterator[Any]:
        for chunk in self:
            yield chunk


def as_bytes(body: Any) -> bytes | None:
    """Return the content of a body that is bytes or some other buffer, and None for any other body."""
    if isinstance(body, bytes):
        return body
    if hasattr(body, "read"):  # an mmap is both, and clients read it as a file
        return None
    try:
        return bytes(memoryview(body))
    except TypeError:
        return None


def is_streamed(body: Any) -> bool:
    """Whether a body for which `as_bytes` gives None is a file or an iterable. This does not touch it."""
    if isinstance(body, str):
        return False
    return hasattr(body, "read") or isinstance(body, Iterable) or hasattr(type(body), "__getitem__")


def chunks_of(body: Any) -> Iterator[Any]:
    """Yield a file or an iterable in the pieces that http.client would send, for a replay to read."""
    if not hasattr(body, "read"):
        yield from body
        return
    while block := body.read(8192):
        yield block.encode("iso-8859-1") if isinstance(body, io.TextIOBase) else block


def watched(body: Any, upload: Upload) -> WatchedFile | WatchedChunks:
    """Return what to give http.client in place of a file or an iterable."""
    return WatchedFile(body, upload) if hasattr(body, "read") else WatchedChunks(body, upload)
