"""Two stand-ins for an open step, for the statements that can't begin one in the usual way."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from otel_replay._boundary import untracked
from otel_replay._instrumentors.sql.parameters import LazyParameters
from otel_replay._instrumentors.sql.statements import raising

Outcome = dict[str, Any]


class Step(Protocol):
    """As much of `OpenStep` as a statement with a single outcome needs."""

    def pull(self, fetch: Callable[[], Outcome], *, last: bool) -> Outcome: ...

    async def apull(self, fetch: Callable[[], Awaitable[Outcome]], *, last: bool) -> Outcome: ...


class Answered:
    """Gives the outcome of a statement that a replay answers without a step."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def pull(self, fetch: Callable[[], Outcome], *, last: bool) -> Outcome:
        return self._outcome

    async def apull(self, fetch: Callable[[], Awaitable[Outcome]], *, last: bool) -> Outcome:
        return self._outcome


class BegunAfterwards:
    """Runs an `executemany` first and records it then, since only then are its rows known."""

    def __init__(self, rows: LazyParameters) -> None:
        self._rows = rows

    def pull(self, fetch: Callable[[], Outcome], *, last: bool) -> Outcome:
        try:
            with untracked():
                outcome = fetch()
        except Exception as error:
            return self._rows.begin_recorded(failed=True).pull(raising(error), last=last)
        return self._rows.begin_recorded(failed=False).pull(lambda: outcome, last=last)

    async def apull(self, fetch: Callable[[], Awaitable[Outcome]], *, last: bool) -> Outcome:
        try:
            with untracked():
                outcome = await fetch()
        except (Exception, asyncio.CancelledError) as error:
            return await self._rows.begin_recorded(failed=True).apull(raising(error), last=last)
        return await self._rows.begin_recorded(failed=False).apull(partial(_ready, outcome), last=last)


async def _ready(outcome: Outcome) -> Outcome:
    return outcome
