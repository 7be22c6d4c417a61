"""The containers and objects that a tool can change, each with a copy of how it was before the call.

A change says only what is new, so it is small and holds nothing else of the object. Making it twice is
harmless: it may include what another task did meanwhile, which that task does again in a replay.
"""

from __future__ import annotations

import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from operator import is_
from typing import Any

from otel_replay import _codec as codec
from otel_replay._boundary.memory.objects import Shape, assign, attributes, is_service

ABSENT: Any = object()
MOST_ITEMS = 50_000  # of a longer list or dict, only growth is seen

Change = dict[str, Any]  # its values are under "new", where a snapshot looks for objects that it knows


class Lost(Exception):
    """Something has changed in a way that can't be stored or made again."""


class Differs(Lost):
    """Something gives other items than it gave to the recorded tool."""


class Holder:
    """One mutable thing, as it was when this was made."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def parts(self) -> Iterable[tuple[Any, Any]]:
        """Return what it held, each with its key. Those that are likeliest to change come first."""
        return ()

    def part(self, key: Any) -> Any:
        """Return what it held under `key`, or `ABSENT`."""
        return next((item for name, item in self.parts() if name == key), ABSENT)

    def change(self) -> Change | None:
        """Return what has become of it, if anything. Raise `Lost` if that can't be told."""
        return None

    def apply(self, change: Change) -> None:
        """Make the change that was recorded. Raise `Lost` if that can't be done."""
        raise Lost


