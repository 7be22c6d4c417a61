"""What an attribute's name says that it holds."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache

from otel_replay._redaction import is_secret_variable


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PEOPLE = _words("account customer email login org organization owner tenant uid user username")
_IDS = _words("id isbn number sku slug uuid")
_CREDENTIALS = _words("auth cookie credential credentials key pass passwd password pin pwd salt")
_PASSING = _words(
    """at attempts born cache cached calls clock count counter created deadline elapsed expires expiry hits
    history last log memo messages misses now pid previous requests seen since start started stats time
    timestamp total ts turn turns updated uptime usage"""
)
_OF_THE_MACHINE = _words(
    """addr address api app boot build client concurrency correlation debug delay device dir directory dsn
    endpoint env environment file folder home host hostname instance level machine node path pod port process
    proxy quiet request retries root run server span stage thread timeout trace ttl uri url verbose version
    worker workers"""
)


class Name(Enum):
    """The sorts of value that a name can stand for."""

    PERSON = auto()
    ID = auto()
    MACHINE = auto()
    SECRET = auto()
    PASSING = auto()
    UNKNOWN = auto()


@lru_cache(maxsize=4096)
def sort_of(name: str) -> Name:
    """Return the sort of value that goes by `name`."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words:
        return Name.UNKNOWN
    if is_secret_variable(name) or words[-1] in _CREDENTIALS:
        return Name.SECRET
    if not _PASSING.isdisjoint(words):
        return Name.PASSING
    if not _OF_THE_MACHINE.isdisjoint(words) or words[0] in ("db", "max", "min", "smtp"):
        return Name.MACHINE
    if words[-1] in _PEOPLE or (words[-1] in (*_IDS, "name") and not _PEOPLE.isdisjoint(words)):
        return Name.PERSON
    return Name.ID if words[-1] in _IDS else Name.UNKNOWN
