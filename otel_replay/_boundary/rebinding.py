"""Puts a replacement wherever the program holds a built-in function, which can't itself be patched."""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Callable
from typing import Any

_NOT_REBOUND = ("otel_replay", "freezegun")


class Replacement:
    """Takes a built-in function's place. Like one, it copies and pickles by name and binds no `self`."""

    def __init__(self, original: Callable[..., Any], module: str) -> None:
        self.__wrapped__ = original
        self.__module__ = module
        self.__name__ = self.__qualname__ = original.__name__
        self.__doc__ = original.__doc__

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def swap(pairs: dict[int, tuple[Any, Any]]) -> None:
    """Replace objects in globals, attributes, closures and default arguments."""

    def swapped(held: Any) -> Any:
        return pairs[id(held)][1] if id(held) in pairs else held

    homes = {held.__module__ for pair in pairs.values() for held in pair if isinstance(held, Replacement)}
    holders = gc.get_referrers(*(old for old, _ in pairs.values()))
    for holder in holders:
        if type(holder) is dict and "__wrapped__" not in holder:
            module = str(holder.get("__name__", "")) if "__spec__" in holder else ""
            package = module.partition(".")[0]
            if module in homes or not (package in sys.stdlib_module_names or package in _NOT_REBOUND):
                holder.update({key: swapped(old) for key, old in list(holder.items()) if id(old) in pairs})
        elif type(holder) is types.CellType:
            holder.cell_contents = swapped(holder.cell_contents)
    for function in gc.get_referrers(*(holder for holder in holders if type(holder) is tuple)):
        if type(function) is types.FunctionType and function.__defaults__:
            function.__defaults__ = tuple(map(swapped, function.__defaults__))
