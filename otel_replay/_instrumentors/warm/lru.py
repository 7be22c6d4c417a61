"""`functools.lru_cache` and `cache`. Their wrapper is native, so the program gets a stand-in for it."""

from __future__ import annotations

import builtins
import functools
import gc
import math
import weakref
from types import MethodType, ModuleType
from typing import Any

from otel_replay._boundary import Patcher, failsafe, rebinding, require
from otel_replay._boundary.memory import bytecode
from otel_replay._boundary.requirements import Moved
from otel_replay._instrumentors.warm.entries import Cached, Lookup, users_function
from otel_replay._instrumentors.warm.lookups import WHAT, as_recorded, look_up, replays_entries
from otel_replay._instrumentors.warm.runs import ABSENT

NATIVE: Any = type(functools.cache(len))
_set_state: Any = functools.partial.__setstate__  # type: ignore[attr-defined]


class _Lookup(Lookup):
    __slots__ = ("cache", "misses")
    cache: _Cache
    misses: int  # of the cache, before the call

    def was_hit(self) -> bool | None:
        # Otherwise the miss may be another thread's.
        return True if self.cache.native.cache_info().misses == self.misses else None

    def peek(self) -> Any:
        found = self.cache.table.get(self.key, ABSENT)
        if found is ABSENT or self.cache.maxsize is None:
            return found
        # The table holds a link of a list. The collector is shown each link's key, result and type.
        key = next((key for key, link in list(self.cache.table.items()) if link is found), ABSENT)
        shown = gc.get_referents(self.cache.native)
        links = zip(shown[1::3], shown[2::3], shown[3::3], strict=False)
        return next((result for its, result, cls in links if its is key and cls is type(found)), ABSENT)


class _Cache:
    """What a run needs to know of one native wrapper, whose table it only reads."""

    def __init__(self, native: Any, cached: Cached) -> None:
        self.native, self.cached = native, cached
        self.maxsize, self._typed = native.cache_info().maxsize, native.cache_parameters()["typed"]
        # The collector is shown the wrapper's own fields last: its table, its function, a marker and more.
        fields = gc.get_referents(native)[-6:]
        self.table = next(each for each in fields if type(each) is dict)
        self._marker = next(each for each in fields if type(each) is object)
        # The stand-in's two states. A `partial` does not hold its function while that runs, so these do.
        self.states: dict[bool, Any] = {
            on: (self.call if on else native, (), {}, vars(native)) for on in (False, True)
        }

    def describe(self, args: Any, kwargs: dict[str, Any]) -> Lookup:
        """Describe a call, with the key that the wrapper makes of its arguments."""
        key = (*args, self._marker, *(each for pair in kwargs.items() for each in pair)) if kwargs else args
        if self._typed:
            key += tuple(map(type, (*args, *kwargs.values())))
        elif len(key) == 1 and type(key[0]) in (int, str):
            key = key[0]
        lookup = _Lookup(self.cached, key, self.native.__wrapped__, args, kwargs)
        lookup.cache, lookup.misses = self, self.native.cache_info().misses
        return lookup

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return look_up(self.cached, self.describe, self.native, args, kwargs)


class _StandIn(functools.partial[Any]):
    """Takes the place of a native wrapper. It shares its attributes, and compares and pickles as it does.

    It is a `partial` since that is called natively, and can be pointed straight at the wrapper.
    """

    __slots__ = ("_otel_replay",)
    _otel_replay: _Cache

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return NATIVE

    @property
    def func(self) -> Any:
        """What libraries find that look through a `partial`, as FastAPI does."""
        return self._otel_replay.native

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def cache_info(self) -> Any:
        return as_recorded(self._otel_replay.native.cache_info())

    def cache_clear(self) -> None:
        with failsafe(WHAT):
            if replay := replays_entries():
                self._otel_replay.cached.watch(True)
                return replay.clear(self._otel_replay.cached)
        self._otel_replay.native.cache_clear()
        return None

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._otel_replay.native

    def __hash__(self) -> int:
        return hash(self._otel_replay.native)

    def __reduce__(self) -> Any:
        return self._otel_replay.native.__reduce__()

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self

    def __repr__(self) -> str:
        return repr(self._otel_replay.native)


def _only_recurses(function: Any) -> bool:
    """Tell whether a function calls itself, and names no other code but built-in arithmetic and the like.

    A stand-in would be of no use to it, and would make it reach Python's limit on recursion sooner.
    """
    code, names = function.__code__, function.__globals__
    if code.co_name not in (*code.co_names, *code.co_freevars):
        return False

    def is_harmless(name: str) -> bool:
        if name not in names:
            return name in code.co_freevars or (hasattr(builtins, name) and name not in ("open", "input"))
        return names[name] is math or not (callable(names[name]) or type(names[name]) is ModuleType)

    return all(map(is_harmless, set(bytecode.outer(code).named) - {code.co_name}))


def _stand_in(native: Any, made: weakref.WeakSet[_StandIn]) -> Any:
    """Return the stand-in for a wrapper, or the wrapper itself if it is a library's or holds nothing."""
    function = users_function(native) if "cache_parameters" in vars(native) else None
    if function is None or native.cache_info().maxsize == 0 or _only_recurses(function):
        return native
    stand_in = _StandIn(native)

    def watch(on: bool) -> None:
        _set_state(stand_in, cache.states[on])

    cache = stand_in._otel_replay = _Cache(native, Cached(function, watch))
    watch(True)
    made.add(stand_in)
    return stand_in


def _check_keys() -> None:
    """Raise `Moved` unless this Python's wrapper keeps its table and makes its keys as we expect."""
    for typed in (False, True):
        probe = functools.lru_cache(2, typed)(lambda *args, **kwargs: [args])
        for args, kwargs in (((1,), {}), ((1.5,), {"b": 2})):
            result = probe(*args, **kwargs)
            lookup = _Cache(probe, Cached(probe.__wrapped__)).describe(args, kwargs)
            if lookup.peek() is not result:
                raise Moved("lru_cache keeps its entries in another way")


def install(patch: Patcher, existing: list[Any]) -> None:
    """Give a stand-in to each of the program's cached functions: those among `existing`, and later ones."""
    require(functools, "_lru_cache_wrapper")
    _check_keys()
    made: weakref.WeakSet[_StandIn] = weakref.WeakSet()

    def adopt(native: Any) -> Any:
        with failsafe("a cached function"):
            return _stand_in(native, made) if patch.on else native
        return native

    def lru_cache(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        return adopt(made) if type(made) is NATIVE else lambda function: adopt(made(function))

    def take_off() -> None:
        stand_ins = list(made)
        for each in stand_ins:
            each._otel_replay.cached.retire()
        rebinding.exchange([(each, each._otel_replay.native) for each in stand_ins], [stand_ins])

    patch.on_undo(take_off)
    natives = [each for each in existing if type(each) is NATIVE]
    pairs = [(old, new) for old in natives if (new := adopt(old)) is not old]
    caches = [new._otel_replay for _, new in pairs]
    states = [cache.states[False] for cache in caches]
    rebinding.exchange(pairs, [existing, natives, *made, *caches, *map(vars, caches), *states])
    patch.redirect(functools.lru_cache, lru_cache)
