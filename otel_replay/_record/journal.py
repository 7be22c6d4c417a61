"""Collects what happens in a run, and hands it to the emitter in events."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, TypeVar

from otel_replay._boundary import (
    Call,
    OpenStep,
    Scope,
    Session,
    StandIn,
    enter,
    failsafe,
    fault,
    leave,
    untracked,
)
from otel_replay._boundary.callsite import Origin
from otel_replay._boundary.gaps import Gap
from otel_replay._boundary.memory.trails import Inherited, following, trail_of
from otel_replay._boundary.session import before_first_event
from otel_replay._data.tasks import end_of, start_of
from otel_replay._record.callbacks import CallbackCount, CountedCallback
from otel_replay._record.emitter import Emitter
from otel_replay._record.startup.carried import Carried
from otel_replay._redaction import has_placeholder
from otel_replay._wire import Event
from otel_replay.tape import CALLBACKS, Input, Reads, Step

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

T = TypeVar("T")

_BATCH = 4096  # values or sync points that are written without waiting for a step to end
_BATCH_BYTES = 1 << 20  # of inputs, likewise
_MOST_GAPS = 100
_CACHED = "what a cached function read"
_MOST_IN_A_TOOL = 10_000  # values; they serve `step_into` alone, and a simulation draws millions


class Journal(Session):
    """The part of a recording that takes down values, inputs, sync points, notes, gaps and finished steps.

    An event is written whenever a step ends or a batch is full. It holds all that came since the last one.
    """

    def __init__(self, emitter: Emitter) -> None:
        super().__init__()
        self.note_folder()
        self.emitter = emitter
        self.root = Scope(self)
        self._steps = 0  # the number of the last one that has started
        self._has_event = self._forgotten = False
        self._epoch = emitter.header.start_ns - perf_counter_ns()
        self._ticks = itertools.count(1)
        self._callbacks = CallbackCount()
        self._open: dict[int, OpenStep] = {}  # by number
        self._tools: dict[str, int] = {}  # the open ones' numbers, by the task of their body
        self._drawn: dict[str, int] = {}  # how many values each of those has read
        # Appending to a deque is atomic, so the program's hot paths take no lock.
        self._values: deque[tuple[str, str, Origin, Any]] = deque()
        self._sync_points: deque[tuple[str, int]] = deque()
        self._notes: deque[tuple[str, bytes]] = deque()
        self._inputs: deque[Input] = deque()
        self._input_bytes = 0
        self._gaps: deque[str] = deque()
        self._noted: set[object] = set()  # the places of all the run's gaps, written or not
        self._finished: deque[tuple[Step, Call] | tuple[None, None]] = deque()
        self._lock = threading.RLock()
        self._emitting = False
        self.carried: Carried | None = None  # the start-up of its process

    def position(self) -> int:
        """Take the next position in the run's order."""
        carried = self.carried
        if carried and carried.version != carried.log.version and (job := carried.refresh()):
            for point in (start_of(job), end_of(job)):
                at = next(self._ticks) * CALLBACKS + self._callbacks.called % CALLBACKS
                self._sync_points.append((point, at))
        return next(self._ticks) * CALLBACKS + self._callbacks.called % CALLBACKS

    def call_soon(
        self,
        scope: Scope,
        schedule: Callable[..., Handle],
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> Handle:
        if not scope.root:  # a replay skips what is inside a tool
            callback = CountedCallback((self._callbacks, callback))  # type: ignore[assignment]
        if args:
            return schedule(loop, callback, *args, context=context)
        return schedule(loop, callback, context=context)  # most have none, and this call is quicker

    def value(self, scope: Scope, kind: str, reader: Origin, actual: T, stand_in: StandIn[T]) -> T:
        if root := scope.root:
            if root not in self._tools:
                return actual
            drawn = self._drawn[root] = self._drawn.get(root, 0) + 1
            if drawn > _MOST_IN_A_TOOL:
                return actual
        self._values.append((kind, scope.task, reader, actual))
        if following.get():
            with failsafe(_CACHED, self):
                if trail := trail_of(self.states, scope.task):
                    trail.add_value(kind, reader.name, actual)
        if len(self._values) > _BATCH:
            try:
                self._flush((None, None))
            except Exception as error:
                fault(error, "a batch of values", self)
        return actual

    def expect(self, scope: Scope, point: str) -> bool:
        self._sync_points.append((point, 0))
        if trail := following.get():
            trail.waits = True
        if len(self._sync_points) > _BATCH:
            try:
                self._flush((None, None))
            except Exception as error:
                fault(error, "a batch of sync points", self)
        return False

    def reach(self, scope: Scope, point: str) -> None:
        if not self.ended:
            try:
                self._sync_points.append((point, self.position()))
            except Exception as error:
                fault(error, "the order of the run's tasks", self)

    async def areach(self, scope: Scope, point: str) -> None:
        try:
            self.reach(scope, point)
        except Exception as error:
            fault(error, "the order of the run's tasks", self)

    def note(self, name: str, content: bytes) -> None:
        if not self.ended:
            self._notes.append((name, content))

    def keep_input(self, scope: Scope, found: Input) -> None:
        # Also while the run is ending, since its closing event can still take it.
        if self._forgotten:
            return
        found.task, found.after = scope.task, self._steps
        self._inputs.append(found)
        if following.get():
            with failsafe(_CACHED, self):
                if trail := trail_of(self.states, scope.task):
                    trail.add_input(found)
        self._input_bytes += len(found.content)
        if self._input_bytes > _BATCH_BYTES or len(self._inputs) > _BATCH:
            try:
                self._flush((None, None))
            except Exception as error:
                fault(error, "a batch of inputs", self)

    def mark_inexact(self, what: str) -> None:
        # Also once the run has ended: writing its last steps may fail, and its closing event then says so.
        if (trail := following.get()) and trail.open:
            trail.give_up()
        place = what.place if isinstance(what, Gap) else what
        if place in self._noted or len(self._noted) > _MOST_GAPS:
            return
        self._noted.add(place)
        if len(self._noted) > _MOST_GAPS:
            self._gaps.append(f"there are further gaps, beyond the first {_MOST_GAPS}")
            return
        self._gaps.append(str(what))
        if isinstance(what, Gap):
            self.emitter.warn(what)

    def finished(self, step: Step, call: Call) -> None:
        """Write a step that has ended, unless that has been done."""
        if self._open.pop(step.number, None) is None:
            return
        step.end_ns = self._epoch + perf_counter_ns()
        if step.inner:
            self._tools.pop(step.inner, None)
            self._drawn.pop(step.inner, None)
        if following.get() and (trail := trail_of(self.states, step.task)):
            with self._lock, untracked(), failsafe(_CACHED, self):
                trail.add_step(clean := self.emitter.redacted_copy(step, call))
                if any(map(has_placeholder, clean.parts)):
                    trail.add_secrets(self.emitter.secrets_of(step, call))
        self._flush((step, call))

    def _flush(self, finished: tuple[Step, Call] | tuple[None, None]) -> None:
        """Write an event for a finished step, or for none, after those that are waiting."""
        self._finished.append(finished)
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
        """Write each waiting event. The caller holds the lock, and is untracked."""
        while self._finished:
            step, call = self._finished.popleft()
            try:
                event = self._event()
                event.step = step
                self.emitter.emit(event, call)
            except Exception as error:
                fault(error, f"step {step.number}" if step else "a batch of values", self)

    def _event(self) -> Event:
        """Move all that has been collected, but for steps, into a new event."""
        if not self._has_event:
            self._has_event = True
            for add in before_first_event:
                with failsafe("what the run shares with its process", self):
                    add(self.root)
        if inherited := self.states.get(Inherited):
            self.emitter.inherited += _take(inherited)
        if not (self._values or self._sync_points or self._notes or self._gaps or self._inputs):
            return Event(None, [], {}, {}, [])
        reads: dict[tuple[str, str, str], Reads] = {}
        for kind, task, reader, value in _take(self._values):
            key = kind, task, reader.name
            if key in reads:
                reads[key].values.append(value)
            else:
                reads[key] = Reads(kind, task, reader.name, reader.shape, [value])
        sync_points, notes, gaps = dict(_take(self._sync_points)), dict(_take(self._notes)), _take(self._gaps)
        self._input_bytes = 0
        return Event(None, list(reads.values()), sync_points, notes, gaps, _take(self._inputs))

    def _forget(self) -> None:
        """Free what is held, since contexts that the program copied may keep this object alive for long."""
        self._forgotten = True
        self.carried = self.emitter.startup = None
        self.emitter.forget()
        for held in (self._open, self._values, self._sync_points, self._notes, self._inputs, self._finished):
            held.clear()
        self.states.clear()


def _take(items: deque[T]) -> list[T]:
    """Remove and return the items that are there now. Other threads may be adding more."""
    return [items.popleft() for _ in range(len(items))]
