"""The clocks that time-machine's hooks miss and few programs read: processor time, `ctime` and their kin.

Format 1 has no values of these, so the replay of such a tape reads the real ones.
"""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_replay._boundary import Replacement, Role, current, fault, reader
from otel_replay._boundary.rebinding import builtin
from otel_replay._boundary.values import optional

# Gives, from a call's arguments, what tells its clock from the function's others; None if it reads none.
Which = Callable[..., str | None]


def _only_one() -> str:
    return ""


def _unless_given(moment: object = None) -> str | None:
    return "" if moment is None else None


def _by_number(number: int) -> str:
    return str(int(number))


def _by_clock(clock: int) -> str | None:
    if clock == time.CLOCK_REALTIME:  # the hooks have this one
        return None
    return str(int(clock)) if clock >= 0 else ".thread"  # the id of a thread's clock differs in each process


class _Clock(Replacement):
    """A function that gives a number, a text or a named tuple of numbers."""

    __slots__ = ("_which",)
    # A finaliser may read the clock after Python, on its way out, has emptied this module's globals.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, home: ModuleType, module: str, name: str, which: Which) -> None:
        super().__init__(builtin(home, name), module)
        self._which = which

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        actual = self.__wrapped__(*args, **kwargs)
        if self._is_finalizing():
            return actual
        try:
            return self._as_recorded(actual, args)
        except Exception as error:
            fault(error, "a read of the clock")
            return actual

    def _as_recorded(self, actual: Any, args: tuple[Any, ...]) -> Any:
        scope = current()
        if scope is None or scope.session.format < 2 or (which := self._which(*args)) is None:
            return actual
        found = reader()
        if found is None or not found.records_reads:
            return actual
        kind, plain = self.__name__ + which, list(actual) if isinstance(actual, tuple) else actual
        if found.role is Role.LIBRARY:  # these mostly measure themselves, as often as they see fit
            kind = optional("library", kind)
        seen = scope.session.value(scope, kind, found, plain, lambda _, last: last or plain)
        return actual if seen is plain else type(actual)(seen)


class _UnhookedClock(_Clock):
    """One that time-machine does not hold, so that any holder which keeps the original is the program's."""

    __slots__ = ()
    reads_values = True


def replacements() -> list[Replacement]:
    """Return a replacement for each of these clocks that the system has."""
    found: list[Replacement] = [_UnhookedClock(sys.modules[os.name], "os", "times", _only_one)]
    found += [_UnhookedClock(time, "time", name, _unless_given) for name in ("ctime", "asctime")]
    for unit in ("", "_ns"):
        if hasattr(time, "thread_time"):
            found.append(_UnhookedClock(time, "time", f"thread_time{unit}", _only_one))
        if hasattr(time, "clock_gettime"):
            found.append(_Clock(time, "time", f"clock_gettime{unit}", _by_clock))
    if os.name == "posix":  # imported now, since a later import would cost another search of the memory
        found.append(_UnhookedClock(importlib.import_module("resource"), "resource", "getrusage", _by_number))
    return found
