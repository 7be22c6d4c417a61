"""Sends one call of a cached function through the current run, whichever cache it has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_replay._boundary import Scope, callsite, current, failsafe, fault, process_scope
from otel_replay._boundary.values import optional
from otel_replay._instrumentors.warm.entries import Cached, Lookup
from otel_replay._instrumentors.warm.recording import RecordedCall
from otel_replay._instrumentors.warm.replaying import ReplayedCall, Shadows, shadows
from otel_replay._instrumentors.warm.runs import ABSENT

WHAT = "a call of a cached function"

open_blocks: set[Scope] = set()


def scope_for(cached: Cached) -> Scope | None:
    """Return the current scope, or None if a call of `cached` is to go straight to its cache."""
    if not cached.is_watched:
        return None
    scope = current()
    if scope is None:
        if not open_blocks and process_scope() is None:
            cached.tire()
        return None
    return scope if scope.session.has_inputs("caches") and not scope.session.ended else None


def replays_entries() -> Shadows | None:
    """Return the entries of the current replay, if the calling code is in one that has its own."""
    scope = current()
    if scope and scope.session.replaying and scope.session.has_inputs("caches"):
        return shadows(scope.session)
    return None


def as_recorded(info: Any) -> Any:
    """Return a cache's statistics, or on replay the recorded ones, since a replay leaves the cache alone."""
    with failsafe(WHAT):
        if (scope := current()) and (frame := callsite.user_frame()):
            kind, counts = optional("caches", "info"), list(info)
            told = scope.session.value(scope, kind, callsite.origin(frame), counts, lambda *_: counts)
            return info._make(told) if len(told) == len(counts) else info
    return info


def is_hashable(key: object) -> bool:
    """Tell whether a cache will take a key. Only a replay may ask, since this calls `__hash__`."""
    try:
        hash(key)
    except Exception:  # the cache raises it
        return False
    return True


def look_up(
    cached: Cached, describe: Callable[..., Lookup], real: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Return what `real(*args, **kwargs)` gives, or on replay what it gave. While recording it fails open."""
    call: RecordedCall | ReplayedCall | None = None
    try:
        if scope := scope_for(cached):
            lookup = describe(args, kwargs)
            if not scope.session.replaying:
                call = RecordedCall(scope, lookup)
            elif is_hashable(lookup.key):
                call = ReplayedCall(scope, lookup)
    except Exception as error:
        fault(error, WHAT)
    if call is None:
        return real(*args, **kwargs)
    result = ABSENT
    if isinstance(call, ReplayedCall):
        if call.result is not ABSENT:
            return call.result
        with call.running():
            result = lookup.body(*args, **kwargs)
        return call.end(result)
    try:
        result = real(*args, **kwargs)
        return result
    finally:
        with failsafe(WHAT):
            call.end(result)
