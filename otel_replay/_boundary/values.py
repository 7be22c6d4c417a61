"""Reads of the clock, of ids and of chance. While recording, each function here fails open."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import TypeVar

from otel_replay._boundary.callsite import Origin, housekeeping, imports_under_way, origin, origins
from otel_replay._boundary.faults import fault
from otel_replay._boundary.scope import current, untracked
from otel_replay._boundary.session import StandIn

T = TypeVar("T")


def read(kind: str, actual: T, stand_in: StandIn[T]) -> T:
    """Return what the caller of the calling wrapper is to see: `actual`, or on replay the recorded value.

    A value is small JSON data: a float, a string, an int of at most 64 bits, a list of those.
    It is not redacted.
    """
    scope = current()
    if scope is None:
        return actual
    try:
        found = reader(3)
        return actual if found is None else scope.session.value(scope, kind, found, actual, stand_in)
    except Exception as error:
        fault(error, "a value", scope.session)
        return actual


def reader(depth: int = 2) -> Origin | None:
    """Return the function that a wrapper reads a value for, or None if its reads stay off the tape."""
    try:
        frame: FrameType = _getframe(depth)
    except ValueError:  # native code is the caller
        return None
    try:
        found = origins.get(id(frame.f_code)) or origin(frame)
        while found.relays_reads and frame.f_back is not None:
            frame = frame.f_back
            found = origins.get(id(frame.f_code)) or origin(frame)
        return found if found.records_reads and not (imports_under_way and housekeeping(frame)) else None
    except Exception as error:
        fault(error, "a value")
        return None


def read_whole(kind: str, generate: Callable[[], T], stand_in: StandIn[T]) -> T:
    """Do as `read` does with what `generate` returns, keeping its own reads off the tape."""
    with untracked():
        actual = generate()
    try:
        return read(kind, actual, stand_in)
    except Exception as error:
        fault(error, "a value")
        return actual


def starter(depth: int = 1) -> Origin | None:
    """Return the function on whose behalf a task, job, timer or wait is started; None for housekeeping.

    The search begins `depth` frames up, so a caller can spare it the frames that it knows to be ours.
    """
    try:
        frame: FrameType = _getframe(depth)
        found = origins.get(id(frame.f_code)) or origin(frame)
        # Above a callback of the event loop is whoever runs the loop, who has no part in it.
        while found.relays_starts and frame.f_back and found.name != "asyncio.events:Handle._run":
            frame = frame.f_back
            found = origins.get(id(frame.f_code)) or origin(frame)
        # A finaliser, such as one that starts a task to close a client, runs whenever the collector does.
        if found.serves_process or found.code.co_name == "__del__":
            return None
        return None if imports_under_way and housekeeping(frame) else found
    except Exception as error:
        fault(error, "the start of a task or wait")
        return None
