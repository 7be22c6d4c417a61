"""Has a replay wait for the work that its run left behind, as far as the recording did."""

from __future__ import annotations

import _thread
import contextlib
import threading
import time
from collections.abc import Callable

from otel_replay._boundary import Session, enter, untracked
from otel_replay._instrumentors.concurrency.unfinished import Unfinished, left_behind
from otel_replay._replay.session import Replay
from otel_replay._runs.lasting import END, LIMITS
from otel_replay._schedule.pacing import running_loop
from otel_replay.errors import Abort

_POLL = 0.005  # seconds


class _Wait:
    """One replay's wait, which any number of threads and tasks may share."""

    def __init__(self) -> None:
        self.ending: Callable[[], None] | None = None  # ends the run of a span, once the wait is over
        self._lock = threading.RLock()
        self._begun = self._came_to_end = self._concluded = False
        self._polls = 0
        self._ended: dict[str, str] = {}
        self._awaited: set[str] = set()

    def is_over(self, replay: Replay) -> bool:
        """Tell whether the replay has come to where its recording ended, or can get no further."""
        if replay.error or replay.status.run_ended or not replay.will_reach(END):
            return True
        with self._lock:
            if not self._begun:
                self._begin(replay)
        busy = replay.state(Unfinished).busy()
        if not (busy and self._came_to_end):
            return not busy
        self._polls += 1
        limit = replay.patience if replay.offline else LIMITS.longest
        return self._awaited.isdisjoint(busy) or self._polls * _POLL > limit

    def conclude(self, replay: Replay) -> None:
        """Compare how the tasks ended, and end a span's run that was waiting for them."""
        with self._lock:
            if not (self._concluded or replay.error or replay.report.live):
                self._concluded, unfinished = True, replay.state(Unfinished)
                busy = unfinished.busy()
                for task, was in self._ended.items():
                    now = unfinished.failures.get(task, "")
                    if task in busy:
                        replay.mark_inexact("a task that the run left behind did not end, as it had")
                    elif now != was:
                        was, now = (name[:100] or "no exception" for name in (was, now))
                        replay.mark_inexact(f"a task that the run left behind ended with {now}: it was {was}")
            replay.state(Unfinished).held.clear()
            ending, self.ending = self.ending, None
            if ending:
                ending()

    def _begin(self, replay: Replay) -> None:
        self._begun = True
        self._ended, cut = left_behind(replay)
        self._awaited = {*self._ended, *(step.task for step in replay.tape.steps)} - cut
        replay.rest(replay.root, ended=True)

        def come_to_end() -> None:
            enter(None)
            replay.reach(replay.root, END)
            replay.rest(replay.root)
            self._came_to_end = True

        _thread.start_new_thread(come_to_end, ())


def wait(replay: Replay) -> None:
    """Block until the work has ended. On an event loop's thread that can't be done, and it returns."""
    waiting = replay.state(_Wait)
    with untracked():
        while not (waiting.is_over(replay) or running_loop()):
            replay.rest(replay.root)
            time.sleep(_POLL)
        waiting.conclude(replay)


async def wait_async(replay: Replay) -> None:
    """Do as `wait` does, while the event loop goes on."""
    import asyncio

    waiting = replay.state(_Wait)
    with untracked():
        while not waiting.is_over(replay):
            await asyncio.sleep(_POLL)
        waiting.conclude(replay)


def end_when_over(replay: Session, ending: Callable[[], None]) -> None:
    """Call `ending` once the work has ended, without keeping the caller waiting."""
    if not isinstance(replay, Replay):  # no other session knows of such work
        ending()
        return
    waiting = replay.state(_Wait)
    waiting.ending = ending

    def wait_apart() -> None:
        with contextlib.suppress(Abort):
            wait(replay)

    with untracked():
        if waiting.is_over(replay):
            waiting.conclude(replay)
        else:
            _thread.start_new_thread(wait_apart, ())
