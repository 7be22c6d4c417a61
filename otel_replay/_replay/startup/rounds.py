"""Wakes a start-up's background tasks for their recorded rounds, one at a time and in order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from otel_replay._boundary.strands import BESIDE, Strand
from otel_replay._data.tasks import Label
from otel_replay._replay.startup.parts import Part

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_PATIENCE = 2.0  # seconds to wait for a task that is idle, but at no wait which we can see
_MOST_WAKES = 1000  # for one round, of a task that acts only on every so many


@dataclass(slots=True)
class Sleeper:
    """A task in a timed wait that only a round ends. `wake` may be called from any thread."""

    place: str
    strand: Strand
    wake: Callable[[], object] = bool
    loop: AbstractEventLoop | None = None


class Rounds:
    """The parts of one start-up, of which `opened` may be served from. Any thread may call it."""

    def __init__(self, parts: list[Part], note: Callable[[str], None]) -> None:
        self.opened = parts[:1]
        self.latest: dict[str, Part] = {}  # by place
        self.progress = 0
        self.has_tasks = False  # a background task has been started
        self.lock = threading.RLock()
        self._note = note
        self._ahead = deque(parts[1:])
        self._places = list(dict.fromkeys(part.place for part in parts if part.place))
        self._claimed: dict[str, str] = {}  # by the place of a wait here, the recorded one
        self._sleepers: dict[str, Sleeper] = {}
        self._displaced: list[Sleeper] = []
        self._busy: set[Strand] = set()  # the heads of tasks that were woken or served since they waited
        self._helpers: set[Strand] = set()  # those that a round has started, until they wait or end
        self._woken: Strand | None = None
        self._awaited: Part | None = parts[0]  # the part whose steps are to be used up
        self._wakes = 0
        self._absent: set[str] = set()
        self._moved_at = monotonic()

    def place(self, own: str) -> str:
        """Return the recorded place of a wait, or "".

        A task may have another number among its siblings than it had. So it is lent a like place that is
        free, until the task of that very number comes.
        """
        with self.lock:
            if own not in self._claimed:
                if own in self._places:
                    self._claimed = {each: "" if to == own else to for each, to in self._claimed.items()}
                free = [place for place in self._places if place not in self._claimed.values()]
                alike = [place for place in free if place.rpartition(" ")[0] == own.rpartition(" ")[0]]
                self._claimed[own] = own if own in free else next(iter(alike), "")
            return self._claimed[own]

    def has(self, place: str) -> bool:
        """Tell whether the tape has a round of that very place."""
        return place in self._places

    def is_due(self, place: str) -> bool:
        """Tell whether the task that waits there is yet to be woken."""
        with self.lock:
            return self._needs_another_wake(place) or any(p.place == place and p.wakes for p in self._ahead)

    def start(self, strand: Strand) -> None:
        """Say that a background task has been started. If a round has started it, it is part of that."""
        with self.lock:
            self.has_tasks = True
            if strand.round:
                self._helpers.add(strand)

    def sleep(self, sleeper: Sleeper) -> None:
        """Keep a task until its next round."""
        with self.lock:
            self.has_tasks = True
            if other := self._sleepers.get(sleeper.place):  # a timeout that is over, or one lent the place
                self._displaced.append(other)
            self._sleepers[sleeper.place] = sleeper
            self._absent.discard(sleeper.place)
            self.rest(sleeper.strand)

    def work(self, strand: Strand) -> None:
        """Say that a task has been given something, and is acting on it."""
        with self.lock:
            if strand.head:
                self._busy.add(strand.head)
            self.moved()

    def rest(self, strand: Strand, ended: bool = False) -> None:
        """Say that a task has done what follows from all that it was given."""
        with self.lock:
            self._helpers.discard(strand)
            # One that ends may leave its result to a parent, unless that one is asleep.
            is_last = not ended or strand in (strand.head, self._woken)
            is_last = is_last or any(each.strand.head is strand.head for each in self._sleepers.values())
            if is_last and strand.head in self._busy:
                self._busy.discard(strand.head)
                self.moved()

    def moved(self) -> None:
        """Start the wait for idle tasks anew."""
        self.progress += 1
        self._moved_at = monotonic()

    def upcoming(self) -> Part | None:
        """Return the next round, if it came before the run."""
        with self.lock:
            return self._ahead[0] if self._ahead and not self._ahead[0].job else None

    def blocks(self, loop: AbstractEventLoop) -> bool:
        """Tell whether a wait for the rounds would keep one of them from running on that loop."""
        with self.lock:
            return any(sleeper.loop is loop for sleeper in self._sleepers.values())

    def advance(self, job: str = "") -> bool:
        """Do what can be done now. Return True once the rounds before the run, and `job`'s, are over."""
        with self.lock:
            while self.has_tasks:
                is_late = monotonic() - self._moved_at > _PATIENCE
                if not (self._has_settled() or is_late):
                    return False
                self._busy.clear()
                self._helpers.clear()
                self._awaited = None
                if not self._ahead or self._ahead[0].job not in ("", job):
                    break
                if not self._open(self._ahead[0], is_late):
                    return False
                self._ahead.popleft()
            return True

    def release_all(self) -> None:
        """Wake every task, since no more rounds are to come."""
        with self.lock:
            self._ahead.clear()
            self._awaited = None
            sleepers = [*self._displaced, *self._sleepers.values()]
            self._displaced, self._sleepers = [], {}
        for sleeper in sleepers:
            if sleeper.loop is None or self._is_sleep(sleeper.place):  # a loop's timer holds nobody up
                sleeper.wake()

    def _has_settled(self) -> bool:
        part = self._awaited
        if self._busy or self._helpers or part is None:
            return not (self._busy or self._helpers)
        if part.place in self._sleepers and self._needs_another_wake(part.place):
            self._wake(part.place)
            return False
        return part.upcoming(BESIDE) is None or (self._is_sleep(part.place) and part.place in self._sleepers)

    def _needs_another_wake(self, place: str) -> bool:
        part = self._awaited
        if part is None or not (part.place == place and part.wakes and self._is_sleep(place)):
            return False
        return bool(part.tape.steps) and not part.matcher.used[0] and self._wakes < _MOST_WAKES

    @staticmethod
    def _is_sleep(place: str) -> bool:
        """Tell whether the wait is surely the pause between two rounds, and no timeout within one."""
        return place.startswith((Label.SLEEP, Label.PAUSE))

    def _open(self, part: Part, is_late: bool) -> bool:
        """Start a round, or pass over it. Return False if its task has yet to come to its wait."""
        if part.tape.gaps:
            self._note(f"a background task's work is not replayed: {part.tape.gaps[0]}")
            return True
        if part.wakes and part.place not in self._sleepers:
            if is_late:
                self._absent.add(part.place)
            return part.place in self._absent
        self.opened = [*self.opened, part]
        self.latest[part.place] = self._awaited = part
        self._wakes = 0
        self.moved()
        if part.wakes:
            self._wake(part.place)
        return True

    def _wake(self, place: str) -> None:
        sleeper = self._sleepers.pop(place)
        self._woken, sleeper.strand.round = sleeper.strand, place
        self._wakes += 1
        self.work(sleeper.strand)
        sleeper.wake()
