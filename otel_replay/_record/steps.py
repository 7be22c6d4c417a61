"""A step while it is being recorded."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, Form, Scope, enter, failsafe, fault, leave, outcomes
from otel_replay.errors import Abort
from otel_replay.tape import Ending, Step

if TYPE_CHECKING:
    from otel_replay._record.session import Recording

T = TypeVar("T")

MOST_BYTES = 96 << 20
MOST_PARTS = 500_000
_IMMUTABLE = (str, int, float, bool, bytes, type(None))


class RecordedStep:
    """Runs each `fetch` for real and keeps a copy of what it gives."""

    __slots__ = ("_before", "_run", "_size", "call", "ended", "inner", "step", "waiting")

    live = True

    def __init__(self, run: Recording, call: Call, step: Step, inner: Scope | None) -> None:
        self._run = run
        self.inner = inner
        self._size = 0
        self._before = _changeable(call)
        self.call = call
        self.step = step
        self.ended = False
        self.waiting = 0  # a tool may add parts while its own result is awaited

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        self.waiting += 1
        token = enter(self.inner)
        try:
            result = fetch()
        except BaseException as error:
            try:
                self._raised(error)
            except Exception as ours:
                self._fault(ours)
            raise
        else:
            try:
                self._got(result, form, last)
            except Exception as ours:
                self._fault(ours)
            return result
        finally:
            leave(token)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        self.waiting += 1
        token = enter(self.inner)
        try:
            result = await fetch()
        except BaseException as error:
            try:
                self._raised(error)
            except Exception as ours:
                self._fault(ours)
            raise
        else:
            try:
                self._got(result, form, last)
            except Exception as ours:
                self._fault(ours)
            return result
        finally:
            leave(token)

    def close(self) -> None:
        if not self.ended:
            try:
                self._end("open" if self.waiting else "left")
            except Exception as ours:
                self._fault(ours)

    def _fault(self, error: Exception) -> None:
        fault(error, f"step {self.step.number}", self._run)
        with failsafe(f"step {self.step.number}", self._run):
            self._give_up("the recorder failed")

    def _got(self, result: T, form: Form[T], last: bool) -> None:
        self.waiting -= 1
        if self.ended:
            return
        step = self.step
        try:
            part = self._dump(result) if form is VALUE else form.store(result)
        except Exception as error:
            return self._give_up(f"its result could not be stored ({type(error).__name__})")
        self._size += len(part)
        if self._size > MOST_BYTES or len(step.parts) > MOST_PARTS:
            return self._give_up(f"its result is over {MOST_BYTES >> 20} MiB or {MOST_PARTS:,} chunks")
        step.parts.append(part)
        step.positions.append(self._run.position())
        if last:
            self._end("done")

    def _dump(self, result: Any) -> bytes:
        lacks: list[str] = []
        part = codec.dumps(result, lacks)
        if lacks and not self.step.parent:
            self._run.mark_inexact(f"step {self.step.number} gave a {lacks[0]}, which can't be stored")
        return part

    def _raised(self, error: BaseException) -> None:
        self.waiting -= 1
        if self.ended:
            return
        if isinstance(error, GeneratorExit | Abort):
            return self._end("open")
        ending: Ending = "error"
        try:
            if isinstance(error, StopIteration | StopAsyncIteration):
                ending = "done"
            elif _is_cancellation(error):
                ending = "cancelled"
            if ending == "error" or (ending == "done" and error.args and error.args[0] is not None):
                self.step.error = outcomes.failure(error)
        except Exception as ours:
            return self._give_up(f"its exception could not be stored ({type(ours).__name__})")
        self.step.positions.append(self._run.position())
        self._end(ending)

    def _give_up(self, why: str) -> None:
        self.step.parts.clear()
        del self.step.positions[1:]
        self._run.mark_inexact(f"step {self.step.number} is not on the tape: {why}")
        self._end("lacking")

    def _end(self, ending: Ending) -> None:
        self.ended = True
        self.step.ending = ending
        if self._before and self.call.arguments:
            try:
                self.step.changed = _changes(self.call.arguments, self._before)
            except Exception:
                self._run.mark_inexact(
                    f"what step {self.step.number} did to its arguments is not on the tape"
                )
        self._run.finished(self)


def _is_cancellation(error: BaseException) -> bool:
    """Whether the task was cancelled, rather than handed the error of something that it awaited."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError) or not asyncio._get_running_loop():
        return False
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _changeable(call: Call) -> dict[str, bytes]:
    """The keys, before the call, of the arguments that it could change."""
    arguments = call.arguments or {}
    return {
        name: codec.key(value, True) for name, value in arguments.items() if type(value) not in _IMMUTABLE
    }


def _changes(arguments: dict[str, Any], before: dict[str, bytes]) -> bytes:
    changed = {
        name: arguments[name] for name, key in before.items() if codec.key(arguments[name], True) != key
    }
    return codec.dumps(changed) if changed else b""
