"""Turns values into JSON, reading their state directly so that none is consumed or changed."""

from __future__ import annotations

from math import isfinite
from typing import Any

import orjson

from otel_replay._codec.classes import Layout, fields_of, layout_of, name_of, shown
from otel_replay._codec.standard import OBJECT
from otel_replay._codec.tags import AT, ENTRY, ID, MAX_DEPTH, OMITTED, REF, TAG, TOO_DEEP, escape, has_tag
from otel_replay._data.signals import from_signal_handler

SECRET = "__REDACTED_SECRET__"


def dumps(value: Any, omitted: list[str] | None = None) -> bytes:
    """Return JSON from which `loads` gives `value` back, with its types. It never changes the value.

    A part that can't be stored is replaced by the name of its type, which is also added to `omitted`.
    """
    return as_plain(value) or ValueWriter().write(value, omitted)


def as_plain(value: Any) -> bytes | None:
    """Return plain JSON if that alone brings the value back. orjson would turn a tuple into a list."""
    try:
        if type(value) is str:
            return None if value.startswith(TAG) else orjson.dumps(value)
        level: list[Any] = [(value,)]
        seen: set[int] = set()
        count = 0
        for _ in range(MAX_DEPTH):
            below = []
            for container in level:
                for item in container.values() if type(container) is dict else container:
                    cls = type(item)
                    if cls is str or cls is int:
                        continue
                    if cls is dict or cls is list:
                        below.append(item)
                    elif not (item is None or cls is bool or (cls is float and isfinite(item))):
                        return None
            if not below:
                data = orjson.dumps(value)
                return None if has_tag(data) else data
            seen.update(map(id, below))
            count += len(below)
            if len(seen) < count:
                return None
            level = below
    except (TypeError, RuntimeError):
        # Keys that aren't text, big integers, lone surrogates; or another thread is changing the value.
        pass
    return None


