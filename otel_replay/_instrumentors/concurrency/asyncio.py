"""asyncio's tasks belong to the run that started them, and go on in its order."""

from __future__ import annotations

import asyncio
from types import ModuleType

from otel_replay._boundary import Patcher, Role, classify, require
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency import asyncio_waits, loops, queues, timers
from otel_replay._instrumentors.concurrency.choices import keeping_order


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `asyncio`."""
    # Callbacks and frames are recognised by these names, so a change would otherwise pass in silence.
    require(module, loops.TIMEOUT_CALLBACK, "events.Handle._run")
    require(module.futures, loops.FUTURES_LINKER, timers.SLEEP_CALLBACK)
    require(module, "_get_running_loop", "Handle._source_traceback", "TaskGroup._tasks")
    require(module, "format_helpers.extract_stack")
    # It stands between a loop and a callback, which may start a task, as that of a stream server does.
    classify(Role.PLUMBING, "otel_replay._record.callbacks")
    loops.install(asyncio.BaseEventLoop, patch)
    require(module, "base_events._run_until_complete_cb", "Task._callbacks", "Queue._queue")
    queues.follow_items(module, Label.MESSAGE, patch)
    queues.follow_workers(module, patch)
    patch.wrap(asyncio.TaskGroup, "__init__", keeping_order("_tasks"))
    patch.intercept(asyncio.wait, asyncio_waits.wait)
    patch.intercept(asyncio.as_completed, asyncio_waits.as_completed)
