"""The standard library's rarer timeouts, and its tries that don't block.

Sleeps, events, queues and futures belong to the instrumentor `threads`, and asyncio's timers to `asyncio`.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.concurrency import alarms, conditions, native_waits, pauses, pool_waits


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `threading`, `select`, `signal` and `multiprocessing.pool`."""
    conditions.install(patch)
    # It is imported now, since a later import would cost another search of the memory.
    pauses.install(importlib.import_module("select"), patch)
    alarms.install(patch)
    patch.later("multiprocessing.pool", pool_waits.install)
    patch.for_replay(native_waits.install)
