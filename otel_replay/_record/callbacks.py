"""Counts the callbacks that an event loop calls for a run, so that a replay can repeat their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class CallbackCount:
    """How many of one run's callbacks have been called."""

    __slots__ = ("called",)

    def __init__(self) -> None:
        self.called = 0


class CountedCallback(tuple[CallbackCount, Callable[..., object]]):
    """A count and a callback, which passes for that callback wherever asyncio describes a handle.

    It is a tuple because one is made for every callback, and a tuple is made without running Python code.
    """

    __slots__ = ()

    def __call__(self, *args: Any) -> None:
        self[0].called += 1
        try:
            self[1](*args)
        finally:
            del self, args  # or an exception's traceback would keep its task alive

    def __eq__(self, other: object) -> bool:
        return self[1] == other

    def __hash__(self) -> int:
        return hash(self[1])

    def __getattr__(self, name: str) -> Any:
        return self[1] if name == "__wrapped__" else getattr(self[1], name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # asyncio looks inside a `functools.partial`
        return type(self[1])

    def __repr__(self) -> str:
        return repr(self[1])
