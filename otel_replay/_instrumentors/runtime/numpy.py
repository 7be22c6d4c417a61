"""numpy's unseeded generators. The tape keeps a generator's state, not its draws, which may be huge."""

from __future__ import annotations

import copy
import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import (
    Original,
    Patcher,
    Replacement,
    Scope,
    current,
    enter,
    fail_open,
    failsafe,
    leave,
    read,
    require,
    untracked,
)

_ALIASES = ("ranf", "sample")  # functions that call a method of the global generator natively
_NOT_DRAWS = ("seed", "get_state", "set_state", "spawn", "bit_generator")


class _Stream:
    """A generator that other tasks, other runs and skipped tools may also draw from.

    Each draw reads a value: the whole state, or "" where the task just goes on from its last draw.
    `get` and `put` read and set the state. `fingerprint` is quick, and changes whenever the state does.
    """

    def __init__(
        self, get: Callable[[], Any], put: Callable[[Any], None], fingerprint: Callable[[], Any]
    ) -> None:
        self._get, self._put, self._fingerprint = get, put, fingerprint
        self._lock = threading.RLock()
        self._scope: Scope | None = None  # which drew last
        self._left_at: Any = None  # the fingerprint after that draw
        # On replay tasks may take turns in another order, so each gets back the state that it left.
        self._paused: dict[Scope, Any] = {}

    def draw(self, wrapped: Original, scope: Scope, args: Any, kwargs: Any) -> Any:
        """Record the generator's state, or on replay restore it, and then call `wrapped`."""
        with self._lock:
            goes_on = scope is self._scope and self._fingerprint() == self._left_at
            actual = "" if goes_on else codec.dumps(self._get()).decode()
            state = read("numpy", actual, _go_on)
            if scope.session.replaying and scope is not self._scope:
                self._switch_to(scope, resume=not state)
            if state and state != actual:
                self._put(codec.loads(state.encode()))
            token = enter(None)  # one method may call another
            try:
                return wrapped(*args, **kwargs)
            finally:
                leave(token)
                self._scope, self._left_at = scope, self._fingerprint()

    def _switch_to(self, scope: Scope, resume: bool) -> None:
        self._paused = {other: at for other, at in self._paused.items() if not other.session.ended}
        if self._scope:
            self._paused[self._scope] = self._get()
        if resume and scope in self._paused:
            self._put(self._paused[scope])


def _go_on(*_: object) -> str:
    """The stand-in for a state that the tape lacks."""
    return ""


class _Draw(Replacement):
    """A function such as `numpy.random.rand`, which is a method of the global generator."""

    reads_values = True

    def __init__(self, original: Any, stream: _Stream) -> None:
        super().__init__(original, "numpy.random")
        if self.__name__ not in _ALIASES:
            self.__self__ = original.__self__
        self._draw = stream.draw

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current()) is None:
            return self.__wrapped__(*args, **kwargs)
        return fail_open(self._draw, self.__wrapped__, scope, args, kwargs)

    # A copy or a pickle takes the generator's state along, so that state is recorded as for a draw.
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if (scope := current()) is None:
            return copy.deepcopy(self.__wrapped__, memo)
        return fail_open(self._draw, copy.deepcopy, scope, (self.__wrapped__, memo), {})

    def __reduce__(self) -> Any:
        if self.__name__ in _ALIASES:
            return super().__reduce__()
        if (scope := current()) is None:
            return self.__wrapped__.__reduce__()
        return fail_open(self._draw, self.__wrapped__.__reduce__, scope, (), {})


def _twister_size(random: Any) -> int | None:
    """The size of an MT19937's native state, or None unless a trial shows that it is its public state."""
    try:
        bits = random.MT19937(1)
        bits.random_raw(3)
        state, address = bits.state["state"], bits.ctypes.state_address
        expected = state["key"].tobytes() + struct.pack("i", state["pos"])
    except (AttributeError, KeyError, TypeError):
        return None
    lies_in_object = id(bits) <= address <= id(bits) + type(bits).__basicsize__ - len(expected)
    return len(expected) if lies_in_object and ctypes.string_at(address, len(expected)) == expected else None


def _global_stream(random: Any) -> _Stream:
    # The public `state` is copied word by word, which takes a hundred times as long as a draw.
    size = _twister_size(random)

    @functools.lru_cache(1)
    def memory(bits: Any) -> Any:
        return (ctypes.c_char * (size or 0)).from_address(bits.ctypes.state_address)

    def fingerprint() -> Any:
        bits = random.get_bit_generator()
        return memory(bits).raw if size and type(bits) is random.MT19937 else codec.dumps(bits.state)

    return _Stream(partial(random.get_state, legacy=False), random.set_state, fingerprint)


def _generator_class(base: Any) -> Any:
    """A subclass of numpy's `Generator` that records its draws. Its copies and pickles are plain ones."""

    def start(self: Any, bit_generator: Any) -> None:
        base.__init__(self, bit_generator)
        state = partial(getattr, bit_generator, "state")
        self._stream = _Stream(state, partial(setattr, bit_generator, "state"), state)

    def recorded(method: Any) -> Any:
        @functools.wraps(method)
        def draw(*args: Any, **kwargs: Any) -> Any:
            # A deep copy of a bound method is this function, bound to a plain generator.
            if (scope := current()) is None or type(args[0]) is base:
                return method(*args, **kwargs)
            return fail_open(args[0]._stream.draw, method, scope, args, kwargs)

        return draw

    names = [name for name in dir(base) if not name.startswith("_") and name not in _NOT_DRAWS]
    body = {name: recorded(getattr(base, name)) for name in names}
    return type("Generator", (base,), {**body, "__init__": start, "__module__": base.__module__})


class _DefaultRng(Replacement):
    """`numpy.random.default_rng`, whose unseeded generators record their draws."""

    reads_values = True

    def __init__(self, original: Any, generator: type) -> None:
        super().__init__(original, "numpy.random")
        self._generator = generator

    def __call__(self, seed: Any = None) -> Any:
        if seed is None:
            # Its state is read at each run's first draw, so it may be older than the run.
            with failsafe("a numpy generator"), untracked():
                return self._generator(self.__wrapped__().bit_generator)
        return self.__wrapped__(seed)


def _record_seeds(module: Any, patch: Patcher) -> None:
    """Record where every other unseeded generator, such as RandomState() or PCG64(), takes its seed."""
    randbits = module.bit_generator.randbits

    def entropy(bits: int) -> int:
        seed: int = randbits(bits)
        with failsafe("a numpy generator's seed"):
            seed = int(read("numpy.seed", hex(seed), lambda chance, _: hex(chance.getrandbits(bits))), 16)
        return seed

    patch.set(module.bit_generator, "randbits", entropy)


def install(module: ModuleType, patch: Patcher) -> None:
    """Record the global generator, those from `default_rng()`, and the seeds of all others."""
    require(module, "mtrand._rand", "bit_generator.randbits", "get_bit_generator", "Generator.bit_generator")
    stream = _global_stream(module)
    draws = [
        _Draw(function, stream)
        for name, function in vars(module).items()
        if name in _ALIASES
        or (getattr(function, "__self__", None) is module.mtrand._rand and name not in _NOT_DRAWS)
    ]
    patch.rebind(_DefaultRng(module.default_rng, _generator_class(module.Generator)), *draws)
    _record_seeds(module, patch)
