"""A step while it is being recorded."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import VALUE, Call, Form, Scope, enter, failsafe, fault, leave, outcomes, untracked
from otel_replay._boundary.memory import aliases
from otel_replay._boundary.memory.reach import ReachingCall, roots_of
from otel_replay._record.journal import Journal
from otel_replay.errors import Abort
from otel_replay.tape import IN_MEMORY, IN_RESULT, Ending, Step

T = TypeVar("T")

MOST_BYTES = 96 << 20
MOST_PARTS = 500_000


class RecordedStep:
    """An `OpenStep` that runs each `fetch` for real and keeps a copy of what it gives.

    If the copy can't be kept, the program still gets its outcome, and the step ends as "lacking".
    """

    __slots__ = ("_before", "_journal", "_size", "call", "ended", "inner", "step", "waiting")

    live = True

    def __init__(self, journal: Journal, call: Call, step: Step, inner: Scope | None) -> None:
        self._journal = journal
        self.inner = inner
        self._size = 0
        self._before = _changeable(call.arguments) if call.arguments else None
        self.call = call
        self.step = step
        self.ended = False
        self.waiting = 0  # fetches under way: a tool may add parts while its own result is awaited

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

    def _got(self, result: T, form: Form[T], last: bool) -> None:
        """Keep one part of the result."""
        self.waiting -= 1
        if self.ended:
            return
        step = self.step
        part = self._dump(result) if form is VALUE else form.store(result)
        self._size += len(part)
        if self._size > MOST_BYTES or len(step.parts) > MOST_PARTS:
            why = f"its result is over {MOST_BYTES >> 20} MiB or {MOST_PARTS:,} chunks"
            self._journal.mark_inexact(f"step {step.number} is not on the tape: {why}")
            self._give_up()
            return
        step.parts.append(part)
        step.positions.append(self._journal.position())
        if last:
            self._end("done", result)

    def _dump(self, result: Any) -> bytes:
        unstorable: list[str] = []
        part = codec.dumps(result, unstorable)
        if unstorable and not self.step.parent:
            self._journal.mark_inexact(
                f"step {self.step.number} gave a {unstorable[0]}, which can't be stored"
            )
        return part

    def _raised(self, error: BaseException) -> None:
        """End the step with what `fetch` raised."""
        self.waiting -= 1
        if self.ended:
            return
        if isinstance(error, GeneratorExit | Abort):
            self._end("open")
            return
        ending: Ending = "error"
        if isinstance(error, StopIteration | StopAsyncIteration):
            ending = "done"
        elif _is_cancellation(error):
            ending = "cancelled"
        if ending == "error" or (ending == "done" and error.args and error.args[0] is not None):
            self.step.error = outcomes.failure(error)
        self.step.positions.append(self._journal.position())
        self._end(ending)

    def _fault(self, error: Exception) -> None:
        """Handle a fault. The step keeps its place on the tape, so that a replay can name it."""
        what = f"step {self.step.number}"
        fault(error, what, self._journal)
        with failsafe(what, self._journal):
            self._give_up()

    def _give_up(self) -> None:
        """End the step without any of its result."""
        self.step.parts.clear()
        del self.step.positions[1:]
        self.step.error = self._before = None
        self._end("lacking")

    def _end(self, ending: Ending, result: object = None) -> None:
        self.ended = True
        self.step.ending = ending
        if self._before or (type(self.call) is ReachingCall and ending != "lacking"):
            try:
                self.step.changed = _changes(self.call, self._before or {}, result)
            except Exception as error:
                fault(error, f"what step {self.step.number} did to its arguments", self._journal)
        self._journal.finished(self.step, self.call)


def _is_cancellation(error: BaseException) -> bool:
    """Tell whether the task was cancelled, rather than handed the error of something that it awaited."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return False
    try:
        task = asyncio.current_task()
    except RuntimeError:  # no loop is running
        return False
    return task is not None and task.cancelling() > 0


def _changeable(arguments: dict[str, Any]) -> dict[str, bytes]:
    """Return the keys, before the call, of the arguments that it could change."""
    return {
        name: codec.key(value, True) for name, value in arguments.items() if type(value) not in codec.SCALARS
    }


def _changes(call: Call, before: dict[str, bytes], result: object) -> bytes:
    """Return the stored form of the arguments whose keys are no longer as `before`, and of other changes."""
    arguments = call.arguments or {}
    changed = {
        name: arguments[name] for name, key in before.items() if codec.key(arguments[name], True) != key
    }
    if type(call) is ReachingCall and (snapshot := call.snapshot):
        # What the keys show in full has been compared already.
        compared = {name for name, key in before.items() if not codec.has_omissions(key)}
        with untracked():
            if found := snapshot.changes(compared):
                changed[IN_MEMORY] = found
    if type(result) not in codec.SCALARS and (roots := roots_of(call)):
        with suppress(RuntimeError):  # another thread is changing them
            if links := aliases.links(result, roots):
                changed[IN_RESULT] = links
    return codec.dumps(changed) if changed else b""
