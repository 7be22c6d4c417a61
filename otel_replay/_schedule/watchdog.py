"""Notices when a replay has stopped getting anywhere."""

from __future__ import annotations

import _thread
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from otel_replay._boundary import callsite, enter
from otel_replay._boundary.callsite import Role
from otel_replay._schedule.loops import call_on

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_POLL = 0.1  # seconds
_SHORTEST_LIMIT = 2 * _POLL
_COMPUTING = _POLL / 5  # a process that uses more processor time than this in a poll is computing
_COMPUTING_FACTOR = 60  # how much longer such a process may keep the others waiting
_DEBUGGERS = ("bdb:", "_pydevd_bundle.", "pydevd:")


@dataclass
class Watchdog:
    """Calls `on_stall`, on a thread of its own, each time that a replay has been idle for `limit` seconds.

    It counts idle polls and not time, so a paused or suspended process is never taken for a stuck one.
    """

    limit: float
    progress: Callable[[], int]  # changes whenever the replay gets on
    is_busy: Callable[[], bool]  # it has a good reason to take long
    waiting_loops: Callable[[], set[AbstractEventLoop | None]]  # with None for any thread that waits
    on_stall: Callable[[], None]
    started: bool = False
    stopped: bool = False

    def start(self) -> None:
        """Start watching, unless that has been done."""
        if not self.started:
            self.started = True
            _thread.start_new_thread(self._watch, ())

    def lose_patience(self) -> None:
        """Report further stalls as soon as they can be told."""
        self.limit = min(self.limit, _SHORTEST_LIMIT)

    def _watch(self) -> None:
        enter(None)
        idle, seen, used = 0.0, -1, time.process_time()
        answered = threading.Event()  # somebody waits, and not on a loop that the program is blocking
        while not self.stopped:
            answered.clear()
            for loop in self.waiting_loops():
                if loop is None:
                    answered.set()
                else:
                    call_on(loop, answered.set)
            time.sleep(_POLL)
            before, used = used, time.process_time()
            if seen != self.progress() or self.is_busy() or not answered.is_set() or _debugging():
                idle, seen = 0.0, self.progress()
                continue
            idle += _POLL / _COMPUTING_FACTOR if used - before > _COMPUTING else _POLL
            if idle >= self.limit and not self.stopped:
                idle = 0.0
                self.on_stall()


def _debugging() -> bool:
    """Whether a debugger holds one of the program's threads."""
    for top in sys._current_frames().values():
        held = False
        for frame, _ in traceback.walk_stack(top):
            found = callsite.origin(frame)
            if found.role is Role.USER and held:
                return True
            held = held or found.name.startswith(_DEBUGGERS)
    return False
