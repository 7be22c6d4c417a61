"""One run while it is being replayed, from its start to the verdict at its end."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from otel_replay._boundary import (
    Scope,
    callsite,
    enter,
    outcomes,
    process_scope,
    untracked,
)
from otel_replay._boundary.supplied import supplied
from otel_replay._data.programs import started_by_entry
from otel_replay._data.tasks import depends_on_thread, root_of
from otel_replay._guard.policy import Guard
from otel_replay._redaction import Redactor, Rules
from otel_replay._replay.admission import Admission
from otel_replay._replay.background import BackgroundSession
from otel_replay._replay.choosing import Chooser
from otel_replay._replay.inputs import Inputs
from otel_replay._replay.matching import Matcher
from otel_replay._replay.options import Options
from otel_replay._replay.reachable import reachable_steps, tool_bodies
from otel_replay._replay.rerecording import Rerecording
from otel_replay._replay.series import Series
from otel_replay._replay.serving import Serving
from otel_replay._replay.startup.director import Director
from otel_replay._replay.startup.session import StartupReplay
from otel_replay._replay.startup.unmarked import Unmarked
from otel_replay._replay.status import Status
from otel_replay._replay.values import Values
from otel_replay._report import changes, listeners, outputs, verdict
from otel_replay._report.divergence import Reason
from otel_replay._report.report import Report
from otel_replay._schedule.pacing import Pacer, stall_limit
from otel_replay.errors import OtelReplayError, Refused
from otel_replay.tape import Output, RunKind, Step, Tape


class Replay(Serving):
    """The session of a replay, which answers instrumentors from `tape`. `Session` has the contract.

    `rules` redact each call as its recording was redacted, so that the two can be compared. `record`
    starts the recording of the replay itself, and is called only if `options` can make it a new run.
    """

    def __init__(self, tape: Tape, options: Options, rules: Rules, record: Callable[[], Rerecording]) -> None:
        super().__init__()
        self.note_folder()
        self.tape, self.format = tape, tape.format
        self.trace_id = tape.trace_id
        self.offline = not options.may_go_live
        self.patience = stall_limit()
        if any(map(depends_on_thread, tape.sync_points)):
            self.threaded_seconds = (tape.end_ns - tape.start_ns) / 1e9
        self.root = Scope(self)
        self.on_step = None
        self.on_failure: Callable[[BaseException], None] | None = None
        self._series: Series[Replay] | None = None
        self._on_end: Callable[[], None] | None = None
        self._rewound = False
        self.options, self.surroundings = options, options.surroundings
        self._rules = rules
        self._record = record
        self._steps, self._levels = reachable_steps(tape, options)
        self.status = Status(tape, len(self._steps), self._wake)
        self._guard = Guard(options.allow, self._refuse, self.mark_inexact, tape)
        self._background = BackgroundSession(self)
        self.background = self._background.background
        supplied(self).allows_effects = bool(options.allow)
        with untracked():
            supplied(self).variables = {**os.environ, **options.surroundings.env}
        self._admission = Admission(self, Redactor(rules), self._runs_live, self._refuse_connection)
        self._lock = threading.RLock()
        self.startup = None
        self.director: Director | None = None
        self._unmarked = None
        # The tape of a whole process holds its own start-up.
        if tape.format > 2 and tape.kind in (RunKind.BLOCK, RunKind.SPAN):
            self.startup = StartupReplay(
                self, self.status, options, Redactor(rules), lambda: self.matcher, self.admit
            )
            self.director = Director(self.startup, self)
            self.startup.before_run = self.director.acatch_up
            if tape.startup:
                self._unmarked = Unmarked(self, self.startup, self.director)
                self.root = self._unmarked.root
        self._start()

    def _start(self) -> None:
        """Make every part that keeps a place on the tape, at the tape's start."""
        tape, options, levels = self.tape, self.options, self._levels
        self.matcher = Matcher(self._steps, Redactor(self._rules, tape.format), tape.format)
        sync_points = {point: at for point, at in tape.sync_points.items() if root_of(point) in levels}
        self._pacer = Pacer(
            self._steps, sync_points, self.patience, self._stuck, self.mark_inexact, Scope(self, "waiting")
        )
        self._pacer.on_wait = self.director.refresh_during_run if self.director else None
        self._values = Values(tape, (reads for reads in tape.reads if root_of(reads.task) in levels))
        inputs = (found for found in tape.inputs if root_of(found.task) in levels)
        self._inputs = Inputs(inputs, self.matcher.redactor)
        self._rerecording = self._record() if options.may_go_live or options.replaced else None
        if self._rerecording:
            self._rerecording.use_format(tape.format)
        self._chooser = Chooser(self.status, options, self.matcher, self._pacer, levels)
        self._tools_ahead = tool_bodies(tape, self._steps)

    @property
    def report(self) -> Report:
        """The report so far."""
        return self.status.report

    @property
    def error(self) -> OtelReplayError | None:
        """The first error, which the replay will end with."""
        return self.status.error

    def rewind(self, recorded_run: bool = True) -> bool:
        """Forget the values that the program has read on its way to the run. Return False if too late.

        It is too late after the first step, and after a rewind for which `recorded_run` was true.
        """
        if self._chooser.calls or self.status.run_ended or self.status.error or self._rewound:
            return False
        self._rewound = recorded_run
        if self.director:
            self.director.catch_up()
        self._pacer.end()
        if self._rerecording:
            self._rerecording.abandon()
        self.root.restart()
        self.status.restart()
        self.states.clear()
        self.note_folder()
        self._start()
        return True

    def start_recorded_run(self, kind: RunKind, name: str | None) -> Scope | None:
        if kind is RunKind.PROCESS and self.startup and self.startup.instrumented():
            # The recorded script is run by another command, and will open the run itself.
            frame = callsite.user_frame()
            is_script = frame is not None and frame.f_globals.get("__name__") == "__main__"
            if is_script and process_scope() is self.root:
                enter(self.starting())
        is_recorded = kind == self.tape.kind and name in (None, self.tape.name)
        return self.root if is_recorded and self.rewind() else None

    def starting(self) -> Scope | None:
        """Return the scope for code that is to repeat the process's start-up."""
        if not (self.startup and self.director):
            return self.background
        self.director.watch()
        return self.startup.root

    async def let_startup_finish(self) -> None:
        """Play the start-up's rounds before the run begins, and let the event loop go on meanwhile."""
        if self.director:
            await self.director.acatch_up()

    def follow_earlier_runs(self, open_replay: Callable[[str], Replay]) -> None:
        """Replay the runs that the script made before this one too. `open_replay` starts one by its name."""

        def opened(name: str) -> Replay:
            earlier = open_replay(name)
            earlier._on_end = functools.partial(self._earlier_run_ended, earlier)
            return earlier

        self._series = Series(self.status, opened)

    def earlier_run(self) -> Scope | None:
        earlier = self._series.next() if self._series else None
        return earlier.root if earlier else None

    def _earlier_run_ended(self, earlier: Replay) -> None:
        earlier.close()
        if earlier.status.error:
            self.abort(earlier.status.error)
        if not earlier.status.report.exact:
            self.mark_inexact(f"the script's earlier run {earlier.trace_id} was not exact in its replay")

    def compares_stdout(self) -> bool:
        recorded = self.tape.kind is RunKind.COMMAND and self.tape.format > 1
        return recorded and process_scope() is self.root and not started_by_entry()

    def note_change(self, what: str) -> None:
        self.status.note_change(what)

    def mark_inexact(self, what: str) -> None:
        self.status.mark_inexact(what)

    def guard(self, scope: Scope) -> Guard | None:
        return None if scope.live else self._guard

    def abort(self, error: OtelReplayError) -> NoReturn:
        self.status.abort(error)

    def _refuse(self, error: Refused) -> NoReturn:
        self.abort(self.startup.explain(error) if self.startup else error)

    def fail(self, error: OtelReplayError) -> None:
        """Have the replay end with `error`, without raising it here."""
        self.status.fail(error)

    def _runs_live(self) -> bool:
        return self._pacer.is_busy or bool(self.startup and self.startup.pacer.is_busy)

    def _wake(self) -> None:
        self._pacer.end()
        self._end_startup()

    def _end_startup(self) -> None:
        if self.startup and self.director:
            self.director.stop_watching()
            self.startup.end()

    def _stuck(self, step: Step, unfinished: bool) -> None:
        """Fail because the program waits for `step` in vain, unless another order is tolerated."""
        if unfinished:
            text = "The program waits for this step, which never finished in the recording."
        elif self.options.strict:
            text = "In the recording this step came next, but every task now waits for a later one."
        else:
            return
        self.status.fail(self.status.diverged(Reason.ORDER, step, step.site, text))

    def end_run(self, error: BaseException | None, failed: bool, result: Any) -> None:
        """Judge the run by how the program ended it, and save it if it is a new one."""
        status = self.status
        if status.run_ended:
            return
        with untracked():
            if error and self.on_failure and status.error is None and outcomes.is_failure(error):
                self.on_failure(error)
            elif not outcomes.is_failure(error) and not isinstance(status.error, Refused):
                for listener in listeners.ended_quietly:
                    listener(self.trace_id)
            put_out = outcomes.outputs(self)
            if status.error is None:
                self._judge(error, failed, result, put_out)
            if status.error is None and not status.report.exact:
                changes.add_to_report(status.report, self.tape)
            status.run_ended = True
            self._pacer.give_up()
            self._end_startup()
            if self._rerecording and (status.report.live or self.options.replaced):
                self._rerecording.keep()
                self._rerecording.close(status.error or error, failed, result, put_out)
                status.report.saved_as = self._rerecording.trace_id
            elif self._rerecording:
                self._rerecording.abandon()
        if self._on_end:
            self._on_end()

    def _judge(self, error: BaseException | None, failed: bool, result: Any, put_out: list[Output]) -> None:
        """Compare the outcome, steps, values and outputs with the tape's, and fail where that is due."""
        if not verdict.is_the_programs(error, self.tape):
            self.mark_inexact("it was interrupted")
            return
        report, tape = self.report, self.tape
        now = outcomes.outcome(error, failed, result, self.matcher.redactor)
        report.unused = self.matcher.left()
        if self.startup:
            report.inexact += self.startup.status.reasons
        if not self._chooser.forked:
            report.inexact += self._values.departures()
        # What follows a live step or another result is bound to differ.
        if not (report.live or self.options.replaced):
            report.compared[:0] = verdict.compared(tape, now, self.compares_stdout())
            if tape.closed and tape.format > 1:
                put_out = outcomes.redacted_outputs(put_out, self.matcher.redactor)
                report.inexact += outputs.differences(tape, put_out, self.compares_stdout(), now.error)
        if found := verdict.judge(tape, report, now, self.options.strict):
            self.status.fail(found)

    def close(self) -> None:
        """Cancel the tasks that still wait, refuse their further calls, and free the background threads."""
        self.status.closed = self._background.ended = True
        self._pacer.end(cancel=True)
        self._end_startup()
        # What it has left running is the process's again, unless the process exists only to replay.
        if self.startup and process_scope() is not self.root:
            self.startup.ended = True
        self._guard.close()
