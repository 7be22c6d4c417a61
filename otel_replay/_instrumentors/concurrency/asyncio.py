"""Tasks, timers and waits on an event loop, asyncio's or uvloop's.

Every sleep and timeout is a timer. The tape says whether each one fired and when in the run's
order, and a replay obeys that and never the clock.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, enter, leave, scope_in, starter, untracked
from otel_replay._instrumentors.concurrency import asyncio_waits as waits
from otel_replay._instrumentors.concurrency.choices import OrderedSet, names
from otel_replay._instrumentors.concurrency.threads import Job

_NEVER = 10.0**8


def _counting(schedule: Callable[..., Any]) -> Callable[..., Any]:
    def expire(loop: Any, delay: float, *call: Any, context: Any = None) -> Any:
        """A timeout that is over as it is set skips the timer, but the real clock must not decide that."""
        return loop.call_later(delay, *call) if delay else schedule(loop, *call, context=context)

    @functools.wraps(schedule)
    def call_soon(loop: Any, callback: Any, *args: Any, context: Any = None) -> Any:
        scope = scope_in(context)
        kind = type(callback)  # most are native, and slow to name
        if scope is None or not callable(callback) or (kind is FunctionType and _links_futures(callback)):
            return schedule(loop, callback, *args, context=context)
        if kind is MethodType and getattr(callback, "__qualname__", None) == "Timeout._on_timeout":
            return _timer(functools.partial(expire, loop), loop, (0, callback), {"context": context})
        return scope.session.call_soon(scope, schedule, loop, callback, args, context)

    return call_soon


def _links_futures(callback: Any) -> bool:
    """How asyncio hears of a job's end. That is a race, and `_run_in_executor` has a mark for it."""
    return getattr(callback, "__module__", None) == "asyncio.futures" and "_chain_" in callback.__qualname__


def _soon_threadsafe(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """A callback from another thread lands at a moment of its own, so that has a mark."""
    scope = current()
    if scope is None or not args or _links_futures(args[0]):
        return wrapped(*args, **kwargs)
    on_own_thread = loop is asyncio._get_running_loop()
    if on_own_thread:
        handle = loop.call_soon(*args, **kwargs)
        wrapped(bool)  # a signal handler relies on this to wake the loop
        return handle
    owner = starter()
    if not owner or not owner.records_waits:
        return wrapped(*args, **kwargs)
    session, point = scope.session, scope.name(f"{owner.package}.callback")

    def fire() -> None:
        session.reach(scope, point)
        args[0](*args[1:])

    if not (session.expect(scope, point) and session.will_reach(point)):
        return wrapped(fire, **kwargs)
    handle = asyncio.Handle(fire, (), loop, kwargs.get("context"))
    session.arrange(point, loop, lambda _: None if handle.cancelled() else handle._run())
    return handle


def _create_task(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    # The task that a loop is started with carries on the work of whoever started it.
    if scope is None or not loop.is_running():
        return wrapped(*args, **kwargs)
    owner = starter()
    child = scope.child(owner.package) if owner else scope.session.background
    if context := kwargs.get("context"):
        with contextlib.suppress(RuntimeError):  # the caller's own context, which the task is to share
            context.run(enter, child)
    token = enter(child)
    try:
        task = wrapped(*args, **kwargs)
    finally:
        leave(token)
    if child:
        names[task] = child.task
    if owner and child and scope.session.replaying:
        with untracked():
            task.add_done_callback(lambda _: child.session.rest(child, ended=True))
    return task


def _timer(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    owner = scope and len(args) > 1 and starter()
    if not scope or not owner or not owner.records_waits:
        return wrapped(*args, **kwargs)
    when, callback, *arguments = args
    sleeping = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
    point = scope.name(f"{owner.package}.{'sleep' if sleeping else 'timer'}")
    context = kwargs.get("context") or contextvars.copy_context()

    def fire() -> None:
        scope.session.reach(scope, point)
        callback(*arguments)

    def schedule(at: float, then: Callable[[], None] = fire) -> Any:
        with untracked():  # a loop builds one of `call_at`, `call_later` and `call_soon` on another
            return wrapped(at, context.run, then)

    if not scope.session.expect(scope, point):
        return schedule(when)
    handle = schedule(when + _NEVER)

    def due() -> None:
        if not handle.cancelled():
            handle.cancel()
            if getattr(callback, "__qualname__", None) == "CancelScope._timeout":
                callback.__self__._deadline = loop.time()  # anyio would look at the clock and wait on
            fire()

    def release(now: bool) -> bool:
        if now:
            asyncio.Handle(due, (), loop, context)._run()
        elif not handle.cancelled():
            schedule(when, due)
        return not handle.cancelled()

    scope.session.arrange(point, loop, release)
    return handle


def _run_in_executor(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """The loop hears of a job's end at a moment of its own, so that has a mark too."""
    scope = current()
    owner = scope and starter()
    job = wrapped(*args, **kwargs)
    if not scope or not owner or not owner.records_waits:
        return job
    session, point, heard = scope.session, scope.name(f"{owner.package}.executor"), loop.create_future()
    names[heard] = point

    def tell(_: object) -> bool:
        if heard.done():
            return False
        session.reach(scope, point)
        if job.cancelled():
            heard.cancel()
        elif error := job.exception():
            heard.set_exception(error)
        else:
            heard.set_result(job.result())
        return True

    taped = session.expect(scope, point)
    with untracked():
        job.add_done_callback((lambda _: session.arrange(point, loop, tell)) if taped else tell)
        heard.add_done_callback(lambda _: job.cancel())
    return heard


async def _run_sync(original: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    """anyio's own pool."""
    scope = current()
    owner = scope and asyncio._get_running_loop() and starter()
    if not scope or not owner or not owner.records_waits:
        return await original(func, *args, **kwargs)
    point, job = scope.name(f"{owner.package}.executor"), Job(scope)
    scope.session.expect(scope, point)

    def bound(*args: Any) -> Any:
        try:
            with job.running():
                return func(*args)
        finally:
            job.ended()

    cancelled = False
    try:
        with untracked():
            return await original(bound, *args, **kwargs)
    except (asyncio.CancelledError, GeneratorExit):
        cancelled = True
        raise
    finally:
        if not cancelled:
            await scope.session.areach(scope, point)


def _in_creation_order(*fields: str) -> Callable[..., None]:
    """Task groups cancel their tasks in the order of a set. Any order is valid; this one is repeatable."""

    def init(wrapped: Any, group: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if current() is not None:
            for name in fields:
                setattr(group, name, OrderedSet(getattr(group, name)))

    return init


def install(module: ModuleType, patch: Patcher) -> None:
    if module.__name__ == "anyio.to_thread":
        return patch.intercept(module.run_sync, _run_sync)
    if module.__name__ == "anyio._backends._asyncio":
        return patch.wrap(module.CancelScope, "__init__", _in_creation_order("_tasks", "_child_scopes"))
    loop = module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop
    patch.set(loop, "call_soon", _counting(loop.call_soon))
    patch.wrap(loop, "call_soon_threadsafe", _soon_threadsafe)
    patch.wrap(loop, "create_task", _create_task)
    patch.wrap(loop, "call_at", _timer)
    patch.wrap(loop, "call_later", _timer)
    patch.wrap(loop, "run_in_executor", _run_in_executor)
    if module is asyncio:
        patch.wrap(asyncio.TaskGroup, "__init__", _in_creation_order("_tasks"))
        patch.intercept(asyncio.wait, waits.wait)
        patch.intercept(asyncio.as_completed, waits.as_completed)
