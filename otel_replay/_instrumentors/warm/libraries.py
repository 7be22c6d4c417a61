"""The decorators of cachetools and async-lru, whose wrappers are instances of Python classes."""

from __future__ import annotations

import copy
import functools
import sys
import weakref
from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, failsafe, require, untracked
from otel_replay._instrumentors.warm.entries import Cached, Lookup, users_function
from otel_replay._instrumentors.warm.lookups import WHAT, as_recorded, look_up, replays_entries, scope_for
from otel_replay._instrumentors.warm.recording import RecordedCall
from otel_replay._instrumentors.warm.replaying import ReplayedCall, shadows
from otel_replay._instrumentors.warm.runs import ABSENT

_MIXINS = ("Basic", "Locked", "Condition", "Info", "LockedInfo", "ConditionInfo")
_PRIVATE = "_LRUCacheWrapper__"  # what async-lru's private names start with

_cached: weakref.WeakKeyDictionary[Any, Cached | None] = weakref.WeakKeyDictionary()  # by function


def _cached_of(wrapper: Any) -> Cached | None:
    """Return the program's function behind a wrapper, or None if that is a library's."""
    body = wrapper.__wrapped__
    try:
        return _cached[body]
    except KeyError:
        function = users_function(body)
        return _cached.setdefault(body, function and Cached(function))
    except TypeError:  # it is no Python function
        return None


class _InMapping(Lookup):
    __slots__ = ("wrapper",)
    wrapper: Any

    def is_there(self) -> bool:
        with untracked(), self.wrapper.cache_lock or nullcontext():
            return self.key[1] in self.wrapper.cache  # type: ignore[index]

    def peek(self) -> Any:
        with untracked(), self.wrapper.cache_lock or nullcontext():
            return self.wrapper.cache.get(self.key[1], ABSENT)  # type: ignore[index]


def install_cachetools(module: Any, patch: Patcher) -> None:
    """Patch `cachetools._decorator`, which serves `cached`, `cachedmethod` and `cachetools.func`."""
    for name in _MIXINS:
        require(
            module, f"_{name}Mixin.__call__", f"_{name}Mixin.cache_clear", f"_{name}Mixin._{name}Mixin__func"
        )
        _patch_mixin(getattr(module, f"_{name}Mixin"), f"_{name}Mixin__func", patch)


def _patch_mixin(mixin: type, body: str, patch: Patcher) -> None:
    original = vars(mixin)["__call__"]

    def describe(cached: Cached, wrapper: Any, args: Any, kwargs: Any) -> Lookup | None:
        try:
            key = id(wrapper.cache), wrapper.cache_key(*args, **kwargs)
            hash(key)
        except Exception:  # the wrapper raises it
            return None
        lookup = _InMapping(cached, key, getattr(wrapper, body), args, kwargs)
        lookup.wrapper = wrapper
        return lookup

    @functools.wraps(original)
    def call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        cached = None
        if current() is not None:
            with failsafe(WHAT):
                cached = _cached_of(wrapper)
        if cached is None or not cached.is_watched:
            return original(wrapper, *args, **kwargs)
        described, real = functools.partial(describe, cached, wrapper), functools.partial(original, wrapper)
        return look_up(cached, described, real, args, kwargs)

    patch.set(mixin, "__call__", call)
    patch.wrap(mixin, "cache_clear", _clear, outside_runs=False)
    if "cache_info" in vars(mixin):
        patch.wrap(mixin, "cache_info", _info, outside_runs=False)


def _info(wrapped: Any, _wrapper: Any, args: Any, kwargs: Any) -> Any:
    return as_recorded(wrapped(*args, **kwargs))


def _clear(wrapped: Any, wrapper: Any, args: Any, kwargs: Any) -> Any:
    if (replay := replays_entries()) and (cached := _cached_of(wrapper)):
        cached.watch(True)
        return replay.clear(cached)
    return wrapped(*args, **kwargs)


