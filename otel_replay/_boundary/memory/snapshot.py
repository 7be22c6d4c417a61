"""All that one call of a tool can reach, as it was before the call, and what the call made of it.

A path leads from a root, such as "self" or a parameter, through attributes and keys. A replay follows
it only through the holders that it finds by itself, so a tape can name nothing else.
"""

from __future__ import annotations

import inspect
import io
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from types import AsyncGeneratorType, FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple

from otel_replay import _codec as codec
from otel_replay._boundary.memory import callbacks, files, holders, iterators, probes
from otel_replay._boundary.memory.holders import ABSENT, Change, Differs, Holder, Lost
from otel_replay._boundary.memory.objects import is_callback_name, shape_of
from otel_replay._codec import SCALARS
from otel_replay._codec.classes import is_users, layout_of
from otel_replay._data.text import memory_path

MOST_HOLDERS = 1000  # the nearest ones are followed
_MOST_COPIED = 200_000  # items, in all of them
_MOST_BYTES = 4 << 20  # of one change
_MOST_CELLS = 10_000  # of an array or a frame

Path = tuple[Any, ...]


class Root(NamedTuple):
    """Where a tool starts from. `only` are the attributes that its code names, if that is known."""

    value: Any
    handed: bool  # it is an argument, so a function in it is a callback whatever it is called
    only: frozenset[str] | None = None


class Queue(Holder):
    """A queue of `queue` or `asyncio`. `echoes` follows what a tool puts and gets."""


def _is_a(cls: type, module: str, name: str) -> bool:
    return name in vars(sys.modules.get(module, sys)) and issubclass(cls, getattr(sys.modules[module], name))


def _holder(value: Any, handed: bool, only: frozenset[str] | None, is_root: bool) -> Holder | None:
    """Return the holder of a value, or None if a change to it can't be seen or is no business of ours."""
    cls = type(value)
    if issubclass(cls, dict):
        return (holders.LongDict if dict.__len__(value) > holders.MOST_ITEMS else holders.Entries)(value)
    if issubclass(cls, list | deque | tuple):
        return holders.Items(value)
    if issubclass(cls, set):
        return holders.Members(value)
    if cls in callbacks.TYPES:
        return callbacks.Callback(value) if handed else None
    if _is_a(cls, "queue", "Queue") or _is_a(cls, "asyncio", "Queue"):
        return Queue(value)
    shape = shape_of(cls)
    if shape and shape.data and (is_root or not shape.client):
        if handed and callable(value) and is_users(cls):
            return callbacks.Callback(value)
        return holders.Attributes(value, shape, only)
    if cls.__name__ == "Future" and cls.__module__ in ("_asyncio", "concurrent.futures._base") and handed:
        settles = only and not only.isdisjoint(("set_result", "set_exception"))
        return probes.Promise(value) if settles else probes.Probe(value, cls.done)
    return _library_holder(value, handed)


def _library_holder(value: Any, handed: bool) -> Holder | None:
    """Return the holder of an object of Python's or a library's, for the few whose state is known."""
    cls = type(value)
    if cls in files.TYPES or (cls.__module__ in files.COMPRESSING and issubclass(cls, io.IOBase)):
        return files.open_file(value)
    if cls in iterators.COUNTED:
        return iterators.Counted(value)
    if cls in (GeneratorType, AsyncGeneratorType):
        return iterators.Generator(value, handed)
    if cls.__module__ in ("builtins", "itertools", "_csv") and hasattr(cls, "__next__"):
        return iterators.Wrapping(value)
    if cls.__name__ == "Event" and cls.__module__ in ("threading", "asyncio.locks"):
        return probes.Flag(value)
    if _is_a(cls, "queue", "SimpleQueue") and handed:
        return probes.Probe(value, cls.qsize)
    kind = layout.kind.name if (layout := layout_of(cls)) else ""
    if kind in ("ndarray", "pandas.DataFrame", "array", "bytearray"):
        cells = len(value) if kind in ("array", "bytearray") else value.size
        return probes.Whole(value) if cells <= _MOST_CELLS else None
    if (shape := shape_of(cls)) and shape.layout.has_dict and not shape.client:
        inner = object.__getattribute__(value, "__dict__")
        if cls.__module__ == "tempfile" or cls.__name__ == "UploadFile":  # each wraps a file
            return holders.Attributes(value, shape, frozenset(("file", "_file")) & inner.keys())
        if handed and (issubclass(cls, io.IOBase) or hasattr(cls, "__next__")):
            return probes.Probe(value, probes.scalars)
    return None


def _hands_on(holder: Holder, handed: bool, key: object) -> bool:
    """Tell whether a function under that key is a callback. One in an object is more often its tool."""
    keeps = type(holder) in (holders.Entries, holders.Items, iterators.Wrapping)
    return (handed and keeps) or (not isinstance(holder, callbacks.Callback) and is_callback_name(key))


def _methods(holder: holders.Attributes, key: object) -> Iterator[tuple[str, MethodType]]:
    """Yield the methods that are callbacks, of an object that was handed over under that key.

    Any other may do the tool's own work, as those of a repository do.
    """
    names = holder.shape.handlers
    if holder.only and is_callback_name(key):
        names += tuple(sorted(holder.only))
    for name in dict.fromkeys(names):
        if type(method := inspect.getattr_static(type(holder.value), name, None)) is FunctionType:
            yield name, MethodType(method, holder.value)


