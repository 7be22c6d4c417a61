"""A `Popen`'s pipes, recorded below their buffers, so that any way of reading one replays."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, SupportsIndex

from otel_replay import _codec as codec
from otel_replay._boundary import RAW, Original, current, fail_open, failsafe, fault, replaying
from otel_replay._instrumentors.common.uncaptured import reach, refuse
from otel_replay._instrumentors.processes.child import Child, Feed

_CHUNK = 65536
_BUFFER_NOTE = "pipe buffer"


class _Pipe(io.RawIOBase):
    """Takes the place of a pipe's `FileIO`, which is `real`. A process from the tape has none."""

    closefd = True
    owns_real = False  # until it is in use, its closing must leave the real pipe open

    def __init__(self, child: Child, label: str, real: Any) -> None:
        self.child, self.label, self.real = child, label, real
        self.name = label if real is None else real.name
        self.mode = "wb" if label == "stdin" else "rb"
        self.left = b""  # of a recorded chunk, which redaction may have made longer than was asked for
        self.ended = False
        self.feed = Feed(child, label)

    def __repr__(self) -> str:
        return f"<_io.FileIO name={self.name!r} mode={self.mode!r}>" if self.real is None else repr(self.real)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Refuse to be pickled, in the words that this release of Python has for a file."""
        with io.FileIO(os.devnull) as file:
            return file.__reduce_ex__(protocol)

    def readable(self) -> bool:
        return self.label != "stdin"

    def writable(self) -> bool:
        return self.label == "stdin"

    def fileno(self) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        what = f"reads or writes on the file descriptor of {self.child.name!r}'s {self.label}"
        if self.real is None:
            refuse(what)
        with failsafe("a pipe's file descriptor"):
            if not replaying():
                reach(what)
        return int(self.real.fileno())

    def readinto(self, buffer: Any, /) -> Any:
        return fail_open(_read_into, self.real and self.real.readinto, self, (buffer,), {})

    def readall(self) -> Any:
        chunks, buffer = [], memoryview(bytearray(_CHUNK))
        while size := fail_open(_read_into, self.real and self.real.readinto, self, (buffer,), {}):
            chunks.append(bytes(buffer[:size]))
        return None if size is None and not chunks else b"".join(chunks)

    def write(self, data: Any, /) -> Any:
        return fail_open(_write, self.real and self.real.write, self, (data,), {})

    def close(self) -> None:
        super().close()
        if not self.owns_real:
            return
        try:
            self.feed.close()
        except Exception as error:
            fault(error, "the end of a command's output")
        if self.real is not None:
            self.real.close()

    def _dealloc_warn(self, source: object) -> None:
        """Give the ResourceWarning for a pipe that was left open. The buffer above asks by this name."""
        if self.owns_real and self.real is not None:
            self.real._dealloc_warn(source)

    def __del__(self) -> None:
        # Freeing the real pipe gives that warning, where no buffer has, and closes it.
        self.real = None
        super().__del__()


def _read_into(wrapped: Original, pipe: _Pipe, args: Any, _kwargs: Any) -> Any:
    """Read one chunk, as a part of the pipe's step. Return its size, or None if the read would block."""
    if pipe.real is not None and (current() is None or pipe.closed) and not pipe.left:
        return wrapped(*args)
    if pipe.closed:
        raise wrapped.raises(ValueError("I/O operation on closed file"))
    try:
        buffer = memoryview(args[0]).cast("B")
    except TypeError as error:
        wrapped.raises(error)
        raise

    def fetch() -> bytes:
        size = wrapped(buffer)
        if not size:
            raise BlockingIOError if size is None else StopIteration
        return bytes(buffer[:size])

    left = pipe.left
    while buffer and not (left or pipe.ended):  # redaction may have emptied a chunk
        try:
            with pipe.feed as step:
                left = step.pull(pipe.child.if_real(fetch), RAW)
        except StopIteration:
            pipe.ended = True
        except BlockingIOError:
            return None
    size = min(len(buffer), len(left))
    buffer[:size], pipe.left = left[:size], left[size:]
    return size


def _write(wrapped: Original, pipe: _Pipe, args: Any, _kwargs: Any) -> Any:
    """Write once, as a step. Return how much was written, or None if the write would block."""
    if current() is None and pipe.real is not None:
        return wrapped(*args)
    data = _written_bytes(wrapped, args[0])
    if current() is None:
        return len(data)

    def unwritten() -> int | None:
        written = wrapped(data)
        return None if written is None else len(data) - int(written)

    # The step keeps the rest, not the count: on replay the data may hold a placeholder of another length.
    rest = pipe.child.perform("stdin", unwritten, input=data)
    return None if rest is None else len(data) - rest


def _written_bytes(wrapped: Original, data: Any) -> bytes:
    """Return a copy of what is to be written to a pipe, or raise the TypeError that writing it would."""
    if type(data) is bytes:
        return data
    copy = io.BytesIO()
    wrapped.also(copy.write, data)
    return copy.getvalue()


def _is_text(options: dict[str, Any]) -> bool:
    """Tell whether `Popen` opens its pipes as text, given its arguments by name."""
    return any(options.get(name) for name in ("text", "universal_newlines", "encoding", "errors"))


def recorded_stream(child: Child, label: str, stream: Any, options: dict[str, Any]) -> Any:
    """Return the stack of buffers that `Popen` builds, on a recorded pipe. It takes over from `stream`.

    `stream` is None for a process from the tape. It stays usable if this fails.
    """
    layers = [stream]
    while isinstance(layers[-1], io.TextIOWrapper | io.BufferedReader | io.BufferedWriter):
        layers.append(layers[-1].buffer if isinstance(layers[-1], io.TextIOWrapper) else layers[-1].raw)
    real = layers.pop()
    if real is not None and type(real) is not io.FileIO:  # a test's mock, or another library's pipe
        return stream
    pipe = _Pipe(child, label, real)
    ours: Any = pipe
    size, writing = options.get("bufsize"), label == "stdin"
    if size != 0:
        buffered = io.BufferedWriter if writing else io.BufferedReader
        ours = buffered(ours, size if size and size > 1 else _default_buffer_size(real))
    if _is_text(options):
        encoding = options.get("encoding") or ("utf-8" if sys.flags.utf8_mode else "locale")
        ours = io.TextIOWrapper(ours, encoding, options.get("errors"), None, writing and size == 1, writing)
    for layer in layers:
        layer.detach()
    pipe.owns_real = True
    return ours


def _default_buffer_size(real: io.FileIO | None) -> int:
    """Return the size that `open` chooses. It decides where writes are cut into steps, so the tape has it."""
    scope = current()
    if real is None:
        noted = scope.session.recall(_BUFFER_NOTE) if scope else None
        size = codec.loads(noted) if noted else io.DEFAULT_BUFFER_SIZE
    else:
        size = getattr(os.fstat(real.fileno()), "st_blksize", 0)  # which Windows lacks
        if size <= 1 or sys.version_info >= (3, 14):
            size = max(size, io.DEFAULT_BUFFER_SIZE)
    if scope:
        scope.session.note(_BUFFER_NOTE, codec.dumps(size))
    return int(size)
