"""Keeps `now()` whole for a subclass of `datetime` that has a constructor of its own.

time-machine's hook builds its result as `cls.fromtimestamp(seconds, tz).replace(microsecond=...)`.
Before Python 3.13 `replace` skips the constructor, so what that sets on the object would be lost. Only
a class that would suffer is changed: it gets a `replace` that differs for the hook's calls alone.
"""

from __future__ import annotations

import datetime  # noqa: F401 - it makes the classes that are looked for below
import sys
import threading
from types import FrameType, FunctionType
from typing import Any

from otel_replay._boundary import Patcher

_IMMUTABLE = 1 << 8  # a flag that no class has if Python code defined it


def _native(base: Any, name: str) -> Any:
    return next(cls for cls in base.__subclasses__() if cls.__flags__ & _IMMUTABLE and cls.__name__ == name)


# The real classes, even while freezegun or a mock has their names.
DATE = _native(object, "date")
DATETIME = _native(DATE, "datetime")

# `instruction` is where this thread last read the clock. The hook is native, so it calls from there.
_last_read = threading.local()


class Subclasses:
    """The subclasses of `datetime`. A new one can be noticed only as the clock is read."""

    def __init__(self, patch: Patcher) -> None:
        self._patch = patch
        self.direct: Any = DATETIME.__subclasses__ if sys.version_info < (3, 13) else list
        self.harmless: list[type] = []  # while `direct()` gives just these, `prepare` is not needed

    def prepare(self) -> None:
        """Get the classes ready for the hook that has called this method's caller."""
        direct = self.direct()
        waiting = [cls for cls in direct if not cls.__flags__ & _IMMUTABLE and _inherits_replace(cls)]
        if not waiting:
            self.harmless = direct
        while waiting:
            cls = waiting.pop()
            waiting += type.__subclasses__(cls)
            has_constructor = FunctionType in (type(cls.__new__), type(cls.__init__))
            if has_constructor and cls.replace is DATETIME.replace:
                self._patch.set(cls, "replace", replace)
        _last_read.instruction = _calling_instruction(sys._getframe(1))


def _inherits_replace(cls: Any) -> bool:
    return cls.replace is DATETIME.replace or cls.replace is replace


def _calling_instruction(frame: FrameType) -> object:
    caller = frame.f_back
    return caller and (id(caller), id(caller.f_code), caller.f_lasti)


def replace(self: Any, /, *args: Any, **changes: Any) -> Any:
    """Return a datetime with new values for the given fields."""
    new = DATETIME.replace(self, *args, **changes)
    if getattr(_last_read, "instruction", ()) != _calling_instruction(sys._getframe()):
        return new
    fields = new.year, new.month, new.day, new.hour, new.minute, new.second, new.microsecond, new.tzinfo
    return type(self)(*fields, fold=1) if new.fold else type(self)(*fields)
