"""What anyio does not leave to asyncio: its pool of threads, and its cancel scopes."""

from __future__ import annotations

import asyncio
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, failsafe, require, require_parameters, untracked
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency import timers
from otel_replay._instrumentors.concurrency.choices import keeping_order
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import sync_point


async def _run_sync(original: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Run `func` as a job, and hear of its end at a sync point."""
    scope = current()
    on_asyncio = asyncio._get_running_loop() is not None
    point = sync_point(scope, Label.EXECUTOR) if scope and on_asyncio else None
    if point is None:
        return await original(func, *args, **kwargs)
    job = Job(point.scope)
    cancelled = False
    try:
        with untracked():
            return await original(job.run, func, *args, **kwargs)
    except (asyncio.CancelledError, GeneratorExit):
        cancelled = True
        with failsafe("the end of a job", point.session):
            job.give_up()
        raise
    finally:
        if not cancelled:
            await point.session.areach(point.scope, point.name)


def _move_deadline(cancel_scope: Any, now: float) -> None:
    cancel_scope._deadline = now


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `anyio.to_thread`, or anyio's backend for asyncio."""
    if module.__name__ == "anyio.to_thread":
        require_parameters(module.run_sync, "func")
        patch.intercept(module.run_sync, _run_sync)
        return
    require(module.CancelScope, "_timeout", "_deadline", "_tasks", "_child_scopes")
    patch.wrap(module.CancelScope, "__init__", keeping_order("_tasks", "_child_scopes"))
    timeout = module.CancelScope._timeout.__qualname__
    timers.make_due[timeout] = _move_deadline
    patch.on_undo(lambda: timers.make_due.pop(timeout, None))
