"""Tasks, timers and waits on an event loop, asyncio's or uvloop's.

Every sleep and timeout is a timer. The tape says whether each one fired and when in the run's
order, and a replay obeys that and never the clock.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Callable
from threading import get_ident
from types import ModuleType
from typing import Any

from otel_replay.boundary import RETRY, Patcher, Scope, current, enter, iterations, leave, outside, starter
from otel_replay_instrumentors import _asyncio_waits as waits
from otel_replay_instrumentors._choices import names

_NEVER = 10.0**8


def _count_iterations(run_once: Callable[[Any], None]) -> Callable[[Any], None]:
    def _run_once(loop: Any) -> None:
        thread = get_ident()
        iterations[thread] = loop._otel_replay_iteration = getattr(loop, "_otel_replay_iteration", 0) + 1
        try:
            run_once(loop)
        finally:
            iterations.pop(thread, None)

    return _run_once


def _create_task(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    # The task that a loop is started with carries on the work of whoever started it.
    if scope is None or not loop.is_running():
        return wrapped(*args, **kwargs)
    owner = starter()
    child = scope.child(owner.package) if owner else scope.session.aside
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
        task.add_done_callback(lambda _: child.session.rest(child, ended=True))
    return task


def _timer(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    scope = current()
    owner = scope and len(args) > 1 and starter()
    if not scope or not owner or owner.role > RETRY:
        return wrapped(*args, **kwargs)
    when, callback, *arguments = args
    sleeping = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
    mark = scope.name(f"{owner.package}.{'sleep' if sleeping else 'timer'}")
    context = kwargs.get("context") or contextvars.copy_context()

    def fire() -> None:
        scope.session.reach(scope, mark)
        callback(*arguments)

    def schedule(at: float) -> Any:
        with outside():  # each loop builds one of `call_at` and `call_later` on the other
            return wrapped(at, fire, context=context)

    if not scope.session.expect(scope, mark):
        return schedule(when)
    handle = schedule(when + _NEVER)

    def due() -> None:
        if not handle.cancelled():
            handle.cancel()
            fire()

    def release(now: bool) -> bool:
        with outside():
            if now:
                loop.call_soon(due, context=context)
            elif not handle.cancelled():
                wrapped(when, due, context=context)
        return not handle.cancelled()

    scope.session.arrange(mark, loop, release)
    return handle


def _run_in_executor(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """The loop hears of a job's end at a moment of its own, so that has a mark too."""
    scope = current()
    owner = scope and starter()
    job = wrapped(*args, **kwargs)
    if not scope or not owner or owner.role > RETRY:
        return job
    mark = scope.name(f"{owner.package}.executor")
    heard = _held_back(job, scope, mark) if scope.session.expect(scope, mark) else job
    names[heard] = mark
    heard.add_done_callback(lambda _: None if heard.cancelled() else scope.session.reach(scope, mark))
    return heard


def _held_back(job: asyncio.Future[Any], scope: Scope, mark: str) -> asyncio.Future[Any]:
    heard = job.get_loop().create_future()

    def release(now: bool) -> bool:
        if heard.done():
            return False
        if job.cancelled():
            heard.cancel()
        elif error := job.exception():
            heard.set_exception(error)
        else:
            heard.set_result(job.result())
        return True

    job.add_done_callback(lambda _: scope.session.arrange(mark, job.get_loop(), release))
    heard.add_done_callback(lambda _: heard.cancelled() and job.cancel())
    return heard


async def _run_sync(original: Any, *args: Any, **kwargs: Any) -> Any:
    """anyio's own pool, which carries the caller's context into the thread."""
    scope = current()
    owner = scope and asyncio._get_running_loop() and starter()
    if not scope or not owner or owner.role > RETRY:
        return await original(*args, **kwargs)
    mark = scope.name(f"{owner.package}.executor")
    taped, cancelled = scope.session.expect(scope, mark), False
    try:
        return await original(*args, **kwargs)
    except asyncio.CancelledError:
        cancelled = True
        raise
    finally:
        if not cancelled:
            await waits.reach(scope, mark, taped)


def install(module: ModuleType, patch: Patcher) -> None:
    if module.__name__ == "anyio.to_thread":
        return patch.intercept(module.run_sync, _run_sync)
    loop = module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop
    patch.wrap(loop, "create_task", _create_task)
    patch.wrap(loop, "call_at", _timer)
    patch.wrap(loop, "call_later", _timer)
    patch.wrap(loop, "run_in_executor", _run_in_executor)
    if module is asyncio:
        patch.set(loop, "_run_once", _count_iterations(loop._run_once))
        patch.intercept(asyncio.wait, waits.wait)
        patch.intercept(asyncio.as_completed, waits.as_completed)
