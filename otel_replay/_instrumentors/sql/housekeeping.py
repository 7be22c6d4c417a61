"""Marks a pool's own work, which is no step: a warm server and a cold replay do it at different times."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from otel_replay._boundary import Original

_in_housekeeping: ContextVar[bool] = ContextVar("otel_replay.sql.housekeeping", default=False)

in_housekeeping = _in_housekeeping.get


def as_housekeeping(wrapped: Original, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Call a function so that the statements which it makes count as housekeeping."""
    token = _in_housekeeping.set(True)
    try:
        return wrapped(*args, **kwargs)
    finally:
        _in_housekeeping.reset(token)


async def as_async_housekeeping(wrapped: Original, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Do as `as_housekeeping` does, for a coroutine function."""
    token = _in_housekeeping.set(True)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        _in_housekeeping.reset(token)
