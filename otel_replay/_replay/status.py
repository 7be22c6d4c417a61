"""How a replay stands: its report so far, its first error, and whether it has ended."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NoReturn

from otel_replay._boundary import untracked
from otel_replay._boundary.gaps import same_site
from otel_replay._boundary.session import failure_notes
from otel_replay._report import changes, divergence
from otel_replay._report.divergence import Reason
from otel_replay._report.report import Report
from otel_replay.errors import Abort, Diverged, OtelReplayError, Refused
from otel_replay.tape import Step, Tape


class Status:
    """What every part of one replay reports to, and asks before it goes on.

    `steps` is how many steps the replay is to serve. `wake` releases every task that waits for one.
    """

    def __init__(self, tape: Tape, steps: int, wake: Callable[[], None]) -> None:
        self.tape = tape
        self.error: OtelReplayError | None = None
        self.run_ended = False  # the recorded run has been judged, though the program may go on
        self.closed = False  # the replay has been finished, and serves nothing more
        self.on_error: Callable[[OtelReplayError], None] | None = None
        self._steps = steps
        self._wake = wake
        self._lock = threading.RLock()
        self._changes: list[str] = []
        self.restart()

    def restart(self) -> None:
        """Forget what has happened so far."""
        self.report = Report(
            self.tape.trace_id, self._steps, inexact=list(self.tape.gaps), changes=self._changes
        )
        # By task: a cancellation that came earlier than in the recording, and is raised at its place.
        self.early_cancellations: dict[str, BaseException] = {}

    def mark_inexact(self, what: str) -> None:
        """Add a clause to the reasons why the replay is not exact."""
        if what not in self.report.inexact and not self.run_ended:
            self.report.inexact.append(what)

    def note_change(self, what: str) -> None:
        """Add a clause to what has changed since the recording. A restart keeps these.

        A clause that continues an earlier one's list, after a comma, takes its place.
        """
        if what not in self._changes:
            self._changes[:] = [*(old for old in self._changes if not what.startswith(f"{old}, ")), what]

    def check(self) -> None:
        """Raise `Abort` if the replay has failed or been closed."""
        if self.error is not None:
            raise Abort(self.error)
        if self.closed:
            raise Abort(Refused("The replay that this task or thread belongs to has ended."))

    def fail(self, error: OtelReplayError) -> bool:
        """Remember the replay's first error and wake all who wait. Return True if this is that error."""
        with self._lock:
            if self.error is not None or self.closed:
                return False
            self.error = error
        changes.add_to_report(self.report, self.tape)
        for clause in filter(None, (note() for note in failure_notes)):
            self.note_change(clause)
        if self.tape.startup and any(part.job for part in self.tape.startup.parts):
            self.note_change("a background task refreshed during the run, which may have raced with it")
        if isinstance(error, Diverged) and error.divergence is not None:
            self.report.divergences.append(error.divergence)
        else:
            said = str(error).partition("\n")[0]
            repeated = [gap for gap in self.tape.gaps if same_site(said, gap)]
            self.report.inexact[:] = [*(what for what in self.report.inexact if what not in repeated), said]
        changes.add_to_error(error, self.report.changes)
        self._wake()
        return True

    def abort(self, error: OtelReplayError) -> NoReturn:
        """Fail with `error`, and raise it through the program as an `Abort`."""
        if self.fail(error) and self.on_error:
            with untracked():
                self.on_error(error)
        raise Abort(error) from None

    def diverged(self, reason: Reason, step: Step, site: str, text: str) -> Diverged:
        """Return the error for a departure at `step` that the sentence `text` explains."""
        found = divergence.simple(self.tape, reason, step, site, text)
        return Diverged(str(found), found)
