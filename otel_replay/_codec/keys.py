"""A tool's arguments as JSON that is the same in every process."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import orjson

from otel_replay._codec.classes import Layout, fields_of
from otel_replay._codec.exceptions import ERROR
from otel_replay._codec.orm import MAPPED
from otel_replay._codec.standard import OBJECT
from otel_replay._codec.tags import OMITTED, REF
from otel_replay._codec.writer import ValueWriter, as_plain

# A plain object that reaches more others than this is taken for a service, not for data.
MAX_OBJECTS = 100
# Equal values must get equal keys, so shared parts are written out each time, up to this many.
MAX_REPEATS = 100_000

_OMISSION = f'"{OMITTED} '.encode()


def key(value: Any, loaded: bool = False) -> bytes:
    """Return JSON to match `value` by. Services and what can't be stored appear as their type's name.

    With `loaded`, which is for noticing a change, a database's row is more than its primary key.
    """
    return as_plain(value) or _KeyWriter(loaded).write(value)


def has_omissions(stored: bytes) -> bool:
    """Tell whether a key names anything by its type alone."""
    return b"~" in stored and _OMISSION in stored


class _Service(BaseException):
    """Leaves the walk of a plain object as soon as it turns out not to be data."""


class _KeyWriter(ValueWriter):
    """A walk that gives equal values equal JSON, however their parts are shared or their sets ordered."""

    def __init__(self, loaded: bool) -> None:
        super().__init__()
        self.loaded = loaded
        self.path: set[int] = set()
        self.written: dict[int, Any] = {}
        self.repeats = 0
        # How many more plain objects the outermost one may reach; None outside any.
        self.room: int | None = None

    def node(self, value: Any, depth: int) -> Any:
        """Write a shared part out each time, cut cycles, and sort the members of a set."""
        if type(value) is str or value is None:
            return super().node(value, depth)
        at = id(value)
        if at in self.path:
            return f"{REF} cycle"
        if at in self.written and (type(value) in (dict, list, tuple) or at in self.open):
            self.repeats += 1
            if self.repeats > MAX_REPEATS:
                return f"{REF} repeat"
        self.written[at] = value
        self.path.add(at)
        self.seen.clear()
        try:
            node = super().node(value, depth)
        finally:
            self.path.remove(at)
        if type(node) is dict and issubclass(type(value), set | frozenset):
            members = node.get("items", node.get("value"))
            if type(members) is list:
                members.sort(key=orjson.dumps)
        return node

    def instance(self, value: Any, layout: Layout, depth: int) -> Any:
        """Write an instance, or only its class's name if it turns out to be a service and not data."""
        self.open.setdefault(id(value), 0)
        if layout.kind is not OBJECT or (layout.record and not (layout.library and layout.service)):
            return super().instance(value, layout, depth)
        if layout.service:
            return self.omit(type(value))
        if self.room is not None:
            self.room -= 1
            if self.room < 0:
                raise _Service
            return super().instance(value, layout, depth)
        self.room = MAX_OBJECTS
        try:
            return super().instance(value, layout, depth)
        except _Service:
            return f"{OMITTED} {self.class_name(type(value))}"
        finally:
            self.room = None

    def omit(self, cls: type, why: str = "") -> str:
        if self.room is not None:
            raise _Service
        return f"{OMITTED} {self.class_name(cls)}"

    def class_name(self, cls: type) -> str:
        return cls.__name__

    def items(self, value: Any, layout: Layout) -> Any:
        if layout.kind is ERROR:
            # The message may hold an address, and the context is whatever was being handled at the time.
            return list(vars(BaseException)["args"].__get__(value))
        items = super().items(value, layout)
        if layout.kind is MAPPED:
            # Which of a stored row's attributes are loaded depends on who has looked at them.
            return list(items["identity"]) if items["identity"] and not self.loaded else items["attributes"]
        return items

    def fields(self, value: Any, layout: Layout) -> dict[str, Any]:
        """Return the instance's fields, without those that come and go as it is used."""
        cls = type(value)
        fields = fields_of(value, layout)
        if "__pydantic_fields_set__" in fields:
            fields.update(fields.get("__pydantic_extra__") or {})
        # A cached property is there or not by whether something happened to read it.
        return {
            name: field
            for name, field in fields.items()
            if not name.startswith(("__pydantic_", "_attrs_cached_hash"))
            and not any(issubclass(type(vars(each).get(name)), cached_property) for each in cls.__mro__)
        }
