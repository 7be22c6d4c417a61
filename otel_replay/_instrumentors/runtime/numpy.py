"""numpy's unseeded generators. The tape keeps a generator's state, not its draws, which may be huge."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Patcher, Replacement, Scope, current, read, untracked

_NOT_DRAWS = ("seed", "get_state", "set_state", "spawn")
_TWISTER_BYTES = 625 * 4


class _Stream:
    """A generator that other tasks, other runs and skipped tools may also draw from.

    Each draw reads a value: the whole state, or "" where the task just goes on from its last draw.
    """

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], None], mark: Callable[[], Any]) -> None:
        self.get, self.put, self.mark = get, put, mark
        self.lock = threading.RLock()
        self.scope: Scope | None = None
        self.left_at: Any = None
        # On replay tasks may take turns in another order, so each gets back the state that it left.
        self.paused: dict[Scope, Any] = {}

    def draw(self, method: Any, args: Any, kwargs: Any) -> Any:
        scope = current()
        if scope is None:
            return method(*args, **kwargs)
        with self.lock:
            actual = (
                ""
                if scope is self.scope and self.mark() == self.left_at
                else codec.dumps(self.get()).decode()
            )
            state = read("numpy", actual, lambda *_: "")
            if scope.session.replaying and scope is not self.scope:
                self.paused = {other: at for other, at in self.paused.items() if not other.session.ended}
                if self.scope:
                    self.paused[self.scope] = self.get()
                if not state and scope in self.paused:
                    self.put(self.paused[scope])
            if state and state != actual:
                self.put(codec.loads(state.encode()))
            try:
                with untracked():  # one method may call another
                    return method(*args, **kwargs)
            finally:
                self.scope, self.left_at = scope, self.mark()


class _Draw(Replacement):
    stream: _Stream

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.stream.draw(self.__wrapped__, args, kwargs)


def _global_stream(random: Any) -> _Stream:
    def mark() -> Any:
        bits = random.get_bit_generator()
        if type(bits) is not random.MT19937:
            return repr(bits.state)
        # Its `state` is copied word by word, which takes a hundred times as long as a draw.
        return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)

    return _Stream(partial(random.get_state, legacy=False), random.set_state, mark)


def _generator_class(base: Any) -> Any:
    def start(self: Any, bits: Any) -> None:
        base.__init__(self, bits)
        state = partial(getattr, bits, "state")
        self._stream = _Stream(state, partial(setattr, bits, "state"), state)

    def drawing(method: Any) -> Any:
        return lambda *args, **kwargs: args[0]._stream.draw(method, args, kwargs)

    names = [name for name in dir(base) if name[0] != "_" and name not in (*_NOT_DRAWS, "bit_generator")]
    body = {name: drawing(getattr(base, name)) for name in names}
    return type("Generator", (base,), {**body, "__init__": start, "__module__": base.__module__})


class _DefaultRng(Replacement):
    generator: Any

    def __call__(self, seed: Any = None) -> Any:
        if seed is not None:
            return self.__wrapped__(seed)
        # Its state is read at each run's first draw, so it may be older than the run.
        with untracked():
            return self.generator(self.__wrapped__().bit_generator)


def install(module: ModuleType, patch: Patcher) -> None:
    stream, shared = _global_stream(module), module.mtrand._rand
    replacements: list[Replacement] = []
    for name, function in vars(module).items():
        if getattr(function, "__self__", None) is shared and name not in _NOT_DRAWS:
            replacements.append(draw := _Draw(function, module.__name__))
            draw.stream = stream
    default_rng = _DefaultRng(module.default_rng, module.__name__)
    default_rng.generator = _generator_class(module.Generator)
    patch.rebind(default_rng, *replacements)

    # Every other unseeded generator, such as RandomState() or PCG64(), takes its seed from here.
    randbits = module.bit_generator.randbits

    def entropy(bits: int) -> int:
        return int(
            read("numpy.seed", hex(randbits(bits)), lambda chance, _: hex(chance.getrandbits(bits))), 16
        )

    patch.set(module.bit_generator, "randbits", entropy)
