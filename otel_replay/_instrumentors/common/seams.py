"""Ways to get between a framework and the user's code, where no one method lies between them."""

from __future__ import annotations

import inspect
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any
from weakref import WeakSet

from otel_replay._boundary import Patcher, current, read_whole


def overrides(patch: Patcher, name: str, wrapper: Any, base: type | None = None) -> Callable[[type], None]:
    """A function that wraps a class's method `name`, once, unless it is the one that `base` defines.

    Tool classes are defined before and after `instrument()`, so each is wrapped when it is first used.
    """
    seen: WeakSet[type] = WeakSet()
    lock = threading.Lock()

    def cover(cls: type) -> None:
        owner = next((each for each in cls.__mro__ if name in vars(each)), base)
        with lock:
            if owner is not None and owner is not base and owner not in seen:
                seen.add(owner)
                patch.wrap(owner, name, wrapper)

    return cover


def interpose(patch: Patcher, cls: type, name: str, reader: Any, make: Callable[[Any, Any], Any]) -> None:
    """Within a run, give the function `reader` `make(instance, value)` for the attribute `name`.

    All other code sees the attribute as it is, so copies and comparisons are unchanged.
    """
    codes = {code for code in _nested(inspect.unwrap(reader).__code__) if name in code.co_names}
    if not codes:
        raise AttributeError(f"{reader.__qualname__} no longer reads {cls.__name__}.{name}")

    def get(instance: Any) -> Any:
        with suppress(KeyError):
            value = vars(instance)[name]
            if value is None or current() is None or sys._getframe(1).f_code not in codes:
                return value
            return make(instance, value)
        raise AttributeError(name)

    patch.set(cls, name, property(get, lambda instance, value: vars(instance).update({name: value})))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def record_ids(patch: Patcher, generator: Any, version: int) -> None:
    """Record a generator of time-ordered UUIDs whole, since it keeps state or is native."""

    def stand_in(random: Any, last: str | None) -> str:
        # Checkpoints are sorted by id, so it has to come after the last one.
        start = int(last, 16) >> 80 if last else 0
        return f"{(start + 1) << 80 | version << 76 | 2 << 62 | random.getrandbits(62):032x}"

    def generate(original: Any, *args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return original(*args, **kwargs)
        made = []

        def text() -> str:
            made.append(original(*args, **kwargs))
            return str(made[0].hex)

        seen = read_whole(f"uuid{version}", text, stand_in)
        cls: type[uuid.UUID] = type(made[0])
        return made[0] if seen == made[0].hex else cls(seen)

    patch.intercept(generator, generate)
