"""Makes a replay's tasks and threads take their turns in the recorded order.

Order alone is not enough: whoever was just released must get as far as it did in the recording
before the next one goes. On an event loop that is the recorded number of iterations. A thread has
until it next waits, or for a short grace if it waits on something that we can't see.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING

from otel_replay.boundary import outside
from otel_replay.tape import GAPS

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_GRACE = 0.05


@dataclass(slots=True)
class Waiter:
    """`release(True)` at its turn; `release(False)` when the order is given up. A thread has neither."""

    loop: AbstractEventLoop | None = None
    release: Callable[[bool], object] = bool


class Order:
    def __init__(self, turns: list[int], on_wait: Callable[[], None]) -> None:
        self.progress = 0
        self.waiters: dict[int, Waiter] = {}
        self.given_up = False
        self._ahead = sorted(turns, reverse=True)
        self._due = set(turns)
        self._on_wait = on_wait
        self._changed = threading.Condition(threading.RLock())
        self._holder = 0  # the thread that took the last turn, until it has settled
        self._held_since = 0.0
        self._hops = GAPS  # iterations of the holder's loop since then
        self._waking = 0  # the last turn released to a task that has yet to run
        self._pumping: set[AbstractEventLoop] = set()

    @property
    def next(self) -> int | None:
        return self._ahead[-1] if self._ahead else None

    def is_due(self, turn: int) -> bool:
        return turn in self._due

    def drop(self, turns: list[int]) -> bool:
        """Stop waiting for turns that nobody will take. True if there were any."""
        with self._changed:
            dropped = self._due.intersection(turns).difference(self.waiters)
            if dropped:
                self._due -= dropped
                self._advance(None)
            return bool(dropped)

    def pass_by(self, turn: int, loop: AbstractEventLoop | None) -> None:
        """Take a turn that is never waited for: the start of a step."""
        with self._changed:
            if turn == self.next:
                self._take(turn, loop)
            else:
                self._due.discard(turn)

    def try_take(self, turn: int, loop: AbstractEventLoop) -> bool:
        with self._changed:
            if turn not in self._due:
                return True
            if turn != self.next or self._waking or not self._settled() or self._hops < turn % GAPS:
                return False
            self._take(turn, loop)
            return True

    def take(self, turn: int, loop: AbstractEventLoop | None) -> None:
        """Block until `turn`. `loop` is the one that this thread is running, if any."""
        with self._changed:
            if turn not in self._due:
                return self.woke(turn)
            if turn != self.next or not self._settled():
                self.rest()
                self.waiters[turn] = Waiter()
                self._on_wait()
                try:
                    self._block(turn, loop)
                finally:
                    self.waiters.pop(turn, None)
            self._take(turn, loop)

    def _block(self, turn: int, loop: AbstractEventLoop | None) -> None:
        while turn in self._due and (turn != self.next or not self._settled()):
            first = self.waiters.get(self.next or 0)
            if loop is not None and first is not None and first.loop is loop:
                return  # that task can't run while this call blocks its loop
            self._changed.wait(_GRACE / 5 if turn == self.next or loop else None)

    def arrange(self, turn: int, waiter: Waiter) -> None:
        with self._changed:
            if turn not in self._due:
                waiter.release(not self.given_up)
                return
            self.waiters[turn] = waiter
            self._on_wait()
            if waiter.loop is not None and self._release(waiter.loop, idle=False):
                self._pump_soon(waiter.loop)
            self._wake()

    def woke(self, turn: int) -> None:
        if self._waking == turn:
            self._waking = 0

    def rest(self) -> None:
        """The calling thread has done what follows from its last turn."""
        with self._changed:
            if self._holder == get_ident():
                self._holder, self._hops = 0, GAPS
                self._wake()

    def give_up(self) -> None:
        with self._changed:
            self.given_up = True
            self._due.clear()
            self._ahead.clear()
            waiters, self.waiters = self.waiters, {}
            self._changed.notify_all()
        for _, waiter in sorted(waiters.items()):
            if waiter.loop is not None:
                call_on(waiter.loop, waiter.release, False)

    def _settled(self) -> bool:
        return self._holder in (0, get_ident()) or monotonic() - self._held_since > _GRACE

    def _take(self, turn: int, loop: AbstractEventLoop | None) -> None:
        self._due.discard(turn)
        self._holder, self._held_since, self._hops = get_ident(), monotonic(), 1
        self._advance(loop)

    def _advance(self, loop: AbstractEventLoop | None) -> None:
        self.progress += 1
        self._trim()
        if loop is not None and self._ahead:
            self._release(loop, idle=False)
            self._pump_soon(loop)
        self._wake()

    def _trim(self) -> None:
        while self._ahead and self._ahead[-1] not in self._due:
            self._ahead.pop()

    def _wake(self) -> None:
        if waiter := self.waiters.get(self.next or 0):
            if waiter.loop is None:
                self._changed.notify_all()
            else:
                self._pump_soon(waiter.loop)

    def _pump_soon(self, loop: AbstractEventLoop) -> None:
        if loop not in self._pumping:
            self._pumping.add(loop)
            call_on(loop, self._pump, loop)

    def _pump(self, loop: AbstractEventLoop) -> None:
        """Runs once in each iteration of `loop`, for as long as there is something to count."""
        with self._changed:
            self._pumping.discard(loop)
            idle = not getattr(loop, "_ready", True)
            holding = self._holder == get_ident()
            self._hops += holding
            if idle or self._hops > 1:  # it was a timer, cancelled meanwhile
                self._waking = 0
            if self._release(loop, idle) or (holding and not idle and self._hops < GAPS):
                self._pump_soon(loop)
            elif holding:
                self.rest()
            elif (waiter := self.waiters.get(self.next or 0)) and waiter.loop is loop:
                self._pumping.add(loop)
                with outside():
                    loop.call_later(_GRACE / 25, self._pump, loop)

    def _release(self, loop: AbstractEventLoop, idle: bool) -> bool:
        released = False
        while (waiter := self.waiters.get(turn := self.next or 0)) and waiter.loop is loop:
            if not self._settled() or (self._holder == get_ident() and self._hops < turn % GAPS and not idle):
                break
            del self.waiters[turn]
            self._due.discard(turn)
            self._trim()
            self.progress += 1
            self._holder, self._held_since, self._hops = get_ident(), monotonic(), 0
            released, idle, self._waking = True, False, turn
            waiter.release(True)
        return released


def call_on(loop: AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Call soon, from any thread. Nobody is waiting on a loop that is closed."""
    import asyncio

    schedule = loop.call_soon if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe
    try:
        schedule(callback, *args, context=contextvars.Context())
    except RuntimeError:
        return
