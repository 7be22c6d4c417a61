"""Django's default cache, which keeps pickles in the process's memory.

A tape has the values as the codec stores them. No pickle is put on it, and none is taken from it.
"""

from __future__ import annotations

import copy
import functools
import pickle
import time
from dataclasses import dataclass
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Original, Patcher, current, failsafe, require, untracked
from otel_replay._instrumentors.warm.holders import Holders
from otel_replay._instrumentors.warm.rows import Table

_WHAT = "what Django's cache held"
_READS = ("get", "has_key", "add", "incr", "touch", "delete")
_WRITES = ("set", "add", "incr", "touch", "delete")


class _Taped(bytes):
    """The row for a value from the tape. To Django it is the pickle of None, and `stored` has the value."""

    stored: bytes


def _pack(_cache: Any, value: Any) -> bytes:
    if type(value) in (int, float):  # `incr` reads these
        return pickle.dumps(value)
    row = _Taped(pickle.dumps(None))
    row.stored = codec.dumps(value)
    return row


def _unpack(_cache: Any, row: bytes) -> Any:
    """Return the value of a row. A pickle here is one that this process has made."""
    try:
        return codec.loads(row.stored) if isinstance(row, _Taped) else pickle.loads(row)
    except Exception:  # the cache raises it, if the value is asked for
        return None


@dataclass(slots=True)
class _Rows:
    """The two dicts of a cache as the dict of a table. It lacks the rows that have expired."""

    pickles: Any
    expiries: dict[str, float | None]

    def get(self, key: str, default: Any = None) -> Any:
        expiry = self.expiries.get(key, -1)
        with untracked():
            return self.pickles.get(key, default) if expiry is None or expiry > time.time() else default

    def pop(self, key: str, default: Any) -> Any:
        self.expiries.pop(key, None)
        return self.pickles.pop(key, default)

    def __setitem__(self, key: str, row: bytes) -> None:
        self.pickles[key], self.expiries[key] = row, None  # the tape says when it has gone

    def clear(self) -> None:
        self.pickles.clear()
        self.expiries.clear()


class _Caches(Holders):
    def _anchor(self, holder: Any) -> Any:
        return holder._cache  # each thread has a cache object of its own, and they share this

    def _state(self, holder: Any) -> Any:
        return _Rows(holder._cache, holder._expire_info)

    def _copy(self, state: Any) -> Any:
        return _Rows(state.pickles.copy(), state.expiries.copy())


def _patched(caches: Holders, name: str, original: Any) -> Any:
    @functools.wraps(original)
    def method(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        use = key = None
        if scope := current():
            with failsafe(_WHAT):
                use = caches.use(cache, scope, True)
                key = _key(cache, original, args, kwargs) if use else None
        if not (scope and use and use.rows):
            return original(cache, *args, **kwargs)
        rows, replaying = use.state, scope.session.replaying
        if key and name in _READS:
            use.rows.read(scope, rows, (key,))
        if replaying:
            if name == "get" and isinstance(row := rows.get(key), _Taped):
                return _unpack(cache, row)
            cache = copy.copy(cache)
            cache._cache, cache._expire_info = rows.pickles, rows.expiries
        result = original(cache, *args, **kwargs)
        if key and name in _WRITES:
            with failsafe(_WHAT):
                if replaying and (row := rows.get(key)):
                    rows[key] = row  # so that it does not expire in a slow replay
                use.rows.wrote(scope, rows, (key,))
        return result

    return method


def _key(cache: Any, method: Any, args: Any, kwargs: Any) -> Any:
    """Return the key of the row that a call is about. It is None for `clear`, and for a faulty call."""
    given = dict(zip(method.__code__.co_varnames[1:], args, strict=False)) | kwargs
    try:
        with untracked():
            return cache.make_key(given["key"], given.get("version"))
    except Exception:  # the cache raises it
        return None


def _off_the_tape(wrapped: Original, _cache: Any, args: Any, kwargs: Any) -> Any:
    """Wrap a method that reads the clock, which it does more or less often as the cache is warm or cold."""
    scope = current()
    if not (scope and scope.session.has_inputs("caches")):
        return wrapped(*args, **kwargs)
    with untracked():
        return wrapped(*args, **kwargs)


def install(module: Any, patch: Patcher) -> None:
    """Patch `django.core.cache.backends.locmem`."""
    cls = module.LocMemCache
    require(cls, "_cache", "_expire_info", "_has_expired", "get_backend_timeout")
    caches = _Caches(cls, Table("data", 1, _unpack, _pack, most_bytes=1 << 20, is_cache=True), "caches")
    for name in dict.fromkeys((*_READS, *_WRITES, "clear")):
        patch.set(cls, name, _patched(caches, name, vars(cls)[name]))
    for name in ("_has_expired", "get_backend_timeout"):
        patch.wrap(cls, name, _off_the_tape, outside_runs=False)
