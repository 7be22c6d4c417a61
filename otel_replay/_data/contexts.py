"""A call's context: whatever tells two calls apart besides their request, as a JSON object.

The first character of a field's name says how the field is compared.

    "shell"     It is equal, and both calls have it.
    "?dbname"   It is equal, if both calls have it.
    "~server"   It may have moved. `_replay.pairing` pairs recorded and present values one to one.
    "/folder"   A path, which may have moved likewise as long as it keeps its name.
    "*twin"     It is not compared here, but by the code that wrote it, as in `_boundary.memory.twins`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from otel_replay._data import places
from otel_replay._data.difference import ABSENT, Difference, differences, parse

OPTIONAL, MOVABLE, PATH, ASIDE = "?", "~", "/", "*"

# Words, in any of the usual spellings, and small numbers.
_WORDS = re.compile(
    r"(?:(?:(?:[^\W\d_A-Z]+|[A-Z][^\W\d_A-Z]+|[A-Z]+(?![a-z]))(?:[A-Z][a-z]{2,}+)*+)?+\d{0,3}+(?:[\W_]++|$))*+"
)
_HEX = re.compile(r"(?i)(?<![a-z])[a-f\d]{8,}(?![a-z])")


class Field(NamedTuple):
    """One field of a context. `mark` is the character that says how it is compared, or ""."""

    mark: str
    value: Any


Fields = dict[str, Field]
_NO_FIELD = Field("", ABSENT)


def dumps(fields: Mapping[str, Any]) -> bytes:
    """Return the context that has these fields, but for those that are None."""
    given = {name: value for name, value in fields.items() if value is not None}
    return orjson.dumps(given) if given else b""


def loads(context: bytes) -> Fields:
    """Return a context's fields by their names, without the marks."""
    given = parse(context) if context else {}
    fields = {}
    for name, value in (given if isinstance(given, dict) else {"context": given}).items():
        mark = name[0] if name.startswith((OPTIONAL, MOVABLE, PATH, ASIDE)) else ""
        fields[name.removeprefix(mark)] = Field(mark, value)
    return fields


def marked(marks: list[int]) -> dict[str, Any]:
    """Return the field for the marks that tell an object from its twins."""
    return {f"{ASIDE}twin": {"marks": marks}}


def marks_in(fields: Fields) -> set[int]:
    """Return the marks that `marked` has put among the fields."""
    value = fields.get("twin", _NO_FIELD).value
    marks = value.get("marks") if type(value) is dict else None
    return {each for each in marks if type(each) is int} if type(marks) is list else set()


def looks_generated(text: str) -> bool:
    """Tell whether `text` may be an id, a time or the like, which another run would have made otherwise."""
    return len(text) > 200 or not _WORDS.fullmatch(text) or _HEX.search(text) is not None


def conflicts(
    recorded: Fields, now: Fields, same: Callable[[Any, Any], bool] = lambda *_: False
) -> Iterator[Difference]:
    """Yield the differences that make two calls different ones. `same` may excuse two unequal values."""
    for name in recorded | now:
        old, new = recorded.get(name, _NO_FIELD), now.get(name, _NO_FIELD)
        marks = old.mark, new.mark
        if MOVABLE in marks or ASIDE in marks or (OPTIONAL in marks and _NO_FIELD in (old, new)):
            continue
        was, value = old.value, new.value
        if PATH in marks:
            if places.may_be_same(was, value):
                continue
            was, value = places.shown(was), places.shown(value)
        if (found := differences({name: was}, {name: value})) and not same(was, value):
            yield from found


def movable(recorded: Fields, now: Fields) -> Iterator[tuple[str, Field, Field]]:
    """Yield the name and both sides of each field that may have moved, and that both calls have."""
    for name, old in recorded.items():
        if (new := now.get(name)) and {old.mark, new.mark} & {MOVABLE, PATH}:
            yield name, old, new
