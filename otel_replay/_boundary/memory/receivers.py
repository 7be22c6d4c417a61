"""Describes whom a tool is called on: its `self`, and the arguments that its key names by type alone.

Nothing says which attributes make an object what it is, so each is sorted by its name, its value and
where its class assigns it.

- An **id**, such as `self.user`, has to be equal. A tape holds it as it is if it is a plain word or
  number. Of all else it holds only a short checksum.
- A **setting** is any other plain value that the constructor was given and that the tool reads. So is
  a small container of such in `self`, unless it is empty or a method changes it. A call with another
  setting is served, and the replay is not exact.
- A **trait**, such as a folder or an address, may differ. It only pairs each object with a recorded one.
- Credentials, caches, histories and what the object's own methods assign are left out. `twins` has those.
"""

from __future__ import annotations

import os
import re
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast
from uuid import UUID

from otel_replay._boundary.memory.holders import checksum
from otel_replay._boundary.memory.names import Name, sort_of
from otel_replay._boundary.memory.objects import attributes, shape_of
from otel_replay._codec import SCALARS, key
from otel_replay._codec.classes import is_users
from otel_replay._data import contexts
from otel_replay._redaction import has_placeholder

T = TypeVar("T")

_MOST_FIELDS = 24  # that are kept of one object and all that it holds
_MOST_ITEMS = 64  # that are looked at in one object or container
_DEPTH = 2
_LONGEST_ID = 100
_SHORTEST_TOKEN = 16
_SETTINGS, _TRAITS = "settings", "traits"
_PLAIN = frozenset((*SCALARS, date, datetime, time, timedelta, Decimal, Fraction, UUID))
_CONTAINERS = (dict, list, tuple, set, frozenset)
_PLACE = re.compile(r"^(/|~|\w:[\\/]|\\\\)|://|:\d+$|^\d+(\.\d+){3}$|^localhost$")
_NAMING = (Name.PERSON, Name.ID)
_MEANT = (*_NAMING, Name.UNKNOWN)  # what may be a setting


@dataclass(slots=True)
class Description:
    """The ids, settings and traits of one object, each by its path from the tool's parameter."""

    state: set[int] = field(default_factory=set)  # the run's `FirstSights.state`
    ids: dict[str, str | int] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)  # the settings that are containers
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
                    self.add_value(f"{path}.{name}", name, item, depth, True, _lasts(item, depth))
        elif cls in (list, tuple):
            for at, item in enumerate(value[:8]):
                self.add_value(f"{path}[{at}]", "", item, depth, True, _lasts(item, depth))
        elif (shape := shape_of(cls)) and (is_users(cls) or cls is SimpleNamespace):
            for name, item in islice(attributes(value, shape).items(), _MOST_ITEMS):
                given, fixed = name in shape.given or cls is SimpleNamespace, name not in shape.reassigned
                setting = not depth and (used is None or name in used) and not shape.client
                if type(item) in _CONTAINERS and path == "self":
                    if not item or name in shape.changed:
                        self.state.add(id(item))
                    elif given and setting and fixed and id(item) not in self.state:
                        self._add_container(f"{path}.{name}", name, item)
                if name in shape.required or (given and is_plain(item)):
                    self.add_value(f"{path}.{name}", name, item, depth, given, fixed, setting)
                elif type(item) not in (list, dict) or (given and type(item) is dict):
                    self.add_value(f"{path}.{name}", name, item, depth, given, fixed)

    def _add_container(self, path: str, name: str, value: Any) -> None:
        """Make a setting of a container, if it is small and plain."""
        if sort_of(name) in _MEANT and (content := _content(value, [_MOST_ITEMS])) is not None:
            self.contents[path] = _digest(content)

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
        sort = sort_of(name)
        if sort is Name.SECRET or len(self.ids) + len(self.settings) + len(self.traits) >= _MOST_FIELDS:
            return
        if sort is Name.PASSING and not (setting and fixed and type(value) in (str, int, date)):
            return
        if is_plain(value):
            plain = _plain(value)
            found = _sorted(sort, plain, type(value) is str, given, fixed, setting)
            if found.id is not None:
                self.ids[path] = found.id
            if found.setting:
                self.settings[path] = found.setting
            if found.trait:
                self.traits[path] = found.trait
            if found.last_name:
                self.traits[f"{path} name"] = found.last_name
        elif fixed and not callable(value):
            self._add_part(path, value, depth + 1, given and sort is not Name.MACHINE)

    def _add_part(self, path: str, value: Any, depth: int, given: bool) -> None:
        """Describe what an object holds. If the object made that itself, it is nothing but traits."""
        known = set(self.ids)
        self.add(path, value, depth=depth)
        if not given:
            self.traits |= {name: _digest(self.ids.pop(name)) for name in list(self.ids) if name not in known}


def _lasts(item: object, depth: int) -> bool:
    """Tell whether an item of a container counts as fixed. In a held one, words and numbers come and go."""
    return not (depth and is_plain(item)) or _is_local(str(_plain(item)))


def is_plain(value: object) -> bool:
    """Tell whether `value` is a single value that can't change, such as a word, a number or a date."""
    cls = type(value)
    return cls in _PLAIN or issubclass(cls, Enum) or (issubclass(cls, PurePath) and not is_users(cls))


