"""The cache objects of cachetools, where the program uses one as a dict."""

from __future__ import annotations

import copy
import functools
import sys
from types import FrameType
from typing import Any

from otel_replay._boundary import Patcher, Role, Scope, callsite, current, failsafe, require, untracked
from otel_replay._boundary.values import optional
from otel_replay._instrumentors.warm.holders import Holders, Use
from otel_replay._instrumentors.warm.rows import Table

_WHAT = "what a cache held"
_READS = ("__contains__", "__getitem__", "get", "pop", "setdefault")
_WRITES = ("__setitem__", "__delitem__", "pop", "setdefault")
_OTHERS = ("__iter__", "__len__", "clear", "popitem", "expire")


class _Rows:
    """A cache as the dict of a table. Looking at a row is no use of it, and reads no recorded clock."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def get(self, key: Any, default: Any = None) -> Any:
        with untracked():
            return self._cache._Cache__data.get(key, default) if key in self._cache else default

    def pop(self, key: Any, default: Any) -> Any:
        return self._cache.pop(key, default)

    def __setitem__(self, key: Any, row: Any) -> None:
        self._cache[key] = row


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
    reads, writes = name in _READS, name in _WRITES

    def prepare(scope: Scope, cache: Any, args: Any) -> Use | None:
        use = caches.use(cache, scope, True)
        if use and use.rows and reads and _has_key(args):
            rows: Any = _Rows(use.state)
            use.rows.read(scope, rows, args[:1])
        return use

    @functools.wraps(original)
    def method(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        use = None
        # The methods of the program's own subclass may do anything.
        if (scope := current()) and type(cache).__module__.startswith("cachetools"):
            with failsafe(_WHAT):
                use = prepare(scope, cache, args) if _is_users(sys._getframe(1)) else None
        result = original(use.state if use else cache, *args, **kwargs)
        if scope and use and use.rows:
            with failsafe(_WHAT):
                if writes and args:
                    rows: Any = _Rows(use.state)
                    use.rows.wrote(scope, rows, args[:1])
                elif name == "__len__" and (frame := callsite.user_frame()):
                    kind = optional("caches", "length")
                    return scope.session.value(scope, kind, callsite.origin(frame), result, lambda *_: result)
        return result

    return method


def _has_key(args: Any) -> bool:
    try:
        hash(args[0])
    except Exception:  # the cache raises it
        return False
    return True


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
