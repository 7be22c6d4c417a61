"""Keeps our wrappers out of what an event loop says about a callback: its name, and where it was made."""

from __future__ import annotations

import sys
from asyncio import format_helpers
from collections.abc import Callable
from types import FrameType
from typing import Any

from otel_replay._boundary import failsafe
from otel_replay._boundary.faults import Wrapper
from otel_replay._instrumentors.concurrency.points import SyncPoint


class Reaching:
    """A callback that first reaches a sync point. To asyncio's checks and messages it is the callback."""

    __slots__ = ("__wrapped__", "_point")

    def __init__(self, point: SyncPoint, callback: Callable[..., object]) -> None:
        self._point, self.__wrapped__ = point, callback

    def __call__(self, *args: Any) -> object:
        with failsafe("the moment of a callback", self._point.session):
            self._point.reach()
        return self.__wrapped__(*args)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def credit_caller(made: Any) -> None:
    """In debug mode a handle or task says where it was created. Have it name our caller, and not us."""
    stack = getattr(made, "_source_traceback", None)
    if isinstance(stack, list):
        frame: FrameType = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("otel_replay."):
            frame = frame.f_back
        stack[:] = format_helpers.extract_stack(frame)


def crediting_caller(wrapper: Wrapper) -> Wrapper:
    """Add `credit_caller` to the wrapper of a loop's method that returns a handle or task."""

    def credited(wrapped: Any, loop: Any, args: Any, kwargs: Any) -> Any:
        if not loop.get_debug():
            return wrapper(wrapped, loop, args, kwargs)
        made = wrapper(wrapped, loop, args, kwargs)
        credit_caller(made)
        return made

    return credited
