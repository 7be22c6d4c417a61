"""A plain greenlet takes turns with its parent, and is part of the parent's task."""

from __future__ import annotations

from types import ModuleType

from otel_replay._boundary import Patcher, require
from otel_replay._boundary.scope import follow_greenlets


def install(module: ModuleType, patch: Patcher) -> None:
    """Follow the greenlets of `greenlet`."""
    require(module, "getcurrent", "greenlet.gr_context", "greenlet.parent")
    follow_greenlets(module.getcurrent)
    patch.on_undo(lambda: follow_greenlets(None))
    patch.later("gevent", _install_gevent)


def _install_gevent(module: ModuleType, patch: Patcher) -> None:
    from otel_replay._instrumentors.concurrency import gevent

    gevent.install(module, patch)
