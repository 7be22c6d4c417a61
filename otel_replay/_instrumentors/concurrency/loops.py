"""The callbacks, tasks and executor jobs of an event loop, asyncio's or uvloop's."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from operator import methodcaller
from types import FunctionType, MethodType
from typing import Any

from otel_replay._boundary import (
    Patcher,
    current,
    enter,
    failsafe,
    fault,
    leave,
    scope_in,
    starter,
    untracked,
)
from otel_replay._boundary.scope import UNPLACED
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.choices import names
from otel_replay._instrumentors.concurrency.handles import Reaching, credit_caller, crediting_caller
from otel_replay._instrumentors.concurrency.jobs import is_a_task_of_its_own
from otel_replay._instrumentors.concurrency.points import sync_point, take_position, users_point
from otel_replay._instrumentors.concurrency.timers import set_expired_timer, set_timer
from otel_replay._instrumentors.concurrency.unfinished import follow_task

TIMEOUT_CALLBACK = "Timeout._on_timeout"  # in `asyncio`
FUTURES_LINKER = "_chain_future"  # in `asyncio.futures`
# These start one task for all of a loop's requests, in whichever comes first.
_SHARED_STARTERS = frozenset(
    {"sse_starlette.sse:_Watcher.__init__", "sse_starlette.sse:_ensure_watcher_started_on_this_loop"}
)


def _counting(schedule: Callable[..., Any]) -> Callable[..., Any]:
    """A `call_soon` that hands a run's callbacks to the run, which counts them or keeps their order.

    `schedule` is the loop's own. This is called at every step of every task, so it is no `wrap`.
    """

    @functools.wraps(schedule)
    def call_soon(loop: Any, /, callback: Any, *args: Any, context: Any = None) -> Any:
        handle = None
        try:
            scope = scope_in(context)
            if scope is not None and callable(callback):
                kind = type(callback)  # most are native, and slow to name
                if kind is MethodType and getattr(callback, "__qualname__", None) == TIMEOUT_CALLBACK:
                    handle = set_expired_timer(schedule, loop, callback, context)
                # uvloop passes a timer without delay on to `call_soon`, and that has its sync point.
                elif kind is not Reaching and not (kind is FunctionType and _links_futures(callback)):
                    handle = scope.session.call_soon(scope, schedule, loop, callback, args, context)
        except Exception as error:
            # A loop that has refused the callback does so again below.
            if not (isinstance(error, RuntimeError | TypeError) and (loop.is_closed() or loop.get_debug())):
                fault(error, "the order of an event loop's callbacks")
        if handle is None:
            handle = schedule(loop, callback, *args, context=context)
        if handle._source_traceback:
            with failsafe("where a callback comes from"):
                credit_caller(handle)
        return handle

    return call_soon


def _links_futures(callback: Any) -> bool:
    """Whether `callback` tells asyncio of a job's end. `_run_in_executor` has a sync point for that race."""
    return (
        type(callback) is FunctionType
        and callback.__module__ == "asyncio.futures"
        and callback.__qualname__.startswith(FUTURES_LINKER)
    )


