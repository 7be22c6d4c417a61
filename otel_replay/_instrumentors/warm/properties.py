"""`functools.cached_property`. Python finds its value without calling it, unless it can also be assigned."""

from __future__ import annotations

import itertools
import weakref
from functools import cached_property, partial
from typing import Any

from otel_replay._boundary import Patcher, current, failsafe, require
from otel_replay._instrumentors.warm.entries import Cached, Lookup, users_function
from otel_replay._instrumentors.warm.lookups import WHAT, look_up, replays_entries
from otel_replay._instrumentors.warm.replaying import Shadows
from otel_replay._instrumentors.warm.runs import ABSENT

_cached: weakref.WeakKeyDictionary[Any, Cached] = weakref.WeakKeyDictionary()  # by property
_serials: dict[int, tuple[int, weakref.ref[Any]]] = {}  # by the id of a living instance
_count = itertools.count(1)


def _serial(instance: Any) -> int:
    """Return a number for an instance that no later one gets, as it may get its id."""
    key, forget = id(instance), _serials.pop
    if key not in _serials:
        try:
            _serials[key] = next(_count), weakref.ref(instance, lambda _: forget(key, None))
        except TypeError:
            return key
    return _serials[key][0]


class _Lookup(Lookup):
    __slots__ = ("name", "was_there")
    name: str
    was_there: bool

    def was_hit(self) -> bool:
        return self.was_there

    def peek(self) -> Any:
        return vars(self.args[0]).get(self.name, ABSENT)


class _Watched(cached_property[Any]):
    """The class that one of the program's cached properties has while its reads are followed."""

    attrname: str

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        names = getattr(instance, "__dict__", None)
        if type(names) is not dict or (current() is None and self.attrname not in names):
            return cached_property.__get__(self, instance, owner)
        if current() is None:
            return names[self.attrname]
        cached, replay = _cached[self], None
        with failsafe(WHAT):
            replay = replays_entries()
        if replay:
            self._follow_program(replay, instance)
        value = look_up(cached, self._describe, partial(cached_property.__get__, self), (instance,), {})
        if replay and vars(instance).get(self.attrname, ABSENT) is not value:
            self._lend(replay, instance, value)
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        try:
            names = instance.__dict__
        except AttributeError:
            raise AttributeError(
                f"{type(instance).__name__!r} object attribute {self.attrname!r} is read-only"
            ) from None
        names[self.attrname] = value

    def __delete__(self, instance: Any) -> None:
        if vars(instance).pop(self.attrname, ABSENT) is ABSENT:
            raise AttributeError(f"{type(instance).__name__!r} object has no attribute {self.attrname!r}")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return cached_property, (self.func,), {"attrname": self.attrname}

    def _describe(self, args: Any, kwargs: Any) -> Lookup:
        lookup = _Lookup(_cached[self], _serial(args[0]), self.func, args, kwargs)
        lookup.name, lookup.was_there = self.attrname, self.attrname in vars(args[0])
        return lookup

    def _follow_program(self, replay: Shadows, instance: Any) -> None:
        """Drop the replay's entry if the program has deleted or assigned the attribute since."""
        held, key = replay.held.get(_cached[self], {}), _serial(instance)
        if key in held and held[key].result is not vars(instance).get(self.attrname, ABSENT):
            del held[key]

    def _lend(self, replay: Shadows, instance: Any, value: Any) -> None:
        """Put a replay's value where the program expects it, until the replay ends."""
        names, name = vars(instance), self.attrname
        old = names.get(name, ABSENT)
        replay.undo.append(lambda: names.pop(name, None) if old is ABSENT else names.update({name: old}))
        names[name] = value


def _adopt(found: Any) -> None:
    if type(found) is not cached_property or not found.attrname:
        return
    if function := users_function(found.func):
        reference = weakref.ref(found)

        def watch(on: bool) -> None:
            if (alive := reference()) is not None:
                alive.__class__ = _Watched if on else cached_property

        _cached[found] = Cached(function, watch)
        watch(True)


def install(patch: Patcher, existing: list[Any]) -> None:
    """Follow the program's cached properties: those among `existing`, and later ones."""
    require(cached_property, "attrname", "func", "__set_name__")

    def name(wrapped: Any, found: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        _adopt(found)

    def take_off() -> None:
        for cached in list(_cached.values()):
            cached.retire()

    patch.on_undo(take_off)
    patch.wrap(cached_property, "__set_name__", name)
    for found in existing:
        _adopt(found)
