"""One run while it is being recorded: its start, its steps and its end."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
from time import perf_counter_ns
from typing import Any

from otel_replay._boundary import Call, OpenStep, Scope, failsafe, fault, outcomes, untracked
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._data.tasks import root_of
from otel_replay._deliver.delivery import Delivery
from otel_replay._record.emitter import Emitter, now_ns
from otel_replay._record.journal import Journal
from otel_replay._record.startup.carried import Carried
from otel_replay._record.startup.log import StartupLog
from otel_replay._record.steps import RecordedStep
from otel_replay._settings import Settings
from otel_replay._wire import Event
from otel_replay.tape import CALLBACKS, Output, RunKind, Startup, Step, Tape


class Recording(Journal):
    """The session of a run that is being recorded. Its methods fail open, so none of them raises.

    `kind` says what started the run, and `delivery` takes its spans. An `implicit` run is one that the
    user did not ask for by name: it stays dormant, and leaves no tape, until it calls a model or a tool.
    """

    kind: RunKind

    def __init__(
        self, name: str, kind: RunKind, delivery: Delivery, settings: Settings, implicit: bool = False
    ) -> None:
        self.kind = kind
        super().__init__(Emitter(name, kind, now_ns(), delivery, settings, dormant=implicit))
        self.emitter.header.directory = self.folder
        self.name = name
        self.delivery = delivery
        self.trace_id = delivery.trace_id
        self._failed = False
        self._numbers = itertools.count(1)

    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep:
        """Start a step. A fork gives `inner`, the name that a tool's body has in the tape that it replays."""
        if call.dummy is not None or self.ended:
            return UNRECORDED
        try:
            self._steps = number = next(self._numbers)
            step = Step(number, call.kind, "", "", lambda: [call.body], [], task=scope.task, site=site)
            step.http, step.read_only = call.http, call.read_only
            step.start_ns = self._epoch + perf_counter_ns()
            step.positions.append(self.position())
            step.parent = self._tools.get(scope.root, 0)
            if self.emitter.dormant and call.kind in ("model", "tool"):
                self.emitter.wake()
            body = None
            if call.kind == "tool":
                step.inner = inner or f"s{number}"
                self._tools[step.inner] = number
                body = Scope(scope.session, step.inner, scope.live)
            self._open[number] = opened = RecordedStep(self, call, step, body)
            return opened
        except Exception as error:
            fault(error, "a step", self)
            return UNRECORDED

    def adopt(self, tape: Tape, tool: Step) -> None:
        """Copy from `tape` all that happened inside a tool that a replay skips."""
        with self._lock, untracked(), failsafe(f"what happened inside step {tool.number}", self):
            self._adopt(tape, tool)

    def _adopt(self, tape: Tape, tool: Step) -> None:
        """Give what happened inside `tool` new numbers and positions, in the same order, and write it."""
        numbers = {tool.number: self._tools.get(tool.inner, 0)}
        bodies = {tool.inner}
        steps = []
        for step in tape.steps:
            if step.parent in numbers:
                self._steps = numbers[step.number] = next(self._numbers)
                bodies.add(step.inner)
                steps.append(step)
        points = {point: at for point, at in tape.sync_points.items() if root_of(point) in bodies}
        old = sorted({*points.values(), *(at for step in steps for at in step.positions)})
        moved = {at: next(self._ticks) * CALLBACKS + at % CALLBACKS if at else 0 for at in old}
        reads = [reads for reads in tape.reads if root_of(reads.task) in bodies]
        inputs = [found for found in tape.inputs if root_of(found.task) in bodies]
        inputs = [dataclasses.replace(found, after=numbers.get(found.after, 0)) for found in inputs]
        if reads or points or inputs:
            points = {point: moved[at] for point, at in points.items()}
            self.emitter.emit(Event(None, reads, points, inputs=inputs), None)
        now = self._epoch + perf_counter_ns()
        for step in steps:
            copy = dataclasses.replace(step, number=numbers[step.number], parent=numbers[step.parent])
            copy.positions = [moved[at] for at in step.positions]
            copy.start_ns = copy.end_ns = now
            call = Call(
                step.kind, step.name, step.target, step.body, partial=step.partial, context=step.context
            )
            self.emitter.emit(Event(copy), call)

    def carry(self, log: StartupLog) -> None:
        """Put the process's start-up on this run's tape, with all that is refreshed while the run lasts."""
        self.carried = Carried(log)
        self.emitter.startup = functools.partial(self.carried.take, self.emitter.settings.rules)

    def copy_startup(self, startup: Startup) -> None:
        """Put on a fork's tape the start-up of the one that it replays."""
        parts = iter([[(part.job, part.stored) for part in startup.parts]])
        self.emitter.startup = lambda _: next(parts, [])

    def use_format(self, version: int) -> None:
        """Write the tape in that format. A fork can hold no more than the tape that it copies from."""
        self.emitter.header.format = version

    def keep(self) -> None:
        """Deliver this run whatever its outcome."""
        with self._lock, untracked(), failsafe("the request to keep this run", self):
            self.emitter.wake()
            self.delivery.keep()

    def activate(self) -> None:
        """Make the run's span the current one, so that the program's own spans share its trace."""
        with self._lock, untracked(), failsafe("the run's place in its trace", self):
            self.delivery.activate()

    def deactivate(self) -> None:
        """Undo `activate`."""
        with self._lock, untracked(), failsafe("the run's place in its trace", self):
            self.delivery.deactivate()

    def fail(self, error: BaseException | None = None) -> None:
        """Count the run as failed, and tell whoever sees `error` how to replay it."""
        self._failed = True
        if error is not None and not self.emitter.dormant:
            with failsafe("the note on the run's exception", self):
                _add_note(error, f"To replay this run: otel-replay replay {self.trace_id}")

    def close(
        self,
        error: BaseException | None = None,
        failed: bool = False,
        result: Any = outcomes.NO_RESULT,
        outputs: list[Output] | None = None,
    ) -> None:
        """End the run and the steps that are still open, and write the end of its tape.

        A fork gives `outputs`, which its replay has collected.
        """
        if self.ended:
            return
        with failsafe("the run's last steps", self):
            if outcomes.is_failure(error):
                self.fail(error)
            for opened in list(self._open.values()):
                opened.close()
        with self._lock, untracked():
            if self.ended:
                return
            self.ended = True
            with failsafe("the end of the run", self):
                try:
                    if not self.emitter.dormant:
                        self._drain()
                        outputs = outcomes.outputs(self) if outputs is None else outputs
                        event = self._event()
                        event.outputs = outputs
                        event.end_ns = self._epoch + perf_counter_ns()
                        failed = failed or self._failed
                        self.emitter.close(event, self.name, self._steps, error, failed, result)
                finally:
                    self._forget()

    def end_run(self, error: BaseException | None, failed: bool, result: Any) -> None:
        self.close(error, failed, result)

    def abandon(self) -> None:
        self.ended = True
        self._lock = threading.RLock()  # in a forked child, a thread that is gone may hold the old one
        try:
            self._forget()
        except Exception as error:
            fault(error, "the end of the run", self)


def _add_note(error: BaseException, note: str) -> None:
    """Add a note to an exception once, if it takes notes. A frozen dataclass does not."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