class Entries(Holder):
    """A dict, and the base of whatever else holds its parts by name."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.before = self.read()

    def read(self) -> dict[Any, Any]:
        value = self.value
        if isinstance(value, OrderedDict):
            return dict(OrderedDict.items(value))
        return value.copy() if type(value) is dict else dict(dict.items(value))

    def write(self, changed: dict[Any, Any], removed: list[Any]) -> None:
        base: Any = OrderedDict if isinstance(self.value, OrderedDict) else dict
        for key in removed:
            if dict.__contains__(self.value, key):
                base.__delitem__(self.value, key)
        for key, item in changed.items():
            base.__setitem__(self.value, key, item)

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return reversed(self.before.items())

    def part(self, key: Any) -> Any:
        return self.before.get(key, ABSENT)

    def change(self) -> Change | None:
        before, now = self.before, self.read()
        in_place = all(map(is_, before, now))
        if in_place and len(before) == len(now) and all(map(is_, before.values(), now.values())):
            return None
        moved = set() if in_place else _moved(before, now)
        new = {key: item for key, item in now.items() if before.get(key, ABSENT) is not item or key in moved}
        removed = [key for key in before if key not in now or key in moved]
        _check_keys([*new, *removed])
        new = {key: item for key, item in new.items() if key in moved or not is_service(item)}
        return {"new": new, "removed": removed} if new or removed else None

    def apply(self, change: Change) -> None:
        now = self.read()
        # What another task or a callback has put there meanwhile stays the very object that it is.
        fresh = {key: item for key, item in now.items() if self.before.get(key, ABSENT) is not item}
        new = {key: _either(fresh.get(key, ABSENT), item) for key, item in change["new"].items()}
        self.write(new, change["removed"])


def _moved(before: dict[Any, Any], now: dict[Any, Any]) -> set[Any]:
    """Return the keys that have to be added anew for the dict to have its present order."""
    places = {key: at for at, key in enumerate(before)}
    last = -1
    for at, key in enumerate(now):
        if places.get(key, -1) <= last:
            return {key for key in islice(now, at, None) if key in places}
        last = places[key]
    return set()


def _check_keys(keys: Iterable[Any]) -> None:
    """Raise `Lost` for a key that equals nothing but itself, and so no copy from a tape."""
    if any(key is not None and _hash_of(type(key)) is _hash_of(object) for key in keys):
        raise Lost


def _hash_of(cls: type) -> object:
    return cls.__hash__


def _either(live: Any, recorded: Any) -> Any:
    same = type(live) is type(recorded) and codec.key(live) == codec.key(recorded)
    return live if same else recorded


class LongDict(Entries):
    """A dict that is too long to copy. Only its last entries are followed."""

    def __init__(self, value: Any) -> None:
        self.length = dict.__len__(value)
        super().__init__(value)

    def read(self) -> dict[Any, Any]:
        added = dict.__len__(self.value) - self.length
        if added < 0:
            raise Lost
        return dict(reversed(list(islice(reversed(dict.items(self.value)), 100 + added))))

    def part(self, key: Any) -> Any:
        return dict.get(self.value, key, ABSENT)


class Attributes(Entries):
    """An object. With `only`, the attributes that are not among those are left alone."""

    def __init__(self, value: Any, shape: Shape, only: frozenset[str] | None = None) -> None:
        self.shape, self.only = shape, only
        super().__init__(value)

    def read(self) -> dict[Any, Any]:
        found, only = attributes(self.value, self.shape), self.only
        if only is None:
            return found
        return {name: item for name, item in found.items() if name in only or name.startswith("__pydantic_")}

    def write(self, changed: dict[Any, Any], removed: list[Any]) -> None:
        mro = type(self.value).__mro__
        if any(callable(vars(each).get(name)) for name in changed for each in mro):
            raise Lost  # it would hide a method
        assign(self.value, self.shape, changed, removed)


class Items(Holder):
    """A list, a deque or a tuple. The first `skipped` items of a long one are taken to stay as they are."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.base: Any = next(base for base in (list, deque, tuple) if isinstance(value, base))
        length = self.base.__len__(value)
        self.skipped = length - 100 if length > MOST_ITEMS and self.base is list else 0
        self.before = self.read()

    def read(self) -> list[Any]:
        if self.base is list:
            return list.__getitem__(self.value, slice(self.skipped, None))
        return list(self.base.__iter__(self.value))

    def parts(self) -> Iterable[tuple[Any, Any]]:
        # The keys count from the end, where a history that was longer when recorded has the same items.
        return zip(range(-1, -len(self.before) - 1, -1), reversed(self.before), strict=True)

    def part(self, key: Any) -> Any:
        return self.before[key] if type(key) is int and -len(self.before) <= key < 0 else ABSENT

    def change(self) -> Change | None:
        before, now = self.before, self.read()
        if len(now) >= len(before) and all(map(is_, before, now)):
            added = now[len(before) :]
            return {"was": len(before), "after": checksum(before[-1:]), "new": added} if added else None
        if self.skipped:
            raise Lost
        places: defaultdict[int, list[int]] = defaultdict(list)
        for at in reversed(range(len(before))):
            places[id(before[at])].append(at)
        new: list[Any] = []
        order: list[list[int] | None] = []  # a slice of the old items, or None for the next new one
        for item in now:
            if not (free := places.get(id(item))):
                new.append(item)
                order.append(None)
            elif order and (run := order[-1]) and run[1] == free[-1]:
                run[1] = free.pop() + 1
            else:
                order.append([free[-1], free.pop() + 1])
        return {"was": len(before), "new": new, "order": order}

    def apply(self, change: Change) -> None:
        was, before, now = change["was"], self.before, self.read()
        known = set(map(id, before))
        if "order" in change and was in (len(before), len(now)):
            old = before if was == len(before) else now
            new = iter(_merged([item for item in now if id(item) not in known], change["new"])[1])
            items = [item for run in change["order"] for item in (old[slice(*run)] if run else [next(new)])]
        else:
            start = self._start(now, change)
            others, added = _merged(now[start:], change["new"])
            if len(now) - start - len(others) == len(added):  # they are all there
                return
            items = now[:start] + others + added
        if self.base is list:
            list.__setitem__(self.value, slice(self.skipped, None), items)
        else:
            deque.clear(self.value)
            deque.extend(self.value, items)

    def _start(self, now: list[Any], change: Change) -> int:
        """Return where the new items belong. Other tasks may be further on, or less far, than they were."""
        was, length = change["was"], len(self.before)
        if was < length and change["new"] and checksum(now[was : was + 1]) == checksum(change["new"][:1]):
            return int(was)
        ends = range(min(was, len(now)), length, -1)
        return next((end for end in ends if checksum(now[end - 1 : end]) == change.get("after")), length)


def checksum(value: Any) -> int:
    """Return a number that tells values apart, and is too short to find one by."""
    return zlib.crc32(codec.key(value)) >> 8


def _merged(live: list[Any], recorded: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the live items that equal no recorded one, and the recorded ones, each live if it can be."""
    if not live:
        return [], recorded
    places: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for at, item in enumerate(live):
        places[codec.key(item)].append(at)
    found = [same.popleft() if (same := places.get(codec.key(item))) else None for item in recorded]
    merged = [item if at is None else live[at] for at, item in zip(found, recorded, strict=True)]
    taken = set(found)
    return [item for at, item in enumerate(live) if at not in taken], merged


class Members(Holder):
    """A set. Of a long one, only the size is followed."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.length = set.__len__(value)
        self.before = set.copy(value) if self.length <= 10 * MOST_ITEMS else None

    def change(self) -> Change | None:
        if self.before is None:
            if set.__len__(self.value) != self.length:
                raise Lost
            return None
        now = set.copy(self.value)
        new, removed = list(now - self.before), list(self.before - now)
        _check_keys(new + removed)
        return {"new": new, "removed": removed} if new or removed else None

    def apply(self, change: Change) -> None:
        set.difference_update(self.value, change["removed"])
        set.update(self.value, change["new"])