class _InTask(Lookup):
    __slots__ = ("table",)
    table: Any

    def is_there(self) -> bool:
        return self.key in self.table

    def peek(self) -> Any:
        item = self.table.get(self.key)
        task = item and (getattr(item, "task", None) or item.fut)  # as older releases call it
        return (
            task.result() if task and task.done() and not (task.cancelled() or task.exception()) else ABSENT
        )


def _describe(cached: Cached, wrapper: Any, args: Any, kwargs: Any) -> Lookup | None:
    make_key = sys.modules["async_lru"]._make_key
    custom, typed = getattr(wrapper, f"{_PRIVATE}key", None), getattr(wrapper, f"{_PRIVATE}typed")
    try:
        key = custom(*args, **kwargs) if custom else make_key(args, kwargs, typed)
        hash(key)
    except Exception:  # the wrapper raises it
        return None
    lookup = _InTask(cached, key, wrapper.__wrapped__, args, kwargs)
    lookup.table = getattr(wrapper, f"{_PRIVATE}cache")
    return lookup


def _empty_twin(wrapper: Any) -> Any:
    """Return a wrapper with an empty cache. A miss in it starts the same task and timer as the real one."""
    twin = copy.copy(wrapper)
    setattr(twin, f"{_PRIVATE}cache", OrderedDict())
    for name, blank in (("pending_tasks", {}), ("first_loop", None)):
        if hasattr(twin, _PRIVATE + name):
            setattr(twin, _PRIVATE + name, blank)
    return twin


def install_async_lru(module: Any, patch: Patcher) -> None:
    """Patch `async_lru`."""
    require(module, "_make_key", "_CacheItem.later_call")
    require(module._LRUCacheWrapper, "__call__", "cache_invalidate", f"{_PRIVATE}cache", f"{_PRIVATE}typed")
    original = module._LRUCacheWrapper.__call__

    async def replay(scope: Scope, lookup: Lookup, wrapper: Any) -> Any:
        call, result = ReplayedCall(scope, lookup), ABSENT
        if call.result is not ABSENT:
            return call.result
        under_way, key = shadows(scope.session).under_way, (lookup.cached, lookup.key)
        if call.is_miss or key not in under_way:
            under_way[key] = _empty_twin(wrapper)
        twin = under_way[key]
        try:
            with call.running():
                result = await original(twin, *lookup.args, **lookup.kwargs)
        finally:
            is_idle = result is not ABSENT or not getattr(twin, f"{_PRIVATE}cache")
            if is_idle and under_way.get(key) is twin:
                del under_way[key]
        return call.end(result)

    @functools.wraps(original)
    async def call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorded, lookup, result = None, None, ABSENT
        with failsafe(WHAT):
            cached = _cached_of(wrapper) if current() else None
            if cached and (scope := scope_for(cached)):
                cached.is_pure = False  # each miss starts a task
                lookup = _describe(cached, wrapper, args, kwargs)
                if lookup and not scope.session.replaying:
                    recorded = RecordedCall(scope, lookup, waits=True)
        if recorded is None:
            if lookup and scope and scope.session.replaying:
                return await replay(scope, lookup, wrapper)
            return await original(wrapper, *args, **kwargs)
        cut_short = False
        try:
            result = await original(wrapper, *args, **kwargs)
            return result
        except BaseException as error:
            cut_short = not isinstance(error, Exception)
            raise
        finally:
            with failsafe(WHAT):
                recorded.end(result, cut_short)

    def invalidate(wrapped: Any, wrapper: Any, args: Any, kwargs: Any) -> Any:
        cached, entries = _cached_of(wrapper), replays_entries()
        if not (cached and entries and (lookup := _describe(cached, wrapper, args, kwargs))):
            return wrapped(*args, **kwargs)
        return entries.held.get(cached, {}).pop(lookup.key, None) is not None or lookup.is_there()

    patch.set(module._LRUCacheWrapper, "__call__", call)
    patch.wrap(module._LRUCacheWrapper, "cache_info", _info, outside_runs=False)
    patch.wrap(module._LRUCacheWrapper, "cache_clear", _clear, outside_runs=False)
    patch.wrap(module._LRUCacheWrapper, "cache_invalidate", invalidate, outside_runs=False)
