"""The calls of a start-up that its tape has no answer to as they are made."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from otel_replay._boundary import VALUE, Call, Form, OpenStep, Scope, untracked
from otel_replay._replay.matching import CallKey
from otel_replay._replay.startup.parts import Part
from otel_replay._report import divergence
from otel_replay._report.divergence import Reason
from otel_replay._schedule.pacing import running_loop
from otel_replay.errors import Abort, Diverged

T = TypeVar("T")

_POLL = 0.01  # seconds


class HeldStep:
    """A background task's call, which waits until `find` has an answer from a later round.

    `find` raises `Abort` once none can come, and `stop` is what ends a task that can't wait.
    """

    live = False
    inner: Scope | None = None

    def __init__(self, find: Callable[[], OpenStep | None], stop: Callable[[], Abort]) -> None:
        self._find, self._stop = find, stop
        self._step: OpenStep | None = None

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        with untracked():
            while (step := self._step or self._find()) is None:
                if running_loop():
                    raise self._stop()
                time.sleep(_POLL)
        self._step = step
        return step.pull(fetch, form, last)

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        import asyncio

        with untracked():
            try:
                while (step := self._step or self._find()) is None:
                    await asyncio.sleep(_POLL)
            except Abort:  # asyncio would print any other exception that ends a task
                raise asyncio.CancelledError from None
        self._step = step
        return await step.apull(fetch, form, last)

    def close(self) -> None:
        if self._step:
            self._step.close()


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
        "earlier, move instrument() above it; later runs will then carry it."
    )
    if found.reason is Reason.CHANGED:
        found.advice = "To go on with the recorded answer: --match ordered."
    return Diverged(str(found), found)
