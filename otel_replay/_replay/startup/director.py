"""Decides when a start-up's recorded rounds are played: before the run, and at their places within it."""

from __future__ import annotations

import _thread
import contextlib
import time
from collections.abc import Iterator

from otel_replay._boundary import Abort, Scope, Session, enter, untracked
from otel_replay._data.tasks import end_of, start_of
from otel_replay._replay.startup.session import StartupReplay
from otel_replay._schedule.pacing import running_loop
from otel_replay._schedule.watchdog import Watchdog

_POLL = 0.002  # seconds
_IDLE = 0.2  # seconds after which the main flow is taken to be waiting for a background task


class Director:
    """Plays the rounds of `startup` for the replay `run`."""

    def __init__(self, startup: StartupReplay, run: Session) -> None:
        self._startup, self._rounds, self._run = startup, startup.rounds, run
        self._watchdog: Watchdog | None = None
        self._stalls = (0, 0)  # the progress at the last one, and how many there have been since
        parts = startup.tape.startup.parts if startup.tape.startup else []
        self._jobs = list(dict.fromkeys(part.job for part in parts if part.job))

    def watch(self) -> None:
        """Until the run begins, see to it that the main flow does not wait in vain for a background task."""
        if self._watchdog is None:
            rounds = self._rounds
            self._watchdog = Watchdog(
                _IDLE, lambda: rounds.progress, lambda: not rounds.has_tasks, lambda: {None}, self._stalled
            )
            self._watchdog.start()

    def stop_watching(self) -> None:
        """Undo `watch`."""
        if self._watchdog:
            self._watchdog.stopped, self._watchdog = True, None

    def _stalled(self) -> None:
        """Play the rounds early, or fail at the call that a background task is held at."""
        startup, (progress, stalls) = self._startup, self._stalls
        stalls = stalls + 1 if progress == self._rounds.progress else 1
        self._stalls = self._rounds.progress, stalls
        is_long = stalls * _IDLE >= startup.patience
        # A main flow that has yet to load its part would overwrite what a round loads.
        if self._rounds.upcoming() and (is_long or startup.first.upcoming("") is None):
            self._rounds.advance()
        if is_long and (error := next(iter(startup.held.copy().values()), None)):
            with contextlib.suppress(Abort):
                self._run.abort(error)

    def catch_up(self) -> None:
        """Play the rounds that came before the run, which begins now."""
        loop = running_loop()
        if loop and self._rounds.blocks(loop):
            if self._rounds.upcoming():
                self._run.note_change("the run began where its event loop could not repeat the last refresh")
        else:
            with untracked():
                for _ in self._playing():
                    time.sleep(_POLL)
        self._startup.run_began = True
        self.stop_watching()

    async def acatch_up(self) -> None:
        """Do the waiting of `catch_up` beforehand, and let the event loop go on meanwhile."""
        import asyncio

        with untracked():
            for _ in self._playing():
                await asyncio.sleep(_POLL)

    def _playing(self, job: str = "") -> Iterator[None]:
        """Play rounds, and yield whenever the background tasks need time."""
        self._rounds.moved()
        while not (self._startup.run_ended or self._rounds.advance(job)):
            yield

    def refresh_during_run(self) -> None:
        """Have each round that came while the run lasted played at its position. Call it as the run waits."""
        jobs, self._jobs = self._jobs, []
        if jobs:
            _thread.start_new_thread(self._refresh, (jobs,))

    def _refresh(self, jobs: list[str]) -> None:
        enter(None)
        for job in jobs:
            scope = Scope(self._run, job)
            for point in (start_of(job), end_of(job)):  # one that is not expected is passed over
                self._run.expect(scope, point)
            self._run.reach(scope, start_of(job))
            for _ in self._playing(job):
                time.sleep(_POLL)
            self._run.reach(scope, end_of(job))
            self._run.rest(scope, ended=True)
