"""Waits that let gevent's other greenlets go on, even where it has not patched `threading`."""

from __future__ import annotations

import sys
import threading

from otel_replay._boundary.scope import untracked

_POLL = 0.001  # seconds


def wait(condition: threading.Condition, timeout: float | None) -> None:
    """Do as `condition.wait` does, but maybe return early. The caller holds the lock once."""
    if not _would_block_greenlets():
        condition.wait(timeout)
        return
    condition.release()
    try:
        _let_others_run()
    finally:
        condition.acquire()


def wait_until(event: threading.Event) -> None:
    """Do as `event.wait()` does."""
    while _would_block_greenlets() and not event.is_set():
        _let_others_run()
    event.wait()


def _would_block_greenlets() -> bool:
    hub, monkey = sys.modules.get("gevent.hub"), sys.modules.get("gevent.monkey")
    if hub is None or (monkey and monkey.is_module_patched("threading")):
        return False
    own = sys.modules["gevent._hub_local"].get_hub_if_exists()
    return own is not None and own is not hub.getcurrent()


def _let_others_run() -> None:
    with untracked():
        sys.modules["gevent.hub"].sleep(_POLL)
