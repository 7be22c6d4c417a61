"""The part of a replay's session that keeps timers, jobs and callbacks in their recorded order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from otel_replay._boundary import (
    Scope,
    Session,
)
from otel_replay._replay.rerecording import Rerecording
from otel_replay._schedule.order import Waiter
from otel_replay._schedule.pacing import Pacer, running_loop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle
    from contextvars import Context


class SyncPoints(Session):
    """Has each sync point reached at its position, and tells the replay's own recording, if there is one."""

    _pacer: Pacer
    _rerecording: Rerecording | None

    def expect(self, scope: Scope, point: str) -> bool:
        if self._rerecording:
            self._rerecording.expect(scope, point)
        if point not in self._pacer.sync_points or self._pacer.order.given_up:
            return False
        self._pacer.claim(self._pacer.sync_points[point])
        return True

    def reach(self, scope: Scope, point: str) -> None:
        if position := self._pacer.sync_points.get(point):
            self._pacer.take(position, scope.task)
        if self._rerecording:
            self._rerecording.reach(scope, point)

    async def areach(self, scope: Scope, point: str) -> None:
        position = self._pacer.sync_points.get(point)
        if position and (cancellation := await self._pacer.atake(position, scope.task)):
            raise cancellation
        if self._rerecording:
            self._rerecording.reach(scope, point)

    def call_soon(
        self,
        scope: Scope,
        schedule: Callable[..., Handle],
        loop: AbstractEventLoop,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> Handle:
        """Queue the callback behind the recorded order while there is one to keep, or else schedule it."""
        order = self._pacer.order
        ordered = (self._pacer.concurrent and order.next) or order.has_queued(loop)
        if ordered and not scope.live and not loop.is_closed():
            schedule = functools.partial(order.enqueue, not scope.root)
        if self._rerecording:
            return self._rerecording.call_soon(scope, schedule, loop, callback, args, context)
        return schedule(loop, callback, *args, context=context)

    def will_reach(self, point: str) -> bool:
        return bool(self._pacer.sync_points.get(point))

    def arrange(self, point: str, loop: AbstractEventLoop | None, release: Callable[[bool], object]) -> None:
        self._pacer.arrange(point, Waiter(loop, release))

    def rest(self, scope: Scope, ended: bool = False) -> None:
        if ended:
            self._pacer.end_task(scope.task)
        if running_loop() is None:
            self._pacer.order.rest()
