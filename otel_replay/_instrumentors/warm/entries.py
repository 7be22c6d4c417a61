"""A cached function, one call of it, and where that call lies in its run."""

from __future__ import annotations

import itertools
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary import Scope, callsite
from otel_replay._boundary.memory.trails import Trail
from otel_replay._codec.classes import is_users
from otel_replay._instrumentors.warm import keys

KIND = "cache"

PATIENCE = 50  # calls that only computed, after which a function is left alone until a run ends
_MOST_ENTRIES, _MOST_BYTES = 4096, 16 << 20  # that are remembered of one function
_MOST_PLACES = 20_000  # in one run

followed: weakref.WeakSet[Cached] = weakref.WeakSet()
resting: weakref.WeakSet[Cached] = weakref.WeakSet()


@dataclass(slots=True, eq=False)
class Entry:
    """How one of a cache's entries came about. It keeps neither the key nor the result alive."""

    trail: Trail | None  # None if no recording saw the miss
    in_a_run: bool = False  # and not in the process's start-up
    thread: int = 0
    has_rival: bool = False  # the body may have run twice at once, and the cache may have either result
    checksum: int | None = None  # of the result as it was at first, if that is data which can change
    size: int = 0
    number: int = field(default_factory=itertools.count(1).__next__)  # the same on each tape of a process


class Cached:
    """One of the program's cached functions. `watch(on)` says whether its calls are to come our way."""

    def __init__(self, function: Any, watch: Callable[[bool], None] | None = None) -> None:
        self.title = function.__qualname__
        self.name = f"{callsite.module_name(function.__globals__)}:{self.title}"
        self.code = function.__code__
        # By the outline of their key and the id of their result.
        self.entries: dict[tuple[int, int], Entry] = {}
        self.under_way: dict[int, Entry] = {}  # by the outline of their key: others may wait, and share them
        self.is_pure = True  # so far it has only computed, and the program has changed none of its results
        self.has_rested = False
        self.is_watched = True
        self._switch = watch
        self._calls = self._size = 0
        self._lock = threading.RLock()
        followed.add(self)

    def note(self, key: tuple[int, int], entry: Entry) -> None:
        """Remember an entry as the latest, and forget the oldest where there are too many."""
        with self._lock:
            if old := self.entries.pop(key, None):
                self._size -= old.size
            entry.size = entry.trail.size if entry.trail else 0
            self.entries[key] = entry
            self._size += entry.size
            while len(self.entries) > _MOST_ENTRIES or self._size > _MOST_BYTES:
                self._size -= self.entries.pop(next(iter(self.entries))).size

    def tire(self) -> None:
        """Count a call that needed nothing of us. After enough of them the cache has its own speed again."""
        self._calls += 1
        if self._calls > PATIENCE and self.is_pure:
            self.has_rested = True
            resting.add(self)
            self.watch(False)

    def watch(self, on: bool) -> None:
        self._calls, self.is_watched = 0, on
        if self._switch:
            self._switch(on)

    def retire(self) -> None:
        """Leave the function alone for good."""
        resting.discard(self)
        self.watch(False)


def wake() -> None:
    """Watch every function again that was left alone."""
    while True:
        try:
            cached = resting.pop()
        except KeyError:
            return
        cached.watch(True)


def users_function(function: Any) -> Any:
    """Return the program's own function beneath any decorators, or None if it is a library's."""
    for _ in range(20):
        function = getattr(function, "__func__", function)
        if not hasattr(function, "__wrapped__"):
            break
        function = function.__wrapped__
    if type(getattr(function, "__code__", None)) is not CodeType or not hasattr(function, "__globals__"):
        return None
    is_ours = str(function.__module__).partition(".")[0] == "otel_replay"
    return function if not is_ours and is_users(function) else None


class Lookup:
    """One call of a cached function. A subclass knows the cache.

    `key` is the cache's own key for the call, which only a replay may hash. `body` is what the cache calls
    after a miss. A recording does not look into the cache, since that would call the program's functions.
    """

    __slots__ = ("args", "body", "cached", "key", "kwargs")

    def __init__(self, cached: Cached, key: Hashable, body: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.cached, self.key, self.body, self.args, self.kwargs = cached, key, body, args, kwargs

    def peek(self) -> Any:
        """On replay, return the result that the real cache holds, or `ABSENT`. That is no use of it."""
        raise NotImplementedError

    def was_hit(self) -> bool | None:
        """Tell whether the real call, which has just ended, left the body alone. None if that is unknown."""
        raise NotImplementedError

    def arguments(self) -> int:
        """Return a checksum of the arguments, too short to give a secret away."""
        given = [*self.args, *self.kwargs.values()]
        stable = [type(each).__name__ if _is_compared_by_identity(each) else each for each in given]
        return zlib.crc32(codec.key(stable)) & 0xFFF


def _is_compared_by_identity(value: object) -> bool:
    return not any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1])


@dataclass(slots=True)
class Place:
    """One key of one function, as one task calls it. Its `name` is the same on a replay.

    Keys are numbered in the order of their first use, since arguments may be secret or have no stable form.
    Keys with the same outline share a place.
    """

    name: str
    calls: int = 0
    entry: Entry | None = None  # the one that the recording saw here last
    number: int = 0  # on replay, that entry's number if the tape has given it

    @property
    def call(self) -> str:
        """The name of the latest call."""
        return f"{self.name}.{self.calls}"


@dataclass(slots=True)
class Places:
    """The cached calls of one run."""

    found: dict[tuple[str, str, Cached, int], Place] = field(default_factory=dict)
    counts: dict[tuple[str, str, str], int] = field(default_factory=dict)
    results: dict[tuple[int, Hashable], Any] = field(default_factory=dict)  # on replay, by number and key


# The call whose body is running, with its run's places. Whether a body runs then moves no other call's name.
within: ContextVar[tuple[Places, str] | None] = ContextVar("otel_replay.cached", default=None)


def place_of(scope: Scope, lookup: Lookup) -> Place | None:
    """Count a call, and return its place. A run that has had too many has none for a new key."""
    places, outer, cached = scope.session.state(Places), within.get(), lookup.cached
    caller = outer[1] if outer and outer[0] is places else ""
    key = caller, scope.task, cached, keys.outline(lookup.key)
    place = places.found.get(key)
    if place is None:
        if len(places.found) > _MOST_PLACES:
            return None
        counted = caller, scope.task, cached.name
        count = places.counts[counted] = places.counts.get(counted, 0) + 1
        inside = f"{zlib.crc32(caller.encode()):x}" if caller else ""
        place = places.found[key] = Place(f"{cached.name} {inside}{scope.task} {count}")
    place.calls += 1
    return place


def wording(code: CodeType) -> int:
    """Return a checksum of a function's names and texts, which most edits change and no Python does."""
    words, codes = set[str](), [code]
    for each in codes:
        words.update(
            each.co_names, (text for text in each.co_consts if type(text) is str and "\n" not in text)
        )
        codes += [inner for inner in each.co_consts if type(inner) is CodeType]
    return zlib.crc32(ascii(sorted(words)).encode())
