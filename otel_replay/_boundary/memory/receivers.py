"""Describes whom a tool is called on: its `self`, and the arguments that its key names by type alone.

Nothing says which attributes make an object what it is, so each is sorted by its name, its value and
where its class assigns it.

- An **id**, such as `self.user`, has to be equal. A tape holds it as it is if it is a plain word or
  number. Of all else it holds only a short checksum.
- A **setting** is any other word or number that the constructor was given and that the tool reads.
  A call with another one is served, and the replay is not exact.
- A **trait**, such as a folder or an address, may differ. It only pairs each object with a recorded one.
- Credentials, caches, histories and what the object's own methods assign are left out.
"""

from __future__ import annotations

import os
import re
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

from otel_replay._boundary.memory.holders import checksum
from otel_replay._boundary.memory.objects import attributes, shape_of
from otel_replay._codec import SCALARS
from otel_replay._codec.classes import is_users
from otel_replay._data import contexts
from otel_replay._redaction import has_placeholder, is_secret_variable
from otel_replay.tape import Output

_MOST_FIELDS = 24  # that are kept of one object and all that it holds
_MOST_ITEMS = 64  # that are looked at in one object or container
_DEPTH = 2
_LONGEST_ID = 100
_SETTINGS, _TRAITS = "settings", "traits"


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
    proxy request retries root run server span stage thread timeout trace ttl uri url version worker
    workers"""
)
_PLACE = re.compile(r"^(/|~|\w:[\\/]|\\\\)|://|:\d+$|^\d+(\.\d+){3}$|^localhost$")


class _Name(Enum):
    """What an attribute's name says that it holds."""

    PERSON = auto()
    ID = auto()
    MACHINE = auto()
    SECRET = auto()
    PASSING = auto()
    UNKNOWN = auto()


_NAMING = (_Name.PERSON, _Name.ID)


@lru_cache(maxsize=4096)
def _sort(name: str) -> _Name:
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words:
        return _Name.UNKNOWN
    if is_secret_variable(name) or words[-1] in _CREDENTIALS:
        return _Name.SECRET
    if not _PASSING.isdisjoint(words):
        return _Name.PASSING
    if not _OF_THE_MACHINE.isdisjoint(words) or words[0] in ("db", "max", "min", "smtp"):
        return _Name.MACHINE
    if words[-1] in _PEOPLE or (words[-1] in (*_IDS, "name") and not _PEOPLE.isdisjoint(words)):
        return _Name.PERSON
    return _Name.ID if words[-1] in _IDS else _Name.UNKNOWN


@dataclass(slots=True)
class Description:
    """The ids, settings and traits of one object, each by its path from the tool's parameter."""

    ids: dict[str, str | int] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    room: int = 4 * _MOST_ITEMS  # how many more values may be looked at

    def add(self, path: str, value: Any, used: frozenset[str] | None = None, depth: int = 0) -> None:
        """Describe an object or a container. `used` are the attributes that the tool reads, if known."""
        cls = type(value)
        if depth > _DEPTH or self.room <= 0:
            return
        if cls in (FunctionType, BuiltinFunctionType, MethodType) or issubclass(cls, type):
            self.settings[path] = str(getattr(value, "__name__", ""))
            if cls is MethodType:
                self.add(f"{path}.self", value.__self__, frozenset(), depth + 1)
        elif cls is re.Pattern:
            self.settings[path] = _digest(value.pattern)
        elif cls is dict:
            for name, item in list(islice(value.items(), _MOST_ITEMS)):
                if type(name) is str and name.isidentifier() and not contexts.looks_generated(name):
                    self.add_value(f"{path}.{name}", name, item, depth, given=True)
        elif cls in (list, tuple):
            for at, item in enumerate(value[:8]):
                self.add_value(f"{path}[{at}]", "", item, depth, given=True)
        elif (shape := shape_of(cls)) and (is_users(cls) or cls is SimpleNamespace):
            for name, item in islice(attributes(value, shape).items(), _MOST_ITEMS):
                given, fixed = name in shape.given or cls is SimpleNamespace, name not in shape.reassigned
                setting = not depth and (used is None or name in used) and not shape.client
                if name in shape.required or (given and type(item) is str and not shape.record):
                    self.add_value(f"{path}.{name}", name, item, depth, given, fixed, setting)
                elif type(item) not in (list, dict) or (given and type(item) is dict):
                    self.add_value(f"{path}.{name}", name, item, depth, given, fixed)

    def add_value(
        self,
        path: str,
        name: str,
        value: Any,
        depth: int,
        given: bool,
        fixed: bool = True,
        setting: bool = False,
    ) -> None:
        """Describe one named value.

        It was `given` to a constructor, is `fixed` if no method assigns it, and may be a `setting`.
        """
        self.room -= 1
        sort, plain = _sort(name), _plain(value)
        if sort is _Name.SECRET or len(self.ids) + len(self.settings) + len(self.traits) >= _MOST_FIELDS:
            return
        if sort is _Name.PASSING and not (setting and fixed and type(value) in (str, int, date)):
            return
        if plain is None:
            if fixed and type(value) not in SCALARS and not callable(value):
                self._add_part(path, value, depth + 1, given and sort is not _Name.MACHINE)
            return
        text = str(plain)
        if has_placeholder(text.encode(errors="replace")) or ("://" in text and "@" in text):
            return
        portable = type(value) not in (bool, float) and _is_portable(text)
        generated = type(plain) is str and contexts.looks_generated(text)
        if portable and ((sort is _Name.PERSON and not generated) or (sort in _NAMING and given)):
            self.ids[path] = _digest(text) if generated else plain  # a session's id may be a credential
            if given and fixed:
                self.traits[path] = _digest(text)
        elif fixed and setting and portable and not generated and sort is _Name.UNKNOWN:
            self.settings[path] = _digest(text)
        elif fixed and (given or type(plain) is str):
            self.traits[path] = _digest(text)
            if "/" in text or os.sep in text:  # a folder that has moved keeps its name
                self.traits[f"{path} name"] = _digest(PurePath(text).name)

    def _add_part(self, path: str, value: Any, depth: int, given: bool) -> None:
        """Describe what an object holds. If the object made that itself, it is nothing but traits."""
        known = set(self.ids)
        self.add(path, value, depth=depth)
        if not given:
            self.traits |= {name: _digest(self.ids.pop(name)) for name in list(self.ids) if name not in known}


