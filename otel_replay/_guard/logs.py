"""Keeps a replay's log records under its guard when they are handled elsewhere, or later.

A record is marked as the replay hands it to a handler. The mark crosses any queue or buffer with it.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from otel_replay._boundary import (
    Abort,
    Call,
    Original,
    Patcher,
    Scope,
    Session,
    current,
    enter,
    guarding,
    leave,
)
from otel_replay._guard.policy import Dropped, Guard

_MARK = "_otel_replay"  # a field of a record: the number of its replay's guard
_LOGURU_SINKS = {
    "loguru._file_sink": ("FileSink",),
    "loguru._simple_sinks": ("StreamSink", "StandardSink", "AsyncSink", "CallableSink"),
}

_guards: WeakValueDictionary[int, Guard] = WeakValueDictionary()


class _Handling(Session):
    """The session of a handler that is no part of the replay. Nothing that it does is on the tape."""

    replaying = offline = True
    format = 1

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self._guard = guard
        self.background = Scope(self)

    def begin(self, call: Call, scope: Scope, site: str) -> NoReturn:
        raise Dropped("otel-replay drops what a log handler sends during a replay")

    def guard(self, scope: Scope) -> Guard:
        return self._guard


def _own_guard() -> Guard | None:
    """Return the guard of the calling code, unless that is a stray, whose session counts as ended."""
    scope = current()
    return None if scope is None or scope.session.ended else guarding()


def _handle(fields: dict[str, Any], stream: object, wrapped: Original, args: Any, kwargs: Any) -> Any:
    """Pass the record with those fields to a handler, which may write to `stream`.

    Once its replay has ended, a record goes to the console alone.
    """
    if (own := _own_guard()) and _MARK not in fields:
        fields[_MARK], _guards[own.number] = own.number, own
    if own or _MARK not in fields or any(stream is console for console in (sys.stdout, sys.stderr)):
        return wrapped(*args, **kwargs)
    if guard := _guards.get(fields[_MARK]):
        token = enter(_Handling(guard).background)
        try:
            with guard.in_use, suppress(Abort, Dropped):  # either would end the handler's thread
                if not guard.closed:
                    return wrapped(*args, **kwargs)
        finally:
            leave(token)
    return None


def _logging(wrapped: Original, handler: Any, args: Any, kwargs: Any) -> Any:
    record = args[0] if args else kwargs.get("record")
    return _handle(getattr(record, "__dict__", {}), vars(handler).get("stream", ()), wrapped, args, kwargs)


def _loguru_handler(wrapped: Original, _handler: Any, args: Any, kwargs: Any) -> Any:
    return _handle(args[0], (), wrapped, args, kwargs)


def _loguru_sink(wrapped: Original, sink: Any, args: Any, kwargs: Any) -> Any:
    return _handle(getattr(args[0], "record", {}), getattr(sink, "_stream", ()), wrapped, args, kwargs)


def _watch_loguru(_module: ModuleType, patch: Patcher) -> None:
    with suppress(AttributeError, KeyError):  # or all of the guard's other patches would come off
        patch.wrap(sys.modules["loguru._handler"], "Handler.emit", _loguru_handler, outside_runs=False)
        for module, sinks in _LOGURU_SINKS.items():
            for sink in sinks:
                patch.wrap(sys.modules[module], f"{sink}.write", _loguru_sink)


def install(patch: Patcher) -> None:
    """Follow the records of `logging` and loguru."""
    patch.wrap(sys.modules["logging"], "Handler.handle", _logging)
    patch.later("loguru", _watch_loguru)
