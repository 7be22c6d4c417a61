"""One run while it is being recorded. Nothing here may raise into the program."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, TypeVar

from otel_replay._boundary import Call, OpenStep, Scope, Session, StandIn, enter, leave, outcomes, untracked
from otel_replay._boundary.calls import UNRECORDED
from otel_replay._boundary.callsite import Origin
from otel_replay._deliver.delivery import Delivery
from otel_replay._record.emitter import Emitter, now_ns
from otel_replay._record.steps import RecordedStep
from otel_replay._settings import Settings
from otel_replay._wire import Event
from otel_replay.tape import CALLBACKS, Reads, RunKind, Step, Tape

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

T = TypeVar("T")

_log = logging.getLogger("otel_replay")
_BATCH = 4096  # values and marks that leave without waiting for a step
_MOST_IN_A_TOOL = 10_000  # values; they serve `step_into` alone, and a simulation draws millions


class Recording(Session):
    """With `implicit`, nothing leaves unless a model or tool is called."""

    def __init__(
        self, name: str, kind: str, delivery: Delivery, settings: Settings, implicit: bool = False
    ) -> None:
        self.name = name
        self.kind = RunKind(kind)
        self.delivery = delivery
        self.trace_id = delivery.trace_id
        self.root = Scope(self)
        start_ns = now_ns()
        self.emitter = Emitter(name, kind, start_ns, delivery, settings, dormant=implicit)
        self._epoch = start_ns - perf_counter_ns()
        self._failed = False
        self._numbers = itertools.count(1)
        self._steps = 0
        self._ticks = itertools.count(1)
        self._callbacks = 0
        self._open: dict[int, RecordedStep] = {}
        self._tools: dict[str, int] = {}  # the open ones' numbers, by the task of their body
        self._drawn: dict[str, int] = {}
        # Appending to a deque is atomic, so the program's hot paths take no lock.
        self._values: deque[tuple[str, str, Origin, Any]] = deque()
        self._sync_points: deque[tuple[str, int]] = deque()
        self._notes: deque[tuple[str, bytes]] = deque()
        self._gaps: deque[str] = deque()
        self._finished: deque[RecordedStep | None] = deque()
        self._lock = threading.RLock()
        self._emitting = False

    def begin(self, call: Call, scope: Scope, site: str, inner: str = "") -> OpenStep:
        if call.dummy is not None or self.ended:
            return UNRECORDED
        try:
            self._steps = number = next(self._numbers)
            step = Step(number, call.kind, "", "", lambda: [call.body], [], task=scope.task, site=site)
            step.http, step.read_only = call.http, call.read_only
            step.start_ns = self._epoch + perf_counter_ns()
            step.positions.append(self.position())
            step.parent = self._tools.get(scope.task.partition("/")[0], 0)
            body = None
            if call.kind == "tool":
                step.inner = inner or f"s{number}"
                self._tools[step.inner] = number
                body = Scope(scope.session, step.inner, scope.live)
            if call.kind in ("model", "tool"):
                self.emitter.dormant = False
            self._open[number] = opened = RecordedStep(self, call, step, body)
            return opened
        except Exception as error:
            self.fault(error, "a step")
            return UNRECORDED

    def position(self) -> int:
        return next(self._ticks) * CALLBACKS + self._callbacks % CALLBACKS

    def call_soon(
        self,
        scope: Scope,
        schedule: Callable[..., Handle],
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> Handle:
        if scope.task[:1] in "/":  # not inside a tool, which a replay skips
            return schedule(loop, self._call, callback, args, context=context)
        return schedule(loop, callback, *args, context=context)

    def _call(self, callback: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._callbacks += 1
        callback(*args)

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        task = scope.task
        if task and task[0] != "/":
            root = task.partition("/")[0]
            if root not in self._tools:
                return actual
            drawn = self._drawn[root] = self._drawn.get(root, 0) + 1
            if drawn > _MOST_IN_A_TOOL:
                return actual
        self._values.append((kind, task, reader, actual))
        if len(self._values) > _BATCH:
            self._flush(None)
        return actual

    def expect(self, scope: Scope, point: str) -> bool:
        self._sync_points.append((point, 0))
        if len(self._sync_points) > _BATCH:
            self._flush(None)
        return False

    def reach(self, scope: Scope, point: str) -> None:
        if not self.ended:
            self._sync_points.append((point, self.position()))

    def note(self, name: str, content: bytes) -> None:
        if not self.ended:
            self._notes.append((name, content))

    def mark_inexact(self, what: str) -> None:
        if not self.ended and what not in self._gaps.copy():
            self._gaps.append(what)

    def finished(self, opened: RecordedStep) -> None:
        step = opened.step
        if self._open.pop(step.number, None) is None:
            return
        step.end_ns = self._epoch + perf_counter_ns()
        if step.inner:
            self._tools.pop(step.inner, None)
            self._drawn.pop(step.inner, None)
        self._flush(opened)

    def adopt(self, tape: Tape, tool: Step) -> None:
        """Copy from `tape` all that happened inside a tool that a replay skips."""
        numbers = {tool.number: self._tools.get(tool.inner, 0)}
        tasks = {tool.inner}
        steps = []
        for step in tape.steps:
            if step.parent in numbers:
                self._steps = numbers[step.number] = next(self._numbers)
                tasks.add(step.inner)
                steps.append(step)
        sync_points = {
            point: position
            for point, position in tape.sync_points.items()
            if point.partition("/")[0] in tasks
        }
        old = sorted({*sync_points.values(), *(position for step in steps for position in step.positions)})
        positions = {
            position: position and next(self._ticks) * CALLBACKS + position % CALLBACKS for position in old
        }
        reads = [reads for reads in tape.reads if reads.task.partition("/")[0] in tasks]
        now = self._epoch + perf_counter_ns()
        with self._shielded(f"what happened inside step {tool.number}"):
            if reads or sync_points:
                self.emitter.emit(
                    Event(None, reads, {m: positions[position] for m, position in sync_points.items()}), None
                )
            for step in steps:
                copy = dataclasses.replace(step, number=numbers[step.number], parent=numbers[step.parent])
                copy.positions, copy.start_ns, copy.end_ns = (
                    [positions[position] for position in step.positions],
                    now,
                    now,
                )
                call = Call(step.kind, step.name, step.target, step.body, partial=step.partial)
                self.emitter.emit(Event(copy), call)

    def keep(self) -> None:
        """Deliver this run whatever its outcome."""
        with self._shielded("the request to keep this run"):
            self.emitter.dormant = False
            self.delivery.keep()

    def activate(self) -> None:
        """Make the run's span the current one, so that the program's own spans share its trace."""
        with self._shielded("the run's place in its trace"):
            self.delivery.activate()

    def deactivate(self) -> None:
        with self._shielded("the run's place in its trace"):
            self.delivery.deactivate()

    def fail(self, error: BaseException | None = None) -> None:
        """Count the run as failed, and tell whoever sees `error` how to replay it."""
        self._failed = True
        if error is not None and not self.emitter.dormant:
            with contextlib.suppress(Exception):  # a frozen dataclass takes no notes
                note = f"To replay this run: otel-replay replay {self.trace_id}"
                if note not in getattr(error, "__notes__", ()):
                    error.add_note(note)

    def close(
        self, error: BaseException | None = None, failed: bool = False, result: Any = outcomes.NO_RESULT
    ) -> None:
        if self.ended:
            return
        if outcomes.is_failure(error):
            self.fail(error)
        for opened in list(self._open.values()):
            opened.close()
        with self._shielded("the end of the run"):
            if self.ended:
                return
            self.ended = True
            if not self.emitter.dormant:
                self._drain()
                event = self._event()
                event.end_ns = self._epoch + perf_counter_ns()
                self.emitter.close(event, self.name, self._steps, error, failed or self._failed, result)
        self._forget()

    def end_run(self, error: BaseException | None, failed: bool, result: Any) -> None:
        self.close(error, failed, result)

    def abandon(self) -> None:
        """Stop without a trace: in a forked child, the run is still the parent's."""
        self.ended = True
        self._lock = threading.RLock()
        self._forget()

    def _forget(self) -> None:
        """Contexts that the program copied may keep this object alive for long."""
        self.emitter.forget()
        for held in (self._open, self._values, self._sync_points, self._notes, self._finished):
            held.clear()

    def _flush(self, opened: RecordedStep | None) -> None:
        self._finished.append(opened)
        with self._lock:
            # A finaliser or signal handler can end a step in the middle of writing another.
            if self._emitting or self.ended:
                return
            self._emitting, token = True, enter(None)
            try:
                self._drain()
            finally:
                self._emitting = False
                leave(token)

    def _drain(self) -> None:
        while self._finished:
            opened = self._finished.popleft()
            try:
                event = self._event()
                event.step = opened.step if opened else None
                self.emitter.emit(event, opened.call if opened else None)
            except Exception as error:
                self.fault(error, f"step {opened.step.number}" if opened else "a batch of values")

    def _event(self) -> Event:
        if not (self._values or self._sync_points or self._notes or self._gaps):
            return Event(None, [], {}, {}, [])
        reads: dict[tuple[str, str, str], Reads] = {}
        for kind, task, reader, value in _take(self._values):
            key = kind, task, reader.name
            if key in reads:
                reads[key].values.append(value)
            else:
                reads[key] = Reads(kind, task, reader.name, reader.shape, [value])
        sync_points, notes, gaps = dict(_take(self._sync_points)), dict(_take(self._notes)), _take(self._gaps)
        return Event(None, list(reads.values()), sync_points, notes, gaps)

    @contextlib.contextmanager
    def _shielded(self, what: str) -> Iterator[None]:
        with self._lock, untracked():
            try:
                yield
            except Exception as error:
                self.fault(error, what)

    def fault(self, error: Exception, what: str) -> None:
        # The message may quote unredacted content, so only the type is told.
        self.mark_inexact(f"{what} could not be recorded ({type(error).__name__})")
        with untracked():
            _log.warning("Could not record %s of trace %s: %s", what, self.trace_id, type(error).__name__)
            _log.debug("The recorder's fault", exc_info=error)


def _take(items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]
