"""How an instrumentor hands a call over to the current run. While recording, all of it fails open."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role
from otel_replay._boundary.descriptions import VALUE, Call, Form
from otel_replay._boundary.faults import fault
from otel_replay._boundary.scope import current, untracked
from otel_replay._boundary.session import OpenStep, Scope
from otel_replay._data.signals import from_signal_handler

T = TypeVar("T")


class Unrecorded:
    """A step that runs for real and leaves nothing on a tape."""

    live = True
    inner: Scope | None = None

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T:
        with untracked():
            return fetch()

    async def apull(self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False) -> T:
        with untracked():
            return await fetch()

    def close(self) -> None:
        pass


UNRECORDED = Unrecorded()


def begin(call: Call, scope: Scope | None = None) -> OpenStep:
    """Start the step that `call` describes, and return it so that its result can be pulled in parts.

    `scope` is the task that makes the call, by default the current one. Outside every run, and if the
    step can't be recorded, the step that is returned just runs for real.
    """
    scope = scope or current()
    if scope is None:
        return UNRECORDED
    try:
        role, frame = callsite.caller(sys._getframe(1))
        if role is Role.LOOKUP and call.kind not in ("model", "tool"):
            return UNRECORDED
        if role is Role.TELEMETRY and call.dummy is None:
            call.dummy, call.read_only = call.dropped, False
        return scope.session.begin(call, scope, callsite.describe(frame))
    except Exception as error:
        fault(error, "a step", scope.session)
        return UNRECORDED


def perform(call: Call, fetch: Callable[[], T], form: Form[T] = VALUE) -> T:
    """Make the step that `call` describes, and return its one result.

    `fetch` makes the real call. A recording keeps what it returns, in that `form`, or what it raises.
    A replay gives the recorded outcome and does not call it. Outside every run it is just called.
    """
    scope = current()
    if scope is None:
        return fetch()
    try:
        step = begin(call, scope)
    except Exception as error:
        fault(error, "a step", scope.session)
        step = UNRECORDED
    return step.pull(fetch, form, True)


async def aperform(call: Call, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE) -> T:
    """Make the step that `call` describes, as `perform` does, awaiting what `fetch` returns.

    `form` says how the result is kept.
    """
    scope = current()
    if scope is None:
        return await fetch()
    try:
        step = begin(call, scope)
    except Exception as error:
        fault(error, "a step", scope.session)
        step = UNRECORDED
    return await step.apull(fetch, form, True)


def tool_call(name: str, arguments: dict[str, Any], read_only: bool = False) -> Call:
    """Describe a tool call. Check `current()` first: this reads all the arguments.

    They may be unreadable through no fault of ours, as when another thread is changing them. The call
    then has no body, and neither its recording nor its replay is exact.
    """
    try:
        return Call("tool", name, "", codec.key(arguments), read_only, arguments)
    except Exception as error:
        if from_signal_handler(error):
            raise
        if scope := current():
            scope.session.mark_inexact(f"the arguments of a call of {name} could not be read")
        return Call("tool", name, read_only=read_only, partial=True)