class Snapshot:
    """The holders that can be reached from `roots`, by their paths, nearest first.

    `keys` are the call's simple arguments. In a long dict, their entries are looked at first.
    """

    def __init__(self, roots: dict[str, Root], keys: Collection[Any]) -> None:
        self.holders: dict[Path, Holder] = {}
        self.roots = roots
        self._paths: dict[int, Path] = {}  # by the id of their value
        pending: deque[tuple[Path, Any, bool, frozenset[str] | None]] = deque()
        pending += (((name,), *root) for name, root in roots.items())
        whole: set[int] = set()
        room = _MOST_COPIED
        while pending and len(self.holders) < MOST_HOLDERS and room > 0:
            path, value, handed, only = pending.popleft()
            if id(value) in whole or (holder := _holder(value, handed, only, len(path) == 1)) is None:
                continue
            self.holders[path] = holder
            self._paths.setdefault(id(value), path)
            if only is None and not (
                isinstance(holder, callbacks.Callback) and type(value) not in callbacks.TYPES
            ):
                whole.add(id(value))
            parts = holder.parts()
            if handed and type(holder) is holders.Attributes:
                pending += (((*path, name), each, True, None) for name, each in _methods(holder, path[-1]))
            if isinstance(holder, holders.Entries | holders.Items):
                room -= len(holder.before)
                if isinstance(holder, holders.Entries) and len(holder.before) >= 100:
                    parts = chain(((key, holder.part(key)) for key in keys), parts)
            # One long history must leave room for what lies deeper in the others.
            for key, part in islice(parts, MOST_HOLDERS // 4):
                if type(part) not in SCALARS and part is not ABSENT and len(pending) < 2 * MOST_HOLDERS:
                    pending.append(((*path, key), part, _hands_on(holder, handed, key), None))

    def changes(self, skipped: Collection[str] = ()) -> list[Change]:
        """Return what has changed, in the form that `restore` takes, but for the `skipped` places.

        Such a place is a root, or the name of one and of its member, as in "ctx.deps.notes".
        """
        found = []
        repeated = [path for path, each in self.holders.items() if getattr(each, "repeated", False)]
        for path, holder in self.holders.items():
            if path[0] in skipped or (
                len(path) > 1 and type(path[1]) is str and f"{path[0]}.{path[1]}" in skipped
            ):
                continue
            try:
                if change := holder.change():
                    self._check_wrapper(path)
                    found.append(self._stored(path, change, type(holder) is files.File))
            except Lost:
                if not any(path[: len(each)] == each for each in repeated):
                    found.append({"lost": memory_path(path)})
        return found

    def _check_wrapper(self, path: Path) -> None:
        """Raise `Lost` if what has changed lies in an iterator whose own state can't be restored."""
        outer = self.holders.get(path[:-1])
        if isinstance(outer, iterators.Wrapping) and not outer.stateless:
            raise Lost

    def _stored(self, path: Path, change: Change, is_file: bool) -> Change:
        """Return a change as a tape keeps it: under its holder's name, by which a secret is known."""
        if "new" in change:
            change["new"], change["links"] = self.linked(change["new"])
        name = next(key for key in reversed(path) if type(key) is str)
        values = {name: change.pop("new")} if "new" in change else {}
        stored = {"at": list(path), "how": change, "values": values}
        omitted: list[str] = []
        size = len(codec.dumps(stored, omitted))
        if omitted or (size > _MOST_BYTES and not is_file):
            raise Lost
        return stored

    def linked(self, values: Any) -> tuple[Any, list[list[Any]]]:
        """Return a list or dict without the objects that were there before, and their keys and paths."""
        pairs = values.items() if type(values) is dict else enumerate(values)
        links = [[key, list(self._paths[id(item)])] for key, item in pairs if self._is_linked(item)]
        values = values.copy()
        for key, _ in links:
            values[key] = None
        return values, links

    def _is_linked(self, item: Any) -> bool:
        return id(item) in self._paths and type(item) is not tuple

    def unlinked(self, values: Any, links: list[list[Any]]) -> Any:
        """Undo `linked`. Raise `Lost` if one of the objects is not here."""
        for key, path in links:
            if (holder := self.find(path)) is None:
                raise Lost
            values[key] = holder.value
        return values

    def find(self, path: list[Any]) -> Holder | None:
        """Return the holder at a path, as it was before the call if it was followed then."""
        if known := self.holders.get(tuple(path)):
            return known
        if (root := self.roots.get(path[0])) is None:
            return None
        holder, handed = self.holders.get((path[0],)), root.handed
        for key in path[1:]:
            if holder is None or (part := holder.part(key)) is ABSENT:
                return None
            handed = _hands_on(holder, handed, key)
            holder = self.holders.get(self._paths.get(id(part), ())) or _holder(part, handed, None, False)
        return holder

    def restore(self, changes: Any, may_write: Callable[[int], bool]) -> list[str]:
        """Make the recorded changes, and return a clause for each that could not be made.

        `may_write` tells whether writing to a file descriptor stays within the replay. A place that is
        not here at all, such as an entry of a cache that is cold now, is passed over.
        """
        clauses = []
        for stored in changes:
            place = None
            try:
                if "lost" in stored:
                    place = str(stored["lost"])
                elif holder := self.find(stored["at"]):
                    self._apply(holder, stored, may_write)
            except Differs:
                clauses.append(f"was given other items by {memory_path(stored['at'])}")
            except Exception:
                place = memory_path(stored.get("at", ())) if type(stored) is dict else "memory"
            if place is not None:
                clauses.append(f"changed {place}, which stays as it was")
        return clauses

    def _apply(self, holder: Holder, stored: Change, may_write: Callable[[int], bool]) -> None:
        change = stored["how"]
        if not codec.is_whole(stored):
            raise Lost
        for values in stored["values"].values():
            change["new"] = self.unlinked(values, change["links"])
        writes = isinstance(holder, files.File) and holder.on_disk and "content" in change
        if writes and not may_write(holder.value.fileno()):
            if holder.value.readable():  # otherwise it is a side effect, and skipped like any other
                raise Lost
        else:
            holder.apply(change)
