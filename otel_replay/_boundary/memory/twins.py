"""Tells apart *twins*: objects that have the same description, yet differ in something that a tool reads.

Each attribute that the tool reads has a *mark*, a checksum of its content, whatever its type. A tape holds
only the marks in which an object differs from the first of its twins, so it holds none of an object that
is the only one of its kind. A call is never given the step of one twin while it has a mark of another.
Marks that are not on the tape say nothing, since a key or a cache may well differ on another machine.
"""

from __future__ import annotations

import re
import weakref
import zlib
from collections import deque
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple

from otel_replay import _codec as codec
from otel_replay._boundary.memory.names import Name, sort_of
from otel_replay._boundary.memory.objects import attributes, shape_of
from otel_replay._boundary.memory.receivers import is_plain

_MOST_VALUES = 500  # that are looked at in one attribute
_MOST_CHARACTERS = 100_000
# People choose these, so a checksum would be enough to guess one by.
_GUESSABLE = re.compile(r"(?i)pass(w|phrase|code|$)|pwd|secret|credential|(^|[_.])(pin|auth|otp|cvv)$")


class Mark(NamedTuple):
    """The content of one attribute."""

    checksum: int
    place: int  # the id of the value
    owner: weakref.ref[Any] | None  # while it lives, the id stays in use


def marks_of(label: str, value: object, used: frozenset[str] | None) -> dict[str, Mark]:
    """Return the marks of the object that a tool knows as `label`, by their paths."""
    owner = weakref.ref(value) if type(value).__weakrefoffset__ else None
    if type(value) is dict:  # what else a framework keeps there changes as the run goes on
        parts = {name: item for name, item in value.copy().items() if type(name) is str and is_plain(item)}
    elif (parts := _parts(value, used)) is None:  # type: ignore[assignment]
        parts = {"": value}
    found = {}
    for name, item in parts.items():
        path = f"{label}.{name}" if name else label
        counts = type(item) in (int, float) and sort_of(name) is Name.PASSING
        if not (counts or _GUESSABLE.search(path)) and (checksum := _checksum(path, item)):
            found[path] = Mark(checksum, id(item), owner)
    return found


def _parts(value: object, used: frozenset[str] | None = None) -> dict[str, Any] | None:
    """Return the attributes of an object that holds data, without its counters. For any other, None."""
    if not ((shape := shape_of(type(value))) and shape.data):
        return None
    return {
        name: item
        for name, item in attributes(value, shape).items()
        if (used is None or name in used) and not (name in shape.reassigned and type(item) in (int, float))
    }


def _checksum(path: str, value: Any) -> int:
    """Return the checksum of the nearest values in `value`, or 0 if it has none, as a cold cache has."""
    pending, found = deque([(path, value)]), 0
    for _ in range(_MOST_VALUES):
        if not pending:
            break
        path, value = pending.popleft()
        cls, parts = type(value), None
        if cls is ContextVar:
            pending.append((path, value.get(None)))
        elif is_plain(value):
            if value is not None:
                content = codec.key(value[-_MOST_CHARACTERS:] if cls in (str, bytes) else value)
                found += zlib.crc32(content, zlib.crc32(path.encode(errors="replace"))) ** 2 >> 16
        elif issubclass(cls, set | frozenset):
            members = (set if issubclass(cls, set) else frozenset).__iter__(value)
            if len(held := list(islice(members, _MOST_VALUES))) < _MOST_VALUES:  # they have no order
                pending += ((path, each) for each in held)
        elif base := next((each for each in (list, tuple, deque) if issubclass(cls, each)), None):
            items = base.__iter__(value) if base is tuple else base.__reversed__(value)
            parts = dict(enumerate(list(islice(items, _MOST_VALUES))))
        elif issubclass(cls, dict):
            parts = dict(list(islice(dict.items(value), _MOST_VALUES)))
        else:
            parts = _parts(value)  # type: ignore[assignment]
        for name, part in islice((parts or {}).items(), max(_MOST_VALUES - len(pending), 0)):
            if is_plain(name) and not _GUESSABLE.search(str(name)):
                pending.append((f"{path}.{name}", part))
    return found & 0xFFFFFF


class Twins:
    """The first mark that a run saw for each attribute, among the calls of one tool with one context."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, bytes], dict[str, Mark]] = {}

    def telling(self, tool: str, context: bytes, marks: dict[str, Mark]) -> list[int]:
        """Return the checksums in which a call's objects differ from the first of their twins."""
        first = self._first.setdefault((tool, context), marks)
        if first == marks:
            return []
        return [mark.checksum for path, mark in marks.items() if _differs(first.get(path), mark)]


def _differs(first: Mark | None, mark: Mark) -> bool:
    """Tell whether two marks are of different things. What twins share may change between their calls."""
    if first is None:
        return True
    shared = first.place == mark.place and first.owner is not None and first.owner() is not None
    return first.checksum != mark.checksum and not shared
