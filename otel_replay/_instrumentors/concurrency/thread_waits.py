"""Blocking waits between threads: whether each timed out, and who got which item of a queue."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, failsafe, fault, require
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.choices import SLICE
from otel_replay._instrumentors.concurrency.points import SyncPoint, sync_point

EXPIRED: Any = object()

# Waits for so many seconds, or with None for ever. It returns what it waited for, or else EXPIRED.
Attempt = Callable[[float | None], Any]


def timed(scope: Scope, timeout: float | None, attempt: Attempt) -> Any:
    """Return `attempt(timeout)`. A replay gives EXPIRED where the recording did, whatever the clock says."""
    point = None if timeout is None else sync_point(scope, Label.TIMEOUT)
    scope.session.rest(scope)
    if point is None:
        return attempt(timeout)
    if point.came():
        point.reach()
        return EXPIRED
    if point.taped and (result := _until_stalled(point, attempt)) is not EXPIRED:
        return result
    if (result := attempt(timeout)) is EXPIRED:
        with failsafe("a timeout"):
            point.reach()
    return result


def _until_stalled(point: SyncPoint, attempt: Attempt) -> Any:
    """Wait past a timeout that never ran out in the recording. EXPIRED means that the replay has stalled."""
    stalled, waiting = False, True

    def stall(_: bool) -> bool:
        nonlocal stalled
        stalled = True
        return waiting

    point.session.arrange(point.name, None, stall)
    try:
        while not stalled:
            if (result := attempt(SLICE)) is not EXPIRED:
                return result
        return EXPIRED
    finally:
        waiting = False


def timeout_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The timeout, for a function that takes nothing else.

    It is None for arguments that the function will refuse, so they are to be passed on as they are.
    """
    if len(args) + len(kwargs) != 1:
        return None
    return args[0] if args else kwargs.get("timeout")


def _event_wait(wrapped: Any, event: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None or (timeout := timeout_in(args, kwargs)) is None:
        return wrapped(*args, **kwargs)
    return timed(scope, timeout, lambda seconds: wrapped(seconds) or EXPIRED) is not EXPIRED


def _join(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    if (timeout := timeout_in(args, kwargs)) is None:
        scope.session.rest(scope)
        return wrapped(*args, **kwargs)

    def attempt(seconds: float | None) -> Any:
        wrapped(seconds)
        return EXPIRED if thread.is_alive() else None

    timed(scope, timeout, attempt)
    return None


def _get(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    timeout = None
    if args or kwargs:
        others = dict(kwargs)
        block = args[0] if args else others.pop("block", True)
        timeout = args[1] if len(args) > 1 else others.pop("timeout", None)
        if not block or others or len(args) > 2:  # it does not wait, or is going to refuse these arguments
            return wrapped(*args, **kwargs)
    # Which thread gets an item is known only afterwards, and a replay has to settle it beforehand.
    point = sync_point(scope, Label.GET)
    if point and point.came():
        point.reach()

    def attempt(seconds: float | None) -> Any:
        try:
            return wrapped(True, seconds)
        except queue.Empty:
            return EXPIRED

    if timeout is None:
        scope.session.rest(scope)
        item = wrapped(*args, **kwargs)
    elif (item := timed(scope, timeout, attempt)) is EXPIRED:
        raise wrapped.raises(queue.Empty())
    if point and not point.taped:
        point.reach()
    return item


class _Putting(threading.local):
    """The sync point of the `put` that this thread is in the middle of recording."""

    point: SyncPoint | None = None


_putting = _Putting()


def _put(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """Take a position before putting. A recording moves it to the moment at which the item lands."""
    scope = current()
    point = scope and sync_point(scope, Label.PUT)
    if not point:
        return wrapped(*args, **kwargs)
    point.reach()
    _putting.point = None if point.session.replaying else point
    try:
        return wrapped(*args, **kwargs)
    finally:
        _putting.point = None


def _landing(add: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """A queue's `_put`. It runs under the queue's own lock, so positions taken here have the items' order."""
    putting = _putting  # a finaliser may put an item after Python has emptied this module

    @functools.wraps(add)
    def land(instance: Any, item: Any) -> None:
        add(instance, item)
        if point := putting.point:
            try:
                point.reach()
            except Exception as error:
                fault(error, "the order of a queue's items", point.session)

    return land


def install(patch: Patcher) -> None:
    """Patch the waits of `threading` and `queue`."""
    patch.wrap(threading.Event, "wait", _event_wait, outside_runs=False)
    patch.wrap(threading.Thread, "join", _join, outside_runs=False)
    patch.wrap(queue.Queue, "get", _get, outside_runs=False)
    patch.wrap(queue.Queue, "put", _put, outside_runs=False)
    for cls in (queue.Queue, queue.LifoQueue, queue.PriorityQueue):
        require(cls, "_put")
        patch.set(cls, "_put", _landing(cls._put))
