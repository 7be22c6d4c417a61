"""Frees the waits of a replay that has failed, for which the thread or task that was stopped never comes."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time
from typing import Any

from otel_replay._boundary import Session, current, enter
from otel_replay._boundary.callsite import origin
from otel_replay.errors import Abort, OtelReplayError

_GRACE = 1.0  # seconds that a wait may last after the failure, so that the program can clean up

_by_replay: dict[Session, Stranded] = {}


class Stranded:
    """The waits of one replay, from when this is made in its first task until `close`."""

    def __init__(self, replay: Session) -> None:
        self._task = _programs_task()
        self._replay = replay
        self._cancelled = False
        self.waiting: dict[object, threading.Condition] = {}
        self.freed: dict[object, OtelReplayError] = {}
        _by_replay[replay] = self

    def free(self, error: OtelReplayError) -> None:
        """From now on, end with `error` each wait that lasts."""
        _thread.start_new_thread(self._free, (error,))

    def close(self) -> None:
        """Say that the replay has ended."""
        _by_replay.pop(self._replay, None)
        task, self._task = self._task, None
        if task is not None and self._cancelled:
            task.uncancel()

    def _free(self, error: OtelReplayError) -> None:
        enter(None)
        while self._replay in _by_replay:
            before = self.waiting.copy()
            time.sleep(_GRACE)
            for wait in before.keys() & self.waiting.copy().keys():
                self.freed[wait] = error
                with before[wait]:
                    before[wait].notify_all()
            if task := self._task:
                with contextlib.suppress(RuntimeError):  # its loop is closed
                    task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._task is not None and not self._cancelled:
            self._cancelled = self._task.cancel()


def _programs_task() -> Any:
    """Return the asyncio task that is running, if any, unless it is one that a notebook's kernel lives on."""
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    frame = getattr(task.get_coro(), "cr_frame", None) if task else None
    return None if frame is None or origin(frame).package == "ipykernel" else task


def wait(wrapped: Any, condition: threading.Condition, args: Any, kwargs: Any) -> Any:
    """The wrapper of `Condition.wait`, on which queues, events, semaphores and futures are built."""
    scope = current()
    stranded = _by_replay.get(scope.session) if scope else None
    if stranded is None:
        return wrapped(*args, **kwargs)
    key = object()
    stranded.waiting[key] = condition
    try:
        result = wrapped(*args, **kwargs)
    finally:
        del stranded.waiting[key]
    if error := stranded.freed.pop(key, None):
        raise Abort(error)
    return result
