"""The timeouts and tries of conditions, semaphores and barriers, where the user's own code makes them."""

from __future__ import annotations

import _thread
import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any

from otel_replay._boundary import Patcher, current, require, require_parameters
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.points import SyncPoint, called_by_user, users_point
from otel_replay._instrumentors.concurrency.thread_waits import (
    EXPIRED,
    blocking_in,
    is_duration,
    timed_at,
    timeout_in,
    tried,
    until_stalled,
)

_BRIEF = 0.01  # seconds; a wait that is over sooner may not be needed at all on replay


@contextlib.contextmanager
def _released(condition: Any) -> Iterator[None]:
    """A block in which other threads can have the condition's lock, as they can during a wait."""
    state = condition._release_save()
    try:
        yield
    finally:
        condition._acquire_restore(state)


def _wait(wrapped: Any, condition: Any, args: Any, kwargs: Any) -> Any:
    """A notice that comes before its wait is lost, so the start of a wait has a position too."""
    scope, timeout = current(), timeout_in(args, kwargs)
    if scope is None or not (is_duration(timeout) and called_by_user() and condition._is_owned()):
        return wrapped(*args, **kwargs)
    arrival = users_point(scope, Label.WAITS)
    point = users_point(scope, Label.FAILED)
    arrival.reach()
    if point.taped and not point.came():
        return _until_notified(point, condition, timeout)
    start = monotonic()
    notified = timed_at(point, timeout, lambda s: wrapped(s) or EXPIRED, partial(_released, condition))
    if not scope.session.replaying and (notified is EXPIRED or monotonic() - start < _BRIEF):
        arrival.withdraw()
    return notified is not EXPIRED


def _until_notified(point: SyncPoint, condition: Any, timeout: float) -> bool:
    """Wait past a timeout that never ran out. A series of short waits could miss the notice in between."""
    waiter = _thread.allocate_lock()
    waiter.acquire()
    condition._waiters.append(waiter)
    try:
        with _released(condition):
            point.session.rest(point.scope)
            found = until_stalled(
                point.session, lambda seconds: waiter.acquire(True, seconds or 0) or EXPIRED
            )
            return found is not EXPIRED or waiter.acquire(True, timeout)
    finally:
        with contextlib.suppress(ValueError):
            condition._waiters.remove(waiter)


def _wait_for(wrapped: Any, condition: Any, args: Any, kwargs: Any) -> Any:
    scope, others = current(), dict(kwargs)
    predicate = args[0] if args else others.pop("predicate", None)
    timeout = timeout_in(args[1:], others)
    if scope is None or not (
        predicate and is_duration(timeout) and called_by_user() and condition._is_owned()
    ):
        return wrapped(*args, **kwargs)
    point, answer = users_point(scope, Label.FAILED), None

    def attempt(seconds: float | None) -> Any:
        nonlocal answer
        answer = wrapped(predicate, seconds)
        return answer if wrapped.also(bool, answer) else EXPIRED

    timed_at(point, timeout, attempt, partial(_released, condition))
    if point.came() and attempt(0) is not EXPIRED:  # the program is to get its predicate's own answer
        point.session.mark_inexact("a condition came true before the timeout that ran out in the recording")
    return answer


def _acquire(wrapped: Any, _semaphore: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    blocking, timeout = blocking_in(args, kwargs, "blocking") or (True, None)
    if scope is None or not (is_duration(timeout) if blocking else timeout is None) or not called_by_user():
        return wrapped(*args, **kwargs)
    return tried(scope, timeout or 0, lambda seconds: wrapped(True, seconds) or EXPIRED) is not EXPIRED


class _AtBarrier(threading.local):
    """The sync point of the barrier's timeout that this thread is under."""

    point: SyncPoint | None = None


_at_barrier = _AtBarrier()


def _barrier_wait(wrapped: Any, barrier: Any, args: Any, kwargs: Any) -> Any:
    """Each party has a sync point, since it is a race which of them comes last and need not wait."""
    scope, timeout = current(), timeout_in(args, kwargs)
    if scope is None or not (
        is_duration(barrier._timeout if timeout is None else timeout) and called_by_user()
    ):
        return wrapped(*args, **kwargs)
    _at_barrier.point = point = users_point(scope, Label.FAILED)
    try:
        index = wrapped(*args, **kwargs)
    finally:
        _at_barrier.point = None
    if point.came():
        point.session.mark_inexact("all came to a barrier before the timeout that ran out in the recording")
    return index


def _wait_for_parties(wrapped: Any, barrier: Any, args: Any, kwargs: Any) -> Any:
    """Do the waiting here, and leave it to the original to break the barrier or let the party pass."""
    point, condition = _at_barrier.point, barrier._cond
    if point is None:
        return wrapped(*args, **kwargs)
    wait: Callable[[float | None], Any] = partial(
        wrapped.also, condition.wait_for, lambda: barrier._state != 0
    )
    timed_at(point, args[0], lambda seconds: wait(seconds) or EXPIRED, partial(_released, condition))
    return wrapped(0)


def install(patch: Patcher) -> None:
    """Patch `Condition`, `Semaphore` and `Barrier`."""
    require(threading.Condition, "_is_owned", "_release_save", "_acquire_restore", "_waiters")
    require(threading.Barrier, "_wait", "_cond", "_state", "_timeout")
    require_parameters(vars(threading.Barrier)["_wait"], "timeout")
    patch.wrap(threading.Condition, "wait", _wait, outside_runs=False)
    patch.wrap(threading.Condition, "wait_for", _wait_for, outside_runs=False)
    patch.wrap(threading.Semaphore, "acquire", _acquire, outside_runs=False)
    patch.wrap(threading.Barrier, "wait", _barrier_wait, outside_runs=False)
    patch.wrap(threading.Barrier, "_wait", _wait_for_parties, outside_runs=False)
