"""How the background tasks of a replayed start-up wait: for their recorded rounds, and not for the clock."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from otel_replay._boundary import Scope, Session, enter, green, untracked
from otel_replay._boundary.strands import Strand
from otel_replay._data.tasks import Label, label_of
from otel_replay._replay.startup.rounds import Rounds, Sleeper
from otel_replay._schedule.loops import call_on
from otel_replay._schedule.pacing import running_loop
from otel_replay.errors import Abort, Refused

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def run_is_over() -> Abort:
    """Return what stops a task of the start-up that outlives the run."""
    return Abort(Refused("The recorded run has ended, and this call is no part of it."))


class StartupTasks(Session):
    """The part of a start-up's session that keeps its tasks at the waits from which `rounds` wakes them."""

    replaying = True

    def __init__(self, rounds: Rounds) -> None:
        super().__init__()
        self.rounds = rounds
        self.root: Strand = _ReplayedStrand(self)
        self.run_ended = False
        self._refreshers: set[Strand | None] = set()  # the heads of the tasks that have paused
        self._asleep: dict[str, Sleeper] = {}  # by sync point, until it is known how they wait
        self._woken: dict[str, Strand] = {}  # by sync point, whom an event loop's timer is to set going
        self._timeouts: list[Callable[[bool], object]] = []  # of threads that have no round left

    def expect(self, scope: Scope, point: str) -> bool:
        """Take charge of a wait at which a recorded round began. Any other gets the real clock."""
        if not isinstance(scope, Strand) or self.run_ended:
            return False
        with untracked():
            own = scope.begin_wait(point)
        if place := own and self.rounds.place(own):
            self._asleep[point] = Sleeper(place, scope.beside())
        elif own and label_of(point) in (Label.SLEEP, Label.PAUSE):
            self._refreshers.add(scope.head)
            self.rounds.rest(scope)
        return bool(place)

    def will_reach(self, point: str) -> bool:
        sleeper = self._asleep.get(point)
        if sleeper and not self.rounds.is_due(sleeper.place):
            self.rounds.rest(sleeper.strand)
            del self._asleep[point]
        return point in self._asleep

    def reach(self, scope: Scope, point: str) -> None:
        """Block a thread until its next round, and end it if the run ends first."""
        if not (isinstance(scope, Strand) and (own := scope.end_wait(point))):
            return
        strand = self._woken.pop(point, None) or scope.beside()
        self._refreshers.add(strand.head)
        if strand is not scope:  # the timer's callback has a context of its own
            enter(strand)
        if sleeper := self._asleep.pop(point, None):
            with untracked():
                woken = threading.Event()
                self._sleep(sleeper, woken.set)
                green.wait_until(woken)
        if self.run_ended and self.rounds.place(own) and not running_loop():
            raise run_is_over()  # once the replay is closed, it would refresh for real

    def arrange(self, point: str, loop: AbstractEventLoop | None, release: Callable[[bool], object]) -> None:
        if loop and (sleeper := self._asleep.pop(point, None)):
            self._woken[point], sleeper.loop = sleeper.strand, loop
            self._sleep(sleeper, partial(call_on, loop, release, True))
        else:
            self._timeouts.append(release)
            if self.run_ended:
                release(False)

    def _sleep(self, sleeper: Sleeper, wake: Callable[[], object]) -> None:
        sleeper.wake = wake
        self.rounds.sleep(sleeper)
        if self.run_ended:
            self.rounds.release_all()

    def rest(self, scope: Scope, ended: bool = False) -> None:
        if isinstance(scope, Strand) and (ended or scope is scope.head):
            self.rounds.rest(scope, ended)

    def end(self) -> None:
        """Let go of the tasks that wait, since the run is over."""
        self.run_ended = True
        self.rounds.release_all()
        while self._timeouts:
            self._timeouts.pop()(False)


class _ReplayedStrand(Strand):
    """A task that tells the rounds of each background task that it starts."""

    __slots__ = ()

    def child(self, label: str) -> Scope:
        child = super().child(label)
        if isinstance(child, Strand) and child.head and isinstance(self.session, StartupTasks):
            self.session.rounds.start(child)
        return child
