"""The part of a replay's session that gives the program its steps, values, notes and inputs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from otel_replay._boundary import (
    Call,
    OpenStep,
    Scope,
    StandIn,
    tracebacks,
    untracked,
)
from otel_replay._boundary.callsite import Origin
from otel_replay._replay import addresses
from otel_replay._replay.admission import Admission
from otel_replay._replay.choosing import Chooser
from otel_replay._replay.inputs import Inputs
from otel_replay._replay.matching import CallKey, Matcher
from otel_replay._replay.options import Options
from otel_replay._replay.rerecording import RerecordedStep
from otel_replay._replay.startup.session import StartupReplay
from otel_replay._replay.startup.unmarked import Unmarked
from otel_replay._replay.status import Status
from otel_replay._replay.steps import CannedStep, LiveStep
from otel_replay._replay.sync_points import SyncPoints
from otel_replay._replay.values import Values
from otel_replay.errors import OtelReplayError, Refused
from otel_replay.tape import Input, Step, Tape

T = TypeVar("T")


class Serving(SyncPoints):
    """Answers instrumentors from `tape`. `Replay` makes the parts named here, some anew at each rewind."""

    replaying = True
    tape: Tape
    options: Options
    status: Status
    matcher: Matcher
    startup: StartupReplay | None
    on_step: Callable[[Step], None] | None
    _admission: Admission
    _chooser: Chooser
    _values: Values
    _inputs: Inputs
    _unmarked: Unmarked | None
    _tools_ahead: dict[int, list[str]]
    _lock: threading.RLock

    def begin(self, call: Call, scope: Scope, site: str) -> OpenStep:
        """Open the step that answers `call`, or abort the replay if nothing may answer it."""
        if self.follows_frames:
            tracebacks.started_in.set(scope.started_in)
        if scope.site and tracebacks.tasks_user_frame() is None:  # a framework's own task
            site = scope.site
        if call.dummy is not None:
            # A call that goes live needs a real token, and the client fetches it beforehand.
            real = self.options.may_go_live and call.read_only
            if real:
                self.admit(call, site)
            return LiveStep(self._pacer, None) if real else CannedStep(call.dummy)
        self.status.check()
        chooser = self._chooser
        if self._unmarked and not chooser.calls and (early := self._unmarked.step(call, site)):
            return early
        with untracked():
            try:
                with self._lock:
                    unused = () if scope.live else self.matcher.unused(scope.task, 0)
                    sought = addresses.as_recorded(self, call, unused, self.options.fork_at)
                    admit = functools.partial(self._admission.check, call, site)
                    step, real = chooser.choose(CallKey(sought, self.matcher), scope, site, admit)
                    self._pass_tools(call, None if real else step)
            except OtelReplayError as error:
                self.abort(error)
            if step and not real:
                opened, inner = chooser.serve(call, step, scope)
            else:
                opened, inner = chooser.go_live(call, step, scope)
            if self._rerecording:
                opened = RerecordedStep(opened, self._rerecording.begin(call, scope, site, inner))
                if step and step.kind == "tool" and not opened.live:
                    self._rerecording.adopt(self.tape, step)
        if step and self.on_step:
            self.on_step(step)
        return opened

    def admit(self, call: Call, site: str) -> None:
        """Abort the replay unless a call that is none of the run's steps may run for real."""
        try:
            self._admission.check(call, site)
        except Refused as error:
            self.abort(error)

    def _refuse_connection(self, error: Refused) -> None:
        """Abort the replay. A request that got no connection has not run."""
        live = self.status.report.live
        if self.status.error is None and live and live[-1].kind in ("model", "http"):
            live.pop()
        self.abort(error)

    def _pass_tools(self, call: Call, served: Step | None) -> None:
        """Add to `passed_tools`. A tool or command that runs live may do the work of any recorded tool."""
        if served:
            self.passed_tools += self._tools_ahead.pop(served.number, ())
        elif call.kind in ("tool", "process"):
            while self._tools_ahead:
                self.passed_tools += self._tools_ahead.popitem()[1]

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        if self.status.run_ended:
            return actual
        if (
            self.startup
            and self._unmarked
            and not self._chooser.calls
            and self._unmarked.is_its_reader(reader)
        ):
            return self.startup.value(self.startup.root, kind, reader, actual, stand_in)
        value = actual if scope.live else self._values.take(kind, scope.task, reader, actual, stand_in)
        return self._rerecording.value(scope, kind, reader, value, stand_in) if self._rerecording else value

    def note(self, name: str, content: bytes) -> None:
        if self._rerecording:
            self._rerecording.note(name, content)

    def recall(self, name: str) -> bytes | None:
        return self.tape.notes.get(name)

    def keep_input(self, scope: Scope, found: Input) -> None:
        if self._rerecording:
            self._rerecording.keep_input(scope, found)

    def inputs(self, kind: str, name: str | None = None) -> Sequence[Input]:
        own = self._inputs.find(kind, name)
        if self.startup is None or (own and name is not None):
            return own
        names = {found.name for found in own}
        return [
            *(found for found in self.startup.inputs_for_run(kind, name) if found.name not in names),
            *own,
        ]

    def upcoming(self, scope: Scope) -> Step | None:
        with self._lock:
            return next((step for step in self.matcher.unused(scope.task) if step.kind == "model"), None)

    def holds(self, step: Step, body: bytes) -> bool:
        return self.matcher.body(step) == body
