"""The kinds of open step in a replay: from the tape, live, stepped into, or with a dummy answer."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, Form, Scope, callsite, enter, leave, untracked
from otel_replay._boundary.memory import aliases
from otel_replay._boundary.memory.reach import ReachingCall, roots_of
from otel_replay._boundary.memory.receivers import other_settings
from otel_replay._data.modes import Effect
from otel_replay._guard import scratch
from otel_replay._guard.kernel.notices import lifted
from otel_replay._guard.overlay.tree import descriptor_path
from otel_replay._redaction import Redactor
from otel_replay._replay.status import Status
from otel_replay._report.divergence import Reason
from otel_replay._schedule.pacing import Pacer
from otel_replay.errors import Abort, DamagedTape, OtelReplayError, Refused, Unstorable
from otel_replay.tape import IN_MEMORY, IN_RESULT, Step

_MOST_GAPS = 8  # that an error lists

T = TypeVar("T")


class TapedStep:
    """A step that gives its recorded parts, each at its position in the order, and never calls `fetch`."""

    live = False
    inner: Scope | None = None

    def __init__(self, status: Status, pacer: Pacer, call: Call, step: Step, task: str) -> None:
        self._status = status
        self._pacer = pacer
        self._call = call
        self._step = step
        self._task = task
        self._pulled = 0
        self._ended = False
        self._links: Any = ()
        if step.context and call.context != step.context:
            for path in other_settings(step.context, call.context):
                status.mark_inexact(f"step {step.number} was called on another object: {path} differs")

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        if self._unfinished():
            self._pacer.park(self._step)
        elif position := self._position():
            self._pacer.take(position, self._task)
        return self._next(form, last, StopIteration)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        """Give the next part. A cancellation that comes too early is kept for where it was recorded."""
        owed = self._status.early_cancellations
        if self._unfinished():
            try:
                if early := owed.pop(self._task, None):
                    raise early
                await self._pacer.apark(self._step)
            except BaseException as error:
                if not isinstance(error, GeneratorExit) and (position := self._position()):
                    await self._pacer.atake(position, self._task)
                self._end()
                raise
        elif (position := self._position()) and (early := await self._pacer.atake(position, self._task)):
            owed[self._task] = early
        return self._next(form, last, StopAsyncIteration)

    def close(self) -> None:
        if not self._ended:
            if any(self._step.parts[self._pulled :]):
                self._status.mark_inexact(
                    f"step {self._step.number} was left before the end of its recorded result"
                )
            self._end()

    @property
    def at_last_part(self) -> bool:
        """Whether no part follows the next. A tool may emit parts before its result, each pulled as last."""
        return self._pulled + 1 >= len(self._step.parts) and self._step.ending == "done"

    def _unfinished(self) -> bool:
        """Whether the recording was still waiting here when it was cancelled, or the run ended."""
        return self._pulled >= len(self._step.parts) and self._step.ending in ("cancelled", "open")

    def _position(self) -> int:
        positions = self._step.positions if self._pacer.concurrent else ()
        return positions[self._pulled + 1] if self._pulled + 1 < len(positions) else 0

    def _next(self, form: Form[T], last: bool, stop: type[Exception]) -> T:
        """Return the next recorded part, or raise what the step ended with."""
        step = self._step
        self._status.check()
        if self._pulled < len(step.parts):
            last = last and self.at_last_part
            self._pulled += 1
            result = self._rebuild(form.rebuild, step.parts[self._pulled - 1])
            if last:
                self._end()
                if self._links:
                    result = aliases.relinked(result, self._links, roots_of(self._call))
            return result
        self._end()
        if step.error is not None:
            error = self._rebuild(codec.loads, step.error.stored)
            if not isinstance(error, BaseException):
                self._status.abort(DamagedTape(f"The error of step {step.number} is not an exception."))
            raise error
        if step.ending == "done" and not last:
            raise stop
        self._read_past_the_end()

    def _read_past_the_end(self) -> NoReturn:
        """Abort, because the program asks for a part that the tape does not have."""
        step, status = self._step, self._status
        if step.ending == "lacking":
            gaps = "".join(f"\n  - {gap}" for gap in status.tape.gaps[:_MOST_GAPS])
            status.abort(Unstorable(f"The tape lacks the result of step {step.number}. Its gaps are:{gaps}"))
        if status.run_ended:
            raise Abort(Refused(f"Step {step.number} was still running when the recorded run ended."))
        text = "The program reads further than the recording did, which left this result before its end."
        status.abort(status.diverged(Reason.PAST_THE_END, step, callsite.call_site(), text))

    def _rebuild(self, rebuild: Callable[[bytes], T], stored: bytes) -> T:
        token = enter(None)
        try:
            return rebuild(stored)
        except OtelReplayError as error:
            self._cannot(error)
        finally:
            leave(token)

    def _cannot(self, error: OtelReplayError) -> NoReturn:
        kind = Unstorable if isinstance(error, Unstorable) else DamagedTape
        self._status.abort(kind(f"Step {self._step.number} ({self._step.label}) can't be replayed. {error}"))

    def _end(self) -> None:
        """Give up the step's remaining positions, and repeat what a tool did in memory."""
        if self._ended:
            return
        self._ended = True
        step, arguments = self._step, self._call.arguments
        if self._pacer.concurrent:
            self._pacer.order.drop(step.positions[self._pulled + 1 :])
        if step.changed and arguments is not None:
            changed = self._rebuild(lambda stored: codec.loads(stored, partial=True), step.changed)
            self._links = changed.get(IN_RESULT)
            for name, value in changed.items():
                if name in arguments and not codec.restore(arguments[name], value):
                    self._status.mark_inexact(
                        f"step {step.number} changed its argument {name}, which stays as it was"
                    )
            if type(self._call) is ReachingCall and self._call.snapshot:
                for clause in self._call.snapshot.restore(changed.get(IN_MEMORY, ()), _stays_in_the_replay):
                    self._status.mark_inexact(f"step {step.number} {clause}")


