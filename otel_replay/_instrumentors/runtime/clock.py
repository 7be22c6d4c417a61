"""The wall clock, however it is read, and the clocks that programs measure elapsed time with."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from random import Random
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, Replacement, fault, read, require
from otel_replay._boundary.rebinding import builtin
from otel_replay._instrumentors.runtime import other_clocks, wall_clock

_STOPWATCHES = [name + unit for name in ("monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]


def _later(chance: Random, last: float | None) -> float:
    return (last or 0.0) + 0.001


class _Stopwatch(Replacement):
    """One of the clocks that only measure elapsed time."""

    __slots__ = ("_kind", "_stand_in")
    reads_values = True
    # A finaliser may read the clock after Python, on its way out, has emptied this module's globals.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, original: Callable[[], Any]) -> None:
        super().__init__(original, "time")
        self._kind = original.__name__
        self._stand_in: Any = wall_clock.later_ns if self._kind.endswith("_ns") else _later

    def __call__(self) -> Any:
        actual = self.__wrapped__()
        try:
            return read(self._kind, actual, self._stand_in)
        except Exception as error:
            if not self._is_finalizing():
                fault(error, "a read of the clock")
            return actual


def _introduce_to_freezegun(ids: list[int], api: Any, patch: Patcher) -> None:
    """Have freezegun find the names that are bound to a stopwatch, with our patches on or off.

    Its own references to the real clocks are rebound like any others, but it also keeps their ids.
    """
    require(api, "_real_time_object_ids")
    api._real_time_object_ids.update(ids)


def install(time: ModuleType, patch: Patcher) -> None:
    """Record the wall clock, the stopwatches and the rarer clocks."""
    wall_clock.install(patch)
    stopwatches = [_Stopwatch(builtin(time, name)) for name in _STOPWATCHES]
    patch.rebind(*stopwatches, *other_clocks.replacements())
    ids = [id(clock) for stopwatch in stopwatches for clock in (stopwatch, stopwatch.__wrapped__)]
    patch.later("freezegun.api", partial(_introduce_to_freezegun, ids))
