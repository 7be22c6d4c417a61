"""Makes a replay's tasks and threads take their positions in the recorded order.

Order alone is not enough: whoever was just released must get as far as it did in the recording
before the next one goes. An event loop is a queue of callbacks, and each position says how many of
the run's had been called by then. So a replay keeps that queue itself, and lets each result in at its
recorded place. A thread has until it next waits, or a short grace if it waits on something unseen.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING

from otel_replay._boundary import green
from otel_replay._schedule.loops import Backlog, call_on, run_handle
from otel_replay.tape import CALLBACKS

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle
    from contextvars import Context

_GRACE = 0.1  # seconds that a thread may keep the others back after it has taken a position
_RECHECK = 0.02  # seconds between looks at whether a grace has run out
_LONGEST_HOLD = 0.5  # seconds that a loop's callbacks are kept back for a position that is late
_BATCH = 200  # callbacks at a stretch, before the loop gets to see to its sockets and timers
_LONGEST_STREAK = 200  # urgent callbacks in a row while others wait, since they may go on for ever
_MOST_OWED = 200  # with this many callbacks missing at a position, the program has changed
_NOBODY = 0  # in the place of a thread's id


def _ignore(_: bool) -> None:
    """The release of a blocked thread, which a condition wakes."""


@dataclass(slots=True)
class Waiter:
    """One who waits for a position, on `loop` or else in a blocked thread.

    `release(True)` is called on the loop when the position comes, and `release(False)` if it never will.
    """

    loop: AbstractEventLoop | None = None
    release: Callable[[bool], object] = _ignore


class Order:
    """Lets `positions` be taken only from the lowest to the highest. Any thread may call it.

    `threaded` holds those that come from other threads, which an event loop has to wait for.
    `on_wait` is called whenever somebody starts to wait.
    """

    def __init__(self, positions: list[int], threaded: Container[int], on_wait: Callable[[], None]) -> None:
        self.progress = 0  # grows whenever a position is taken or dropped
        self.waiters: dict[int, Waiter] = {}
        self.given_up = False
        self._ahead = sorted(positions, reverse=True)
        self._due = set(positions)  # those that are neither taken nor dropped
        self._threaded = threaded
        self._on_wait = on_wait
        self._changed = threading.Condition(threading.RLock())
        self._holder = _NOBODY  # the thread that took the last position, until it rests
        self._moved_at = monotonic()
        self._last = 0  # the position that was taken last
        self._called = 0  # counted callbacks since then; below zero while earlier ones are owed
        self._backlogs: dict[AbstractEventLoop, Backlog] = {}

    @property
    def next(self) -> int:
        """The position that is to be taken next, or 0 if none is left."""
        return self._ahead[-1] if self._ahead else 0

    def drop(self, positions: list[int]) -> None:
        """Stop waiting for positions that nobody will take. Those that have a waiter stay."""
        with self._changed:
            if dropped := self._due.intersection(positions).difference(self.waiters):
                self._due -= dropped
                self._advance()

    def pass_by(self, position: int) -> None:
        """Take a position without waiting for it, as the start of a step does."""
        with self._changed:
            if position == self.next:
                self._take(position)
            else:
                self._due.discard(position)

    def try_take(self, position: int, loop: AbstractEventLoop) -> bool:
        """Take `position` for a task of `loop` if nothing has to come first. False means `arrange` it."""
        with self._changed:
            if position not in self._due:
                return True
            if not self._has_come(position):
                return False
            backlog = self._backlogs.get(loop)
            if backlog and (backlog.urgent or self._callbacks_come_first(position, backlog)):
                return False
            self._take(position)
            return True

    def take(self, position: int, loop: AbstractEventLoop | None) -> None:
        """Block until `position` comes, and take it. `loop` is the one that this thread runs, if any."""
        with self._changed:
            if position not in self._due:
                return
            if not self._has_come(position):
                self.rest()
                self.waiters[position] = Waiter()
                self._on_wait()
                try:
                    self._block(position, loop)
                except BaseException:  # it was thrown into the wait, and its thread will not come back
                    self._due.discard(position)
                    self._advance()
                    raise
                finally:
                    self.waiters.pop(position, None)
            self._take(position)

    def arrange(self, position: int, waiter: Waiter) -> None:
        """Have `position` taken for `waiter` when it comes, and `waiter` released then."""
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
        context: Context | None,
    ) -> Handle:
        """Take the place of `loop.call_soon`. `counted` says whether the recording counted this callback."""
        import asyncio

        handle = asyncio.Handle(callback, args, loop, context)
        with self._changed:
            backlog = self._backlog(loop)
            (backlog.counted if counted else backlog.urgent).append(handle)
            self._pump_soon(loop)
        return handle

    def rest(self) -> None:
        """Say that the calling thread has done what follows from its last position."""
        with self._changed:
            if self._holder == get_ident():
                self._holder = _NOBODY
                self._wake()

    def give_up(self) -> None:
        """Release all who wait, and keep nobody waiting from here on."""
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
        """Whether callbacks of `loop` are held here, which a later one must not overtake."""
        backlog = self._backlogs.get(loop)
        return backlog is not None and bool(backlog.counted or backlog.urgent)

    def _has_come(self, position: int) -> bool:
        """Whether `position` is next, and no other thread is still busy with the one before."""
        if position != self.next:
            return False
        return self._holder in (_NOBODY, get_ident()) or monotonic() - self._moved_at > _GRACE

    def _owed(self, position: int) -> int:
        """How many more callbacks the recording had called by `position`."""
        return (position - self._last) % CALLBACKS - self._called

    def _callbacks_come_first(self, position: int, backlog: Backlog) -> bool:
        return bool(backlog.counted) and self._owed(position) > 0

    def _block(self, position: int, loop: AbstractEventLoop | None) -> None:
        while position in self._due and not self._has_come(position):
            if loop is not None and position != self.next and self.next not in self._threaded:
                return  # the task that comes first can't run while this call blocks its loop
            green.wait(self._changed, _RECHECK if position == self.next or loop else None)

    def _take(self, position: int) -> None:
        self._due.discard(position)
        # Callbacks that are late still count; those that the program no longer makes are forgotten.
        owed = self._owed(position)
        may_come = position in self._threaded or any(held.counted for held in self._backlogs.values())
        self._called = -owed if may_come and 0 < owed < _MOST_OWED else 0
        self._holder, self._last = get_ident(), position
        self._advance()

    def _advance(self) -> None:
        self.progress += 1
        self._moved_at = monotonic()
        while self._ahead and self._ahead[-1] not in self._due:
            self._ahead.pop()
        self._wake()

    def _wake(self) -> None:
        """Have the next waiter, and each loop with callbacks held back, look whether it can go on."""
        self._wake_next()
        for loop, backlog in self._backlogs.items():
            if backlog.counted:
                self._pump_soon(loop)

    def _wake_next(self) -> None:
        if waiter := self.waiters.get(self.next):
            if waiter.loop is None:
                self._changed.notify_all()
            else:
                self._pump_soon(waiter.loop)

    def _backlog(self, loop: AbstractEventLoop) -> Backlog:
        return self._backlogs.get(loop) or self._backlogs.setdefault(loop, Backlog())

    def _pump_soon(self, loop: AbstractEventLoop) -> None:
        backlog = self._backlog(loop)
        if not backlog.pumping:
            backlog.pumping = True
            call_on(loop, self._pump, loop, backlog)

    def _pump(self, loop: AbstractEventLoop, backlog: Backlog) -> None:
        """On `loop`, do what the recording did next there, until something has to be waited for."""
        backlog.pumping = False
        for _ in range(_BATCH):
            with self._changed:
                work = self._work(loop, backlog)
                if work is None:
                    self._idle(loop, backlog)
                    return
            work()
        with self._changed:
            self._pump_soon(loop)

    def _work(self, loop: AbstractEventLoop, backlog: Backlog) -> Callable[[], object] | None:
        """Choose what `loop` does next: an urgent callback, else the next position, else a counted one."""
        others_wait = backlog.counted or self.waiters
        if backlog.urgent and (backlog.streak < _LONGEST_STREAK or not others_wait):
            backlog.streak += 1
            return functools.partial(run_handle, backlog.urgent.popleft())
        backlog.streak = 0

        position = self.next
        callbacks_first = self._callbacks_come_first(position, backlog)
        if self._next_waits_on(loop) and not callbacks_first and self._has_come(position):
            waiter = self.waiters.pop(position)
            self._take(position)
            return functools.partial(waiter.release, True)

        if backlog.counted and (callbacks_first or not self._next_is_on_its_way(loop)):
            self._called += 1
            if self._holder == _NOBODY:
                self._holder = get_ident()
            return functools.partial(run_handle, backlog.counted.popleft())

        if backlog.urgent:  # its streak was broken for the others, who turn out to be waiting too
            return functools.partial(run_handle, backlog.urgent.popleft())
        return None

    def _next_waits_on(self, loop: AbstractEventLoop) -> bool:
        waiter = self.waiters.get(self.next)
        return waiter is not None and waiter.loop is loop

    def _next_is_on_its_way(self, loop: AbstractEventLoop) -> bool:
        """Whether the next position can be expected to come without any more of `loop`'s callbacks."""
        if monotonic() - self._moved_at > _LONGEST_HOLD:
            return False
        return self._next_waits_on(loop) or self.next in self._threaded

    def _idle(self, loop: AbstractEventLoop, backlog: Backlog) -> None:
        """`loop` can do nothing for now: let other threads go on, and look again if time may change that."""
        waits_here = self._next_waits_on(loop)
        if self._holder == get_ident():
            self._holder = _NOBODY
            if not waits_here:
                self._wake_next()
        if waits_here or backlog.counted:
            loop.call_later(_RECHECK, self._pump, loop, backlog)
