"""The calls of a start-up that have to wait for their answer, or that its tape has none for."""

from __future__ import annotations

import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from otel_replay._boundary import VALUE, Call, Form, OpenStep, Scope, untracked
from otel_replay._replay.matching import CallKey
from otel_replay._replay.startup.parts import Part
from otel_replay._report import divergence
from otel_replay._report.divergence import Reason
from otel_replay._schedule.pacing import running_loop
from otel_replay.errors import Abort, Diverged
from otel_replay.tape import Step, Tape

T = TypeVar("T")

_POLL = 0.01  # seconds
_LONGEST_TURN = 0.5


class HeldStep:
    """A background task's call, which waits until `find` has an answer from a later round.

    `find` raises `Abort` once none can come. `at_once` is asked where waiting would block an event loop.
    """

    live = False
    inner: Scope | None = None

    def __init__(self, find: Callable[[], OpenStep | None], at_once: Callable[[], OpenStep]) -> None:
        self._find, self._at_once = find, at_once
        self._step: OpenStep | None = None

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        with untracked(), _cancelling_task():
            while (step := self._step or self._find()) is None:
                if running_loop():
                    break
                time.sleep(_POLL)
        self._step = step = step or self._at_once()
        self._pulled()
        return step.pull(fetch, form, last)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        import asyncio

        with untracked(), _cancelling_task():
            while (step := self._step or self._find()) is None:
                await asyncio.sleep(_POLL)
        self._step = step
        self._pulled()
        return await step.apull(fetch, form, last)

    def _pulled(self) -> None:
        """Take note that a part is about to be given."""

    def close(self) -> None:
        if self._step:
            self._step.close()


@contextmanager
def _cancelling_task() -> Iterator[None]:
    """Turn an `Abort` into the cancellation of its task, since asyncio would print any other ending."""
    try:
        yield
    except Abort:
        asyncio = sys.modules.get("asyncio")
        if asyncio and running_loop() and asyncio.current_task():
            raise asyncio.CancelledError from None
        raise


class Turns:
    """Ends the steps that background tasks made side by side in the order in which they had ended."""

    def __init__(self, tape: Tape) -> None:
        self._ahead = {step.number for step in tape if step.task}
        self._last: tuple[Scope | None, float] = (None, 0.0)  # whose step ended last, and when

    def in_order(self, opened: OpenStep, step: Step, scope: Scope) -> OpenStep:
        """Return `opened` such that it gives nothing before the steps with lower numbers have ended."""
        since = time.monotonic()

        def find() -> OpenStep | None:
            earlier = {number for number in self._ahead.copy() if number < step.number}
            maker, at = self._last
            if earlier and time.monotonic() - max(since, at) > _LONGEST_TURN:
                self._ahead -= earlier  # nobody asks for those
            elif earlier or (maker is not scope and time.monotonic() - at < _POLL):
                return None
            return opened

        def ended() -> None:
            if step.number in self._ahead:
                self._last = scope, time.monotonic()
                self._ahead.discard(step.number)

        return _Turn(find, opened, len(step.parts), ended)


class _Turn(HeldStep):
    """A step that waits for its turn, and calls `ended` once it has given its `parts` or is closed."""

    def __init__(
        self, find: Callable[[], OpenStep | None], opened: OpenStep, parts: int, ended: Callable[[], None]
    ) -> None:
        super().__init__(find, lambda: opened)
        self._left, self._ended = parts, ended

    def _pulled(self) -> None:
        self._left -= 1
        if self._left <= 0:
            self._ended()

    def close(self) -> None:
        self._ended()
        super().close()


def missing(first: Part, call: Call, site: str) -> Diverged:
    """Return the error for a call that the start-up's tape lacks."""
    matcher, tape = first.matcher, first.tape
    now = CallKey(call, matcher).as_step(len(tape) + 1, "", site)
    found = divergence.unmatched(tape, now, list(matcher.unused("", 0)), matcher.used[0])
    found.step, found.in_startup, found.hint = 0, True, ""
    if found.reason is Reason.MISSING:
        found.what = "this call is missing from the recorded start-up"
    found.why = "".join(f"The start-up has a gap: {gap}" for gap in tape.gaps[-1:])
    found.advice = (
        "The start-up is what the process did between instrument() and its first run. If it made this call "
        "earlier, call instrument() before that, and later runs will carry it."
    )
    if found.reason is Reason.CHANGED:
        found.advice = "To go on with the recorded answer: --match ordered."
    return Diverged(str(found), found)
