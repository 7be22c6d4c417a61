"""Holders of things that have no parts, and are looked at as a whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.memory.holders import Change, Holder, Lost
from otel_replay._codec import SCALARS


class Whole(Holder):
    """A small array, frame or database row, which is compared and stored in one piece."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.before = codec.key(value, True)

    def change(self) -> Change | None:
        return None if codec.key(self.value, True) == self.before else {"whole": self.value}

    def apply(self, change: Change) -> None:
        if not codec.restore(self.value, change["whole"]):
            raise Lost


class Probe(Holder):
    """Something of which `read` tells whether it has changed, though not how to change it again."""

    def __init__(self, value: Any, read: Callable[[Any], object]) -> None:
        super().__init__(value)
        self.read = read
        self.before = read(value)

    def change(self) -> Change | None:
        if self.read(self.value) != self.before:
            raise Lost
        return None


def scalars(value: object) -> list[tuple[str, Any]]:
    """Return an object's simplest attributes, such as the position of a library's reader."""
    found = object.__getattribute__(value, "__dict__").copy()
    return [(name, item) for name, item in found.items() if type(item) in SCALARS]


class Promise(Holder):
    """A future to which the tool's own code gives its outcome."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.before = value.done()

    def change(self) -> Change | None:
        future = self.value
        if self.before or not future.done() or future.cancelled():
            return None
        error = future._exception  # asking for it would keep asyncio from logging one that nobody retrieves
        return {"new": {"result": future.result()} if error is None else {"error": error}}

    def apply(self, change: Change) -> None:
        if self.value.done():
            return
        if "error" in change["new"]:
            self.value.set_exception(change["new"]["error"])
        else:
            self.value.set_result(change["new"]["result"])


class Flag(Holder):
    """An `Event` of threading or asyncio."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.before = value.is_set()

    def change(self) -> Change | None:
        return None if self.value.is_set() == self.before else {"set": not self.before}

    def apply(self, change: Change) -> None:
        if change["set"]:
            self.value.set()
        else:
            self.value.clear()
