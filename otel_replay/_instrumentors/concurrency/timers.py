"""The timers of an event loop, which every sleep and timeout is built on.

The tape says whether each one fired and when in the run's order. A replay obeys that, never the clock.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context, copy_context
from types import MethodType
from typing import Any

from otel_replay._boundary import current, enter, leave, untracked
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.handles import Reaching
from otel_replay._instrumentors.concurrency.points import SyncPoint, sync_point

SLEEP_CALLBACK = "_set_result_unless_cancelled"  # in `asyncio.futures`

# Some callbacks look at the clock, and wait on if they are early. By the qualified name of such a
# method: a function of its object and the loop's time, which makes it due.
make_due: dict[str, Callable[[Any, float], None]] = {}

_NEVER = 10.0**8  # seconds


def set_timer(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """The wrapper of `call_at` and `call_later`."""
    scope = current()
    if scope is None or len(args) < 2 or not callable(args[1]):
        return wrapped(*args, **kwargs)
    when, callback, arguments = args[0], args[1], args[2:]
    sleeping = getattr(callback, "__name__", None) == SLEEP_CALLBACK
    point = sync_point(scope, Label.SLEEP if sleeping else Label.TIMER)
    if point is None:
        return wrapped(*args, **kwargs)
    context = kwargs.get("context")
    if context is None:
        context = copy_context()
    elif len(context) == 0:  # the callback would be in no run
        with contextlib.suppress(RuntimeError):  # it is the caller's own context
            context.run(enter, scope)
    if point.taped:
        return _obey_tape(point, loop, wrapped, when, callback, arguments, context)
    token = enter(None)  # a loop builds one of `call_at` and `call_later` on the other
    try:
        return wrapped(when, Reaching(point, callback), *arguments, **kwargs | {"context": context})
    finally:
        leave(token)


def set_expired_timer(call_soon: Any, loop: Any, callback: Any, context: Context | None) -> Any:
    """A timeout that is over as it is set skips the timer, but the real clock must not decide that.

    `call_soon` is the loop's own, unbound.
    """
    scope = current()
    point = scope and sync_point(scope, Label.TIMER)
    if not point:
        return call_soon(loop, callback, context=context)
    if point.taped:
        return _obey_tape(point, loop, loop.call_later, 0, callback, (), context or copy_context())
    return call_soon(loop, Reaching(point, callback), context=context)


def _obey_tape(
    point: SyncPoint,
    loop: Any,
    schedule: Callable[..., Any],
    when: float,
    callback: Callable[..., object],
    arguments: tuple[Any, ...],
    context: Context,
) -> Any:
    """Return the handle of a timer that the clock never fires, and call `callback` when the tape says."""
    reaching = Reaching(point, callback)
    with untracked():
        handle = schedule(when + _NEVER, reaching, *arguments, context=context)

    def fire() -> None:
        if handle.cancelled():
            return
        handle.cancel()
        if isinstance(callback, MethodType) and (
            hasten := make_due.get(getattr(callback, "__qualname__", ""))
        ):
            hasten(callback.__self__, loop.time())
        reaching(*arguments)

    def release(now: bool) -> bool:
        if now:
            asyncio.Handle(fire, (), loop, context)._run()
        elif not handle.cancelled():
            with untracked():
                schedule(when, context.run, fire)
        return not handle.cancelled()

    point.session.arrange(point.name, loop, release)
    return handle
