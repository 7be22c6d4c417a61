"""Who waits for what in a replay, and what happens when that never comes."""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import re
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from otel_replay._boundary import Scope, callsite, enter, leave
from otel_replay._boundary.callsite import Role
from otel_replay._schedule.order import Order, Waiter, call_on
from otel_replay.errors import UsageError
from otel_replay.tape import Step

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event

_THREADED = re.compile(r"\.executor#\d+$|\.job#\d+(/[^/]*)?$")
_POLL = 0.1
_BUSY_FACTOR = 60  # how much longer a process that is computing may keep the others waiting
_DEBUGGERS = ("bdb:", "_pydevd_bundle.", "pydevd:")


def running_loop() -> AbstractEventLoop | None:
    asyncio = sys.modules.get("asyncio")
    return asyncio._get_running_loop() if asyncio else None


def stall_limit() -> float:
    text = os.environ.get("OTEL_REPLAY_STALL", "5")
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"OTEL_REPLAY_STALL must be a number of seconds, not {text!r}.") from None


class Pacer:
    """`stuck(step)` is told of a step that is waited for in vain; `inexact` of lesser departures."""

    def __init__(
        self,
        steps: list[Step],
        sync_points: dict[str, int],
        limit: float,
        stuck: Callable[[Step, bool], None],
        inexact: Callable[[str], None],
        waiting: Scope,
    ) -> None:
        self.sync_points = sync_points
        self._waiting = waiting
        self.busy = 0  # steps that are running for real
        self._busy_lock = threading.RLock()
        self._limit = limit
        self._stuck = stuck
        self._inexact = inexact
        # A run with one task, and no timer or job, has no order to keep.
        self.concurrent = bool(sync_points) or any(step.task for step in steps)
        self._steps = (
            {position: step for step in steps for position in step.positions} if self.concurrent else {}
        )
        # Each task's steps and marks that it has not come to yet, latest first.
        self._unclaimed: defaultdict[str, list[int]] = defaultdict(list)
        for position, step in self._steps.items():
            if position == step.positions[0]:
                self._unclaimed[step.task].append(position)
        for point, position in sync_points.items():
            if position:
                self._unclaimed[point.rpartition("/")[0]].append(position)
        for positions in self._unclaimed.values():
            positions.sort(reverse=True)
        self._claimed: set[int] = set()
        owners = {position: step.task for position, step in self._steps.items()}
        owners |= {position: point for point, position in sync_points.items() if position}
        threaded = {position for position, owner in owners.items() if _THREADED.search(owner)}
        self.order = Order(list(owners), threaded, self._watch)
        self._undecided: list[Waiter] = []  # timers that never fired in the recording
        self._parked: dict[int, tuple[Step, Waiter]] = {}
        self._watching = False
        self._ended = False

    @contextlib.contextmanager
    def running_live(self) -> Iterator[None]:
        """A block in which a step runs for real. However long that takes, the replay is not stuck."""
        with self._busy_lock:
            self.busy += 1
        try:
            yield
        finally:
            with self._busy_lock:
                self.busy -= 1

    def claim(self, position: int) -> None:
        self._claimed.add(position)

    def begin(self, step: Step) -> None:
        if self.concurrent and step.positions:
            self.claim(step.positions[0])
            self._catch_up(step.task, step.positions[0])
            self.order.pass_by(step.positions[0])

    def end_task(self, task: str) -> None:
        self._catch_up(task, sys.maxsize)

    def _catch_up(self, task: str, position: int) -> None:
        """A task that has got to `turn` is not going to hold others up with what it passed over."""
        positions = self._unclaimed.get(task)
        while positions and positions[-1] <= position:
            earlier = positions.pop()
            if earlier not in self._claimed:
                self.order.drop(self._steps[earlier].positions if earlier in self._steps else [earlier])

    def take(self, position: int, task: str) -> None:
        self._catch_up(task, position)
        self.order.take(position, running_loop())

    async def atake(self, position: int, task: str) -> BaseException | None:
        """Wait for `turn`. A cancellation that comes first is returned: the recording got here anyway."""
        import asyncio

        self._catch_up(task, position)
        loop = asyncio.get_running_loop()
        if self.order.try_take(position, loop):
            return None
        released = asyncio.Event()
        self.order.arrange(position, Waiter(loop, lambda _: released.set()))
        cancelled = None
        while not released.is_set():
            try:
                await self._within_step(released)
            except asyncio.CancelledError as error:
                cancelled = error
        return cancelled

    async def _within_step(self, event: Event) -> None:
        """The recording didn't count the callbacks that woke a task inside a step, so neither may we."""
        token = enter(self._waiting)
        try:
            await event.wait()
        finally:
            leave(token)

    def arrange(self, point: str, waiter: Waiter) -> None:
        if position := self.sync_points.get(point):
            self.order.arrange(position, waiter)
        elif self.order.given_up:
            waiter.release(False)
        else:
            self._undecided.append(waiter)
            self._watch()

    async def apark(self, step: Step) -> None:
        """Wait, as the recorded step did, until cancelled. Returns only if the replay is over."""
        import asyncio

        over = asyncio.Event()
        task = asyncio.current_task()
        assert task is not None
        self._park(step, Waiter(task.get_loop(), lambda cancel: task.cancel() if cancel else over.set()))
        try:
            await self._within_step(over)
        finally:
            self._parked.pop(step.number, None)

    def park(self, step: Step) -> None:
        over = threading.Event()
        self.order.rest()
        self._park(step, Waiter(None, lambda _: over.set()))
        over.wait()

    def _park(self, step: Step, waiter: Waiter) -> None:
        self._parked[step.number] = step, waiter
        if self._ended:
            waiter.release(False)
        self._watch()

    def give_up(self) -> None:
        """From here on the real clock and the real scheduler decide."""
        self.order.give_up()
        self._use_real_clock()

    def end(self, cancel: bool = False) -> None:
        self._ended = True
        self.give_up()
        for _, waiter in list(self._parked.values()):
            _tell(waiter, cancel)
        self._parked.clear()

    def _use_real_clock(self, then: Callable[[], None] = lambda: None) -> None:
        undecided, self._undecided = self._undecided, []
        for waiter in undecided:
            _tell(Waiter(waiter.loop, functools.partial(_release, waiter, then)), False)

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            _thread.start_new_thread(self._watchdog, ())

    def _watchdog(self) -> None:
        """Counts idle polls, not time, so a paused or suspended process is never taken for a stuck one."""
        enter(None)
        idle, seen, used = 0.0, -1, time.process_time()
        answered = threading.Event()
        while not self._ended:
            answered.clear()
            parked = [waiter for _, waiter in list(self._parked.values())]
            waiters = [*list(self.order.waiters.values()), *parked, *self._undecided[-1:]]
            for loop in {waiter.loop for waiter in waiters}:
                call_on(loop, answered.set) if loop else answered.set()
            time.sleep(_POLL)
            before, used = used, time.process_time()
            if seen != self.order.progress or self.busy or not answered.is_set() or _debugging():
                idle, seen = 0.0, self.order.progress
                continue
            idle += _POLL / _BUSY_FACTOR if used - before > _POLL / 5 else _POLL
            if idle >= self._limit and not self._ended:
                idle = 0.0
                self._unstick()

    def _unstick(self) -> None:
        position = self.order.next
        step = self._steps.get(position)
        parked = list(self._parked.values())
        cancelled = [p for p in parked if p[0].ending == "cancelled" and (p[0] is step or not position)]
        if cancelled:
            self._inexact(f"step {cancelled[0][0].number} was cancelled from outside the run")
            _tell(cancelled[0][1], True)
        elif self.order.waiters and position not in self.order.waiters:
            self._limit = min(self._limit, 2 * _POLL)  # the program has changed, so more will follow
            if step:
                self._stuck(step, False)
            self._inexact("tasks or threads ran in another order")
            self.order.drop(step.positions if step else [position])
        elif self._undecided:
            self._use_real_clock(lambda: self._inexact("a timeout that never fired got the real clock"))
        elif parked:
            self._stuck(parked[0][0], True)


def _release(waiter: Waiter, then: Callable[[], None], decided: bool) -> None:
    if waiter.release(decided):
        then()


def _tell(waiter: Waiter, cancel: bool) -> None:
    if waiter.loop is None:
        waiter.release(cancel)
    else:
        call_on(waiter.loop, waiter.release, cancel)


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
