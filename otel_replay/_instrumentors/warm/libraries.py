"""The decorators of cachetools and async-lru, whose wrappers are instances of Python classes."""

from __future__ import annotations

import copy
import functools
import weakref
from collections import OrderedDict
from typing import Any

from otel_replay._boundary import Patcher, Scope, current, failsafe, require
from otel_replay._instrumentors.warm import keys
from otel_replay._instrumentors.warm.entries import Cached, Lookup, users_function
from otel_replay._instrumentors.warm.lookups import (
    WHAT,
    as_recorded,
    is_hashable,
    look_up,
    replays_entries,
    scope_for,
)
from otel_replay._instrumentors.warm.mappings import held_in
from otel_replay._instrumentors.warm.recording import RecordedCall
from otel_replay._instrumentors.warm.replaying import ReplayedCall, shadows
from otel_replay._instrumentors.warm.runs import ABSENT

_MIXINS = ("Basic", "Locked", "Condition", "Info", "LockedInfo", "ConditionInfo")
_PRIVATE = "_LRUCacheWrapper__"  # what async-lru's private names start with

_cached: weakref.WeakKeyDictionary[Any, Cached | None] = weakref.WeakKeyDictionary()  # by function


def _cached_of(wrapper: Any) -> Cached | None:
    """Return the program's function behind a wrapper, or None if that is a library's."""
    body = wrapper.__wrapped__
    if not keys.is_plain(body):
        return None
    try:
        return _cached[body]
    except KeyError:
        function = users_function(body)
        return _cached.setdefault(body, function and Cached(function))
    except TypeError:  # it is no Python function
        return None


class _Observed(Lookup):
    """A call whose wrapper is given `run` in place of the body."""

    has_run = False

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        self.has_run = True
        return self.body(*args, **kwargs)

    def was_hit(self) -> bool:
        return not self.has_run


class _InMapping(_Observed):
    cache: Any

    def peek(self) -> Any:
        return held_in(self.cache, self.key[1])  # type: ignore[index]


def install_cachetools(module: Any, patch: Patcher) -> None:
    """Patch `cachetools._decorator`, which serves `cached`, `cachedmethod` and `cachetools.func`."""
    for name in _MIXINS:
        require(
            module, f"_{name}Mixin.__call__", f"_{name}Mixin.cache_clear", f"_{name}Mixin._{name}Mixin__func"
        )
        _patch_mixin(getattr(module, f"_{name}Mixin"), f"_{name}Mixin__func", patch)


def _patch_mixin(mixin: type, body: str, patch: Patcher) -> None:
    original = vars(mixin)["__call__"]

    class Once:
        """Stands for a wrapper in one call, whose cache and key are known. It shares all else."""

        __slots__ = ("__dict__", "_wrapper", "cache", "cache_key", body)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._wrapper, name)

    @functools.wraps(original)
    def call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        cached = None
        if current() is not None:
            with failsafe(WHAT):
                cached = _cached_of(wrapper)
        if cached is None or not cached.is_watched:
            return original(wrapper, *args, **kwargs)
        once: Any = Once()
        once.__dict__, once._wrapper, once.cache = vars(wrapper), wrapper, wrapper.cache
        key = wrapper.cache_key(*args, **kwargs)
        once.cache_key = lambda *_args, **_kwargs: key
        setattr(once, body, getattr(wrapper, body))

        def describe(args: Any, kwargs: Any) -> Lookup:
            lookup = _InMapping(cached, (id(once.cache), key), getattr(wrapper, body), args, kwargs)
            lookup.cache = once.cache
            setattr(once, body, lookup.run)
            return lookup

        return look_up(cached, describe, functools.partial(original, once), args, kwargs)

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


class _InTask(_Observed):
    wrapper: Any

    def peek(self) -> Any:
        key, wrapper = self.key, self.wrapper
        if _own_key(wrapper) is None:
            key = functools._make_key(self.args, self.kwargs, getattr(wrapper, f"{_PRIVATE}typed"))
        item = getattr(wrapper, f"{_PRIVATE}cache").get(key)
        task = item and (getattr(item, "task", None) or item.fut)  # as older releases call it
        return (
            task.result() if task and task.done() and not (task.cancelled() or task.exception()) else ABSENT
        )


