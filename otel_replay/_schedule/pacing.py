"""Who waits for what in a replay, and what happens when that never comes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from otel_replay._boundary import Scope, enter, green, leave
from otel_replay._data.tasks import depends_on_thread, is_arrival, parent_of
from otel_replay._schedule.loops import call_on
from otel_replay._schedule.order import Order, Waiter
from otel_replay._schedule.watchdog import Watchdog
from otel_replay.errors import UsageError
from otel_replay.tape import Step

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event


def running_loop() -> AbstractEventLoop | None:
    """The event loop that the calling thread runs, if any."""
    asyncio = sys.modules.get("asyncio")
    return asyncio._get_running_loop() if asyncio else None


def stall_limit() -> float:
    """The seconds that a replay may be idle before it stops waiting for the recorded order."""
    text = os.environ.get("OTEL_REPLAY_STALL", "5")
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"OTEL_REPLAY_STALL must be a number of seconds, not {text!r}.") from None


class Pacer:
    """Paces one replay's `steps` and `sync_points`, and gets it out of a stall after `limit` seconds.

    A sync point's position is 0 if the recording never reached it. `stuck(step, unfinished)` is told of
    a step that is waited for in vain, and `inexact` of lesser departures. Tasks wait in the scope `waiting`.
    """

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
        self._busy = 0  # steps that are running for real
        self._busy_lock = threading.RLock()
        self._stuck = stuck
        self._inexact = inexact
        # A run with one task, and no timer or job, has no order to keep.
        self.concurrent = bool(sync_points) or any(step.task for step in steps)
        self._steps = (
            {position: step for step in steps for position in step.positions} if self.concurrent else {}
        )
        # Each task's steps and sync points that it has not come to yet, latest first.
        self._unclaimed: defaultdict[str, list[int]] = defaultdict(list)
        for position, step in self._steps.items():
            if position == step.positions[0]:
                self._unclaimed[step.task].append(position)
        for point, position in sync_points.items():
            if position:
                self._unclaimed[parent_of(point)].append(position)
        for positions in self._unclaimed.values():
            positions.sort(reverse=True)
        self._claimed: set[int] = set()
        self._arrivals = {position for point, position in sync_points.items() if is_arrival(point)} - {0}
        owners = {position: step.task for position, step in self._steps.items()}
        owners |= {position: point for point, position in sync_points.items() if position}
        threaded = {position for position, owner in owners.items() if depends_on_thread(owner)}
        self._watchdog = Watchdog(
            limit,
            progress=lambda: self.order.progress,
            is_busy=lambda: self.is_busy,
            waiting_loops=self._waiting_loops,
            on_stall=self._unstick,
        )
        self.on_wait: Callable[[], None] | None = None  # called whenever somebody starts to wait
        self.order: Order = Order(list(owners), threaded, self._waits)
        self._undecided: list[Waiter] = []  # timers that never fired in the recording
        self._parked: dict[int, tuple[Step, Waiter]] = {}  # by number: steps that never finished in it
        self._ended = False

    def _waits(self) -> None:
        self._watchdog.start()
        if self.on_wait:
            self.on_wait()

    @property
    def is_busy(self) -> bool:
        """Whether a step is running for real."""
        return self._busy > 0

    @contextlib.contextmanager
    def running_live(self) -> Iterator[None]:
        """A block in which a step runs for real. However long that takes, the replay is not stuck."""
        with self._busy_lock:
            self._busy += 1
        try:
            yield
        finally:
            with self._busy_lock:
                self._busy -= 1

    def claim(self, position: int) -> None:
        """Say that `position` will be taken, even if its task goes past it or ends first."""
        self._claimed.add(position)

    def begin(self, step: Step) -> None:
        """Take the position at which `step` started, without waiting for it."""
        if self.concurrent and step.positions:
            self.claim(step.positions[0])
            self._catch_up(step.task, step.positions[0])
            self.order.pass_by(step.positions[0])

    def end_task(self, task: str) -> None:
        """Stop waiting for whatever `task` has not come to."""
        self._catch_up(task, sys.maxsize)

    def _catch_up(self, task: str, position: int) -> None:
        """Drop what `task` has passed over on its way to `position`, so that it holds nobody up."""
        positions = self._unclaimed.get(task)
        while positions and positions[-1] <= position:
            earlier = positions.pop()
            if earlier not in self._claimed:
                self.order.drop(self._steps[earlier].positions if earlier in self._steps else [earlier])

    def take(self, position: int, task: str) -> None:
        """Block the thread until `position` comes, and take it for `task`. An arrival never blocks."""
        if position in self._arrivals:
            self.order.pass_by(position)
        else:
            self._catch_up(task, position)
            self.order.take(position, running_loop())

    async def atake(self, position: int, task: str) -> BaseException | None:
        """`take`, for a task. A cancellation that comes first is returned: the recording got here anyway."""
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
        """Wait for `event` with callbacks that are not counted, as those inside a recorded step were not."""
        token = enter(self._waiting)
        try:
            await event.wait()
        finally:
            leave(token)

    def arrange(self, point: str, waiter: Waiter) -> None:
        """Release `waiter` at the sync point. If that never came, only a stall or `give_up` releases it."""
        if position := self.sync_points.get(point):
            self.order.arrange(position, waiter)
        elif self.order.given_up:
            waiter.release(False)
        else:
            self._undecided.append(waiter)
            self._watchdog.start()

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
        """Block the thread on a step that never finished, until the replay is over."""
        over = threading.Event()
        self.order.rest()
        self._park(step, Waiter(None, lambda _: over.set()))
        green.wait_until(over)

    def _park(self, step: Step, waiter: Waiter) -> None:
        self._parked[step.number] = step, waiter
        if self._ended:
            waiter.release(False)
        self._watchdog.start()

    def give_up(self) -> None:
        """Let the real clock and the real scheduler decide from here on."""
        self.order.give_up()
        self._use_real_clock()

    def end(self, cancel: bool = False) -> None:
        """Give up, and let go of all who are parked. With `cancel`, the tasks among them are cancelled."""
        self._ended = self._watchdog.stopped = True
        self.give_up()
        for _, waiter in list(self._parked.values()):
            _tell(waiter, cancel)
        self._parked.clear()

    def _use_real_clock(self, stalled: bool = False) -> None:
        """Hand the timers that never fired to the real clock."""

        def release(waiter: Waiter, now: bool) -> None:
            still_awaited = waiter.release(now)
            if still_awaited and stalled:
                self._inexact("a timeout that never fired got the real clock")

        undecided, self._undecided = self._undecided, []
        for waiter in undecided:
            _tell(Waiter(waiter.loop, functools.partial(release, waiter)), False)

    def _waiting_loops(self) -> set[AbstractEventLoop | None]:
        parked = [waiter for _, waiter in list(self._parked.values())]
        return {
            waiter.loop for waiter in [*list(self.order.waiters.values()), *parked, *self._undecided[-1:]]
        }

    def _unstick(self) -> None:
        """Take the mildest measure that may get a stalled replay going, and report it."""
        position = self.order.next
        step = self._steps.get(position)
        parked = list(self._parked.values())
        for parked_step, waiter in parked:
            if parked_step.ending == "cancelled" and (parked_step is step or not position):
                self._inexact(f"step {parked_step.number} was cancelled from outside the run")
                _tell(waiter, True)
                return
        if position in self._arrivals:  # the thread had no need to wait this time
            self.order.drop([position])
        elif self.order.waiters and position not in self.order.waiters:
            self._watchdog.lose_patience()  # the program has changed, so more will follow
            if step:
                self._stuck(step, False)
            self._inexact("tasks or threads ran in another order")
            self.order.drop(step.positions if step else [position])
        elif self._undecided:
            self._use_real_clock(stalled=True)
        elif parked:
            first_step, _ = parked[0]
            self._stuck(first_step, True)


def _tell(waiter: Waiter, answer: bool) -> None:
    """Release `waiter`, on its loop if it has one."""
    if waiter.loop is None:
        waiter.release(answer)
    else:
        call_on(waiter.loop, waiter.release, answer)
