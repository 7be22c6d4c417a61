"""Blocking waits between threads: whether each timed out, and who got which item of a queue."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from otel_replay._boundary import Patcher, Scope, Session, current, failsafe, untracked
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.choices import SLICE
from otel_replay._instrumentors.concurrency.points import (
    SyncPoint,
    called_by_timer,
    called_by_user,
    sync_point,
    users_point,
)

EXPIRED: Any = object()

# Waits for so many seconds, or with None for ever. It returns what it waited for, or else EXPIRED.
Attempt = Callable[[float | None], Any]
Meanwhile = Callable[[], AbstractContextManager[object]]


def timed(scope: Scope, timeout: float | None, attempt: Attempt) -> Any:
    """Return `attempt(timeout)`. A replay gives EXPIRED where the recording did, whatever the clock says."""
    if timeout is not None and (point := sync_point(scope, Label.TIMEOUT)):
        return timed_at(point, timeout, attempt)
    scope.session.rest(scope)
    return attempt(timeout)


def timed_at(
    point: SyncPoint, timeout: float | None, attempt: Attempt, meanwhile: Meanwhile = nullcontext
) -> Any:
    """Do as `timed` does, where `point` is the moment at which the timeout runs out.

    A replay waits for that moment inside `meanwhile()`.
    """
    point.session.rest(point.scope)
    if point.came():
        with meanwhile():
            point.reach()
        return EXPIRED
    if point.taped and (result := until_stalled(point.session, attempt)) is not EXPIRED:
        return result
    if (result := attempt(timeout)) is EXPIRED:
        with failsafe("a timeout"):
            point.reach()
    return result


def until_stalled(session: Session, attempt: Attempt) -> Any:
    """Wait past a timeout that never ran out in the recording. EXPIRED means that the replay has stalled."""
    stalled, waiting = False, True

    def stall(_: bool) -> bool:
        nonlocal stalled
        stalled = True
        return waiting

    session.arrange("", None, stall)  # no sync point has that name
    try:
        while not stalled:
            if (result := attempt(SLICE)) is not EXPIRED:
                return result
        return EXPIRED
    finally:
        waiting = False


def tried(scope: Scope, timeout: float, attempt: Attempt) -> Any:
    """Do as `timed` does, for the user's attempt to take what other threads may take too.

    A `timeout` of 0 makes it a try that does not block. On replay those that succeeded go in their order.
    """
    took = users_point(scope, Label.TOOK)
    if took.came():
        took.reach()
    result = timed_at(users_point(scope, Label.FAILED), timeout, attempt)
    if result is not EXPIRED and not took.taped:
        took.reach()
    return result


def blocking_in(args: tuple[Any, ...], kwargs: dict[str, Any], flag: str) -> tuple[Any, Any] | None:
    """The arguments of a function that takes `(flag=True, timeout=None)`, or None if it will refuse them."""
    given = dict(zip((flag, "timeout"), args, strict=False)) | kwargs
    if len(given) < len(args) + len(kwargs) or given.keys() - {flag, "timeout"}:
        return None
    return given.get(flag, True), given.get("timeout")


def is_duration(timeout: Any) -> bool:
    """Whether `timeout` is a number of seconds that every wait accepts."""
    return isinstance(timeout, int | float) and 0 <= timeout <= threading.TIMEOUT_MAX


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

    def attempt(seconds: float | None) -> Any:
        return wrapped(seconds) or EXPIRED

    if called_by_timer():
        return timed_at(users_point(scope, Label.FAILED), timeout, attempt) is not EXPIRED
    return timed(scope, timeout, attempt) is not EXPIRED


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


def _is_alive(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    """A look at a thread is a `join` without waiting: on replay it has ended when it had in the recording."""
    scope = current()
    if not (scope and thread.ident not in (None, threading.get_ident()) and called_by_user()):
        return wrapped(*args, **kwargs)

    def attempt(seconds: float | None) -> Any:
        if seconds and wrapped():
            with untracked():
                thread.join(seconds)
        return EXPIRED if wrapped(*args, **kwargs) else None

    return timed_at(users_point(scope, Label.POLL), 0, attempt) is EXPIRED


def _size(wrapped: Any, _queue: Any, args: Any, kwargs: Any) -> Any:
    """Look at a queue between two positions, so that a replay's other threads are where they were.

    The answer is always the real one. A recorded one could hide that the code has changed.
    """
    scope = current()
    if not (scope and called_by_user()):
        return wrapped(*args, **kwargs)
    before, after = users_point(scope, Label.POLL), users_point(scope, Label.POLL)
    before.reach()
    try:
        return wrapped(*args, **kwargs)
    finally:
        after.reach()


def _get(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    given = blocking_in(args, kwargs, "block") if args or kwargs else (True, None)
    if given is None or not (given[0] or called_by_user()):
        return wrapped(*args, **kwargs)
    block, timeout = given

    def attempt(seconds: float | None) -> Any:
        try:
            return wrapped(bool(block or seconds), seconds)
        except queue.Empty:
            return EXPIRED

    if not block:
        if (item := tried(scope, 0, attempt)) is EXPIRED:
            raise wrapped.raises(queue.Empty())
        return item
    # Which thread gets an item is known only afterwards, and a replay has to settle it beforehand.
    point = sync_point(scope, Label.GET)
    if point and point.came():
        point.reach()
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
    if scope and not point and called_by_user():  # through `put_nowait`
        point = users_point(scope, Label.TOOK)
    if not point:
        return wrapped(*args, **kwargs)
    point.reach()
    _putting.point = None if point.session.replaying else point
    try:
        if instance.maxsize > 0 and called_by_user():
            return _put_if_room(wrapped, point.scope, args, kwargs)
        return wrapped(*args, **kwargs)
    finally:
        _putting.point = None


def _put_if_room(wrapped: Any, scope: Scope, args: Any, kwargs: Any) -> Any:
    """Put an item into a queue that may be full."""
    others = dict(kwargs)
    item = args[0] if args else others.pop("item", EXPIRED)
    block, timeout = blocking_in(args[1:], others, "block") or (True, None)
    if item is EXPIRED or (block and not is_duration(timeout)):
        return wrapped(*args, **kwargs)

    def attempt(seconds: float | None) -> Any:
        try:
            return wrapped(item, bool(block or seconds), seconds)
        except queue.Full:
            return EXPIRED

    if timed_at(users_point(scope, Label.FAILED), timeout if block else 0, attempt) is EXPIRED:
        raise wrapped.raises(queue.Full())
    return None


def landed() -> None:
    """Say that this thread's item is in its queue, whose lock it holds, so positions have their order."""
    if point := _putting.point:
        point.reach()


def install(patch: Patcher) -> None:
    """Patch the waits of `threading` and `queue`."""
    patch.wrap(threading.Thread, "join", _join, outside_runs=False)
    patch.wrap(threading.Thread, "is_alive", _is_alive, outside_runs=False)
    if threading.Event.__module__ == "threading":  # gevent's is native, as are its queues
        patch.wrap(threading.Event, "wait", _event_wait, outside_runs=False)
    if queue.Queue.__module__ != "queue":
        return
    patch.wrap(queue.Queue, "get", _get, outside_runs=False)
    patch.wrap(queue.Queue, "put", _put, outside_runs=False)
    for look in ("qsize", "empty", "full"):
        patch.wrap(queue.Queue, look, _size, outside_runs=False)
