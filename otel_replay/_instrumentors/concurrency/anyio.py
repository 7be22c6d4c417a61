"""What anyio does not leave to asyncio: its pool of threads, and its cancel scopes."""

from __future__ import annotations

import asyncio
import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current, failsafe, require, require_parameters, untracked
from otel_replay._data.tasks import Label, end_of
from otel_replay._instrumentors.concurrency import timers
from otel_replay._instrumentors.concurrency.choices import keeping_order
from otel_replay._instrumentors.concurrency.jobs import Job
from otel_replay._instrumentors.concurrency.points import SyncPoint, sync_point


async def _run_sync(original: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Run `func` as a job, and hear of its end at a sync point."""
    scope = current()
    on_asyncio = asyncio._get_running_loop() is not None
    point = sync_point(scope, Label.EXECUTOR) if scope and on_asyncio else None
    if point is None:
        return await original(func, *args, **kwargs)
    job = Job(point.scope)
    try:
        # A cancel scope may reach the call just before its job starts or just after. The tape says which.
        with untracked(), sys.modules["anyio"].CancelScope(shield=True) if point.came() else nullcontext():
            if point.taped and point.session.format > 2 and job.start and not job.start.came():
                await _until_stalled(job.start)
            cancelled = False
            try:
                return await original(job.run, func, *args, **kwargs)
            except (asyncio.CancelledError, GeneratorExit):
                cancelled = True
                raise
            finally:
                if not cancelled:
                    await point.session.areach(point.scope, point.name)
    except asyncio.CancelledError:
        with failsafe("the end of a job", point.session):
            job.give_up()
        if point.session.format > 2:
            await point.session.areach(point.scope, end_of(point.name))
        raise


async def _until_stalled(start: SyncPoint) -> None:
    """Wait to be cancelled, as the recorded call was before its job could start."""
    stalled = asyncio.Event()

    def release(_: bool) -> bool:
        stalled.set()
        return False

    start.session.arrange(start.name, asyncio.get_running_loop(), release)
    await stalled.wait()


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
