"""The timeouts with which the user's code waits for the results of `multiprocessing.pool`."""

from __future__ import annotations

from typing import Any

from otel_replay._boundary import Patcher, Scope, current, require
from otel_replay._data.tasks import Label
from otel_replay._instrumentors.concurrency.points import called_by_user, users_point
from otel_replay._instrumentors.concurrency.thread_waits import EXPIRED, is_duration, timed_at, timeout_in


def _timeout_error() -> Exception:
    import multiprocessing

    return multiprocessing.TimeoutError()


def _in_time(wrapped: Any, scope: Scope, timeout: float, condition: Any, is_ready: Any) -> bool:
    """Wait until `is_ready()`. A job may itself raise TimeoutError, so this comes before the original."""

    def attempt(seconds: float | None) -> Any:
        with condition:
            return wrapped.also(condition.wait_for, is_ready, seconds) or EXPIRED

    return timed_at(users_point(scope, Label.FAILED), timeout, attempt) is not EXPIRED


def _wait(wrapped: Any, result: Any, args: Any, kwargs: Any) -> Any:
    scope, timeout = current(), timeout_in(args, kwargs)
    if scope is None or not (is_duration(timeout) and called_by_user()):
        return wrapped(*args, **kwargs)
    _in_time(wrapped, scope, timeout, result._event._cond, result.ready)
    return None


def _get(wrapped: Any, result: Any, args: Any, kwargs: Any) -> Any:
    scope, timeout = current(), timeout_in(args, kwargs)
    if scope is None or not (is_duration(timeout) and called_by_user()):
        return wrapped(*args, **kwargs)
    if not _in_time(wrapped, scope, timeout, result._event._cond, result.ready):
        raise wrapped.raises(_timeout_error())
    return wrapped()


def _next(wrapped: Any, results: Any, args: Any, kwargs: Any) -> Any:
    scope, timeout = current(), timeout_in(args, kwargs)
    if scope is None or not (is_duration(timeout) and called_by_user()):
        return wrapped(*args, **kwargs)

    def is_ready() -> bool:
        return bool(results._items) or results._index == results._length

    if not _in_time(wrapped, scope, timeout, results._cond, is_ready):
        raise wrapped.raises(_timeout_error())
    return wrapped(0)


def install(pool: Any, patch: Patcher) -> None:
    """Patch `multiprocessing.pool`."""
    require(pool.ApplyResult, "_event")
    require(pool.IMapIterator, "_cond", "_items", "_index", "_length")
    patch.wrap(pool.ApplyResult, "wait", _wait, outside_runs=False)
    patch.wrap(pool.ApplyResult, "get", _get, outside_runs=False)
    patch.wrap(pool.IMapIterator, "next", _next, outside_runs=False)
