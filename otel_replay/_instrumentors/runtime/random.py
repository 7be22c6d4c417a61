"""Draws from `random` and from every `random.Random`. `SystemRandom` and `secrets` make keys: not those.

Each draw is really made, so a generator's state and sequence are those of an unpatched program.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, current, read, read_whole

_draw = random.Random.random
_draw_bits = random.Random.getrandbits
_set_seed = random.Random.seed
_SEEDED = "_otel_replay_seeded"
_BITS = [f"bits{k}" for k in range(64)]


def _seeded(generator: random.Random) -> bool:
    """A generator that the program seeded is its own best stand-in."""
    return bool(vars(generator).get(_SEEDED))


@functools.wraps(_draw)
def _random(self: random.Random) -> float:
    actual = _draw(self)
    if current() is None:
        return actual
    return read("random", actual, lambda chance, _: actual if _seeded(self) else _draw(chance))


@functools.wraps(_draw_bits)
def _getrandbits(self: random.Random, k: int, /) -> int:
    actual = _draw_bits(self, k)
    if current() is None:
        return actual

    def stand_in(chance: random.Random, _: object) -> int:
        return actual if _seeded(self) else _draw_bits(chance, k)

    if k < 64:
        return read(_BITS[k], actual, stand_in)
    return int(read(f"bits{k}", f"{actual:x}", lambda chance, _: f"{stand_in(chance, None):x}"), 16)


def _gauss(original: Callable[..., float], self: random.Random, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """It keeps every second value for later, maybe for another run, so it is recorded whole."""
    if current() is None or isinstance(self, random.SystemRandom):
        return original(self, mu, sigma)
    return mu + read_whole("gauss", lambda: original(self), lambda chance, _: original(chance)) * sigma


@functools.wraps(_set_seed)
def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    _set_seed(self, a, version)
    vars(self)[_SEEDED] = a is not None


class _Shared(Replacement):
    """`random.random` or `random.getrandbits`, which are built-in methods of the shared generator."""

    def __init__(self, original: Any, method: Callable[..., Any]) -> None:
        super().__init__(original, "random")
        self.__self__ = original.__self__
        self._method = method

    def __call__(self, *args: Any) -> Any:
        return self._method(self.__self__, *args)


def install(module: ModuleType, patch: Patcher) -> None:
    patch.set(random.Random, "random", _random)
    patch.set(random.Random, "getrandbits", _getrandbits)
    patch.intercept(random.Random.gauss, _gauss)
    patch.set(random.Random, "seed", _seed)
    patch.set(module, "seed", _seed.__get__(module.seed.__self__))
    patch.rebind(_Shared(module.random, _random), _Shared(module.getrandbits, _getrandbits))
