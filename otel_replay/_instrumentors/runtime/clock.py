"""The wall clock, however it is read, and the clocks that programs measure elapsed time with."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from random import Random
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, current, read

# time-machine's C hooks catch `time.time`, `datetime.now` and their kin even where they were bound
# long ago, and leave every class as it is. They ask the last traveller on its stack for the time.
_hooks: Any = importlib.import_module("_time_machine")
_real_ns: Callable[[], int] = _hooks.original_time_ns


def _later_ns(chance: Random, last: int | None) -> int:
    return (last or 0) + 1_000_000


def _later(chance: Random, last: float | None) -> float:
    return (last or 0.0) + 0.001


class _Bystander:
    """A traveller that lies at the bottom of the stack and goes nowhere."""

    def time_ns(self) -> int:
        return _real_ns() if current() is None else read("clock", _real_ns(), _later_ns)


class _Stopwatch(Replacement):
    def __init__(self, original: Callable[[], Any]) -> None:
        super().__init__(original, "time")
        self._stand_in: Any = _later_ns if self.__name__.endswith("_ns") else _later

    def __call__(self) -> Any:
        return read(self.__name__, self.__wrapped__(), self._stand_in)


def _unloaded_time_machine() -> Any:
    """time-machine's module with only its stack, and the rest loaded when someone asks for it.

    Loading it imports pytest and dateutil, which is slow and makes programs think they are under test.
    """
    spec = importlib.util.find_spec("time_machine")
    assert spec is not None and spec.loader is not None
    loader, module = spec.loader, importlib.util.module_from_spec(spec)
    names = vars(module)
    # The hooks import it for each read, which is slow until the spec says that it is ready.
    vars(spec)["_initializing"] = False

    def load() -> dict[str, Any]:
        del names["__getattr__"], names["__dir__"]
        stack, then = names["traveller_stack"], names.pop("_when_loaded")
        loader.exec_module(module)
        names["traveller_stack"] = stack
        for action in then:
            action()
        return names

    def missing(name: str) -> Any:
        if name.startswith("_") or name not in load():
            raise AttributeError(f"module 'time_machine' has no attribute {name!r}")
        return names[name]

    names.update(_time_machine=_hooks, traveller_stack=[])  # all that the hooks read
    names.update(_when_loaded=[], __getattr__=missing, __dir__=lambda: list(load()))
    return sys.modules.setdefault("time_machine", module)


def install(time: ModuleType, patch: Patcher) -> None:
    time_machine = sys.modules.get("time_machine") or _unloaded_time_machine()
    stack, bystander = time_machine.traveller_stack, _Bystander()
    if not stack:
        _hooks.patch()
    stack.insert(0, bystander)

    def remove() -> None:
        stack.remove(bystander)
        if not stack:
            _hooks.unpatch()

    patch.on_undo(remove)

    def share() -> None:
        """A test's own `travel()` works as before, and what the program sees on the way is recorded."""
        if bystander in stack:
            patch.wrap(time_machine.Traveller, "time_ns", lambda now, *_: read("clock", now(), _later_ns))
            patch.set(time_machine.escape_hatch, "is_travelling", lambda: len(stack) > 1)

    time_machine._when_loaded.append(share) if "_when_loaded" in vars(time_machine) else share()
    names = [name + unit for name in ("monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]
    patch.rebind(*(_Stopwatch(getattr(time, name)) for name in names))
