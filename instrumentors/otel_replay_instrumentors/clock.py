"""The wall clock, however it is read, and the clocks that programs measure elapsed time with."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from random import Random
from types import ModuleType
from typing import Any

import time_machine

from otel_replay.boundary import Patcher, Replacement, read

# time-machine's C hooks catch `time.time`, `datetime.now` and their kin even where they were bound
# long ago, and leave every class as it is. They ask the last traveller on its stack for the time.
_hooks: Any = importlib.import_module("_time_machine")
_real_ns: Callable[[], int] = _hooks.original_time_ns


def _later_ns(chance: Random, last: int | None) -> int:
    return (last or 0) + 1_000_000


def _later(chance: Random, last: float | None) -> float:
    return (last or 0.0) + 0.001


class _Bystander(time_machine.Traveller):
    """Lies at the bottom of the stack and goes nowhere."""

    def time_ns(self) -> int:
        return read("clock", _real_ns(), _later_ns)


class _Stopwatch(Replacement):
    def __call__(self) -> Any:
        name = self.__name__
        return read(name, self.__wrapped__(), _later_ns if name[-3:] == "_ns" else _later)


def install(time: ModuleType, patch: Patcher) -> None:
    stack, bystander = time_machine.traveller_stack, _Bystander(0, None, True)
    if not stack:
        _hooks.patch()
    stack.insert(0, bystander)

    def remove() -> None:
        stack.remove(bystander)
        if not stack:
            _hooks.unpatch()

    patch.on_undo(remove)
    # A test's own `travel()` works as before, and what the program sees on the way is recorded.
    patch.wrap(time_machine.Traveller, "time_ns", lambda now, *_: read("clock", now(), _later_ns))
    patch.set(time_machine.escape_hatch, "is_travelling", lambda: len(stack) > 1)
    names = [name + unit for name in ("monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]
    patch.rebind(*(_Stopwatch(getattr(time, name), "time") for name in names))
