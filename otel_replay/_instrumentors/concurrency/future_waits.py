"""Blocking waits for `concurrent.futures`: whether each timed out, and which futures it found done."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, fail_open, failsafe, require, untracked
from otel_replay._boundary.values import optional
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.choices import (
    SLICE,
    as_recorded,
    chosen,
    decided,
    in_order,
    patience,
)
from otel_replay._instrumentors.concurrency.points import sync_point, take_position
from otel_replay._instrumentors.concurrency.thread_waits import EXPIRED, timed, timeout_in

_ORDER = "the order in which jobs finished"

# The originals of `wait` and `as_completed` are called untracked throughout. They wait on an Event,
# as often as timing has it.


def _outcome(wrapped: Any, future: Any, args: Any, kwargs: Any) -> Any:
    """`result` and `exception`. A job may itself raise TimeoutError, so the waiting comes first."""
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    if (timeout := timeout_in(args, kwargs)) is None:
        scope.session.rest(scope)
        return wrapped(*args, **kwargs)

    def attempt(seconds: float | None) -> Any:
        with future._condition:
            return wrapped.also(future._condition.wait_for, future.done, seconds) or EXPIRED

    if timed(scope, timeout, attempt) is EXPIRED:
        raise wrapped.raises(TimeoutError())
    return wrapped(*args, **kwargs)


def _wait(original: Any, fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    scope = current()
    if scope is None:
        return original(fs, timeout, return_when)
    # An iterator can be read only once, so a fault from here on has to fall back on the copy.
    given = fs if isinstance(fs, set | frozenset) else original.also(dict.fromkeys, fs)
    return fail_open(_wait_as_recorded, original, scope, (given, timeout, return_when), {})


def _wait_as_recorded(original: Any, scope: Scope, args: Any, _kwargs: Any) -> Any:
    given, timeout, return_when = args
    futures, result = in_order(given), None

    def attempt(seconds: float | None) -> Any:
        nonlocal result
        with untracked():
            result = original(futures, seconds, return_when)
        return result if _is_over(result.done, result.not_done, return_when) else EXPIRED

    timed(scope, timeout, attempt)
    if result is None:  # a replay let the timeout run out without looking
        with untracked():
            result = original(futures, 0)
    if timeout is None and return_when == "ALL_COMPLETED" and scope.session.format > 1:
        return _all_done(scope, futures, result)
    done, pending = chosen("wait", futures, [list(result.done), list(result.not_done)])
    take_position(scope, Label.WOKE)
    for late in patience(scope, done):
        with untracked():
            original(late, SLICE)
    if not all(future.done() for future in done):
        return result
    return type(result)(as_recorded(scope, result.done, done), as_recorded(scope, result.not_done, pending))


def _all_done(scope: Scope, futures: list[Any], result: Any) -> Any:
    """The result of a wait that can end in only one way, but for the order of its set.

    Programs skip such a wait if its futures are done already, which is a race. So it takes no position,
    and its value is an optional one.
    """
    (done,) = chosen(optional("futures", "done"), futures, [list(result.done)])
    return type(result)(as_recorded(scope, result.done, done), result.not_done)


def _is_over(done: set[Any], pending: set[Any], return_when: str) -> bool:
    """Whether `wait` returned because it had what it waited for, and not for lack of time."""
    if return_when == "FIRST_EXCEPTION":
        return not pending or any(future.cancelled() or future.exception() is not None for future in done)
    return not pending or (return_when == "FIRST_COMPLETED" and bool(done))


def _as_completed(original: Any, fs: Any, timeout: float | None = None) -> Any:
    """The original is a generator, so this is called only when the program asks for the first future."""
    scope = current()
    if scope is None:
        return original(fs, timeout)
    given = fs if isinstance(fs, set | frozenset) else original.also(dict.fromkeys, fs)
    with failsafe(_ORDER):
        futures = _Completions(scope, original.function, in_order(given), timeout).each()
        next(futures)
        return futures
    return original(given, timeout)


class _Completions:
    """One call of `as_completed`. The tape holds each future's place among those given, as it finishes."""

    def __init__(
        self, scope: Scope, original: Callable[..., Iterator[Any]], futures: list[Any], timeout: float | None
    ) -> None:
        self._scope, self._original = scope, original
        self._left = dict(enumerate(futures))
        self._places = {id(future): place for place, future in self._left.items()}
        self._total = len(futures)  # also the place that stands for a timeout
        self._deadline = None if timeout is None else sync_point(scope, Label.TIMEOUT)
        self._expires = self._deadline is not None and self._deadline.came()
        self._finishing = original(futures, None if self._deadline and self._deadline.taped else timeout)

    def each(self) -> Iterator[Any]:
        """Yield None once, so that it can be started under a failsafe, and then each future."""
        yield None
        while self._left:
            with failsafe(_ORDER):
                self._scope.session.rest(self._scope)
            place = self._total
            if not self._expires:
                with untracked(), contextlib.suppress(TimeoutError):
                    place = self._places[id(next(self._finishing))]
            with failsafe(_ORDER):
                place = self._as_recorded(place)
            if place == self._total:
                raise TimeoutError(f"{len(self._left)} (of {self._total}) futures unfinished")
            yield self._left.pop(place)

    def _as_recorded(self, actual: int) -> int:
        """The place of the future to give next: `actual`, or on replay the recorded one once it is done."""
        place = decided("completed", actual)
        if place == self._total:
            if self._deadline:
                self._deadline.reach()
            return place
        future = self._left.get(place)
        for late in patience(self._scope, [] if future is None else [future]):
            with untracked(), contextlib.suppress(TimeoutError):
                next(self._original(late, SLICE))
        if future is None or not future.done():  # the program has changed
            with untracked():
                place = self._places[id(next(self._original(list(self._left.values()))))]
        take_position(self._scope, Label.WOKE)
        return place


def install(patch: Patcher) -> None:
    """Patch the waits of `concurrent.futures`."""
    from concurrent import futures

    require(futures.Future, "_condition")
    patch.wrap(futures.Future, "result", _outcome, outside_runs=False)
    patch.wrap(futures.Future, "exception", _outcome, outside_runs=False)
    patch.intercept(futures.wait, _wait)
    patch.intercept(futures.as_completed, _as_completed)
