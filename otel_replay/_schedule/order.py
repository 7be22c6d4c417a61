"""Makes a replay's tasks and threads take their turns in the recorded order.

Order alone is not enough: whoever was just released must get as far as it did in the recording
before the next one goes. An event loop is a queue of callbacks, and each turn says how many of the
run's had been called by then. So a replay keeps that queue itself, and lets each result in at its
recorded place. A thread has until it next waits, or a short grace if it waits on something unseen.
"""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING

from otel_replay._boundary import enter
from otel_replay.tape import CALLBACKS

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

_GRACE = 0.1
_BATCH = 200  # callbacks at a stretch, before the loop gets to see to its sockets and timers


@dataclass(slots=True)
class Waiter:
    """`release(True)` at its turn; `release(False)` when the order is given up. A thread needs neither."""

    loop: AbstractEventLoop | None = None
    release: Callable[[bool], object] = bool


@dataclass(slots=True)
class _Queue:
    counted: deque[Handle] = field(default_factory=deque)
    urgent: deque[Handle] = field(default_factory=deque)  # what the recording did inside its steps
    pumping: bool = False
    streak: int = 0  # urgent callbacks in a row


class Order:
    """`threaded` holds the turns that come from other threads, which an event loop has to wait for."""

    def __init__(self, positions: list[int], threaded: Container[int], on_wait: Callable[[], None]) -> None:
        self.progress = 0
        self.waiters: dict[int, Waiter] = {}
        self.given_up = False
        self._ahead = sorted(positions, reverse=True)
        self._due = set(positions)
        self._threaded = threaded
        self._on_wait = on_wait
        self._changed = threading.Condition(threading.RLock())
        self._holder = 0  # the thread that took the last turn, until it has settled
        self._moved_at = monotonic()
        self._called = 0  # the run's callbacks so far, as the last turn counts them
        self._last = 0
        self._queues: dict[AbstractEventLoop, _Queue] = {}

    @property
    def next(self) -> int:
        return self._ahead[-1] if self._ahead else 0

    def drop(self, positions: list[int]) -> None:
        """Stop waiting for turns that nobody will take."""
        with self._changed:
            if dropped := self._due.intersection(positions).difference(self.waiters):
                self._due -= dropped
                self._advance()

    def pass_by(self, position: int) -> None:
        """Take a turn that is never waited for: the start of a step."""
        with self._changed:
            if position == self.next:
                self._take(position)
            else:
                self._due.discard(position)

    def try_take(self, position: int, loop: AbstractEventLoop) -> bool:
        with self._changed:
            if position not in self._due:
                return True
            queue = self._queues.get(loop)
            if position != self.next or not self._settled() or (queue and queue.urgent):
                return False
            if self._behind(position) and queue and queue.counted:
                return False
            self._take(position)
            return True

    def take(self, position: int, loop: AbstractEventLoop | None) -> None:
        """Block until `turn`. `loop` is the one that this thread is running, if any."""
        with self._changed:
            if position not in self._due:
                return
            if position != self.next or not self._settled():
                self.rest()
                self.waiters[position] = Waiter()
                self._on_wait()
                try:
                    self._block(position, loop)
                finally:
                    self.waiters.pop(position, None)
            self._take(position)

    def _block(self, position: int, loop: AbstractEventLoop | None) -> None:
        while position in self._due and (position != self.next or not self._settled()):
            if loop is not None and position != self.next and self.next not in self._threaded:
                return  # that task can't run while this call blocks its loop
            self._changed.wait(_GRACE / 5 if position == self.next or loop else None)

    def arrange(self, position: int, waiter: Waiter) -> None:
        with self._changed:
            if due := position in self._due:
                self.waiters[position] = waiter
                self._on_wait()
                self._wake()
        if not due and waiter.loop is not None:
            call_on(waiter.loop, waiter.release, not self.given_up)

    def enqueue(
        self,
        counted: bool,
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        *args: object,
        context: contextvars.Context | None,
    ) -> Handle:
        """In place of the loop's `call_soon`."""
        import asyncio

        handle = asyncio.Handle(callback, args, loop, context)
        with self._changed:
            queue = self._queues.get(loop) or self._queues.setdefault(loop, _Queue())
            (queue.counted if counted else queue.urgent).append(handle)
            self._pump_soon(loop)
        return handle

    def rest(self) -> None:
        """The calling thread has done what follows from its last turn."""
        with self._changed:
            if self._holder == get_ident():
                self._holder = 0
                self._wake()

    def give_up(self) -> None:
        with self._changed:
            self.given_up = True
            self._due.clear()
            self._ahead.clear()
            waiters, self.waiters = self.waiters, {}
            self._changed.notify_all()
            self._wake()
        for _, waiter in sorted(waiters.items()):
            if waiter.loop is not None:
                call_on(waiter.loop, waiter.release, False)

    def has_queued(self, loop: AbstractEventLoop) -> bool:
        queue = self._queues.get(loop)
        return queue is not None and bool(queue.counted or queue.urgent)

    def _settled(self) -> bool:
        return self._holder in (0, get_ident()) or monotonic() - self._moved_at > _GRACE

    def _behind(self, position: int) -> bool:
        """Whether the recording had called more callbacks by that turn."""
        return self._called < (position - self._last) % CALLBACKS

    def _take(self, position: int) -> None:
        self._due.discard(position)
        # Callbacks that are late still count; those that the program no longer makes are forgotten.
        late = (position - self._last) % CALLBACKS - self._called
        waiting = position in self._threaded or any(queue.counted for queue in self._queues.values())
        self._called = -late if waiting and 0 < late < _BATCH else 0
        self._holder, self._last = get_ident(), position
        self._advance()

    def _advance(self) -> None:
        self.progress += 1
        self._moved_at = monotonic()
        while self._ahead and self._ahead[-1] not in self._due:
            self._ahead.pop()
        self._wake()

    def _wake(self) -> None:
        if waiter := self.waiters.get(self.next):
            if waiter.loop is None:
                self._changed.notify_all()
            else:
                self._pump_soon(waiter.loop)
        for loop, queue in self._queues.items():
            if queue.counted:
                self._pump_soon(loop)

    def _pump_soon(self, loop: AbstractEventLoop) -> None:
        queue = self._queues.get(loop) or self._queues.setdefault(loop, _Queue())
        if not queue.pumping:
            queue.pumping = True
            call_on(loop, self._pump, loop, queue)

    def _pump(self, loop: AbstractEventLoop, queue: _Queue) -> None:
        queue.pumping = False
        for _ in range(_BATCH):
            with self._changed:
                work = self._work(loop, queue)
            if work is None:
                return
            work()
        with self._changed:
            self._pump_soon(loop)

    def _work(self, loop: AbstractEventLoop, queue: _Queue) -> Callable[[], object] | None:
        """What the recording did next on this loop, or None if that has to be waited for."""
        position = self.next
        if queue.urgent and (queue.streak < _BATCH or not (queue.counted or self.waiters)):
            queue.streak += 1
            return _runner(queue.urgent.popleft())
        queue.streak = 0
        waiter = self.waiters.get(position)
        ours = waiter is not None and waiter.loop is loop
        due = not (queue.counted and self._behind(position))
        if waiter and ours and due and self._settled():
            del self.waiters[position]
            self._take(position)
            return lambda: waiter.release(True)
        late = monotonic() - self._moved_at > 5 * _GRACE
        if queue.counted and (not due or late or not (ours or position in self._threaded)):
            self._called += 1
            self._holder = self._holder or get_ident()
            return _runner(queue.counted.popleft())
        if queue.urgent:
            return _runner(queue.urgent.popleft())
        if self._holder == get_ident():
            self._holder = 0
            if waiter and not ours:
                self._pump_soon(waiter.loop) if waiter.loop else self._changed.notify_all()
        if ours or queue.counted:  # for when a grace runs out
            loop.call_later(_GRACE / 5, self._pump, loop, queue)
        return None


def _runner(handle: Handle) -> Callable[[], object]:
    return bool if handle.cancelled() else handle._run


def call_on(loop: AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Call soon, from any thread and outside every run. Nobody is waiting on a loop that is closed."""
    import asyncio

    context = contextvars.Context()
    context.run(enter, None)
    schedule = loop.call_soon if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe
    try:
        schedule(callback, *args, context=context)
    except RuntimeError:
        return