def _plain(value: Any) -> str | int | None:
    """Return a single value as text or a number, or None if it is none or says nothing."""
    cls = type(value)
    if cls is str:
        return value[:1000] or None
    if cls is int:
        return int(value) if value.bit_length() < 53 else hex(value)[:1000]
    if cls in (bool, float, date, UUID) or (issubclass(cls, PurePath) and not is_users(cls)):
        return str(value)
    return str(value._name_) if issubclass(cls, Enum) else None


def _is_portable(text: str) -> bool:
    """Tell whether `text` is short, and neither a place nor a name that another machine would change."""
    is_short = len(text) <= _LONGEST_ID and text.isprintable()
    return is_short and not _PLACE.search(text) and text not in _this_machine()


def _digest(value: object) -> str:
    return f"#{checksum(str(value)):06x}"


@lru_cache(maxsize=1)
def _this_machine() -> frozenset[str]:
    """Return the names of this machine and of the user who is logged in."""
    names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "COMPUTERNAME")]
    return frozenset(names if sys.platform == "win32" else [*names, os.uname().nodename])


class FirstSights:
    """Each object's traits when a run first called a tool on it, so that it stays one object to the tape."""

    def __init__(self) -> None:
        self.seen: dict[tuple[str, int], tuple[weakref.ref[Any], dict[str, str]]] = {}

    def outputs(self) -> Iterable[Output]:
        return ()

    def keep(self, label: str, value: object, now: dict[str, str]) -> dict[str, str]:
        """Return the first traits of `value`, which are those of `now` unless it has been seen."""
        key, seen = (label, id(value)), self.seen
        if (known := seen.get(key)) and known[0]() is value:
            return known[1]
        if type(value).__weakrefoffset__:
            seen[key] = weakref.ref(value, lambda _: seen.pop(key, None)), now
        return now


def fields(label: str, found: Description) -> dict[str, Any]:
    """Return the fields of a call's context for the object that the tool knows as `label`."""
    made: dict[str, Any] = {contexts.OPTIONAL + path: each for path, each in found.ids.items()}
    if found.settings or found.traits:
        made[f"{contexts.MOVABLE}{label} as a whole"] = {_SETTINGS: found.settings, _TRAITS: found.traits}
    return made


def other_settings(recorded: bytes, now: bytes) -> list[str]:
    """Return the paths of the settings that both contexts have, with different values."""
    old, new = _settings(recorded), _settings(now)
    differing = [path for path, value in old.items() if new.get(path, value) != value]
    return [path for path in differing if not has_placeholder(str(old[path]).encode())]


def _settings(context: bytes) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in contexts.loads(context).values():
        if type(each.value) is dict and type(settings := each.value.get(_SETTINGS)) is dict:
            found |= settings
    return found
