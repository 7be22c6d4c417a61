"""Iterators and generators that a tool can reach, and how far it advanced them."""

from __future__ import annotations

import gc
import itertools
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType
from typing import Any

from otel_replay._boundary.memory.bytecode import is_starting, outer
from otel_replay._boundary.memory.holders import Change, Differs, Holder, Lost, checksum
from otel_replay._boundary.memory.purity import is_data, only_computes

_MOST_STEPS = 10**9  # a damaged tape must not keep a replay busy for ever
_MOST_COMPARED = 10_000

_SEQUENCES: tuple[Any, ...] = ([], (), "", "é", b"", range(0), set(), {}, {}.values(), {}.items(), deque())
_REVERSIBLE: tuple[Any, ...] = ([], (), {}, deque())
# These know how many items they have left, and run none of the program's code to get one.
SIZED = frozenset(map(type, [*map(iter, _SEQUENCES), *map(reversed, _REVERSIBLE)]))
COUNTED = SIZED | {enumerate, itertools.count}


def _inner(value: Any) -> list[Any]:
    """Return the iterators from which an iterator that is written in C takes its items."""
    held = gc.get_referents(value)
    held += [item for each in held if type(each) is tuple for item in each]
    return [each for each in held if hasattr(type(each), "__next__")]


def _source(value: Any) -> Any:
    """Return what an iterator over a container goes through, or else the value itself."""
    is_short = type(value) in SIZED and value.__length_hint__() <= _MOST_COMPARED
    return value.__reduce__()[1] if is_short else value


class Counted(Holder):
    """An iterator whose position can be read."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.before = self._position()
        self.inner = _inner(value) if type(value) is enumerate else []

    def _position(self) -> int:
        value = self.value
        if type(value) is enumerate:
            return int(value.__reduce__()[1][1])
        if type(value) is itertools.count:  # it shows its state only as text, as in "count(7, 2)"
            start, _, step = repr(value)[6:-1].partition(", ")
            with suppress(ValueError, ZeroDivisionError):
                return int(start) // int(step or 1)
            return 0
        return -int(value.__length_hint__())

    def change(self) -> Change | None:
        taken = self._position() - self.before
        if taken and not all(type(each) in SIZED for each in self.inner):
            raise Lost  # counting again would read a file or run a generator
        return {"taken": taken} if taken else None

    def apply(self, change: Change) -> None:
        left = min(change["taken"], _MOST_STEPS) - (self._position() - self.before)
        deque(itertools.islice(self.value, max(left, 0)), 0)


class Wrapping(Holder):
    """An iterator such as `map`, which is as far as those that it wraps."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.inner = _inner(value)
        # Any other has a state of its own, which can't be read or set.
        self.stateless = type(value) in (map, filter, zip) or type(value).__module__ == "_csv"

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self.inner)

    def change(self) -> Change | None:
        if not self.stateless and list(map(id, _inner(self.value))) != list(map(id, self.inner)):
            raise Lost
        return None


class Generator(Holder):
    """A generator, sync or async. While the tool runs, `echoes` counts how often it is resumed.

    If it was handed over and only computes, a replay runs it as far, and compares what it yields.
    Any other that the tool ran from start to end is only closed, so its code stays skipped.
    """

    def __init__(self, value: Any, handed: bool) -> None:
        super().__init__(value)
        self.is_async = hasattr(value, "ag_frame")
        self.code: CodeType = value.ag_code if self.is_async else value.gi_code
        self.resumed = 0
        self.made_steps = False
        self.before = self._state()
        self.fresh = False
        self.variables: dict[str, Any] = {}
        if frame := self.frame():
            self.fresh = is_starting(frame)
            named = [name for name in outer(self.code).named if name in frame.f_globals]
            self.variables = {name: frame.f_globals[name] for name in named} | dict(frame.f_locals)
        self.computes = (
            handed
            and not self.is_async
            and only_computes(self.code, self.variables)
            and is_data(map(_source, self.variables.values()))
        )
        self.yielded = 0  # a checksum

    def hear(self, item: object) -> None:
        """Take an item that the generator yields."""
        if self.computes and item is not None and self.resumed <= _MOST_COMPARED:
            self.yielded = checksum([self.yielded, item])

    def frame(self) -> Any:
        """Return the generator's frame, or None once it has ended."""
        return self.value.ag_frame if self.is_async else self.value.gi_frame

    def _state(self) -> list[int] | None:
        frame = self.frame()
        return None if frame is None else [frame.f_lasti, *map(id, frame.f_locals.values())]

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return self.variables.items()

    def change(self) -> Change | None:
        now = self._state()
        if now == self.before and not self.resumed:
            return None
        if self.computes and 0 < self.resumed <= _MOST_COMPARED:
            return {"taken": self.resumed, "yielded": self.yielded, "closed": now is None}
        if now is None and self.fresh:
            return {"closed": True}
        if self.is_async or self.made_steps or not self.resumed:
            raise Lost
        return {"taken": self.resumed}

    def apply(self, change: Change) -> None:
        if "yielded" in change and self.computes:
            with suppress(Exception):  # the recorded tool saw it
                for item in itertools.islice(self.value, min(change["taken"], _MOST_COMPARED)):
                    self.hear(item)
            if change["closed"]:
                self.value.close()
            if self.yielded != change["yielded"]:
                raise Differs
        elif "yielded" in change:
            raise Differs
        elif "taken" in change:
            with suppress(Exception):  # the recorded tool saw it
                deque(itertools.islice(self.value, min(change["taken"], _MOST_STEPS)), 0)
        elif not self.fresh:
            raise Lost
        elif self.is_async:
            with suppress(StopIteration):
                self.value.aclose().send(None)
        else:
            self.value.close()
