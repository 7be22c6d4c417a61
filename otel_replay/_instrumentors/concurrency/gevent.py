"""gevent's greenlets are jobs of the run that spawned them. Its sleeps and timeouts obey the tape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import Context
from types import FrameType, ModuleType
from typing import Any

from otel_replay._boundary import (
    Abort,
    Patcher,
    Scope,
    current,
    enter,
    failsafe,
    note_gap,
    require,
    untracked,
)
from otel_replay._boundary.callsite import housekeeping, origin
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import SyncPoint

_POINT = "_otel_replay_point"  # an attribute of a `Timeout` that is running
_NEVER = 10.0**8  # seconds
_JOINALL = ("greenlets", "timeout", "raise_error", "count")
_OURS = ("otel_replay._boundary.", f"{__name__}:", "otel_replay._instrumentors.concurrency.jobs:")
_WAITS = (*_OURS, "gevent.", "contextlib:")  # the waits of `threading` have sync points of their own
_STARTERS = (*_WAITS, "otel_replay._instrumentors.")


def _owner(passing_on: tuple[str, ...] = _STARTERS) -> tuple[Scope, str] | None:
    """Return the calling task and the package that has called gevent, unless that stays off the tape.

    Functions whose names start with one of `passing_on` act for their callers.
    """
    scope = current()
    if scope is None or scope.session.format == 1:
        return None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        found = origin(frame)
        if not found.name.startswith(passing_on):
            return (scope, found.package) if found.records_waits and not housekeeping(frame) else None
        frame = frame.f_back
    return scope, "gevent"  # a greenlet of gevent's own, such as the one behind a pool's `map`


def _sync_point(label: Label, passing_on: tuple[str, ...]) -> SyncPoint | None:
    owner = _owner(passing_on)
    return owner and SyncPoint(owner[0], owner[0].name(label.made_by(owner[1])))


def _as_job(job: Job, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return job.run(function, *args, **kwargs)
        except Abort as abort:  # gevent prints the traceback of any other exception
            raise _Stopped(abort.error) from None

    return run


class _Stopped(Abort, sys.modules["greenlet"].GreenletExit):  # type: ignore[misc]
    """Ends a greenlet quietly. The replay reports the error where it ends."""


def _spawned(greenlet: Any) -> None:
    """Make a job of a `Greenlet`. gevent calls this in the spawner, as the greenlet is scheduled."""
    with failsafe("the start of a greenlet"):
        run = greenlet._run
        if getattr(run, "__qualname__", "") == "Thread._bootstrap" or not (owner := _owner()):
            return  # a thread is a job already
        job = Job(owner[0], package=owner[1])
        if greenlet.gr_context is None:  # for a subclass that has a `run` of its own, and for finalisers
            greenlet.gr_context = Context()
            greenlet.gr_context.run(enter, job.scope)
        greenlet._run = _as_job(job, run)


def _spawn_raw(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if callable(function) and (owner := _owner()):
        function = _as_job(Job(owner[0], package=owner[1]), function)
    return original(function, *args, **kwargs)


def _sleep(original: Any, seconds: float = 0, ref: bool = True) -> None:
    """A sleep that ended in the recording takes no time. One that was cut short lasts until that recurs."""
    point = None if _is_for_a_lock() else _sync_point(Label.SLEEP, _WAITS)
    if point:
        point.session.rest(point.scope)
    original(min(seconds, 0) if point and point.came() else seconds, ref)
    if point:
        point.reach()


def _is_for_a_lock() -> bool:
    """Tell whether a lock is letting others run, as it does when a try fails."""
    frame = sys._getframe(1)
    while origin(frame).name.startswith(_OURS[:2]) and frame.f_back:
        frame = frame.f_back
    return origin(frame).name.startswith(("gevent.thread:", "gevent.lock:"))


def _start_timeout(wrapped: Any, timeout: Any, args: Any, kwargs: Any) -> Any:
    point = None if timeout.seconds is None or timeout.pending else _sync_point(Label.TIMER, _WAITS)
    vars(timeout).pop(_POINT, None)
    if point is None:
        return wrapped(*args, **kwargs)
    vars(timeout)[_POINT] = point
    wrapped(*args, **kwargs)
    if point.came():
        _expire_as_recorded(timeout, point)
    return None


def _expire_as_recorded(timeout: Any, point: SyncPoint) -> None:
    """Swap the timeout's timer for one that never fires, and expire it at its position."""
    hub, timer = sys.modules["gevent.hub"], timeout.timer
    callback, arguments = timer.callback, timer.args
    timer.close()
    timeout.timer = timer = hub.get_hub().loop.timer(_NEVER)
    timer.start(callback, *arguments)

    def expire() -> None:
        enter(None)
        point.session.reach(Scope(point.session, point.name), point.name)  # the task has gone on since
        point.session.rest(point.scope)
        if timeout.timer is timer and timer.active:
            timer.stop()
            vars(timeout).pop(_POINT, None)
            hub.get_hub().loop.run_callback(hub.getcurrent().switch)  # for this greenlet to end
            callback(*arguments)

    with untracked():
        hub.spawn_raw(expire)


def _expire(wrapped: Any, timeout: Any, args: Any, kwargs: Any) -> Any:
    if point := vars(timeout).pop(_POINT, None):
        if point.taped:
            point.session.mark_inexact("a gevent timeout ran out, which it did not in the recording")
        else:
            point.reach()
    return wrapped(*args, **kwargs)


def _wait(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    """`wait` and `joinall` have a timer that no patch reaches, so running out of time is a gap."""
    done = wrapped(*args, **kwargs)
    names = ("objects", "timeout", "count") if wrapped.__name__ != "joinall" else _JOINALL
    given = dict(zip(names, args, strict=False)) | kwargs
    awaited = given.get(names[0])
    if given.get("timeout") is not None and hasattr(awaited, "__len__") and _owner():
        count = given.get("count")
        if len(done) < (len(awaited) if count is None else min(count, len(awaited))):
            note_gap("a wait for greenlets ran out of time", "Put a gevent.Timeout around it instead.")
    return done


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `gevent`."""
    require(module, "Greenlet._run", "Timeout._on_expiration", "_hub_local.get_hub_if_exists")
    module.Greenlet.add_spawn_callback(_spawned)
    patch.on_undo(lambda: module.Greenlet.remove_spawn_callback(_spawned))
    patch.intercept(module.hub.spawn_raw, _spawn_raw)
    patch.intercept(module.hub.sleep, _sleep)
    patch.wrap(module.Timeout, "start", _start_timeout, outside_runs=False)
    patch.wrap(module.Timeout, "_on_expiration", _expire)
    for name in ("wait", "joinall"):
        patch.wrap(module, name, _wait, outside_runs=False)
