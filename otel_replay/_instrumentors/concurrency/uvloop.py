"""uvloop's event loop is patched as asyncio's is."""

from __future__ import annotations

from types import ModuleType

from otel_replay._boundary import Patcher, require
from otel_replay._instrumentors.concurrency import loops


def install(module: ModuleType, patch: Patcher) -> None:
    """Patch `uvloop`."""
    require(module, "loop.Handle._source_traceback")
    loops.install(module.Loop, patch)
