"""The session of a replay's imports and lifespan, and of the tasks that those leave in the background.

It is lenient where a run is strict. A server does things that a replay does not, and a module may have
been imported already, so whatever goes unused is no divergence. Whether the start-up left the program as
it had been shows in the run, which is compared as ever.
"""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, TypeVar

from otel_replay._boundary import Call, OpenStep, Scope, Session, StandIn, callsite, current, untracked
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.gaps import Gap
from otel_replay._boundary.strands import BESIDE, Strand
from otel_replay._data.modes import Match
from otel_replay._data.tasks import label_of
from otel_replay._redaction import Redactor
from otel_replay._replay import addresses
from otel_replay._replay.choosing import refuse_placeholders
from otel_replay._replay.inputs import Inputs
from otel_replay._replay.matching import CallKey, Matcher
from otel_replay._replay.options import Options, only_asks
from otel_replay._replay.startup.parts import Part
from otel_replay._replay.startup.rounds import Rounds
from otel_replay._replay.startup.steps import HeldStep, Turns, missing
from otel_replay._replay.startup.tasks import StartupTasks, run_is_over
from otel_replay._replay.status import Status
from otel_replay._replay.steps import LiveStep, TapedStep
from otel_replay._schedule.pacing import Pacer
from otel_replay.errors import Abort, OtelReplayError, Refused
from otel_replay.tape import Input, Note, RunKind, StartupPart, Step, Tape

T = TypeVar("T")

_OF_ONE_RUN = ("cache", "memory")  # the kinds of input that are named by their place in one run