def _call_soon_threadsafe(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """A callback from another thread lands at a moment of its own, so that is a sync point."""
    scope = current()
    if scope is None or not args or not callable(args[0]) or _links_futures(args[0]):
        return wrapped(*args, **kwargs)
    if loop is asyncio._get_running_loop():
        return _call_soon_on_own_thread(wrapped, loop, args, kwargs)
    point = sync_point(scope, Label.CALLBACK)
    if point is None:
        return wrapped(*args, **kwargs)
    reaching = Reaching(point, args[0])
    if not point.came():
        return wrapped(reaching, *args[1:], **kwargs)
    handle = asyncio.Handle(reaching, args[1:], loop, kwargs.get("context"))
    point.session.arrange(point.name, loop, lambda _: None if handle.cancelled() else handle._run())
    return handle


def _call_soon_on_own_thread(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """There is no race on the loop's own thread, so the callback counts as one of `call_soon`."""
    context = kwargs.get("context")
    scope = scope_in(context)
    if scope is None or kwargs.keys() - {"context"}:
        return wrapped(*args, **kwargs)
    handle = scope.session.call_soon(
        scope, lambda _, *call, context: wrapped(*call, context=context), loop, args[0], args[1:], context
    )
    if scope.session.replaying:  # it may have kept the callback, and a signal handler must wake the loop
        wrapped(lambda: None)
    return handle


def _create_task(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """Give a new task a scope of its own. An eager task runs its first stretch inside this call."""
    scope = current()
    # The task that a loop is started with carries on the work of whoever started it.
    if scope is None or not loop.is_running():
        return wrapped(*args, **kwargs)
    owner = starter(3)  # past this function and `crediting_caller`
    if owner and owner.name in _SHARED_STARTERS and scope.session.format > 2:
        owner = None
    child = scope.child(owner.package) if owner else scope.session.background
    if owner and owner.package == "ipykernel" and kwargs.get("context"):  # all later cells start from it
        return _apart(wrapped, args, kwargs)
    if context := kwargs.get("context"):  # an empty one is how a program sets a task apart
        with contextlib.suppress(RuntimeError):  # the caller's own context, which the task is to share
            context.run(enter, child)
    token = enter(child)
    try:
        task = wrapped(*args, **kwargs)
        if child:
            names[task] = child.task
        if owner and child and owner.records_waits:
            follow_task(child, task)
        if owner and child and scope.session.replaying:
            with untracked():
                task.add_done_callback(lambda _: child.session.rest(child, ended=True))
        # A replay has results ready at once. Without this, an eager task would run ahead of its creator.
        if args and getattr(args[0], "cr_suspended", False):
            take_position(scope, Label.EAGER)
        return task
    finally:
        leave(token)
        task = None  # the exception of an eager task holds this frame


def _apart(create_task: Any, args: Any, kwargs: Any) -> Any:
    """Create a task that belongs to no block, though the context that it is given may be in one."""
    with contextlib.suppress(RuntimeError):  # it is the caller's own context
        kwargs["context"].run(enter, UNPLACED)
    return create_task(*args, **kwargs)


def _run_in_executor(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """The loop hears of a job's end at a moment of its own, so the program gets a future that ends then."""
    scope = current()
    job = wrapped(*args, **kwargs)
    point = scope and sync_point(scope, Label.EXECUTOR)
    if scope and not point and is_a_task_of_its_own(scope):
        point = users_point(scope, Label.EXECUTOR)
    if not point:
        return job
    heard = loop.create_future()
    names[heard] = point.name

    def tell(_: object) -> bool:
        if heard.done():
            return False
        with failsafe("the end of a job", point.session):
            point.reach()
        if job.cancelled():
            heard.cancel()
        elif (error := job.exception()) is not None:
            heard.set_exception(error)
        else:
            heard.set_result(job.result())
        return True

    def tell_as_recorded(_: object) -> None:
        point.session.arrange(point.name, loop, tell)

    with untracked():
        job.add_done_callback(tell_as_recorded if point.taped else tell)
        heard.add_done_callback(lambda _: job.cancel())
    return heard


def install(loop: Any, patch: Patcher) -> None:
    """Patch a class of event loop."""
    call_soon = _counting(loop.call_soon)
    call_soon.__module__ = loop.__module__  # where pickle is to look for it
    call_soon.__qualname__ = f"{loop.__qualname__}.call_soon"
    patch.set(loop, "call_soon", call_soon)
    for name, wrapper in (
        ("call_soon_threadsafe", _call_soon_threadsafe),
        ("create_task", _create_task),
        ("call_at", set_timer),
        ("call_later", set_timer),
    ):
        patch.wrap(loop, name, crediting_caller(wrapper), outside_runs=methodcaller("get_debug"))
    patch.wrap(loop, "run_in_executor", _run_in_executor, outside_runs=False)