def _plain(value: Any) -> str | int | tuple[str]:
    """Return a plain value as a number or as text. In a tuple is the text of one that can't be an id."""
    cls = type(value)
    if cls is str:
        return str(value) if len(value) <= 1000 else f"{value[:1000]}{checksum(value[-100_000:])}"
    if cls is int:
        return int(value) if value.bit_length() < 53 else hex(value)[:1000]
    if cls in (date, UUID) or issubclass(cls, PurePath):
        return str(value)
    if issubclass(cls, Enum):
        return str(value._name_)
    return "" if cls is bytes else (f"{cls.__name__} {value}",)


class _Sorted(NamedTuple):
    """What one plain value adds to a description."""

    id: str | int | None = None
    setting: str = ""
    trait: str = ""
    last_name: str = ""  # of a path, since a folder that has moved keeps it


@lru_cache(maxsize=1024)
def _sorted(
    sort: Name, plain: str | int | tuple[str], is_text: bool, given: bool, fixed: bool, setting: bool
) -> _Sorted:
    """Sort a value that `_plain` has given. The flags are those of `Description.add_value`."""
    text = str(plain)
    if not text or has_placeholder(text.encode(errors="replace")) or ("://" in text and "@" in text):
        return _Sorted()
    digest, local = _digest(text), _is_local(text)
    generated = type(plain) is str and contexts.looks_generated(text)
    is_token = is_text and generated and len(text) >= _SHORTEST_TOKEN and " " not in text
    is_setting = fixed and setting and sort in _MEANT and not (local or is_token)
    may_be_id = not (isinstance(plain, tuple) or local) and len(text) <= _LONGEST_ID and text.isprintable()
    if may_be_id and ((sort is Name.PERSON and not generated) or (sort in _NAMING and given)):
        shown = digest if generated or isinstance(plain, tuple) else plain  # a session's id may be a secret
        return _Sorted(shown, digest if is_setting else "", digest if given and fixed else "")
    if is_setting:
        return _Sorted(setting=digest)
    if fixed and (given or type(plain) is str):
        is_path = "/" in text or os.sep in text
        return _Sorted(trait=digest, last_name=_digest(PurePath(text).name) if is_path else "")
    return _Sorted()


def _content(value: Any, room: list[int]) -> str | None:
    """Return a container's settings as text. It has none if it is large, or holds objects or sessions."""
    room[0] -= len(value)
    if room[0] < 0:
        return None
    found = []
    for name, item in list(value.items()) if type(value) is dict else [("", each) for each in list(value)]:
        if not is_plain(name) or (type(name) is str and contexts.looks_generated(name)):
            return None
        if (sort := sort_of(name) if type(name) is str else Name.UNKNOWN) not in _MEANT:
            continue
        if is_plain(item):
            text = _sorted(sort, _plain(item), type(item) is str, True, True, True).setting
        elif type(item) not in _CONTAINERS or (text := _content(item, room)) is None:  # type: ignore[assignment]
            return None
        found.append(f"{key(name)!r}{text}")
    return str(found if type(value) in (list, tuple) else sorted(found))


def _is_local(text: str) -> bool:
    """Tell whether `text` names a place, or something else that another machine would change."""
    return bool(_PLACE.search(text)) or text in _this_machine()


def _digest(value: object) -> str:
    return f"#{checksum(str(value)):06x}"


@lru_cache(maxsize=1)
def _this_machine() -> frozenset[str]:
    """Return the names of this machine and of the user who is logged in."""
    names = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "COMPUTERNAME")]
    return frozenset(names if sys.platform == "win32" else [*names, os.uname().nodename])


class FirstSights:
    """What each object was like when a run first called a tool on it, so that it stays one to the tape."""

    def __init__(self) -> None:
        self.seen: dict[tuple[str, int], tuple[weakref.ref[Any], Any]] = {}
        self.state: set[int] = set()  # the ids of containers that were empty, or that a method changes

    def keep(self, aspect: str, value: object, look: Callable[[], T]) -> T:
        """Return what `look` gave when it was first asked for that aspect of `value`."""
        at, seen = (aspect, id(value)), self.seen
        if (known := seen.get(at)) and known[0]() is value:
            return cast(T, known[1])
        now = look()
        if type(value).__weakrefoffset__:
            seen[at] = weakref.ref(value, lambda _: seen.pop(at, None)), now
        return now


def fields(label: str, found: Description) -> dict[str, Any]:
    """Return the fields of a call's context for the object that the tool knows as `label`."""
    made: dict[str, Any] = {contexts.OPTIONAL + path: each for path, each in found.ids.items()}
    if found.settings or found.traits:
        made[f"{contexts.MOVABLE}{label} as a whole"] = {_SETTINGS: found.settings, _TRAITS: found.traits}
    return made


def content_fields(found: Description) -> dict[str, Any]:
    """Return the field for the containers of a `self`. They pair no objects, since they may be state."""
    return {f"{contexts.ASIDE}what self holds": {_SETTINGS: found.contents}} if found.contents else {}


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
