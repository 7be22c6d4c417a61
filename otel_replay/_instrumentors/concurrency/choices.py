"""Records which of several futures a wait found done, and in what order a set gave them.

A set's order depends on addresses, so it differs from one process to the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from otel_replay._boundary import Scope, current, starter
from otel_replay._boundary.faults import Wrapper

T = TypeVar("T")

SLICE = 0.05  # seconds that a replay waits before it looks again whether to go on waiting

# The task or job behind each future, which has the same name on replay.
names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class OrderedSet(set[T]):
    """A set that gives its members in the order they were added."""

    def __init__(self, members: Iterable[T] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def add(self, member: T) -> None:
        super().add(member)
        self._order[member] = None

    def discard(self, member: Any) -> None:
        super().discard(member)
        self._order.pop(member, None)

    def remove(self, member: T) -> None:
        super().remove(member)
        self._order.pop(member, None)

    def clear(self) -> None:
        super().clear()
        self._order.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    def __iter__(self) -> Iterator[T]:
        # The other operations of a set pass `_order` by.
        known = [member for member in self._order if member in self]
        return iter(known + [member for member in super().__iter__() if member not in self._order])

    def pop(self) -> T:
        for member in self:
            self.remove(member)
            return member
        raise KeyError("pop from an empty set")


def keeping_order(*fields: str) -> Wrapper:
    """A wrapper for a task group's `__init__`, which makes the sets in these fields `OrderedSet`s.

    A group cancels its tasks in the order of a set. Any order is valid, and this one is repeatable.
    """

    def init(wrapped: Any, group: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if current() is not None:
            for name in fields:
                setattr(group, name, OrderedSet(getattr(group, name)))

    return init


def in_order(futures: Iterable[T]) -> list[T]:
    """Each of `futures` once, in the same order in every process, even if they come in a set."""
    if isinstance(futures, set | frozenset):
        return sorted(futures, key=lambda future: names.get(future, ""))
    return list(dict.fromkeys(futures))


def decided(kind: str, actual: T) -> T:
    """Record `actual` as a value that the waiting function read. On replay, return the recorded one."""
    scope = current()
    waiter = scope and starter()
    if not scope or not waiter or not waiter.records_reads:
        return actual
    return scope.session.value(scope, kind, waiter, actual, lambda *_: actual)


def chosen(kind: str, futures: list[T], groups: list[list[T]]) -> list[list[T]]:
    """Record how a wait divided `futures` into `groups`. On replay, divide them as the recording did."""
    places = {id(future): place for place, future in enumerate(futures)}
    actual = [[places[id(future)] for future in group] for group in groups]
    recorded = decided(kind, actual)
    try:
        if sorted(chain(*recorded)) == sorted(chain(*actual)) and len(recorded) == len(actual):
            return [[futures[place] for place in group] for group in recorded]
    except TypeError:  # the tape holds something else here
        pass
    return groups


def patience(scope: Scope, futures: list[Any]) -> Iterator[list[Any]]:
    """Gives those of `futures` that are not done, once for each SLICE of seconds to wait for them.

    Counting slices means that a pause in a debugger uses up only one.
    """
    for _ in range(int(scope.session.patience / SLICE) + 1):
        if not (late := [future for future in futures if not future.done()]):
            return
        yield late
    scope.session.mark_inexact("a wait ended without a task or job that it had ended with")


def as_recorded(scope: Scope, members: set[T], order: list[T]) -> set[T]:
    """The set that the program gets: its own while recording, and on replay one in the recorded order."""
    return OrderedSet(order) if scope.session.replaying else members
