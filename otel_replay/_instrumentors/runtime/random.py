"""Draws from `random` and from every `random.Random`. `SystemRandom` and `secrets` make keys: not those.

Each draw is really made, so a generator's state and sequence are those of an unpatched program.
"""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Callable
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

from otel_replay._boundary import Patcher, Replacement, current, fault, read, untracked
from otel_replay._boundary.rebinding import one_pass

_draw = random.Random.random
_draw_bits = random.Random.getrandbits
_set_seed = random.Random.seed
_BITS = [f"bits{k}" for k in range(64)]
_WHAT = "a random draw"

# By id, the generators that the program has seeded. Each is its own best stand-in.
_seeded: WeakValueDictionary[int, random.Random] = WeakValueDictionary()


@functools.wraps(_draw)
def _random(self: random.Random) -> float:
    actual = _draw(self)
    if current() is None:
        return actual
    try:
        return read("random", actual, lambda chance, _: actual if id(self) in _seeded else _draw(chance))
    except Exception as error:
        fault(error, _WHAT)
        return actual


@functools.wraps(_draw_bits)
def _getrandbits(self: random.Random, k: int, /) -> int:
    if type(k) is not int:
        k = operator.index(k)
    actual = _draw_bits(self, k)
    if current() is None:
        return actual

    def stand_in(chance: random.Random, _: object) -> int:
        return actual if id(self) in _seeded else _draw_bits(chance, k)

    try:
        if k < 64:
            return read(_BITS[k], actual, stand_in)
        return int(read(f"bits{k}", f"{actual:x}", lambda chance, _: f"{stand_in(chance, None):x}"), 16)
    except Exception as error:
        fault(error, _WHAT)
        return actual


def _gauss(original: Callable[..., float], /, self: random.Random, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """Record `gauss` whole, since it keeps every second value for later, maybe for another run."""
    if current() is None or isinstance(self, random.SystemRandom):
        return original(self, mu, sigma)
    with untracked():
        normal = original(self)
    try:
        normal = read("gauss", normal, lambda chance, _: original(chance))
    except Exception as error:
        fault(error, _WHAT)
    return mu + normal * sigma


@functools.wraps(_set_seed)
def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    _set_seed(self, a, version)
    if a is None:
        _seeded.pop(id(self), None)
    else:
        _seeded[id(self)] = self


_METHODS: dict[str, Any] = {"random": _random, "getrandbits": _getrandbits}


class _BoundDraw(Replacement):
    """A generator's built-in method that was looked up before the patches, as `random.random` was."""

    __slots__ = ("__call__",)  # each instance has its own, which saves a call on each draw
    reads_values = True

    def __init__(self, original: BuiltinMethodType) -> None:
        super().__init__(original, "random")
        self.__self__ = original.__self__
        self.__call__ = MethodType(_METHODS[original.__name__], original.__self__)


def install(module: ModuleType, patch: Patcher) -> None:
    """Record the two methods that all draws come down to, also where they are already bound."""
    for name, method in _METHODS.items():
        method.__module__ = "random"  # where pickle is to look for it
        patch.set(random.Random, name, method)
    patch.redirect(random.Random.gauss, _gauss)
    patch.set(random.Random, "seed", _seed)
    if isinstance(module.seed, MethodType):  # and not a mock
        patch.set(module, "seed", MethodType(_seed, module.seed.__self__))
    with one_pass() as memory:
        patch.rebind(*map(_BoundDraw, filter(_is_draw, memory.instances(BuiltinMethodType))))


def _is_draw(method: BuiltinMethodType) -> bool:
    return method.__name__ in _METHODS and issubclass(type(method.__self__), random.Random)
