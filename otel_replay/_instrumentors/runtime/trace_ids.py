"""The ids of OpenTelemetry's spans, which a program puts in its responses, prompts and rows.

Only what the program's own code sees is recorded. The spans stay as they are, so a replay needs neither
the SDK nor the middleware that made them, and the spans that it does make belong to another trace.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from otel_replay._boundary import Patcher, Role, Scope, current, fault, require
from otel_replay._boundary.callsite import Origin, origin
from otel_replay._boundary.values import optional
from otel_replay._data.system import native_os
from otel_replay.tape import Input

# They are optional, since a log's level decides how often a program reads them.
_CONTEXT, _RECORDING = optional("trace", "context"), optional("trace", "recording")
_TOLD = "trace"  # the kind of input in which a fork keeps the trace id that it was told
_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_STORED = re.compile(r"([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")
# These write the ids into a carrier for their caller.
_PROPAGATORS = ("opentelemetry.propagat", "opentelemetry.trace.propagation")
_LOGGING = "opentelemetry.instrumentation.logging"  # it puts them in the program's log lines
_WHAT = "a span's id"
_LOW_BITS = (1 << 64) - 1  # of a trace id; samplers go by them
_OWN_HIGH_BITS = int.from_bytes(native_os.urandom(8)) << 64


def install(patch: Patcher) -> None:
    """Patch the spans of the API and of the SDK, once they are imported."""
    patch.later("opentelemetry.trace.span", _install_api)
    patch.later("opentelemetry.sdk.trace", _install_sdk)


def of_run(scope: Scope) -> str:
    """Return the trace id that the program is told for its run. A fork's tape keeps it."""
    session = scope.session
    if not session.replaying or not session.has_inputs("ids"):
        return session.trace_id
    told = [found.content.decode("latin-1") for found in session.inputs(_TOLD)]
    trace_id = told[0] if told and _TRACE_ID.fullmatch(told[0]) else session.trace_id
    session.keep_input(Scope(session), Input(_TOLD, "", trace_id.encode()))
    return trace_id


def _install_api(api: Any, patch: Patcher) -> None:
    span = api.NonRecordingSpan
    patch.set(span, "get_span_context", _reading(span.get_span_context, _context_or_alias))
    patch.set(span, "is_recording", _ForUsers(span.is_recording, lambda span: False))
    patch.for_replay(lambda helper: helper.set(span, "__getattr__", _field_of_sdk))


def _install_sdk(sdk: Any, patch: Patcher) -> None:
    span = sdk.Span
    require(span, "context.fget")
    patch.set(span, "get_span_context", _reading(span.get_span_context, _context))
    patch.set(span, "context", property(_reading(span.context.fget, _context)))
    patch.set(span, "is_recording", _ForUsers(span.is_recording, span.is_recording))


def _reading(method: Callable[[Any], Any], see: Callable[[Scope, Origin, Any], Any]) -> Callable[[Any], Any]:
    """Return a method that gives, within a run, what `see` makes of the real result."""

    @functools.wraps(method)
    def read(self: Any) -> Any:
        actual = method(self)
        if (scope := current()) is not None:
            try:
                if scope.session.has_inputs("ids"):
                    return see(scope, _reader(sys._getframe().f_back), actual)
            except Exception as error:
                fault(error, _WHAT)
        return actual

    return read


def _reader(frame: FrameType | None) -> Origin:
    """Return the function for which `frame` reads from a span."""
    frame = frame or sys._getframe()
    while (found := origin(frame)).name.startswith(_PROPAGATORS) and frame.f_back:
        frame = frame.f_back
    return found


def _is_programs(reader: Origin) -> bool:
    return reader.records_reads or reader.name.startswith(_LOGGING)


def _context(scope: Scope, reader: Origin, actual: Any) -> Any:
    """Return a span's context as the program saw it in the recording. Telemetry sees the real one."""
    if not _is_programs(reader) or not hasattr(actual, "trace_flags"):
        return actual
    text = f"{actual.trace_id:032x}-{actual.span_id:016x}-{actual.trace_flags:02x}"
    seen = scope.session.value(scope, _CONTEXT, reader, text, lambda chance, last: text)
    if seen == text or not (match := _STORED.fullmatch(seen)):
        return actual
    return _with_ids(actual, *(int(part, 16) for part in match.groups()))


def _context_or_alias(scope: Scope, reader: Origin, actual: Any) -> Any:
    """Do as `_context` does for a span that only stands for another, such as the caller's in a request.

    On replay that may be one of production's, so telemetry is told another trace id to put its spans under.
    """
    if scope.session.replaying and not _is_programs(reader) and getattr(actual, "is_valid", False):
        alias = _OWN_HIGH_BITS | actual.trace_id & _LOW_BITS
        return _with_ids(actual, alias, actual.span_id, actual.trace_flags)
    return _context(scope, reader, actual)


def _with_ids(context: Any, trace_id: int, span_id: int, flags: int) -> Any:
    from opentelemetry.trace import SpanContext, TraceFlags

    return SpanContext(trace_id, span_id, context.is_remote, TraceFlags(flags), context.trace_state)


class _ForUsers:
    """`is_recording`, which the user's code often asks before it reads the ids, as a recorded value.

    `answer` gives the real one. Other code is given `method` itself, since another patch of ours looks
    at who calls it.
    """

    def __init__(self, method: Any, answer: Callable[[Any], bool]) -> None:
        self._method, self._recorded = method, _reading(answer, _is_recording)

    def __get__(self, span: Any, owner: type | None = None) -> Any:
        method = self._method
        try:
            if span is not None and current() and origin(sys._getframe(1)).role is Role.USER:
                method = self._recorded
        except Exception as error:
            fault(error, _WHAT)
        return method.__get__(span, owner)


def _is_recording(scope: Scope, reader: Origin, actual: Any) -> Any:
    return bool(scope.session.value(scope, _RECORDING, reader, actual, lambda chance, last: actual))


def _field_of_sdk(span: Any, name: str) -> Any:
    """Give a replay that has no SDK the fields of the SDK's span, which it was told that it holds."""
    scope, reader = current(), _reader(sys._getframe().f_back)
    if scope and scope.session.replaying and scope.session.has_inputs("ids") and reader.role is Role.USER:
        if name == "context":
            return _context(scope, reader, span._context)
        if name in ("name", "parent", "attributes"):
            return {"name": "", "parent": None, "attributes": {}}[name]
    raise AttributeError(f"{type(span).__name__!r} object has no attribute {name!r}", name=name, obj=span)
