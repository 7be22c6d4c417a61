"""JSON to values. The data may be damaged or forged, so it only ever chooses among our own kinds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import orjson

from otel_replay._codec.classes import Layout, find_class, layout_of, set_fields, shown
from otel_replay._codec.exceptions import ERROR, keep_message
from otel_replay._codec.kinds import BY_NAME
from otel_replay._codec.tags import AT, ID, MAX_DEPTH, TAG, Missing, has_tag, unescape, unstorable
from otel_replay.errors import DamagedTape, LimitExceeded, OtelReplayError, Unstorable

# Hashing a tuple visits a shared part once for each reference, so a few bytes could take for ever.
MAX_HASHED = 50_000


def loads(data: bytes, *, partial: bool = False) -> Any:
    """The value that `dumps` stored. Raises only `Unstorable`, `DamagedTape` or `LimitExceeded`.

    With `partial`, a part that can't be rebuilt becomes a stand-in, which `restore` leaves as it is.
    """
    tree = parse(data)
    if not has_tag(data):
        return tree
    try:
        return _Reader(partial).value(tree, 0)
    except OtelReplayError:
        raise
    except RecursionError:
        raise _too_deep() from None
    except Exception as error:
        raise DamagedTape(f"A stored value is malformed: {error!r:.200}") from None


def parse(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise _too_deep() from None
        raise DamagedTape(f"A stored value is not JSON: {error}") from None


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"A stored value is nested more than {MAX_DEPTH} deep.")


def entries(node: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """A stored dict's keys and values, both still as nodes."""
    pairs = (pair for pair in node.items() if pair[0] != ID)
    for name, item in pairs:
        yield (item, next(pairs)[1]) if name.startswith(AT) else (name, item)


class _Reader:
    """One walk over one stored value. If `lenient`, a part that can't be rebuilt becomes a `Missing`."""

    def __init__(self, lenient: bool) -> None:
        self.lenient = lenient
        self.missing = 0
        self.shared: dict[int, Any] = {}
        # Nodes read so far, counting all of a shared value at each reference to it.
        self.size = 0
        self.sizes: dict[int, int] = {}
        self.classes: dict[str, type | Unstorable] = {}

    def value(self, node: Any, depth: int) -> Any:
        """Return the value that any node stands for."""
        self.size += 1
        cls = type(node)
        if not (node.startswith(TAG) if cls is str else cls is dict or cls is list):
            return node
        if depth > MAX_DEPTH + 2:
            raise _too_deep()
        try:
            if cls is str:
                return self.text(node)
            start, label = self.size, None
            made: Any
            if cls is list:
                made = []
                if node and type(node[0]) is str and node[0].startswith(ID + " "):
                    label = int(node.pop(0)[len(ID) :])
                    self.shared[label] = made
                for item in node:
                    made.append(self.value(item, depth + 1))
            elif TAG in node:
                label = node.get(ID)
                made = self.instance(node, depth + 1)
            else:
                made = {}
                if label := node.get(ID):
                    self.shared[label] = made
                for name, item in entries(node):
                    name = self.hashable(name, depth + 1)
                    made[name] = self.value(item, depth + 1)
            if label:
                self.sizes[label] = self.size - start
            return made
        except Unstorable as problem:
            if not self.lenient:
                raise
            self.missing += 1
            return Missing(problem)

    def hashable(self, node: Any, depth: int) -> Any:
        start = self.size
        value = self.value(node, depth)
        if self.size - start > MAX_HASHED:
            raise LimitExceeded(f"A stored key or set member has more than {MAX_HASHED:,} parts.")
        return value

    def text(self, node: str) -> Any:
        """Return the value of a tagged string."""
        name, _, text = node[len(TAG) :].partition(" ")
        match name:
            case "str":
                return unescape(text)
            case "bytes":
                return text.encode()
            case "latin1":
                return text.encode("latin-1")
            case "lacks":
                raise unstorable(text, "could not be stored")
            case "ref":
                label = int(text)
                if label not in self.shared and self.missing:
                    raise unstorable("shared part", "lies in a value that could not be rebuilt")
                self.size += self.sizes.get(label, 0)
                return self.shared[label]
        return self.instance({TAG: name, "value": text}, 0)

    def instance(self, node: dict[str, Any], depth: int) -> Any:
        """Make an instance and fill it, through its kind's own functions alone."""
        cls, layout = self.class_of(node)
        kind = layout.kind
        lenient, missing = self.lenient, self.missing
        self.lenient = lenient or kind is ERROR
        try:
            # A defaultdict is whole without its factory until a key is missed. An echo is left out.
            stored = self.part(node, "value", depth, kind.name in ("defaultdict", "echo"))
            if self.missing > missing and kind.name not in ("tuple", "error", "defaultdict", "echo"):
                raise unstorable(cls.__name__, "has a part that could not be rebuilt")
            made = kind.make(cls, stored)
            if ID in node:
                self.shared[node[ID]] = made
            if kind.fill:
                items = self.part(node, "items", depth)
                if type(items) not in (list, dict, bytes):
                    raise TypeError("its items are not a list or dict")
                kind.fill(made, items)
            if "fields" in node:
                set_fields(made, layout, self.value(node["fields"], depth))
            if kind is ERROR and self.missing > missing:
                keep_message(made, items.get("message"))
            return made
        except (OtelReplayError, RecursionError):
            raise
        except Exception as error:
            # The class has changed since, redaction replaced a part, or a registered decoder failed.
            raise unstorable(cls.__name__, f"can't be rebuilt from the tape ({error!r:.200})") from error
        finally:
            self.lenient = lenient

    def part(self, node: dict[str, Any], name: str, depth: int, lenient: bool = False) -> Any:
        """Return one named part of an instance's node."""
        stored = node.get(name)
        if type(stored) is list and node[TAG] in ("set", "frozenset", "dict_keys"):
            return [self.hashable(member, depth + 1) for member in stored]
        if lenient:
            self.lenient, lenient = True, self.lenient
            try:
                return self.value(stored, depth)
            finally:
                self.lenient = lenient
        return self.value(stored, depth)

    def class_of(self, node: dict[str, Any]) -> tuple[type, Layout]:
        """Return the class that a node names, and its layout. Raise unless it is safe to rebuild."""
        name = node.get("class")
        if name is None:
            if node[TAG] not in BY_NAME:
                raise DamagedTape(f"A stored value is of an unknown kind, {node[TAG]!r:.80}. Try upgrading.")
            kind = BY_NAME[node[TAG]]
            cls = kind.cls()
            return cls, Layout(kind, has_dict=kind.base and cls.__dictoffset__ != 0)
        if name not in self.classes:
            try:
                self.classes[name] = find_class(name)
            except Unstorable as problem:
                self.classes[name] = problem
        found = self.classes[name]
        if isinstance(found, Unstorable):
            raise found
        layout = layout_of(found)
        if layout is None:
            raise unstorable(shown(name), "is not safe to rebuild from a tape")
        if layout.kind.name != node[TAG]:
            if node[TAG] == "custom":
                raise Unstorable(
                    f"The recorded value holds a {shown(name)}, stored by a codec that is not registered "
                    "here. Call otel_replay.register_codec for it before replaying."
                )
            raise unstorable(shown(name), "was another sort of class when it was recorded")
        return found, layout