class _Once:
    """Stands for a wrapper of async-lru in one call, whose key is known. It passes on all else."""

    def __init__(self, wrapper: Any, key: Any) -> None:
        vars(self)["_wrapper"] = wrapper
        if _own_key(wrapper) is not None:
            vars(self)[f"{_PRIVATE}key"] = lambda *_args, **_kwargs: key

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapper, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapper, name, value)


def _own_key(wrapper: Any) -> Any:
    """Return the program's function that makes a wrapper's keys, or None."""
    return getattr(wrapper, f"{_PRIVATE}key", None)


def _key(wrapper: Any, args: Any, kwargs: Any) -> Any:
    """Return the key of a call, or for the default one its parts, since making that hashes them."""
    if (custom := _own_key(wrapper)) is not None:
        return custom(*args, **kwargs)
    types = map(type, (*args, *kwargs.values())) if getattr(wrapper, f"{_PRIVATE}typed") else ()
    # A lone int or str is its own key, and so differs from an equal value of another type.
    return args, (*kwargs.items(),), (*types,), len(args) == 1 and not kwargs and type(args[0]) in (int, str)


def _describe(cached: Cached, wrapper: Any, key: Any, args: Any, kwargs: Any) -> _InTask:
    lookup = _InTask(cached, key, wrapper.__wrapped__, args, kwargs)
    lookup.wrapper = wrapper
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
                result = await original(_Once(twin, lookup.key), *lookup.args, **lookup.kwargs)
        finally:
            is_idle = result is not ABSENT or not getattr(twin, f"{_PRIVATE}cache")
            if is_idle and under_way.get(key) is twin:
                del under_way[key]
        return call.end(result)

    @functools.wraps(original)
    async def call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorded, scope, result = None, None, ABSENT
        with failsafe(WHAT):
            cached = _cached_of(wrapper) if current() else None
            scope = scope_for(cached) if cached and not getattr(wrapper, f"{_PRIVATE}closed") else None
        if not (scope and cached):
            return await original(wrapper, *args, **kwargs)
        cached.is_pure = False  # each miss starts a task
        key = _key(wrapper, args, kwargs)
        if scope.session.replaying and is_hashable(key):
            return await replay(scope, _describe(cached, wrapper, key, args, kwargs), wrapper)
        given = _Once(wrapper, key)
        if not scope.session.replaying:
            with failsafe(WHAT):
                lookup = _describe(cached, wrapper, key, args, kwargs)
                vars(given)["__wrapped__"] = lookup.run
                recorded = RecordedCall(scope, lookup, waits=True)
        if recorded is None:
            return await original(given, *args, **kwargs)
        cut_short = False
        try:
            result = await original(given, *args, **kwargs)
            return result
        except BaseException as error:
            cut_short = not isinstance(error, Exception)
            raise
        finally:
            with failsafe(WHAT):
                recorded.end(result, cut_short)

    def invalidate(wrapped: Any, wrapper: Any, args: Any, kwargs: Any) -> Any:
        cached, entries = _cached_of(wrapper), replays_entries()
        if not (cached and entries):
            return wrapped(*args, **kwargs)
        lookup = _describe(cached, wrapper, _key(wrapper, args, kwargs), args, kwargs)
        return entries.held.get(cached, {}).pop(lookup.key, None) is not None or lookup.peek() is not ABSENT

    patch.set(module._LRUCacheWrapper, "__call__", call)
    patch.wrap(module._LRUCacheWrapper, "cache_info", _info, outside_runs=False)
    patch.wrap(module._LRUCacheWrapper, "cache_clear", _clear, outside_runs=False)
    patch.wrap(module._LRUCacheWrapper, "cache_invalidate", invalidate, outside_runs=False)
