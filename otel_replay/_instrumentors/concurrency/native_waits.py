"""The timeouts and tries of `Lock`, `RLock` and `SimpleQueue`, which are not on the tape.

These types are native and can't be changed by any means that Python offers, so a recording leaves them
alone. A replay writes into their namespaces, to see each such call and say if it may have ended otherwise.
"""

from __future__ import annotations

import _thread
import functools
import queue
import sys
from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Patcher, current, replaying
from otel_replay._boundary.callsite import call_site
from otel_replay._instrumentors.concurrency.points import called_by_user
from otel_replay._instrumentors.concurrency.thread_waits import (
    EXPIRED,
    blocking_in,
    is_duration,
    until_stalled,
)

_LOCK_CURE = "A threading.Semaphore's is."
_QUEUE_CURE = "A queue.Queue's is."


def _watched(original: Any, name: str, cure: str, flag: str, wait: Callable[..., Any]) -> Any:
    """Return the method to put in the place of `original`. `wait(instance, seconds)` is an attempt at it."""
    is_finalizing, always_tries = sys.is_finalizing, name.endswith("_nowait")

    @functools.wraps(original)
    def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs or always_tries) or is_finalizing():
            return original(instance, *args, **kwargs)
        scope = current()
        if scope is None or not scope.session.threaded_seconds or not replaying() or not called_by_user():
            return original(instance, *args, **kwargs)
        block, seconds = blocking_in(args, kwargs, flag) or (True, None)
        timeout: Any = seconds if block and not always_tries else 0
        if is_duration(timeout) and scope.session.format > 1:
            scope.session.rest(scope)
            if timeout <= scope.session.threaded_seconds:
                clause = f"the outcome of {name} ({call_site()}) depends on timing, and is not recorded"
                scope.session.mark_inexact(f"{clause}. {cure}")
            # The whole run was shorter than this timeout, so it can't have run out.
            elif (result := until_stalled(scope.session, functools.partial(wait, instance))) is not EXPIRED:
                return result
        return original(instance, *args, **kwargs)

    return method


def _acquire(lock: Any, seconds: float) -> Any:
    return lock.acquire(True, seconds) or EXPIRED


def _get(simple: Any, seconds: float) -> Any:
    try:
        return simple.get(True, seconds)
    except queue.Empty:
        return EXPIRED


def install(patch: Patcher) -> None:
    """Watch those methods, for a replay."""
    for cls, name, shown, cure, flag, wait in (
        (_thread.LockType, "acquire", "Lock.acquire", _LOCK_CURE, "blocking", _acquire),
        (_thread.RLock, "acquire", "RLock.acquire", _LOCK_CURE, "blocking", _acquire),
        (queue.SimpleQueue, "get", "SimpleQueue.get", _QUEUE_CURE, "block", _get),
        (queue.SimpleQueue, "get_nowait", "SimpleQueue.get_nowait", _QUEUE_CURE, "block", _get),
    ):
        if cls.__module__ not in ("_thread", "_queue"):  # gevent has put its own in that place
            continue
        patch.set_native(cls, name, _watched(vars(cls)[name], shown, cure, flag, wait))
