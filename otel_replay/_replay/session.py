"""One run while it is being replayed: its steps, values and marks, its first error and its end."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from otel_replay._boundary import Call, OpenStep, Scope, Session, StandIn, callsite, outcomes, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._guard.guard import Guard
from otel_replay._redaction import Redactor, Rules
from otel_replay._replay.choosing import Chooser
from otel_replay._replay.matching import Matcher, Request
from otel_replay._replay.options import Options
from otel_replay._replay.steps import CannedStep, RealStep, ShadowedStep
from otel_replay._replay.values import Values
from otel_replay._report import divergence, verdict
from otel_replay._report.report import Report
from otel_replay._schedule.order import Waiter
from otel_replay._schedule.pacing import Pacer, running_loop, stall_limit
from otel_replay.errors import Abort, Diverged, OtelReplayError, Refused, Unstorable
from otel_replay.tape import Step, Tape

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle
    from contextvars import Context

    from otel_replay._replay.series import Series

T = TypeVar("T")


class Shadow(Protocol):
    """A recording of the replay itself, kept if anything in it is new."""

    trace_id: str

    @property
    def call_soon(self) -> Callable[..., Handle]: ...
    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep: ...
    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T: ...
    def expect(self, scope: Scope, point: str) -> bool: ...
    def reach(self, scope: Scope, point: str) -> None: ...
    def note(self, name: str, content: bytes) -> None: ...
    def adopt(self, tape: Tape, tool: Step) -> None: ...
    def keep(self) -> None: ...
    def close(self, error: BaseException | None, failed: bool, result: Any) -> None: ...
    def abandon(self) -> None: ...


class Replay(Session):
    replaying = True

    def __init__(self, tape: Tape, options: Options, rules: Rules, record: Callable[[], Shadow]) -> None:
        self.tape = tape
        self.trace_id = tape.trace_id
        self.offline = not options.may_go_live
        self.patience = stall_limit()
        self.root = Scope(self)
        self.error: OtelReplayError | None = None
        self.over = False  # the recorded run has ended, though the program may go on
        self.closed = False
        self._rewound = False
        self.on_step: Callable[[Step], None] | None = None
        self.on_error: Callable[[OtelReplayError], None] | None = None
        self.on_failure: Callable[[BaseException], None] | None = None
        self.on_end: Callable[[], None] | None = None
        self.series: Series | None = None
        self.options = options
        self._rules = rules
        self._record = record
        self._guard = Guard(options.allow, self.abort)
        self._background = _BackgroundSession(self)
        self.background = self._background.background
        self._lock = threading.RLock()
        # The tools whose bodies run, by the task of that body. All other tools' children are skipped.
        self._levels = {"": 0}
        self._steps: list[Step] = []
        entered = {0}
        for step in tape.steps:
            if step.parent in entered and (step.parent or step.task[:1] in "/"):
                self._steps.append(step)
                if options.steps_into(step):
                    self._levels[step.inner] = step.number
                    entered.add(step.number)
        self._start()

    def _start(self) -> None:
        tape, levels = self.tape, self._levels
        self.report = Report(tape.trace_id, len(self._steps), inexact=list(tape.gaps))
        self.matcher = Matcher(self._steps, Redactor(self._rules))
        sync_points = {
            point: position
            for point, position in tape.sync_points.items()
            if point.partition("/")[0] in levels
        }
        self.pacer = Pacer(
            self._steps, sync_points, self.patience, self._stuck, self.mark_inexact, Scope(self, "waiting")
        )
        self.cancellations: dict[str, BaseException] = {}  # by task: those that came before their time
        self._values = Values(tape, (r for r in tape.reads if r.task.partition("/")[0] in levels))
        self._shadow = self._record() if self.options.may_go_live or self.options.replaced else None
        self._chooser = Chooser(self, levels)

    def rewind(self, recorded_run: bool = True) -> bool:
        """The recorded run starts only now: forget what the program has read on its way here."""
        if self._chooser.calls or self.over or self.error or self._rewound:
            return False
        self._rewound = recorded_run
        self.pacer.end()
        if self._shadow:
            self._shadow.abandon()
        self.root.restart()
        self._start()
        return True

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        if call.dummy is not None:
            # A call that goes live needs a real token, and the client fetches it beforehand.
            real = self.options.may_go_live and call.read_only
            return RealStep(self, None) if real else CannedStep(call.dummy)
        self.check()
        chooser = self._chooser
        with untracked():
            try:
                with self._lock:
                    step, real = chooser.choose(Request(call, self.matcher), scope, site)
            except OtelReplayError as error:
                self.abort(error)
            opened, inner = (
                chooser.serve(call, step, scope) if step and not real else chooser.go_live(call, step)
            )
            if self._shadow:
                opened = ShadowedStep(opened, self._shadow.begin(call, scope, site, inner))
                if step and step.kind == "tool" and not opened.live:
                    self._shadow.adopt(self.tape, step)
        if step and self.on_step:
            self.on_step(step)
        return opened

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        if self.over:
            return actual
        value = actual if scope.live else self._values.take(kind, scope.task, reader, actual, stand_in)
        return self._shadow.value(scope, kind, reader, value, stand_in) if self._shadow else value

    def expect(self, scope: Scope, point: str) -> bool:
        if self._shadow:
            self._shadow.expect(scope, point)
        if point not in self.pacer.sync_points or self.pacer.order.given_up:
            return False
        self.pacer.claim(self.pacer.sync_points[point])
        return True

    def reach(self, scope: Scope, point: str) -> None:
        if position := self.pacer.sync_points.get(point):
            self.pacer.take(position, scope.task)
        if self._shadow:
            self._shadow.reach(scope, point)

    async def areach(self, scope: Scope, point: str) -> None:
        if (position := self.pacer.sync_points.get(point)) and (
            early := await self.pacer.atake(position, scope.task)
        ):
            raise early
        if self._shadow:
            self._shadow.reach(scope, point)

    def call_soon(
        self,
        scope: Scope,
        schedule: Callable[..., Handle],
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> Handle:
        order = self.pacer.order
        ordered = (self.pacer.concurrent and order.next) or order.has_queued(loop)
        if ordered and not scope.live and not loop.is_closed():
            schedule = functools.partial(order.enqueue, scope.task[:1] in "/")
        if self._shadow:
            return self._shadow.call_soon(scope, schedule, loop, callback, args, context)
        return schedule(loop, callback, *args, context=context)

    def will_reach(self, point: str) -> bool:
        return bool(self.pacer.sync_points.get(point))

    def arrange(self, point: str, loop: AbstractEventLoop | None, release: Callable[[bool], object]) -> None:
        self.pacer.arrange(point, Waiter(loop, release))

    def rest(self, scope: Scope, ended: bool = False) -> None:
        if ended:
            self.pacer.end_task(scope.task)
        if running_loop() is None:
            self.pacer.order.rest()

    def note(self, name: str, content: bytes) -> None:
        if self._shadow:
            self._shadow.note(name, content)

    def recall(self, name: str) -> bytes | None:
        return self.tape.notes.get(name)

    def upcoming(self, scope: Scope) -> Step | None:
        with self._lock:
            return next((s for s in self.matcher.unused(scope.task, -1) if s.kind == "model"), None)

    def holds(self, step: Step, body: bytes) -> bool:
        return self.matcher.body(step) == body

    def mark_inexact(self, what: str) -> None:
        if what not in self.report.inexact and not self.over:
            self.report.inexact.append(what)

    def guard(self, scope: Scope) -> Guard | None:
        return None if scope.live else self._guard

    def check(self) -> None:
        if self.error is not None:
            raise Abort(self.error)
        if self.closed:
            raise Abort(Refused("The replay that this task or thread belongs to has ended."))

    def abort(self, error: OtelReplayError) -> NoReturn:
        if self.fail(error) and self.on_error:
            with untracked():
                self.on_error(error)
        raise Abort(error) from None

    def fail(self, error: OtelReplayError) -> bool:
        """Remember the replay's first error, and wake all who wait. True if this is that error."""
        with self._lock:
            if self.error is not None or self.closed:
                return False
            self.error = error
        if isinstance(error, Diverged) and error.divergence is not None:
            self.report.divergences.append(error.divergence)
        else:
            self.report.inexact.append(str(error).partition("\n")[0])
        self.pacer.end()
        return True

    def read_past(self, step: Step) -> NoReturn:
        if step.ending == "lacking":
            why = next((what for what in self.tape.gaps if what.startswith(f"step {step.number} ")), "")
            self.abort(Unstorable(f"The tape lacks the result of step {step.number}: {why}."))
        if self.over:
            raise Abort(Refused(f"Step {step.number} was still running when the recorded run ended."))
        text = "The program reads further than the recording did, which left this result before its end."
        self.abort(self._diverged("past the end", step, callsite.call_site(), text))

    def _stuck(self, step: Step, unfinished: bool) -> None:
        if unfinished:
            text = "The program waits for this step, which never finished in the recording."
        elif self.options.strict:
            text = "In the recording this step came next, but every task now waits for a later one."
        else:
            return
        self.fail(self._diverged("order", step, step.site, text))

    def _diverged(self, reason: str, step: Step, site: str, text: str) -> Diverged:
        found = divergence.simple(self.tape, reason, step, site, text)
        return Diverged(str(found), found)

    def end(
        self, error: BaseException | None, failed: bool = False, result: Any = outcomes.NO_RESULT
    ) -> None:
        """The recorded run is over: judge it, and save it if it is a new one."""
        if self.over:
            return
        with untracked():
            if error and self.on_failure and self.error is None and outcomes.is_failure(error):
                self.on_failure(error)
            if self.error is None and verdict.is_the_programs(error, self.tape):
                now = outcomes.outcome(error, failed, result, self.matcher.redactor)
                self.report.unused = self.matcher.left()
                self.report.inexact += [] if self._chooser.forked else self._values.departures()
                found = verdict.judge(self.tape, self.report, now, self.options.strict)
                if found is not None:
                    self.fail(found)
            elif self.error is None:
                self.mark_inexact("it was interrupted")
            self.over = True
            self.pacer.give_up()
            if self._shadow and (self.report.live or self.options.replaced):
                self._shadow.keep()
                self._shadow.close(self.error or error, failed, result)
                self.report.saved_as = self._shadow.trace_id
            elif self._shadow:
                self._shadow.abandon()
        if self.on_end:
            self.on_end()

    def close(self) -> None:
        self.closed = self._background.ended = True
        self.pacer.end(cancel=True)


class _BackgroundSession(Session):
    """Threads that a replay started for the process's sake: guarded while it lasts, then free."""

    replaying = True

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self.trace_id, self.offline = replay.trace_id, replay.offline
        self.background = Scope(self)

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        return self._replay.begin(call, Scope(self._replay, "/aside"), site)

    def recall(self, name: str) -> bytes | None:
        return self._replay.recall(name)

    def abort(self, error: OtelReplayError) -> NoReturn:
        self._replay.abort(error)

    def guard(self, scope: Scope) -> Guard | None:
        return self._replay.guard(scope)