def _stays_in_the_replay(descriptor: int) -> bool:
    """Tell whether an open file is the replay's own copy, or has no name. Any other was opened for real."""
    with untracked():
        return not os.fstat(descriptor).st_nlink or scratch.holds(descriptor_path(descriptor))


class LiveStep:
    """A call that runs for real, in the scope `inner`."""

    live = True

    def __init__(self, pacer: Pacer, inner: Scope | None, read_only: bool = False) -> None:
        self._pacer = pacer
        self.inner = inner
        # What its native code may do: a tool's anything, and a client's only reach its server.
        effects = tuple(Effect) if inner else (Effect.NETWORK,)
        self._lifted = partial(lifted, *effects, read_only=read_only)

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        with self._pacer.running_live(), _inside(self.inner), self._lifted():
            return fetch()

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        with self._pacer.running_live(), _inside(self.inner), self._lifted():
            return await fetch()

    def close(self) -> None:
        pass


class SteppedIntoStep:
    """A tool whose body runs against its recorded children. Another result makes the replay inexact."""

    live = True

    def __init__(self, status: Status, pacer: Pacer, redactor: Redactor, step: Step, caller: Scope) -> None:
        self.inner: Scope | None = Scope(caller.session, step.inner)
        self._status = status
        self._pacer = pacer
        self._redactor = redactor
        self._step = step
        self._task = caller.task
        self._pulled = 0
        self._closed = False

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        try:
            with _inside(self.inner), self._comparing_errors():
                return self._compared(fetch(), form)
        finally:
            if position := self._next_position():
                self._pacer.take(position, self._task)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        try:
            with _inside(self.inner), self._comparing_errors():
                return self._compared(await fetch(), form)
        except GeneratorExit:
            self.close()
            raise
        finally:
            position = self._next_position()
            if position and (cancellation := await self._pacer.atake(position, self._task)):
                self._status.early_cancellations[self._task] = cancellation

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._pacer.order.drop(self._step.positions)

    @contextmanager
    def _comparing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            recorded = self._step.error.type if self._step.error else "Stop"  # the end of either iteration
            if not type(error).__qualname__.startswith(recorded):
                self._differs()
            raise

    def _compared(self, result: T, form: Form[T]) -> T:
        with untracked():
            step, stored = self._step, form.store(result)
            stored = self._redactor.result(stored, step.name if len(step.parts) == 1 else "", step.body)
        if [stored] != self._step.parts[self._pulled : self._pulled + 1]:
            self._differs()
        return result

    def _differs(self) -> None:
        if not self._closed:
            number = self._step.number
            self._status.mark_inexact(f"step {number} was stepped into, and gave another result than it had")

    def _next_position(self) -> int:
        self._pulled += 1
        positions = () if self._closed else self._step.positions
        return positions[self._pulled] if self._pulled < len(positions) else 0


@contextmanager
def _inside(scope: Scope | None) -> Iterator[None]:
    token = enter(scope)
    try:
        yield
    finally:
        leave(token)


class CannedStep:
    """A housekeeping call, which is not on the tape and gets the dummy answer that it brought along."""

    live = False
    inner: Scope | None = None

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._parts = iter(parts)

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        return form.rebuild(next(self._parts))

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        part = next(self._parts, None)
        if part is None:
            raise StopAsyncIteration
        return form.rebuild(part)

    def close(self) -> None:
        pass
