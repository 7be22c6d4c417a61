"""Reads of the clock, of ids and of chance."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from otel_replay._boundary.callsite import Origin, housekeeping, imports_under_way, origin, origins
from otel_replay._boundary.scope import current, untracked

if TYPE_CHECKING:
    from random import Random

T = TypeVar("T")

# Makes a value for a read that the tape lacks, from a repeatable generator and the last value
# of that kind that the program saw, if any.
StandIn: TypeAlias = Callable[["Random", T | None], T]


def read(kind: str, actual: T, stand_in: StandIn[T]) -> T:
    """What the caller of the calling wrapper is to see: `actual`, or on replay its recorded twin.

    A value is small JSON data: a float, a string, an int of at most 64 bits, a list of those.
    It is not redacted.
    """
    scope = current()
    if scope is None or (found := reader(3)) is None:
        return actual
    return scope.session.value(scope, kind, found, actual, stand_in)


def reader(depth: int = 2) -> Origin | None:
    """The function that a wrapper reads a value for, or None if its reads stay off the tape."""
    try:
        frame: FrameType = _getframe(depth)
    except ValueError:  # native code is the caller
        return None
    found = origins.get(id(frame.f_code)) or origin(frame)
    while found.relays_reads and frame.f_back is not None:
        frame = frame.f_back
        found = origins.get(id(frame.f_code)) or origin(frame)
    return found if found.records_reads and not (imports_under_way and housekeeping(frame)) else None


def read_whole(kind: str, generate: Callable[[], T], stand_in: StandIn[T]) -> T:
    """Like `read`, for a generator that keeps state: its own reads stay off the tape."""
    with untracked():
        actual = generate()
    return read(kind, actual, stand_in)


def starter() -> Origin | None:
    """The function on whose behalf a task, job, timer or wait is started; None for housekeeping."""
    frame: FrameType = _getframe(1)
    found = origin(frame)
    # Above a callback of the event loop is whoever runs the loop, who has no part in it.
    while found.relays_starts and frame.f_back and found.name != "asyncio.events:Handle._run":
        frame = frame.f_back
        found = origin(frame)
    # A finaliser, such as one that starts a task to close a client, runs whenever the collector does.
    if found.serves_process or found.code.co_name == "__del__" or (imports_under_way and housekeeping(frame)):
        return None
    return found