class ValueWriter:
    """One walk over one value, which builds a tree of nodes that orjson can write."""

    def __init__(self) -> None:
        # By id: the value, which keeps the id in use, and its node.
        self.seen: dict[int, tuple[Any, Any]] = {}
        self.labels: dict[int, tuple[int, Any]] = {}
        # How often each value is open above this point, among those that are built from their parts.
        self.open: dict[int, int] = {}
        self.omitted: list[str] = []
        self.library_objects = 0  # how many of them are open above this point

    def write(self, value: Any, omitted: list[str] | None = None) -> bytes:
        data = orjson.dumps(self.node(value, 0))
        if omitted is not None:
            omitted.extend(name for name in dict.fromkeys(self.omitted) if name not in omitted)
        return data

    def node(self, value: Any, depth: int) -> Any:
        """Return the node for any value: itself, tagged text, a reference, a container or an omission."""
        cls = type(value)
        if cls is str:
            return value if _is_plain_text(value) else f"{TAG}str {escape(value)}"
        if cls is int:
            if -(2**63) <= value < 2**64:
                return value
        elif value is None or cls is bool or (cls is float and isfinite(value)):
            return value
        elif cls is bytes:
            try:
                return f"{TAG}bytes {value.decode()}"
            except UnicodeDecodeError:
                # Not base64, which would hide any text in it from redaction.
                return f"{TAG}latin1 {value.decode('latin-1')}"
        if id(value) in self.seen:
            return self.again(value, depth)
        if depth >= MAX_DEPTH:
            return self.omit(cls, f" {TOO_DEEP}")
        known, omitted_before = len(self.seen), len(self.omitted)
        try:
            if cls is dict:
                return self.mapping(value, depth + 1)
            if cls is list:
                out: list[Any] = []
                self.seen[id(value)] = value, out
                for item in value.copy():
                    out.append(self.node(item, depth + 1))
                return out
            if layout := layout_of(cls):
                if layout.kind is OBJECT and layout.library and not layout.record:
                    return self.library_object(value, layout, depth + 1)
                return self.instance(value, layout, depth + 1)
        except Exception as error:
            if from_signal_handler(error):
                raise
        # Nothing later may refer to the nodes that are dropped here.
        while len(self.seen) > known:
            self.seen.popitem()
        del self.omitted[omitted_before:]
        return self.omit(cls)

    def mapping(self, value: dict[Any, Any], depth: int) -> dict[str, Any]:
        """Return the node for a dict. A key that is not plain text is stored in an entry of its own."""
        out: dict[str, Any] = {}
        self.seen[id(value)] = value, out
        for at, (name, item) in enumerate(value.copy().items()):
            if type(name) is not str or not _is_plain_text(name) or name in out:
                stored = self.node(name, depth)
                if type(name) is int and stored is name:
                    name = f"{TAG}int {name}"
                else:
                    out[f"{AT} {at}"] = stored
                    name = _label(name)
                    if name is None or name in out:
                        name = f"{ENTRY} {at}"
            out[name] = self.node(item, depth)
        return out

    def instance(self, value: Any, layout: Layout, depth: int) -> Any:
        """Return the node for an instance: its kind, its class, and its value, items and fields."""
        kind = layout.kind
        out: dict[str, Any] = {TAG: kind.name}
        if layout.named:
            out["class"] = self.class_name(kind.cls() if kind.name == "custom" else type(value))
        if kind.value:
            # A tuple can hold itself only through something mutable, which is known by the second visit.
            entered = self.open.get(id(value), 0)
            if entered > 1:
                raise RecursionError
            self.open[id(value)] = entered + 1
            try:
                stored = kind.value(value)
                if layout.secret:
                    stored = _hidden(stored)
                if kind.text and not layout.named and type(stored) is str and _is_plain_text(stored):
                    return f"{TAG}{kind.name} {stored}"
                if stored is not None:
                    out["value"] = self.node(stored, depth)
            finally:
                self.open[id(value)] = entered
        if kind.name != "enum":
            self.seen.setdefault(id(value), (value, out))
        if kind.items:
            out["items"] = self.node(self.items(value, layout), depth)
        if (layout.has_dict or layout.slots) and (fields := self.fields(value, layout)):
            if layout.secret:
                fields = {name: _hidden(field) for name, field in fields.items()}
            out["fields"] = self.mapping(fields, depth + 1)
        return out

    def library_object(self, value: Any, layout: Layout, depth: int) -> Any:
        """Return the node for a library's plain object, or raise at its first part that can't be stored.

        Half of one is of no use, and may hold credentials. Walking on could take for ever, since what
        is dropped would be walked again from every object that refers to it.
        """
        self.library_objects += 1
        try:
            return self.instance(value, layout, depth)
        finally:
            self.library_objects -= 1

    def again(self, value: Any, depth: int) -> Any:
        """Label the node where the value first appeared, and refer to that."""
        node = self.seen[id(value)][1]
        if id(node) not in self.labels:
            label = len(self.labels) + 1
            self.labels[id(node)] = label, node
            if type(node) is list:
                node.insert(0, f"{ID} {label}")
            else:
                node[ID] = label
        return f"{REF} {self.labels[id(node)][0]}"

    def omit(self, cls: type, why: str = "") -> str:
        """Note that an instance of `cls` can't be stored, and return the node that says so."""
        if self.library_objects:
            raise TypeError("part of a library's object can't be stored")
        name = escape(shown(self.class_name(cls))) + why
        self.omitted.append(name)
        return f"{OMITTED} {name}"

    def class_name(self, cls: type) -> str:
        return name_of(cls)

    def items(self, value: Any, layout: Layout) -> Any:
        assert layout.kind.items
        return layout.kind.items(value)

    def fields(self, value: Any, layout: Layout) -> dict[str, Any]:
        return fields_of(value, layout)


def _is_plain_text(text: str) -> bool:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return False
    return not text.startswith(TAG)


def _label(name: Any) -> str | None:
    """A key that is text of some other type, as plain text: redaction reads the name before a value."""
    if issubclass(type(name), bytes):
        name = bytes.decode(name, "latin-1")
    return str.__str__(name) if issubclass(type(name), str) and _is_plain_text(str.__str__(name)) else None


def _hidden(secret: Any) -> Any:
    return SECRET.encode() if type(secret) is bytes else SECRET
