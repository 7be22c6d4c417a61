"""A step while it is being replayed: from the tape, stepped into, or for real."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, Form, OpenStep, Scope, enter, leave, untracked
from otel_replay.errors import DamagedTape, OtelReplayError, Unstorable
from otel_replay.tape import Step

if TYPE_CHECKING:
    from otel_replay._replay.session import Replay

T = TypeVar("T")


class TapedStep:
    """Gives the recorded parts, each at its turn. `fetch` is never called."""

    live = False
    inner: Scope | None = None

    def __init__(self, replay: Replay, call: Call, step: Step, task: str) -> None:
        self._replay = replay
        self._pacer = replay.pacer
        self._call = call
        self._step = step
        self._task = task
        self._pulled = 0
        self._ended = False

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        if self._unfinished():
            self._pacer.park(self._step)
        elif position := self._position():
            self._pacer.take(position, self._task)
        return self._next(form, last, StopIteration)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        owed = self._replay.cancellations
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
                self._replay.mark_inexact(
                    f"step {self._step.number} was left before the end of its recorded result"
                )
            self._end()

    @property
    def at_last_part(self) -> bool:
        """A tool's result may follow what it emitted as it ran, each pulled as if it were the last."""
        return self._pulled + 1 >= len(self._step.parts) and self._step.ending == "done"

    def _unfinished(self) -> bool:
        """Whether the recording was still waiting here when it was cancelled, or the run ended."""
        return self._pulled >= len(self._step.parts) and self._step.ending in ("cancelled", "open")

    def _position(self) -> int:
        positions = self._step.positions if self._pacer.concurrent else ()
        return positions[self._pulled + 1] if self._pulled + 1 < len(positions) else 0

    def _next(self, form: Form[T], last: bool, stop: type[Exception]) -> T:
        step = self._step
        self._replay.check()
        if self._pulled < len(step.parts):
            last = last and self.at_last_part
            self._pulled += 1
            result = self._rebuild(form.rebuild, step.parts[self._pulled - 1])
            if last:
                self._end()
            return result
        self._end()
        if step.error is not None:
            error = self._rebuild(codec.loads, step.error.stored)
            if not isinstance(error, BaseException):
                self._replay.abort(DamagedTape(f"The error of step {step.number} is not an exception."))
            raise error
        if step.ending == "done" and not last:
            raise stop
        self._replay.read_past(step)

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
        self._replay.abort(kind(f"Step {self._step.number} ({self._step.label}) can't be replayed. {error}"))

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        step, arguments = self._step, self._call.arguments
        if self._pacer.concurrent:
            self._pacer.order.drop(step.positions[self._pulled + 1 :])
        if step.changed and arguments is not None:
            changed = self._rebuild(lambda stored: codec.loads(stored, partial=True), step.changed)
            for name, value in changed.items():
                if name in arguments and not codec.restore(arguments[name], value):
                    self._replay.mark_inexact(
                        f"step {step.number} changed its argument {name}, which stays as it was"
                    )


class RealStep:
    """Runs `fetch` in `scope`: a call that goes live, or a tool's body against its recorded children."""

    live = True

    def __init__(self, replay: Replay, scope: Scope | None, step: Step | None = None, task: str = "") -> None:
        self._replay = replay
        self.inner = scope
        self._step = step
        self._task = task
        self._pulled = 0

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        try:
            with self._inside():
                return self._compared(fetch(), form)
        finally:
            if position := self._position():
                self._replay.pacer.take(position, self._task)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        try:
            with self._inside():
                return self._compared(await fetch(), form)
        except GeneratorExit:
            self.close()
            raise
        finally:
            if (position := self._position()) and (
                early := await self._replay.pacer.atake(position, self._task)
            ):
                self._replay.cancellations[self._task] = early

    def close(self) -> None:
        if self._step:
            self._replay.pacer.order.drop(self._step.positions)
            self._step = None

    @contextmanager
    def _inside(self) -> Iterator[None]:
        token, step, pacer = enter(self.inner), self._step, self._replay.pacer
        pacer.busy += step is None
        try:
            yield
        except Exception as error:
            recorded = step.error.type if step and step.error else "Stop"
            if step and not type(error).__qualname__.startswith(recorded):
                self._differs(step)
            raise
        finally:
            pacer.busy -= step is None
            leave(token)

    def _compared(self, result: T, form: Form[T]) -> T:
        if step := self._step:
            with untracked():
                stored = self._replay.matcher.redactor.data(form.store(result))
            if [stored] != step.parts[self._pulled : self._pulled + 1]:
                self._differs(step)
        return result

    def _differs(self, step: Step) -> None:
        self._replay.mark_inexact(f"step {step.number} was stepped into, and gave another result than it had")

    def _position(self) -> int:
        self._pulled += 1
        positions = self._step.positions if self._step else ()
        return positions[self._pulled] if self._pulled < len(positions) else 0


class CannedStep:
    """Housekeeping's dummy answer."""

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


class ShadowedStep:
    """A replayed step that is recorded again, for the new trace of a replay that may go live."""

    def __init__(self, step: OpenStep, copy: OpenStep) -> None:
        self.live, self.inner = step.live, step.inner
        self._step = step
        self._copy = copy

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        return self._copy.pull(lambda: self._step.pull(fetch, form, last), form, last and not self._more())

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        return await self._copy.apull(
            lambda: self._step.apull(fetch, form, last), form, last and not self._more()
        )

    def _more(self) -> bool:
        return isinstance(self._step, TapedStep) and not self._step.at_last_part

    def close(self) -> None:
        self._step.close()
        self._copy.close()
