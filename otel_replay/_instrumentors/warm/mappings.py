"""The cache objects of cachetools, where the program uses one as a dict."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from types import FrameType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Patcher, Role, Scope, callsite, current, failsafe, require, untracked
from otel_replay._boundary.values import optional
from otel_replay._instrumentors.warm import keys
from otel_replay._instrumentors.warm.holders import Holders
from otel_replay._instrumentors.warm.lookups import is_hashable
from otel_replay._instrumentors.warm.rows import Rows, Table
from otel_replay._instrumentors.warm.runs import ABSENT

_WHAT = "what a cache held"
_READS = ("__contains__", "__getitem__", "get", "pop", "setdefault")
_WRITES = ("__setitem__", "__delitem__", "pop", "setdefault")
_OTHERS = ("__iter__", "__len__", "clear", "popitem", "expire")
_MOST_SEARCHED = 1000  # of a cache's latest keys, for one that is not plain


def held_in(cache: Any, key: Any) -> Any:
    """On replay, return what a mapping has for a key, or `ABSENT`. To cachetools that is no use of it."""
    with untracked():
        return getattr(cache, "_Cache__data", cache).get(key, ABSENT) if key in cache else ABSENT


class _Row:
    """One row of a replay's cache as the dict of a table, whatever the table calls its key."""

    def __init__(self, cache: Any, key: Any) -> None:
        self._cache, self._key = cache, key

    def get(self, _name: Any, default: Any) -> Any:
        return default if (row := held_in(self._cache, self._key)) is ABSENT else row

    def pop(self, _name: Any, default: Any) -> Any:
        return self._cache.pop(self._key, default)

    def __setitem__(self, _name: Any, row: Any) -> None:
        self._cache[self._key] = row


def _path(key: Any) -> tuple[Any]:
    """Return what a table calls a key. Hashing that runs none of the program's code."""
    with untracked():
        return (key if keys.is_plain(key) else codec.key(key),)


def _contained(cache: Any, key: Any) -> Any:
    """Return the row of a key that the cache has just said it has, or `ABSENT` if that can't be told."""
    if keys.is_plain(key):
        return cache._Cache__data.get(key, ABSENT)
    sought, latest = (
        keys.detailed(key),
        list(itertools.islice(reversed(cache._Cache__data.items()), _MOST_SEARCHED)),
    )
    return next((row for its, row in latest if its is key or keys.detailed(its) == sought), ABSENT)


def _record(scope: Scope, rows: Rows, name: str, args: Any, kwargs: Any, result: Any) -> None:
    """Tell a table what a method has found and left. Its `result` is `ABSENT` after a `KeyError`."""
    path = _path(args[0])
    if name in _READS:
        default = (
            args[1]
            if len(args) > 1
            else kwargs.get("default", None if name in ("get", "setdefault") else ABSENT)
        )
        found = ABSENT if result is default else result
        if name == "__contains__":
            found = _contained(rows.holder, args[0]) if result else ABSENT
        rows.read(scope, {path[0]: found}, path)
    if name in _WRITES:
        left = args[1] if name == "__setitem__" else result if name == "setdefault" else ABSENT
        rows.wrote(scope, {path[0]: left}, path)


class _Caches(Holders):
    def _copy(self, state: Any) -> Any:
        """Copy a cache with its links and order, and share its keys and values."""
        shared = {id(each): each for pair in list(state._Cache__data.items()) for each in pair}
        shared |= {id(each): each for each in vars(state).values() if callable(each)}  # such as its timer
        with untracked():
            return copy.copy(state) if hasattr(state, "__copy__") else copy.deepcopy(state, shared)


def _is_users(frame: FrameType | None) -> bool:
    """Tell whether the program makes a call: itself, or through a mixin or an older release's decorator."""
    while frame is not None:
        found = callsite.origin(frame)
        is_decorator = found.package == "cachetools" and found.code.co_name == "wrapper"
        if not (is_decorator or found.name.startswith("collections.abc:")):
            return found.role is Role.USER
        frame = frame.f_back
    return False


def _patched(caches: Holders, name: str, original: Any) -> Any:
    @functools.wraps(original)
    def method(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        use = None
        # The methods of the program's own subclass may do anything.
        if (scope := current()) and type(cache).__module__.startswith("cachetools"):
            with failsafe(_WHAT):
                use = caches.use(cache, scope, True) if _is_users(sys._getframe(1)) else None
        if not (scope and use and use.rows):
            return original(cache, *args, **kwargs)
        records = bool(args) and name not in _OTHERS and not scope.session.replaying
        if scope.session.replaying and args and name in _READS and is_hashable(args[0]):
            row: Any = _Row(use.state, args[0])
            use.rows.read(scope, row, _path(args[0]))
        try:
            result = original(use.state, *args, **kwargs)
        except KeyError:
            if records and name in _READS:
                with failsafe(_WHAT):
                    _record(scope, use.rows, name, args, kwargs, ABSENT)
            raise
        with failsafe(_WHAT):
            if records:
                _record(scope, use.rows, name, args, kwargs, result)
            elif name == "__len__" and (frame := callsite.user_frame()):
                kind = optional("caches", "length")
                return scope.session.value(scope, kind, callsite.origin(frame), result, lambda *_: result)
        return result

    return method


def install(module: Any, patch: Patcher) -> None:
    """Patch `cachetools`."""
    require(module.Cache, "_Cache__data", *_READS, *_WRITES)
    caches = _Caches(module.Cache, Table("data", 1, most_bytes=1 << 20, is_cache=True), "caches")

    def create(wrapped: Any, cache: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if scope := current():
            caches.claim(cache, scope.session)

    patch.wrap(module.Cache, "__init__", create, outside_runs=False)
    classes = {
        cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, module.Cache)
    }
    for cls in sorted(classes, key=lambda cls: cls.__name__):
        for name in dict.fromkeys((*_READS, *_WRITES, *_OTHERS)):
            if name in vars(cls):
                patch.set(cls, name, _patched(caches, name, vars(cls)[name]))
