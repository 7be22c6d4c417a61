"""Reads of the clock, of ids and of chance. While recording, each function here fails open."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from types import FrameType
from typing import TypeVar

from otel_replay._boundary.callsite import Origin, Role, housekeeping, imports_under_way, origin, origins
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
        if found is None:
            return actual
        if not found.is_helper:
            return scope.session.value(scope, kind, found, actual, stand_in)
        if caller := helped():
            return scope.session.value(scope, optional(found.package, kind), caller, actual, stand_in)
        return actual
    except Exception as error:
        fault(error, "a value", scope.session)
        return actual


def optional(group: str, kind: str) -> str:
    """Return the kind of values that a replay serves if the tape has them, but may lack or leave unused.

    That suits a read which an unchanged program need not repeat, such as that of a cache which is warm in
    one process and cold in another. `group` keeps them apart from the other values of that kind.
    """
    return f"{group}:{kind}"


def is_optional(kind: str) -> bool:
    """Tell whether the tape's values of that kind are `optional` ones."""
    return ":" in kind


def helped() -> Origin | None:
    """Return the function that the innermost helper on the stack works for; None if that is off the tape."""
    frame: FrameType = _getframe(1)
    while not origin(frame).is_helper and frame.f_back:
        frame = frame.f_back
    helper = origin(frame)
    while ((found := origin(frame)).is_helper or found.relays_reads) and frame.f_back:
        helper, frame = found if found.is_helper else helper, frame.f_back
    if found.records_reads:
        return found
    # A helper may be all that a task, a thread or a decorated function runs.
    return helper if found.role is Role.PLUMBING or found.package == "otel_replay" else None


def reader(depth: int = 2) -> Origin | None:
    """Return the function that a wrapper reads a value for, or None if its reads stay off the tape.

    It may be a helper, for which `helped` decides that.
    """
    try:
        frame: FrameType = _getframe(depth)
    except ValueError:  # native code is the caller
        return None
    try:
        found = origins.get(id(frame.f_code)) or origin(frame)
        while found.relays_reads and frame.f_back is not None:
            frame = frame.f_back
            found = origins.get(id(frame.f_code)) or origin(frame)
        if found.records_reads or found.is_helper:
            return None if imports_under_way and housekeeping(frame) else found
        return None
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
