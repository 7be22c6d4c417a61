"""`asyncio.wait` and `as_completed`, whose results depend on timing and on the order of a set."""

from __future__ import annotations

import asyncio
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from otel_replay._boundary import current, failsafe, untracked
from otel_replay._instrumentors.concurrency.choices import SLICE, as_recorded, chosen, in_order, patience

_ORDER = "the order in which tasks finished"


async def wait(original: Any, fs: Any, **kwargs: Any) -> Any:
    """Record which futures the wait ended with. A replay waits for those, and gives the same two sets."""
    scope = current()
    if scope is None or not isinstance(fs, set | frozenset | list | tuple):
        return await original(fs, **kwargs)
    given = frozenset(fs) if isinstance(fs, set | frozenset) else tuple(fs)  # `fs` may change meanwhile
    done, pending = await original(fs, **kwargs)
    was_done, was_pending = chosen("wait", in_order(given), [list(done), list(pending)])
    for late in patience(scope, was_done):
        with untracked():
            await original(late, timeout=SLICE)
    if not all(future.done() for future in was_done):
        return done, pending
    return as_recorded(scope, done, was_done), as_recorded(scope, pending, was_pending)


def as_completed(original: Any, fs: Any, **kwargs: Any) -> Any:
    """Start bare coroutines, and report the futures that are done already, in the order given.

    The original does both in the order of a set, on which no program can rely.
    """
    loop = asyncio._get_running_loop()
    if current() is None or loop is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return original(fs, **kwargs)
    # An iterator can be read only once and a coroutine started only once, so each fault from here on
    # has to fall back on what has been made of them so far.
    given = fs if isinstance(fs, set | frozenset) else original.also(dict.fromkeys, fs)
    with failsafe(_ORDER):
        given = in_order(given)
    futures = [original.also(asyncio.ensure_future, awaitable) for awaitable in given]
    finished = [future for future in futures if future.done()]
    if len(finished) > 1:
        rest = original([future for future in futures if not future.done()], **kwargs)
        with failsafe(_ORDER):
            return _chained([original([future]) for future in finished], rest)
    return original(futures, **kwargs)


def _chained(finished: list[Any], rest: Any) -> Iterator[Any]:
    """Several results of `as_completed` as one, with `rest` watching its futures from now on."""
    if not inspect.isgenerator(rest):
        return _Chain([*finished, rest])
    started = _started(rest)  # before Python 3.13 it starts watching only when first asked
    next(started)
    return itertools.chain(*finished, started)


def _started(waits: Iterator[Any]) -> Iterator[Any]:
    """Take the first of `waits` and yield None. Then yield them all."""
    first = next(waits, None)
    if first is None:
        yield None
        return
    try:
        yield None
    except GeneratorExit:
        first.close()  # or Python would warn that it was never awaited
        raise
    yield first
    yield from waits


class _Chain:
    """Several iterators as one, for `for` and for `async for`, as `as_completed` gives from Python 3.13."""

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
