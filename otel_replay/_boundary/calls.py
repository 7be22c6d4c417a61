"""How an instrumentor describes a call to the outside, and hands it over."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from otel_replay import _codec as codec
from otel_replay._boundary import callsite
from otel_replay._boundary.callsite import Role
from otel_replay._boundary.scope import Scope, current, untracked
from otel_replay.tape import Attributes

T = TypeVar("T")


@dataclass(slots=True)
class Call:
    """A step about to be made. Its key is `kind`, `name`, `target` and `body`."""

    kind: str  # "model", "tool", "http", "process", "sql", ...; only a tool's body makes further steps
    name: str  # for people, `live=` and `step_into=`: "chat gpt-4o", "delete_records"
    target: str = ""  # "POST /v1/chat/completions"
    body: bytes = b""  # JSON where possible, so that reports can name a field
    read_only: bool = False  # a loose or forked replay may run it for real
    arguments: dict[str, Any] | None = None  # a tool's, whose changes are restored on replay
    http: bool = False  # its parts are an `http.Head`, then the body's chunks as they came
    headers: Iterable[tuple[str, str]] = ()  # never stored: the redactor learns credentials from them
    partial: bool = False  # `body` is only as much as was sent before the call failed
    attributes: Attributes | None = None  # for its span; never changed, so calls may share them
    facts: Callable[[bytes], Attributes] | None = None  # more of them, from a successful HTTP response's body
    # Makes the call housekeeping: it is not recorded, and a replay gets these parts. With
    # `read_only` (a token refresh) it is made for real in a replay that may go live.
    dummy: Sequence[bytes] | None = None
    # The parts that a replay gets if telemetry code turns out to be the caller.
    dropped: Sequence[bytes] | None = None


@dataclass(slots=True, frozen=True)
class Form(Generic[T]):
    """How one part of a result is stored and rebuilt. Redaction reads what `store` gives."""

    store: Callable[[T], bytes]
    rebuild: Callable[[bytes], T]


VALUE: Form[Any] = Form(codec.dumps, codec.loads)
RAW: Form[bytes] = Form(bytes, bytes)


class OpenStep(Protocol):
    """A step under way, whose result is pulled part by part.

    `fetch` is called only where the step runs for real. Whatever it raises ends the step and is
    raised again on replay; StopIteration or StopAsyncIteration is the clean end of a stream.
    """

    live: bool  # `fetch` will be called
    inner: Scope | None  # in this scope

    def pull(self, fetch: Callable[[], T], form: Form[T] = VALUE, last: bool = False) -> T: ...

    async def apull(
        self, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE, last: bool = False
    ) -> T: ...

    def close(self) -> None:
        """The program wants no more parts. Harmless after the end."""


class Unrecorded:
    """A step that just happens."""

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
    """Start a step in the current run, if there is one."""
    scope = scope or current()
    if scope is None:
        return UNRECORDED
    role, frame = callsite.caller(sys._getframe(1))
    if role is Role.LOOKUP and call.kind not in ("model", "tool"):
        return UNRECORDED
    if role is Role.TELEMETRY and call.dummy is None:
        call.dummy, call.read_only = call.dropped, False
    return scope.session.begin(call, scope, callsite.describe(frame))


def perform(call: Call, fetch: Callable[[], T], form: Form[T] = VALUE) -> T:
    """Make a step that has one result."""
    return fetch() if current() is None else begin(call).pull(fetch, form, True)


async def aperform(call: Call, fetch: Callable[[], Awaitable[T]], form: Form[T] = VALUE) -> T:
    return await (fetch() if current() is None else begin(call).apull(fetch, form, True))


def tool_call(name: str, arguments: dict[str, Any], read_only: bool = False) -> Call:
    """Describe a tool call. Check `current()` first: this reads all the arguments."""
    try:
        return Call("tool", name, "", codec.key(arguments), read_only, arguments)
    except Exception:  # another thread is changing them, or the stack is nearly full
        if scope := current():
            scope.session.mark_inexact(f"the arguments of a call of {name} could not be read")
        return Call("tool", name, read_only=read_only, partial=True)
