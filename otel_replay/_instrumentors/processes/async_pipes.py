"""The streams of an asyncio subprocess. Each has the real stream behind it, or on replay the tape."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

from otel_replay._boundary import RAW, Original, afail_open, current, fail_open, replaying
from otel_replay._instrumentors.processes.child import Child, Feed

LIMIT = 2**16  # asyncio's default for a stream's buffer


class Reader(asyncio.StreamReader):
    """A reader that, whenever it runs dry, takes the next chunk from the real one or from the tape."""

    _buffer: bytearray

    def __init__(self, child: Child, label: str, real: Any, limit: int) -> None:
        super().__init__(limit)
        self._child, self._real, self._feed = child, real, Feed(child, label)

    def __repr__(self) -> str:
        return repr(self._real) if self._real else "<StreamReader>"

    async def _wait_for_data(self, _caller: str) -> None:
        if chunk := await afail_open(_read, self._real and self._real.read, self, (LIMIT,), {}):
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def at_eof(self) -> Any:
        if self._buffer or super().at_eof():
            return not self._buffer
        return fail_open(_noted_flag, self._real.at_eof if self._real else _no, "at_eof", (), {})

    def set_exception(self, exc: Any) -> None:
        super().set_exception(exc)
        if self._real:  # which is the one that a pending read waits on
            self._real.set_exception(exc)


async def _read(wrapped: Original, reader: Reader, args: Any, _kwargs: Any) -> bytes:
    """Return the next chunk, as a part of the pipe's step. It is empty at the end."""

    async def fetch() -> bytes:
        chunk: bytes = await wrapped(*args)
        if not chunk:
            raise StopAsyncIteration
        return chunk

    chunk = b""
    try:
        while not chunk:  # redaction may have emptied one
            with reader._feed as step:
                chunk = await step.apull(reader._child.if_real(fetch), RAW)
    except StopAsyncIteration:
        return b""
    return chunk


def _no() -> bool:
    return False


def _noted_flag(wrapped: Original, label: str, _args: Any, _kwargs: Any) -> bool:
    """Ask the real stream whether its other end has gone. The tape notes each time that it had."""
    scope = current()
    if scope is None:
        return bool(wrapped())
    name = scope.name(label)
    answer = bool(scope.session.recall(name) if replaying() else wrapped())
    if answer:
        scope.session.note(name, b"true")
    return answer


class Writer(asyncio.StreamWriter):
    """A writer whose writes, drains and closing are steps."""

    def __init__(self, child: Child, real: Any) -> None:
        self._child, self._real, self._closing = child, real, False

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)

    def __repr__(self) -> str:
        return repr(self._real) if self._real else "<StreamWriter>"

    def __del__(self, *_: Any) -> None:
        """Leave the warning about an unclosed stream to the real writer."""

    def write(self, data: Any) -> None:
        fail_open(_write, self._real and self._real.write, self, (data,), {})

    def writelines(self, data: Iterable[Any]) -> None:
        fail_open(_write, self._real and self._real.write, self, (b"".join(data),), {})

    async def drain(self) -> None:
        await afail_open(_drain, self._real and self._real.drain, self, (), {})

    def can_write_eof(self) -> bool:
        return True

    def close(self) -> None:
        self._closing = True
        if self._real:
            self._real.close()

    write_eof = close

    def is_closing(self) -> Any:
        ask = self._real.is_closing if self._real else _no
        return self._closing or fail_open(_noted_flag, ask, "is_closing", (), {})

    async def wait_closed(self) -> None:
        await afail_open(_wait_closed, self._real and self._real.wait_closed, self, (), {})


def _write(wrapped: Original, writer: Writer, args: Any, _kwargs: Any) -> None:
    data = args[0]
    key = bytes(data) if isinstance(data, bytes | bytearray | memoryview) else data
    writer._child.perform("stdin", partial(wrapped, data), input=key)


async def _drain(wrapped: Original, writer: Writer, _args: Any, _kwargs: Any) -> None:
    await writer._child.aperform("drain", wrapped)


async def _wait_closed(wrapped: Original, writer: Writer, _args: Any, _kwargs: Any) -> None:
    await writer._child.aperform("close", wrapped)
