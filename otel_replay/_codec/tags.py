"""The tags and limits of format 1. Stored tapes depend on them: add, but never change one."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from otel_replay.errors import Unstorable

# A string or key that starts with the tag is ours. The user's own is escaped as "~!str ...".
TAG = "~!"
ID = TAG + "id"
REF = TAG + "ref"
AT = TAG + "at"
ENTRY = TAG + "entry"
OMITTED = TAG + "lacks"

# Levels of JSON. orjson stops at 255, and the tape puts a few of its own around a value.
MAX_DEPTH = 200
TOO_DEEP = f"nested more than {MAX_DEPTH} deep"

_UNENCODABLE = re.compile("[\ud800-\udfff\ufffd]")
_ESCAPED = re.compile("\ufffd([0-9a-f]{4})")


def escape(text: str) -> str:
    """Spell out lone surrogates, which JSON can't carry, and leave the rest readable."""
    return _UNENCODABLE.sub(lambda match: f"\ufffd{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


def has_tag(data: bytes) -> bool:
    # Looking for one byte is many times faster than for three, and usually settles it.
    return b"~" in data and b'"~!' in data


def expect(cls: type, value: Any) -> Any:
    """Check a stored part's type where a constructor would accept a wrong one."""
    if type(value) is not cls:
        raise TypeError(f"expected a {cls.__name__}")
    return value


def unstorable(name: str, why: str) -> Unstorable:
    return Unstorable(
        f"The recorded value holds a {name}, which {why}. Return plain data in its place, or "
        "call otel_replay.register_codec(cls, encode, decode) for it and record again."
    )


class Missing:
    """Stands where a part of an exception could not be rebuilt. Using it raises `Unstorable`."""

    __slots__ = ("_problem", "_text")

    def __init__(self, problem: Unstorable) -> None:
        self._problem = str(problem)
        self._text = "<not recorded>"

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unstorable(self._problem)

    __iter__ = __getitem__ = __len__ = __call__


# Values of these types have no parts, and nothing can change them.
SCALARS = frozenset((str, int, float, bool, bytes, type(None)))