class StartupReplay(StartupTasks):
    """The start-up of `run`, a replay whose `status` it reports to and whose steps `matcher()` holds.

    `admit` aborts the replay unless a call may run for real.
    """

    tape: Tape

    def __init__(
        self,
        run: Session,
        status: Status,
        options: Options,
        redactor: Redactor,
        matcher: Callable[[], Matcher],
        admit: Callable[[Call, str], None],
    ) -> None:
        self.tape = tape = status.tape
        recorded = tape.startup.parts if tape.startup else [StartupPart(Tape("", ""))]
        parts = [Part(each, redactor) for each in recorded]
        super().__init__(Rounds(parts, status.note_change))
        self.run, self._options, self._redactor, self._runs_matcher = run, options, redactor, matcher
        self.first, self.folder, self.background = parts[0], run.folder, run.background
        self.trace_id, self.offline, self.format = run.trace_id, run.offline, run.format
        self.patience, self.surroundings = run.patience, run.surroundings
        self._admit = admit
        self.status = _StartupStatus(status)
        self.is_driven = False  # a player will start the run, so no code of the start-up's may
        self.run_began = self.shuts_down = False
        self.before_run: Callable[[], Awaitable[None]] | None = None
        self.held: dict[object, OtelReplayError] = {}  # the calls that the main flow may be waiting for
        self.pacer = Pacer([], {}, self.patience, lambda *_: None, lambda _: None, Scope(self, "waiting"))
        self._turns = Turns(self.first.tape)
        self._quiet_guard: Any = None
        self._is_instrumented = False
        self._inputs: tuple[int, Inputs] = (0, Inputs((), redactor))

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Open the recorded step. What is not on the tape never runs, unless a loose replay only asks."""
        if call.dummy is not None:
            return self.run.begin(call, scope, site)
        self.status.check()
        strand = scope if isinstance(scope, Strand) else self.root
        if self._is_stopped(strand):
            return HeldStep(_never, _never)
        with untracked():
            if opened := self.serve(call, strand, site):
                return opened
            if strand.head or (self.is_driven and self.run_began):
                return self._hold(call, strand, site)
            belongs_to_run = self.run_began or self.is_the_runs(call)
        if belongs_to_run:
            return self.run.begin(call, Scope(self.run, "/aside"), site)
        with untracked():
            return self.tolerate(call, site)

    def serve(self, call: Call, strand: Strand, site: str) -> OpenStep | None:
        """Open the step of the start-up that answers the call, if it has one by now."""
        task = BESIDE if strand.head else ""
        with self.rounds.lock:
            own = self._round_of(strand)
            for part in [*filter(None, [own]), *self.rounds.opened] if strand.head else [self.first]:
                if step := self._take(part, call, task):
                    break
            else:
                # Rounds in between have been dropped, so a cursor or a count in the request may be another.
                if own is None or (step := own.take_alike(call, task, site)) is None:
                    return None
                part = own
            self.rounds.work(strand)
        opened = self._open(call, step, strand.task)
        return self._turns.in_order(opened, step, strand) if strand.head and part is self.first else opened

    def _round_of(self, strand: Strand) -> Part | None:
        """Return the round that a background task is in, if any."""
        if strand.head is None:
            return None
        place = strand.round if isinstance(strand.round, str) else strand.busy_place
        return self.rounds.latest.get(place)

    def _take(self, part: Part, call: Call, task: str) -> Step | None:
        return part.take(addresses.as_recorded(self, call, part.matcher.unused(task, 0), None), task)

    def _open(self, call: Call, step: Step, task: str) -> OpenStep:
        return TapedStep(self.status, self.pacer, call, step, task)

    def is_the_runs(self, call: Call) -> bool:
        """Tell whether the run's own tape has an answer to the call."""
        matcher = self._runs_matcher()
        return matcher.find(CallKey(call, matcher), "", 0) is not None

    def tolerate(self, call: Call, site: str) -> OpenStep:
        """Answer a call of the main flow that the tape lacks, if the options allow for that, or abort."""
        if self._options.may_go_live and only_asks(call):
            try:
                refuse_placeholders(CallKey(call, self.first.matcher), self._redactor, site)
            except Refused as error:
                self.abort(error)
            self._admit(call, site)
            self.status.mark_inexact(f"a call that the tape lacks ran live ({site})")
            return LiveStep(self.pacer, None, call.read_only)
        if self._options.match is Match.ORDERED and (step := self.first.take_alike(call, "", site)):
            self.status.mark_inexact(f"a call that has changed got its recorded answer ({site})")
            return self._open(call, step, "")
        self.abort(missing(self.first, call, site))

    def _hold(self, call: Call, strand: Strand, site: str) -> OpenStep:
        """Keep a background task at a call that the tape lacks, unless a later round brings the answer."""
        error, key, opened = missing(self.first, call, site), object(), len(self.rounds.opened)
        if strand.head not in self._refreshers and not self.rounds.has(strand.busy_place):
            self.held[key] = error
            self.run.note_change(f"the tape lacks a call of a background task of the start-up ({site})")
        self.rounds.rest(strand)

        def find() -> OpenStep | None:
            nonlocal opened
            self.status.check()
            if self.run_ended:
                raise run_is_over()
            if opened == (opened := len(self.rounds.opened)):
                return None
            if step := self.serve(call, strand, site):
                self.held.pop(key, None)
            return step

        def at_once() -> NoReturn:
            raise Abort(error)

        return HeldStep(find, at_once)

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        if not isinstance(scope, Strand) or self.run_ended:
            return actual
        return (self._round_of(scope) or self.first).value(
            kind, BESIDE if scope.head else "", reader, actual, stand_in
        )

    def recall(self, name: str) -> bytes | None:
        if label_of(name) == "connect":  # the note is named after its task, which has another name here
            return b"true" if self._is_to_fail_connecting() else None
        return self.first.tape.notes.get(name)

    def _is_to_fail_connecting(self) -> bool:
        strand = scope if isinstance(scope := current(), Strand) else self.root
        step = (self._round_of(strand) or self.first).upcoming(BESIDE if strand.head else "")
        return step is not None and (step.kind, step.name) == ("sql", "connect")

    def inputs(self, kind: str, name: str | None = None) -> Sequence[Input]:
        """Return what the start-up has found so far, or else what the run did."""
        return self._found(kind, name) or (() if kind in _OF_ONE_RUN else self.run.inputs(kind, name))

    def inputs_for_run(self, kind: str, name: str | None) -> Sequence[Input]:
        """Return what the start-up has found so far, if a run may use that."""
        return () if kind in _OF_ONE_RUN else self._found(kind, name)

    def _found(self, kind: str, name: str | None) -> Sequence[Input]:
        opened = self.rounds.opened
        if self._inputs[0] != len(opened):
            found = (each for part in opened for each in part.tape.inputs)
            self._inputs = len(opened), Inputs(found, self._redactor)
        return self._inputs[1].find(kind, name)

    def note_change(self, what: str) -> None:
        self.run.note_change(what)

    def mark_inexact(self, what: str) -> None:
        if not (isinstance(what, Gap) or self.run_began):  # the guard refuses what lies in a gap
            self.status.mark_inexact(what)

    def abort(self, error: OtelReplayError) -> NoReturn:
        if isinstance(scope := current(), Strand) and self._is_stopped(scope):
            raise Abort(error)
        self.run.abort(error)

    def guard(self, scope: Scope) -> Any:
        """Return the run's guard. A refresher and a shutdown are refused too, but do not end the replay."""
        guard = self.run.guard(scope)
        strand = scope if isinstance(scope, Strand) else self.root
        if not (self._is_stopped(strand) or (strand.head and strand.head in self._refreshers)):
            return guard
        if self._quiet_guard is None:
            self._quiet_guard = copy.copy(guard)
            self._quiet_guard.refuse, self._quiet_guard.allow = self._stop_task, frozenset()
        return self._quiet_guard

    def _stop_task(self, error: Refused) -> NoReturn:
        """End the calling task, and not the replay."""
        if not self.run_ended:
            self.run.note_change(f"a background task was stopped: {str(error).partition(chr(10))[0]}")
        raise Abort(error)

    def explain(self, error: Refused) -> Refused:
        """Return the guard's refusal, saying so if it is the start-up that was refused."""
        scope = current()
        if self.run_began or scope is None or scope.session is not self:
            return error
        first, _, rest = str(error).partition("\n")
        return Refused(f"{first}\n  This is in the start-up, before the run.\n{rest}".rstrip())

    def _is_stopped(self, strand: Strand) -> bool:
        return self.run_ended and (self.shuts_down or strand.head is not None)

    async def let_startup_finish(self) -> None:
        """Call `before_run`, since a run of the start-up's own code is about to open."""
        if self.before_run and not self.is_driven:
            await self.before_run()

    def earlier_run(self) -> Scope | None:
        return None if self.is_driven else self.run.earlier_run()

    def start_recorded_run(self, kind: RunKind, name: str | None) -> Scope | None:
        if kind is RunKind.PROCESS:
            self.instrumented()
        return None if self.is_driven else self.run.start_recorded_run(kind, name)

    def instrumented(self) -> bool:
        """Tell whether the program has come to the very `instrument()` that recorded.

        If so, give back the values that it has read on its way, since the recording began here.
        """
        frame, was_instrumented, self._is_instrumented = callsite.user_frame(), self._is_instrumented, True
        caller = callsite.origin(frame).name.encode(errors="replace") if frame else b""
        if was_instrumented or caller != self.first.tape.notes.get(Note.INSTRUMENTED_IN):
            return False
        self.first.restart_values()
        return True

    def end(self) -> None:
        super().end()
        self.pacer.end()


def _never() -> NoReturn:
    raise run_is_over()


class _StartupStatus(Status):
    """Passes on to the run's status what the start-up's steps report, and says that it is the start-up's."""

    def __init__(self, run: Status) -> None:
        self._run = run
        self.reasons: list[str] = []  # why it is not exact
        super().__init__(run.tape, 0, lambda: None)

    def mark_inexact(self, what: str) -> None:
        if (clause := f"in the start-up, {what}") not in self.reasons:
            self.reasons.append(clause)

    def check(self) -> None:
        self._run.check()

    def abort(self, error: OtelReplayError) -> NoReturn:
        error.args = (f"In the start-up: {error}", *error.args[1:])
        self._run.abort(error)
