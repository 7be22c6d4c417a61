"""Blocking waits between threads: whether each timed out, and which futures it found done."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, starter, untracked
from otel_replay._instrumentors.concurrency.choices import (
    SLICE,
    as_recorded,
    chosen,
    decided,
    in_order,
    patience,
)

JOBS = "_otel_replay_jobs"  # on a pool: the futures that a replay gave it

_EXPIRED: Any = object()


def _sync_point(scope: Scope | None, label: str) -> str | None:
    owner = scope and starter()
    return scope.name(f"{owner.package}.{label}") if scope and owner and owner.records_waits else None


def _timed(timeout: float | None, attempt: Callable[[float | None], Any]) -> Any:
    """`attempt(timeout)` waits, and gives `_EXPIRED` if in vain. A replay expires where the recording did."""
    scope = current()
    if scope is None:
        return attempt(timeout)
    session = scope.session
    point = None if timeout is None else _sync_point(scope, "timeout")
    session.rest(scope)
    if point is None:
        return attempt(timeout)
    if session.expect(scope, point):
        if session.will_reach(point):
            session.reach(scope, point)
            return _EXPIRED
        stalled: list[bool] = []
        waiting = True
        session.arrange(point, None, lambda _: stalled.append(True) or waiting)  # type: ignore[func-returns-value]
        try:
            while not stalled:
                if (result := attempt(SLICE)) is not _EXPIRED:
                    return result
        finally:
            waiting = False
    if (result := attempt(timeout)) is _EXPIRED:
        session.reach(scope, point)
    return result


def _timeout(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs.get("timeout")


def _event_wait(wrapped: Any, event: Any, args: Any, kwargs: Any) -> Any:
    timeout = _timeout(args, kwargs)
    if timeout is None:
        return wrapped(*args, **kwargs)
    return _timed(timeout, lambda seconds: wrapped(seconds) or _EXPIRED) is not _EXPIRED


def _join(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> None:
    _timed(
        _timeout(args, kwargs), lambda seconds: wrapped(seconds) or (_EXPIRED if thread.is_alive() else None)
    )


def _get(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or not (args[0] if args else kwargs.get("block", True)):
        return wrapped(*args, **kwargs)
    # Which thread gets an item is known only afterwards, and a replay has to settle it beforehand.
    point = _sync_point(scope, "get")
    taped = point is not None and scope.session.expect(scope, point)
    if point and taped and scope.session.will_reach(point):
        scope.session.reach(scope, point)

    def attempt(seconds: float | None) -> Any:
        try:
            return wrapped(True, seconds)
        except queue.Empty:
            return _EXPIRED

    if (item := _timed(_timeout(args[1:], kwargs), attempt)) is _EXPIRED:
        raise wrapped.raises(queue.Empty())
    if point and not taped:
        scope.session.reach(scope, point)
    return item


def _put(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if scope := current():
        _take_position(scope, "put")
    return wrapped(*args, **kwargs)


def _outcome(wrapped: Any, future: Any, args: Any, kwargs: Any) -> Any:
    """`result` and `exception`. A job may itself raise TimeoutError, so the waiting comes first."""
    if current() is None:
        return wrapped(*args, **kwargs)

    def attempt(seconds: float | None) -> Any:
        with future._condition:
            return future._condition.wait_for(future.done, seconds) or _EXPIRED

    if _timed(_timeout(args, kwargs), attempt) is _EXPIRED:
        raise wrapped.raises(TimeoutError())
    return wrapped()


def _take_position(scope: Scope, label: str) -> None:
    """Make this moment part of the run's order."""
    if point := _sync_point(scope, label):
        scope.session.expect(scope, point)
        scope.session.reach(scope, point)


def _unmarked(wait: Callable[..., Any], *args: Any) -> Any:
    """`wait` and `as_completed` wait on an Event, as often as timing has it."""
    with untracked():
        return wait(*args)


