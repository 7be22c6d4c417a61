"""`asyncio.wait` and `as_completed`, whose results depend on timing and on the order of a set."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterator
from typing import Any

from otel_replay._boundary import current, untracked
from otel_replay._instrumentors.concurrency.choices import SLICE, as_recorded, chosen, in_order, patience


async def wait(original: Any, fs: Any, **kwargs: Any) -> Any:
    scope = current()
    if scope is None or not isinstance(fs, set | frozenset | list | tuple):
        return await original(fs, **kwargs)
    futures = in_order(fs)
    done, pending = await original(fs, **kwargs)
    was_done, was_pending = chosen("wait", futures, [list(done), list(pending)])
    for late in patience(scope, was_done):
        with untracked():
            await original(late, timeout=SLICE)
    if not all(future.done() for future in was_done):
        return done, pending
    return as_recorded(scope, done, was_done), as_recorded(scope, pending, was_pending)


def as_completed(original: Any, fs: Any, **kwargs: Any) -> Any:
    """It would start bare coroutines, and report futures that are already done, in the order of a set.

    No program can rely on that order, so in a run it is always the order given.
    """
    loop = asyncio._get_running_loop()
    if current() is None or loop is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return original(fs, **kwargs)
    futures = [asyncio.ensure_future(awaitable) for awaitable in in_order(fs)]
    finished = [future for future in futures if future.done()]
    if len(finished) < 2:
        return original(futures, **kwargs)
    rest = original([future for future in futures if not future.done()], **kwargs)
    if inspect.isgenerator(rest):  # before Python 3.13 it starts watching only when first asked
        rest = _started(rest)
        next(rest)
    return _Chain([*(original([future]) for future in finished), rest])


def _started(waits: Iterator[Any]) -> Iterator[Any]:
    first = next(waits, None)
    if first is None:
        yield None
        return
    try:
        yield None
    except GeneratorExit:
        first.close()
        raise
    yield first
    yield from waits


class _Chain:
    """Several `as_completed` iterators as one, plain or (from Python 3.13) asynchronous."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts[::-1]

    def __iter__(self) -> _Chain:
        return self

    def __aiter__(self) -> _Chain:
        return self

    def __next__(self) -> Any:
        while self._parts:
            if (item := next(self._parts[-1], None)) is not None:
                return item
            self._parts.pop()
        raise StopIteration

    async def __anext__(self) -> Any:
        while self._parts:
            if (item := await anext(self._parts[-1], None)) is not None:
                return item
            self._parts.pop()
        raise StopAsyncIteration
