"""Finds objects in the process's memory, also after `gc.freeze()`. It only reads."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, TypeVar

import wrapt

T = TypeVar("T")

_CHUNK = 512  # objects whose references are searched in one native call
_namespace_of = vars(type)["__dict__"].__get__


class Heap:
    """The objects that the garbage collector knows.

    The collector's own searches leave out what `gc.freeze()` has set aside, and thawing can't be undone
    without freezing newer objects too. So those are found by following references, once for each `Heap`.
    """

    def holders(self, targets: list[Any]) -> list[Any]:
        """Each object that refers directly to one of `targets`, other than that list."""
        # `sys.flags` is held by a dict as old as the process, which shows whether old objects are seen.
        asked = (sys.flags, *targets)  # from Python 3.13 the search finds its own arguments too
        ours = {id(targets), id(asked), id(vars(self).get("_frozen"))}
        found = [each for each in gc.get_referrers(*asked) if id(each) not in ours]
        wanted = set(map(id, targets))
        if not any(holder is vars(sys) for holder in found):
            for start in range(0, len(self._frozen), _CHUNK):
                chunk = self._frozen[start : start + _CHUNK]
                if refers_to(wanted, *chunk):
                    found += chunk
        return [holder for holder in (*found, *self._missed_proxies) if refers_to(wanted, holder)]

    def instances(self, cls: type[T]) -> list[T]:
        """Each object whose class is exactly `cls`."""
        found = [each for each in gc.get_objects() if type(each) is cls]
        if gc.get_freeze_count() and not any(each is vars(sys) for each in gc.get_referrers(sys.flags)):
            found += [each for each in self._frozen if type(each) is cls]
        return found

    @functools.cached_property
    def _missed_proxies(self) -> list[Any]:
        """The function wrappers of wrapt 1.x, which a search for what they wrap does not find."""
        return self.instances(wrapt.FunctionWrapper) if vars(wrapt)["__version__"].startswith("1.") else []

    @functools.cached_property
    def _frozen(self) -> list[Any]:
        """The frozen objects that a module, a newer object or a caller's variable leads to."""
        frozen: list[Any] = []
        level = gc.get_objects()
        seen = {id(frozen), *map(id, level)}
        level.append([sys.modules, *(value for frame in callers() for value in variables(frame).values())])
        while level:
            start = len(frozen)
            for each in filter(gc.is_tracked, gc.get_referents(*level)):
                if id(each) not in seen:
                    seen.add(id(each))
                    frozen.append(each)
            level = frozen[start:]
        return frozen


def refers_to(ids: Any, *holders: Any) -> bool:
    """Whether one of `holders` refers directly to an object whose id is in the set `ids`."""
    return not ids.isdisjoint(map(id, gc.get_referents(*holders)))


def classes_by_namespace() -> dict[int, type]:
    """Every class, by the id of the dict that holds its attributes. That dict must never be written to."""
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        cls = waiting.pop()
        key = id(gc.get_referents(namespace(cls))[0])
        if key not in found:
            found[key] = cls
            waiting += type.__subclasses__(cls)
    return found


def namespace(cls: type) -> Any:
    """`vars(cls)`, without running any code of its metaclass."""
    return _namespace_of(cls)


def callers() -> Iterator[FrameType]:
    """The frames of the functions that this thread is in the middle of."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's variables."""
    shown = frame.f_locals
    found = dict(shown)
    # Before Python 3.13 the frame keeps that dict, which would keep the values alive after a `del`.
    # It is left as it is if the program or a debugger uses it too.
    if type(shown) is dict and frame.f_trace is None and sys.getrefcount(shown) <= 3:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            shown.pop(name, None)
    return found