def _wait(original: Any, fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    scope = current()
    if scope is None:
        return original(fs, timeout, return_when)
    futures, found, original = in_order(fs), [], functools.partial(_unmarked, original)

    def attempt(seconds: float | None) -> Any:
        found.append(original(futures, seconds, return_when))
        done, pending = found[-1]
        if return_when == "FIRST_EXCEPTION" and any(f.cancelled() or f.exception() for f in done):
            return None
        return _EXPIRED if pending and not (done and return_when == "FIRST_COMPLETED") else None

    _timed(timeout, attempt)
    result = found[-1] if found else original(futures, 0)
    done, pending = chosen("wait", futures, [list(result.done), list(result.not_done)])
    _take_position(scope, "woke")
    for late in patience(scope, done):
        original(late, SLICE)
    if not all(future.done() for future in done):
        return result
    return type(result)(as_recorded(scope, result.done, done), as_recorded(scope, result.not_done, pending))


def _as_completed(original: Any, fs: Any, timeout: float | None = None) -> Iterator[Any]:
    scope = current()
    if scope is None:
        yield from original(fs, timeout)
        return
    session = scope.session
    left = dict(enumerate(in_order(fs)))
    total, places = len(left), {id(future): place for place, future in left.items()}
    deadline = None if timeout is None else _sync_point(scope, "timeout")
    taped = deadline is not None and session.expect(scope, deadline)
    finishing = original(list(left.values()), None if taped else timeout)
    expires = deadline is not None and taped and session.will_reach(deadline)
    while left:
        session.rest(scope)
        try:
            place = total if expires else places[id(_unmarked(next, finishing))]
        except TimeoutError:
            place = total
        place = decided("completed", place)
        if place == total:
            if deadline:
                session.reach(scope, deadline)
            raise TimeoutError(f"{len(left)} (of {total}) futures unfinished")
        for late in patience(scope, [left[place]] if place in left else []):
            with contextlib.suppress(TimeoutError):
                _unmarked(next, original(late, SLICE))
        if place not in left or not left[place].done():  # the program has changed
            place = places[id(_unmarked(next, original(list(left.values()))))]
        _take_position(scope, "woke")
        yield left.pop(place)


def submit_as_recorded(scope: Scope, start: str, pool: Any, submit: Callable[[], Any]) -> Any:
    """On replay jobs are quick, which must change neither how many run at once nor which get to start."""
    if not scope.session.will_reach(start):
        return _never_started(scope, start, submit)
    while pool._idle_semaphore.acquire(timeout=0):  # a pool that counts on an idle worker adds none
        pass
    future = submit()
    future.cancel = bool  # in the recording it was too late for that
    return future


def _never_started(scope: Scope, point: str, submit: Callable[[], Any]) -> Any:
    """A future for a job that the recording cancelled while it was queued."""
    from concurrent.futures import Future, InvalidStateError

    future: Future[Any] = Future()
    future.add_done_callback(lambda _: future.cancelled() and future.set_running_or_notify_cancel())

    def relay(job: Future[Any]) -> None:
        with contextlib.suppress(InvalidStateError):
            future.set_exception(error) if (error := job.exception()) else future.set_result(job.result())

    def start_after_all(_: bool) -> bool:
        if future.done():
            return False
        try:
            submit().add_done_callback(relay)
        except RuntimeError:  # the pool is shut down
            future.cancel()
        return True

    scope.session.arrange(point, None, start_after_all)
    return future


def _shutdown(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    if kwargs.get("cancel_futures") and JOBS in vars(pool):
        for future in list(vars(pool).pop(JOBS)):
            future.cancel()
        kwargs = kwargs | {"cancel_futures": False}  # it would drop the jobs that refused, too
    return wrapped(*args, **kwargs)


def install_for_threads(patch: Patcher) -> None:
    patch.wrap(threading.Event, "wait", _event_wait)
    patch.wrap(threading.Thread, "join", _join)
    patch.wrap(queue.Queue, "get", _get)
    patch.wrap(queue.Queue, "put", _put)


def install_for_futures(patch: Patcher, pool: type) -> None:
    from concurrent import futures

    patch.wrap(futures.Future, "result", _outcome)
    patch.wrap(futures.Future, "exception", _outcome)
    patch.wrap(pool, "shutdown", _shutdown)
    patch.intercept(futures.wait, _wait)
    patch.intercept(futures.as_completed, _as_completed)
